"""What a CPU back end gives: the shape of its register tile, and one step of its sums.

Operands travel as 32-bit words, each holding four bytes or one float32. `tile.py` writes the
rest of the code, for every back end alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from llvmlite import ir

from bregdask._kernels.jit import absolute, call

# Takes the running totals, the next words of some columns, and a row's next words beside each.
Step = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]


def multiply_add(
    builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value
) -> ir.Value:
    """`fma` where the CPU has it, and else a product and a sum."""
    return call(builder, f"llvm.fmuladd.v{total.type.count}f32", total.type, columns, row, total)


def fma(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    return call(builder, f"llvm.fma.v{total.type.count}f32", total.type, columns, row, total)


def less_gap(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    return builder.fsub(total, absolute(builder, builder.fsub(columns, row)))


def byte_products(
    builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value
) -> ir.Value:
    """Of signed bytes, for any CPU."""
    lanes = total.type.count
    octets, wide = (ir.VectorType(ir.IntType(bits), 4 * lanes) for bits in (8, 32))
    products = builder.mul(
        *(builder.sext(builder.bitcast(x, octets), wide) for x in (columns, row))
    )
    for first in range(4):
        every_fourth = total.type(list(range(first, 4 * lanes, 4)))
        total = builder.add(total, builder.shuffle_vector(products, products, every_fourth))
    return total


@dataclass(frozen=True)
class Backend:
    name: str
    needs: frozenset[str] = frozenset()
    step: Step | None = None  # None: BLAS multiplies a whole tile, and a loop scans it
    rows: int = 1
    vectors: int = 1
    lanes: int = 1
    levels: int = 0  # the largest magnitude of a byte; 0 stands for float32
    pace: int = 16  # features in a cycle, roughly
    depth: int = 1  # words of a vector that one step takes, and so the lanes that a column has
    # For a back end of dot products, its counterpart that subtracts absolute differences.
    manhattan: "Backend | None" = None
    height: int = 1  # rows that one step takes; their totals are in a column's first lanes
    unsigned_shift: int = 0  # added to the columns' bytes, for a step that wants them unsigned
    interleaved_rows: bool = False  # a tile's rows are laid out as its columns are
    negated: bool = False  # the steps add up what the closeness subtracts
    line: int = 1  # words of a vector that one matrix instruction takes; 1 if it has none
    narrowest: int = 0  # features; fewer are left to the next kernel

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def word(self) -> type[np.generic]:
        return np.int32 if self.levels else np.float32

    def words(self, width: int) -> int:
        """Those of a vector, padded to whole steps."""
        step = self.depth * self.line
        return -(-width // (4 * step)) * step if self.levels else width

    @cached_property
    def tag(self) -> np.ndarray:
        """A value whose Numba type names this back end, so that each compiles and caches apart."""
        return np.zeros(0, dtype=[(self.name, "u1")])
