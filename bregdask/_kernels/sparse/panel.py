"""One query against a panel of vectors, as LLVM vector code in the type of the arrays given.

A place in a C-ordered array is given as the array and a flat index.
"""

from typing import Any

from llvmlite import ir
from numba import types

from bregdask._kernels.jit import absolute, call, cgutils, intrinsic

PANEL = 64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


class _Code:
    def __init__(self, builder: ir.IRBuilder, array: ir.Value) -> None:
        self.builder, self.run = builder, ir.VectorType(array.type.pointee, PANEL)

    def at(self, array: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(array, [index]), self.run.as_pointer())

    def load(self, array: ir.Value, index: ir.Value) -> ir.Value:
        return self.builder.load(self.at(array, index), align=4)

    def repeated(self, value: ir.Value) -> ir.Value:
        blank = self.run(ir.Undefined)
        first = self.builder.insert_element(blank, value, _INT32(0))
        return self.builder.shuffle_vector(first, blank, ir.VectorType(_INT32, PANEL)(None))

    def multiply_add(self, x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        name = f"llvm.fmuladd.v{PANEL}{self.run.element.intrinsic_name}"
        return call(self.builder, name, self.run, x, y, total)

    def add_smaller(self, x: ir.Value, y: ir.Value, total: ir.Value) -> ir.Value:
        """Add the smaller magnitude where the signs agree: y, clipped to lie between 0 and x."""
        builder, zero = self.builder, self.run(None)

        def chosen(comparison: str, a: ir.Value, b: ir.Value) -> ir.Value:
            return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)

        clipped = chosen("<", chosen(">", y, chosen("<", x, zero)), chosen(">", x, zero))
        return builder.fadd(total, absolute(builder, clipped))

    def bits(self, comparison: str, x: ir.Value, y: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.fcmp_ordered(comparison, x, y), _INT64)


@intrinsic(types.void)
def add_common(
    builder: ir.IRBuilder,
    overlaps: Any,
    at: Any,
    common: Any,
    panel: Any,
    features: Any,
    values: Any,
    start: Any,
    stop: Any,
    manhattan: Any,
) -> None:
    """Add the overlaps in the query's common `features`, from `start` to `stop`."""
    code = _Code(builder, overlaps)
    total = cgutils.alloca_once_value(builder, code.load(overlaps, at))
    with builder.if_else(manhattan) as branches:
        for branch, add in zip(branches, (code.add_smaller, code.multiply_add), strict=True):
            with branch, cgutils.for_range(builder, stop, start=start) as loop:
                feature = builder.load(builder.gep(features, [loop.index]))
                value = builder.load(builder.gep(values, [loop.index]))
                line = builder.mul(builder.zext(feature, _INT64), _INT64(PANEL))
                theirs = code.load(common, builder.add(panel, line))
                builder.store(add(code.repeated(value), theirs, builder.load(total)), total)
    builder.store(builder.load(total), code.at(overlaps, at), align=4)


@intrinsic(types.UniTuple(types.int64, 2))
def reaching(
    builder: ir.IRBuilder, sums: Any, at: Any, rows: Any, i: Any, columns: Any, j: Any, both: Any
) -> ir.Value:
    """Two masks: of the pairs that reach a cutoff, and of those whose overlap in `sums` is not 0.

    `rows` and `columns` are tests as (panel, term, slot), and `i` and `j` the places of their first
    terms. The columns' cutoffs count only with `both`.
    """
    code = _Code(builder, sums)
    overlap = code.load(sums, at)

    def terms(first: ir.Value) -> list[ir.Value]:
        return [builder.add(first, _INT64(term * PANEL)) for term in range(4)]

    def test(query: list[ir.Value], other: list[ir.Value]) -> ir.Value:
        (_, _, slope, cutoff), (factor, offset, _, _) = query, other
        closeness = builder.fsub(code.multiply_add(slope, factor, overlap), offset)
        return code.bits(">=", closeness, cutoff)

    row = [code.repeated(builder.load(builder.gep(rows, [place]))) for place in terms(i)]
    column = [code.load(columns, place) for place in terms(j)]
    mask = cgutils.alloca_once_value(builder, test(row, column))
    with builder.if_then(both):
        builder.store(builder.or_(builder.load(mask), test(column, row)), mask)
    hits, others = builder.load(mask), cgutils.alloca_once_value(builder, _INT64(0))
    with builder.if_then(builder.icmp_unsigned("!=", hits, _INT64(0)), likely=False):
        builder.store(code.bits("!=", overlap, code.run(None)), others)
    return cgutils.pack_array(builder, [hits, builder.load(others)])
