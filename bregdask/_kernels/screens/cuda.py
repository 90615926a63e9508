"""The scan of two blocks on an NVIDIA GPU, through CuPy. The kernels are in cuda.cu.

The GPU packs, screens and rescores. Only the pairs within their thresholds come back, and the CPU
ranks those with the code that it always uses. So groups, repeated rows and ties need no GPU code.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import Any

import numpy as np

from bregdask._errors import InputError, TransientError, format_size
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import middle
from bregdask._kernels.screens.choice import CUDA, SETTING
from bregdask._kernels.screens.pack import PANEL, panel_scales
from bregdask._kernels.screens.scan import Batch, Side, slot_groups

SOURCE = Path(__file__).with_name("cuda.cu")
THREADS = 128
OPTIONS = ("--std=c++17", "--fmad=false", f"-DPANEL={PANEL}", f"-DTHREADS={THREADS}")
CAPACITY = 2**22  # candidates from one launch; far more than one tile can give
_STREAMS = 8  # scans that use the GPU at once, which bounds its memory on a host with many cores
_STEP, _WAVE = 64, 8  # as in cuda.cu
_INSTEAD = f"or unset {SETTING} to search on the CPU"
_starting = threading.Lock()


def _cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            f"{SETTING}={CUDA} needs CuPy, which cannot be imported ({error}). Install bregdask "
            f"with the extra [gpu], {_INSTEAD}."
        ) from error
    return cupy


def visible_gpus() -> list[str]:
    """This process's GPUs, as CUDA_VISIBLE_DEVICES would name each to another process."""
    runtime = _cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise InputError(
            f"{SETTING}={CUDA} finds no GPU that it can use ({error}). Check the driver and "
            f"CUDA_VISIBLE_DEVICES, {_INSTEAD}."
        ) from error
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else list(map(str, range(count)))


