"""Chosen rows of a feature array, as tasks that each read one run of them."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Protocol
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from bregdask._errors import InputError
from bregdask._kernels.metrics import Jaccard
from bregdask._metrics.catalogue import sparse_names
from bregdask._metrics.measure import Measure
from bregdask._options import MAX_COLUMNS
from bregdask._store.sparse_array import SparseArray, as_csr, pieces_of, sparse_rows

_PIECE_BYTES = 8 * 2**20
_PIECE_ROWS = 2**16
_RUN_ROWS = 2**11  # over which the lengths of sparse rows are averaged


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


class RowMap(Protocol):
    """A fitted transform."""

    def apply(self, x: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Rows:
    """The rows of `variable` at `positions`, which ascend, after any `transform`.

    They are read as a NumPy array, or if `sparse` as a CSR array, whichever way they are held.
    """

    variable: xr.Variable
    positions: np.ndarray
    transform: RowMap | None = None
    sparse: bool = False

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> int:
        return self.variable.shape[1]

    @property
    def held_sparse(self) -> bool:
        return sparse_rows(self.variable) is not None

    def under(self, *measures: Measure) -> "Rows":
        """To be read in the form that suits these measures."""
        stay = self.held_sparse and self.transform is None
        suited = (m.sparse_map and (stay or isinstance(m.metric, Jaccard)) for m in measures)
        return replace(self, sparse=all(suited))

    def vector_width(self, measure: Measure) -> int:
        """The values of a vector, or of a dense one that needs as much memory as a sparse one."""
        if (counts := self._counts) is None:
            return measure.width(self.width)
        totals = np.add.reduceat(counts, np.arange(0, len(counts), _RUN_ROWS), dtype=np.int64)
        return 3 * int(totals.max()) // min(len(counts), _RUN_ROWS) + 8

    @property
    def _counts(self) -> np.ndarray | None:
        """Of each row's values, if the rows are sparse from the start."""
        held = sparse_rows(self.variable) if self.sparse and self.transform is None else None
        return None if held is None else held.counts[self.positions]

    def pieces(self) -> list[range]:
        """Runs of a size that depends on the width alone, so that sums over them always agree.

        Those of sparse rows depend on the counts of their values.
        """
        if (counts := self._counts) is not None:
            return pieces_of(counts)
        size = int(np.clip(_PIECE_BYTES // (8 * self.width), 256, _PIECE_ROWS))
        return spans(0, len(self), size)

    def source(self, span: range) -> Any:
        """A task's argument that `read` turns into these rows."""
        positions = self.positions[span.start : span.stop]
        start, stop = int(positions[0]), int(positions[-1]) + 1
        stretch = self.variable[start:stop]
        chosen = None if stop - start == len(positions) else positions - start
        raw: Any
        if (held := sparse_rows(stretch)) is not None:
            held = held if chosen is None else held[chosen]
            if self.sparse and self.transform is None:
                return partial(SparseArray.tocsr, held)
            require_dense("This", self.width)
            raw = partial(np.asarray, held)
        elif stretch.chunks is None:
            raw = partial(_load, stretch, chosen)
        else:
            raw = stretch.data if chosen is None else stretch.data[chosen]
        if self.transform is not None:
            raw = task("transform", _apply, self._transform, raw)
        return task("make-sparse", partial(_apply, as_csr), raw) if self.sparse else raw

    @cached_property
    def _transform(self) -> Delayed:
        return shared(self.transform and self.transform.apply)

    def map(
        self, name: str, work: Callable[[np.ndarray], Any], runs: Sequence[range]
    ) -> list[Delayed]:
        """One task for each run, which calls `work` on its rows."""
        return [task(name, partial(_apply, work), self.source(span)) for span in runs]


def require_dense(subject: str, width: int) -> None:
    """Refuse to make sparse rows dense if they have more features than dense rows may."""
    if width > MAX_COLUMNS:
        raise InputError(
            f"{subject} needs dense rows, which may have up to {MAX_COLUMNS:,} features, and these "
            f"have {width:,}. They stay sparse in a search for neighbours or close pairs, with no "
            f"transform, under {', '.join(sparse_names())}."
        )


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
