"""The scan of two blocks with an NVIDIA GPU, through CuPy.

The GPU screens in int8, and the CPU rescores. Crowded tiles go to the CPU's screens.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.resources import files
from typing import Any

import numpy as np

from bregdask._errors import InputError, option
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.bounds import MARGIN
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.pack import PANEL, Packed
from bregdask._kernels.screens.scan import Batch, Side

_BYTES = Backend("cuda", levels=127, depth=8)
_WARPS = 8
_CROWD = 8192  # candidates of one tile, which wait in shared memory
_ROOM = 2**20  # for the candidates of one launch
_WAITING, _CROWDED = 0, 2
_STRATA = 4  # for each neighbour, so that few of the k nearest share one
_MOST_KEYS = 2**21  # of one launch of guesses
# From (panel of 16, half, slot, step, half, word) to what the tensor cores take from each thread.
_AS_ROWS, _AS_COLUMNS = (0, 3, 2, 5, 4, 1), (0, 3, 2, 5, 1, 4)


def require_gpu() -> None:
    """Refuse to go on in a process that cannot run the screen."""
    try:
        import cupy

        if int(capability := cupy.cuda.Device().compute_capability) >= 80:
            return
        reason = f"this one has {int(capability) / 10}"
    except (ImportError, RuntimeError) as error:
        reason = str(error).strip().splitlines()[0]
    raise InputError(
        f"{option('strategy', 'gpu')} needs CuPy and an NVIDIA GPU of compute capability 8.0 or "
        f"more on every worker ({reason}). Install cupy-cuda12x or cupy-cuda13x to match the "
        "driver, or leave the option out."
    )


@contextmanager
def _own_stream() -> Iterator[Any]:
    """Gives CuPy, on the thread's stream, so that one task's copies overlap another's products."""
    require_gpu()
    import cupy

    with cupy.cuda.Stream.ptds:
        yield cupy


@cache
def _module() -> Any:
    import cupy

    constants = {"PANEL": PANEL, "MARGIN": MARGIN, "WARPS": _WARPS, "CROWD": _CROWD, "ROOM": _ROOM}
    options = ("--std=c++17", "--fmad=false", *(f"-D{name}={x}" for name, x in constants.items()))
    return cupy.RawModule(code=(files(__package__) / "gpu.cu").read_text(), options=options)


def _launch(name: str, grid: tuple[int, ...], *arguments: Any) -> None:
    _module().get_function(name)(grid, (32 * _WARPS,), arguments)


class _OnDevice:
    """One side's arrays."""

    def __init__(self, side: Side, packed: Packed, groups: np.ndarray, axes: tuple) -> None:
        import cupy

        self._side, steps = side, packed.words.shape[1] // _BYTES.depth
        words = cupy.asarray(packed.words).reshape(-1, 2, 8, steps, 2, 4).transpose(axes)
        terms = (packed.norm, packed.error, packed.offset, packed.scale)
        rest = (*terms, packed.largest_norm, packed.largest_error, groups, side.thresholds)
        self._arrays = [cupy.ascontiguousarray(words), *map(cupy.asarray, rest)]
        self._numbers = packed.used, steps, packed.bilinear

    def now(self) -> np.ndarray:
        """A `Side` of gpu.cu, with the latest thresholds."""
        self._arrays[-1].set(self._side.thresholds)
        fields = np.array([*(array.data.ptr for array in self._arrays), *self._numbers], np.uint64)
        return fields.view([("fields", np.uint64, len(fields))])


class GpuScan(CpuScan):
    """For any metric but the Manhattan distance, and blocks without sketches."""

    @cached_property
    def _on_device(self) -> tuple[_OnDevice, _OnDevice]:
        packed = self._pack(self._levels[0], _BYTES)
        rows, columns = map(_OnDevice, self.sides, packed, self._groups, (_AS_ROWS, _AS_COLUMNS))
        return rows, columns

    def guesses(self, k: int) -> Iterator[Batch]:
        """From all the columns, so the thresholds start nearly where they will end."""
        if not np.isposinf(self.rows.thresholds).any():
            return
        strata = _STRATA * k
        step = max(1, _MOST_KEYS // (PANEL * strata))
        for first in range(0, self.rows.panels, step):
            panels = min(step, self.rows.panels - first)
            with _own_stream() as cupy:
                sides = [side.now() for side in self._on_device]
                best = cupy.zeros((panels * PANEL, strata), np.uint64)
                grid = self.columns.panels, panels
                _launch("closest", grid, *sides, np.int32(first), np.int32(strata), best)
                keys = best[: len(self.rows.order) - first * PANEL].get()
            keys = np.sort(keys)[:, -k:]
            i = np.nonzero(keys)[0] + first * PANEL
            yield self._rescore(i.astype(np.int32), keys[keys > 0].astype(np.int32))

    def batches(self, *, by_rows: bool = False) -> Iterator[Batch]:
        for tiles in self._waves(first=-(-self.columns.panels // 4)):
            crowded = yield from self._screen_on_gpu(tiles.astype(np.int32))
            yield from self._screen_all([crowded.astype(np.int64)])

    def _screen_on_gpu(self, tiles: np.ndarray) -> Generator[Batch, None, np.ndarray]:
        """Returns the tiles that have too many candidates, and yields none of those."""
        crowded = [tiles[:0]]
        while len(tiles):
            with _own_stream() as cupy:
                sides = [side.now() for side in self._on_device]
                found = cupy.empty((_ROOM + _CROWD, 2), np.int32)
                counts, outcomes = cupy.zeros(2, np.int32), cupy.zeros(len(tiles), np.int8)
                wave = cupy.asarray(tiles), np.bool_(self.triangle)
                _launch("screen", (len(tiles),), *sides, *wave, found, counts, outcomes)
                found, outcomes = found[: counts.get()[1]].get(), outcomes.get()
            if len(found):
                yield self._rescore(*found.T.copy())
            crowded.append(tiles[outcomes == _CROWDED])
            tiles = tiles[outcomes == _WAITING]
        return np.concatenate(crowded)
