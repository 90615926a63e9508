"""A sum over the features of two vectors, in one fixed order on every CPU.

Feature c goes to lane c mod 16, the lanes are added in halves, and the features after the last full
run of 16 follow one by one.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.jit import cgutils, inlined, intrinsic
from bregdask._kernels.memory import emit_prefetch

# Emits the term of one feature, given two doubles or two vectors of them.
Term = Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
LANES = 16
_AHEAD = 4  # pairs between the one being fetched and the one being scored
_INT32, _INT64, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_RUN = ir.VectorType(_DOUBLE, LANES)


@inlined
def addresses(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, pair: int) -> tuple:
    """Of the two vectors of a pair, and of the two to prefetch."""
    x, y, size = np.int64(a.ctypes.data), np.int64(b.ctypes.data), 8 * a.shape[1]
    now, later = np.uint64(pair), np.uint64(min(pair + _AHEAD, len(i) - 1))
    return x + i[now] * size, y + j[now] * size, x + i[later] * size, y + j[later] * size


def sum_of(term: Term) -> Callable[..., float]:
    """An intrinsic that takes a pair's `addresses` and the number of features to sum over."""

    @intrinsic(types.float64)
    def summed(builder: ir.IRBuilder, pair: ir.Value, width: ir.Value) -> ir.Value:
        starts = cgutils.unpack_tuple(builder, pair)

        def at(address: ir.Value, feature: ir.Value, kind: ir.Type) -> ir.Value:
            byte = builder.add(address, builder.mul(feature, _INT64(8)))
            return builder.inttoptr(byte, kind.as_pointer())

        def add_term(total: ir.Value, feature: ir.Value, kind: ir.Type) -> None:
            x, y = (builder.load(at(a, feature, kind), align=8) for a in starts[:2])
            builder.store(builder.fadd(builder.load(total), term(builder, x, y)), total)

        lanes = cgutils.alloca_once_value(builder, _RUN(None))
        in_runs, last = builder.and_(width, _INT64(-LANES)), builder.sub(width, _INT64(1))
        with cgutils.for_range_slice(builder, _INT64(0), in_runs, _INT64(LANES)) as (feature, _):
            for address in starts[2:]:
                for line in (feature, builder.add(feature, _INT64(8))):
                    emit_prefetch(builder, at(address, line, _DOUBLE))
            add_term(lanes, feature, _RUN)
        for address in starts[2:]:
            for line in (in_runs, builder.lshr(builder.add(in_runs, width), _INT64(1)), last):
                emit_prefetch(builder, at(address, line, _DOUBLE))
        halves = builder.load(lanes)
        for half in (8, 4, 2, 1):
            swap = ir.VectorType(_INT32, LANES)([lane ^ half for lane in range(LANES)])
            halves = builder.fadd(halves, builder.shuffle_vector(halves, halves, swap))
        total = cgutils.alloca_once_value(builder, builder.extract_element(halves, _INT32(0)))
        with cgutils.for_range(builder, width, start=in_runs) as loop:
            add_term(total, loop.index, _DOUBLE)
        return builder.load(total)

    return summed
