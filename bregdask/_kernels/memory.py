"""Operations on memory that Numba and NumPy have no name for. All take C-ordered arrays."""

import math

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.jit import call, cgutils, intrinsic

_LINE = 64  # bytes


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """It starts on a cache line, since a vector that lies across two takes two loads."""
    size = math.prod(shape) * dtype.itemsize
    spare = np.empty(size + _LINE, np.uint8)
    return spare[-spare.ctypes.data % _LINE :][:size].view(dtype).reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, or a copy that starts on a cache line."""
    if array.ctypes.data % _LINE == 0:
        return array
    out = aligned_empty(array.shape, array.dtype)
    out[...] = array
    return out


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    read, keep, data = map(ir.IntType(32), (0, 3, 1))
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)


@intrinsic(types.void)
def prefetch(builder: ir.IRBuilder, array: ir.Value, index: ir.Value) -> None:
    """Start to load the cache line that holds the item at this flat index."""
    emit_prefetch(builder, builder.gep(array, [index]))


@intrinsic(types.void)
def make_room(builder: ir.IRBuilder, array: ir.Value, start: ir.Value, count: ir.Value) -> None:
    """Move `count` items up by one place, from the flat index `start`."""
    source = builder.gep(array, [start])
    target = builder.gep(source, [cgutils.intp_t(1)])
    cgutils.raw_memmove(builder, target, source, count, cgutils.sizeof(builder, array.type))