class _Gpu:
    """The first GPU that this process sees, with the kernels compiled for it."""

    def __init__(self) -> None:
        self.name, self.cupy = visible_gpus()[0], _cupy()
        self.device = self.cupy.cuda.Device(0)
        if (capability := int(self.device.compute_capability)) < 80:
            raise InputError(
                f"GPU {self.name} has compute capability {capability / 10}, and {SETTING}={CUDA} "
                f"needs 8.0 or more. Use a newer GPU, {_INSTEAD}."
            )
        with self.device:
            module = self.cupy.RawModule(code=SOURCE.read_text(), options=OPTIONS)
            names = ("magnitudes", "pack", "screen", "guess", "rescore")
            self._kernels = {name: module.get_function(name) for name in names}
            self.streams: LifoQueue[Any] = LifoQueue()
            for _ in range(_STREAMS):
                self.streams.put(self.cupy.cuda.Stream(non_blocking=True))

    def launch(self, kernel: str, threads: int, *arguments: Any, layers: int = 1) -> None:
        self._kernels[kernel]((-(-threads // THREADS), layers), (THREADS,), arguments)

    def upload(self, array: np.ndarray) -> Any:
        """Unlike `cupy.asarray`, this keeps no copy in pinned memory."""
        copy = self.cupy.empty(array.shape, array.dtype)
        copy.set(array)
        return copy


_gpu = cache(_Gpu)


def _struct(*fields: Any) -> np.ndarray:
    """A C struct of pointers to these GPU arrays, and of these integers."""
    words = [field if isinstance(field, int) else field.data.ptr for field in fields]
    return np.array(words, np.uint64).view([(f"f{n}", np.uint64) for n in range(len(words))])


class _Packed:
    """A block on the GPU."""

    def __init__(self, gpu: _Gpu, block: Block, centre: Any) -> None:
        zeros, (used, width) = gpu.cupy.zeros, block.vectors.shape
        vectors, sizes = gpu.upload(block.vectors), zeros(used)
        gpu.launch("magnitudes", 32 * used, vectors, centre, used, width, sizes)
        self.side = side = Side(block, sizes.get())
        slots = len(side.thresholds)
        self.thresholds = zeros(slots)
        scale = gpu.upload(panel_scales(side.magnitudes[side.order], 127))
        words = zeros((-(-width // _STEP), slots, _STEP), np.int8)
        self._arrays = [vectors, gpu.upload(side.order), self.thresholds, scale]
        self._arrays += zeros(side.panels), zeros(slots), zeros(slots), words
        gpu.launch("pack", 32 * used, self.struct(groups=0), centre)

    def struct(self, groups: Any) -> np.ndarray:
        used, width = self.side.vectors.shape
        return _struct(groups, *self._arrays, used, self.side.panels, width)


class _Pairs:
    """A list of pairs on the GPU."""

    def __init__(self, gpu: _Gpu, capacity: int) -> None:
        self.i, self.j = gpu.cupy.empty((2, capacity), np.int32)
        self._count = gpu.cupy.zeros(1, np.uint64)
        self.struct = _struct(self.i, self.j, self._count, capacity)

    def count(self) -> int:
        """Waits for the kernel that fills the list. Past the capacity, pairs were only counted."""
        return int(self._count.get()[0])


class GpuScan:
    """A `Scan` under the squared distance. Without `b`, block `a` against itself."""

    def __init__(self, gpu: _Gpu, a: Block, b: Block | None) -> None:
        self._gpu, self._triangle = gpu, b is None
        self._centre = gpu.upload(middle((b or a).vectors))
        self._packed = [_Packed(gpu, block, self._centre) for block in (a, b) if block]
        rows, columns = self._packed[0], self._packed[-1]
        self.rows, self.columns = rows.side, columns.side
        self._groups = list(map(gpu.upload, slot_groups(self.rows, self.columns)))
        self._sides = rows.struct(self._groups[0]), columns.struct(self._groups[1])

    def _candidates(self, kernel: str, panels: int, *arguments: Any, layers: int = 1) -> _Pairs:
        for packed in self._packed:
            packed.thresholds.set(packed.side.thresholds)
        found = _Pairs(self._gpu, CAPACITY)
        arguments = *self._sides, *arguments, found.struct
        self._gpu.launch(kernel, panels * PANEL, *arguments, layers=layers)
        return found

    def _rescored(self, candidates: _Pairs, count: int) -> Iterator[Batch]:
        if not count:
            return
        kept, values = _Pairs(self._gpu, CAPACITY), self._gpu.cupy.empty(CAPACITY)
        arguments = *self._sides, candidates.struct, count, kept.struct, values
        self._gpu.launch("rescore", 16 * count, *arguments)
        if count := kept.count():
            yield Batch(*(array[:count].get() for array in (kept.i, kept.j, values)))

    def guesses(self, k: int) -> Iterator[Batch]:
        if not np.isinf(self.rows.thresholds).any():
            return
        layers = min(-(-k // 2), self.columns.panels, CAPACITY // (4 * PANEL))
        step = CAPACITY // (4 * PANEL * layers)
        for first in range(0, self.rows.panels, step):
            panels = min(step, self.rows.panels - first)
            found = self._candidates("guess", panels, first, layers=layers)
            yield from self._rescored(found, found.count())

    def batches(self) -> Iterator[Batch]:
        """Each launch takes as many tiles as should fill half the list. An overflow is redone."""
        step = self.rows.panels * _WAVE
        done, tiles = 0, step * -(-self.columns.panels // _WAVE)
        while done < tiles:
            step = min(step, tiles - done)
            found = self._candidates("screen", step, done, np.int32(self._triangle))
            if (count := found.count()) <= CAPACITY:
                done += step
                yield from self._rescored(found, count)
            step = max(1, min(8 * step, step * CAPACITY // (2 * count + 1)))


@contextmanager
def gpu_scan(a: Block, b: Block | None) -> Iterator[GpuScan]:
    with _starting:
        gpu = _gpu()
    stream = gpu.streams.get()
    try:
        with gpu.device, stream:
            yield GpuScan(gpu, a, b)
    except gpu.cupy.cuda.memory.OutOfMemoryError as error:
        rows = max(len(block.source_rows.rows) for block in (a, b) if block)
        need = 2 * rows * (9 * a.vectors.shape[1] + 100) + 32 * CAPACITY
        raise TransientError(
            f"GPU {gpu.name} ran out of memory. Blocks of {rows:,} rows need {format_size(need)} "
            f"for each of up to {_STREAMS} threads. Free some of its memory, use fewer rows in a "
            f"block or fewer threads, {_INSTEAD}."
        ) from error
    finally:
        gpu.streams.put(stream)
