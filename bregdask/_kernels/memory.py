"""Two machine operations that Numba has no name for. Both take C-ordered arrays."""

from typing import Any

from llvmlite import ir
from numba import types

from bregdask._kernels.jit import call, cgutils, intrinsic


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    read, keep, data = map(ir.IntType(32), (0, 3, 1))
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line that holds the item at this flat index."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        emit_prefetch(builder, builder.gep(data, [arguments[1]]))

    return types.void(array, types.int64), emit


@intrinsic
def make_room(typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Move `count` items up by one place, from the flat index `start`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        source = builder.gep(data, [arguments[1]])
        target = builder.gep(source, [cgutils.intp_t(1)])
        cgutils.raw_memmove(builder, target, source, arguments[2], array.dtype.bitwidth // 8)

    return types.void(array, types.int64, types.int64), emit
