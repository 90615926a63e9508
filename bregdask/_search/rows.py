"""Chosen rows of a feature array, as tasks that each read one run of them."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

_PIECE_BYTES = 8 * 2**20
_PIECE_ROWS = 2**16


def task(name: str, work: Callable[..., Any], *inputs: Any) -> Any:
    """A Dask task. Constants go in a `partial`, where Dask neither hashes nor searches them."""
    return dask.delayed(work, pure=False)(*inputs, dask_key_name=f"{name}-{uuid4().hex}")


def shared(constant: Any) -> Delayed:
    """A large constant that many tasks take, which a cluster then sends to each worker once."""
    return task("constant", partial(_identity, constant))


def _identity(value: Any) -> Any:
    return value


def concatenated(
    blocks: Sequence[Delayed], runs: Sequence[Sized], rest: tuple[int, ...], dtype: Any
) -> da.Array:
    """The array whose rows come from these tasks, one for each run."""
    parts = zip(blocks, runs, strict=True)
    return da.concatenate(
        [da.from_delayed(block, (len(run), *rest), dtype) for block, run in parts]
    )


def spans(start: int, stop: int, size: int) -> list[range]:
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


@dataclass(frozen=True)
class Rows:
    """The rows of `variable` at `positions`, which ascend, after any `transform`."""

    variable: xr.Variable
    positions: np.ndarray
    transform: Callable[[np.ndarray], np.ndarray] | None = None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> int:
        return self.variable.shape[1]

    def pieces(self) -> list[range]:
        """Runs of a size that depends on the width alone, so that sums over them always agree."""
        size = int(np.clip(_PIECE_BYTES // (8 * self.width), 256, _PIECE_ROWS))
        return spans(0, len(self), size)

    def source(self, span: range) -> Any:
        """A task's argument that `read` turns into these rows."""
        positions = self.positions[span.start : span.stop]
        start, stop = int(positions[0]), int(positions[-1]) + 1
        stretch = self.variable[start:stop]
        chosen = None if stop - start == len(positions) else positions - start
        if stretch.chunks is None:
            raw = partial(_load, stretch, chosen)
        else:
            raw = stretch.data if chosen is None else stretch.data[chosen]
        return raw if self.transform is None else task("transform", _apply, self._transform, raw)

    @cached_property
    def _transform(self) -> Delayed:
        return shared(self.transform)

    def map(
        self, name: str, work: Callable[[np.ndarray], Any], runs: Sequence[range]
    ) -> list[Delayed]:
        """One task for each run, which calls `work` on its rows."""
        return [task(name, partial(_apply, work), self.source(span)) for span in runs]


def read(source: np.ndarray | Callable[[], np.ndarray]) -> np.ndarray:
    """Inside a task, the rows behind `Rows.source`."""
    return source() if callable(source) else source


def _apply(work: Callable[[np.ndarray], Any], source: Any) -> Any:
    return work(read(source))


def _load(stretch: xr.Variable, chosen: np.ndarray | None) -> np.ndarray:
    if chosen is None:
        return stretch.values
    # A piece at a time, since few rows may be chosen from a long stretch.
    out = np.empty((len(chosen), *stretch.shape[1:]), stretch.dtype)
    step, done = max(1, 4 * _PIECE_BYTES // out[0].nbytes), 0
    while done < len(chosen):
        start, end = chosen[done], np.searchsorted(chosen, chosen[done] + step)
        out[done:end] = stretch[start : chosen[end - 1] + 1].values[chosen[done:end] - start]
        done = int(end)
    return out


def reduce_in_order(name: str, combine: Callable[[Any, Any], Any], parts: Sequence[Any]) -> Any:
    """One task that combines the parts along a fixed tree."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [*(task(name, combine, a, b) for a, b in pairs), *parts[len(parts) // 2 * 2 :]]
    return parts[0]
