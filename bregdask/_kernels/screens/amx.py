"""Intel's matrix instructions, which sum a tile of 32 × 32 in four registers of 16 × 16.

They read the words as VNNI does, 16 steps at a time. The sums come out only through memory.
"""

import ctypes
import struct
from itertools import product

from llvmlite import ir

from bregdask._kernels.jit import call, cgutils, cpu_features, enable, target

SIDE = 16  # a register has so many lines, of so many words
_LINE = 4 * SIDE  # bytes
_SUMS, _ROWS, _COLUMNS = ((0, 1), (2, 3)), (4, 5), (6, 7)  # the registers
# The first palette, then each register's bytes in a line, and then its lines.
_SHAPES = struct.pack("<B15x8H16x8B8x", 1, *[_LINE] * 8, *[SIDE] * 8)
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18  # Linux's numbers
_INT8, _INT64 = ir.IntType(8), ir.IntType(64)


def features() -> set[str]:
    """Linux ends a process that uses AMX without asking, and may refuse one that asks."""
    if "linux" not in target().triple or not {"amx-tile", "amx-int8"} <= cpu_features():
        return set()
    request = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return {"amx"} if ctypes.CDLL(None).syscall(*request) == 0 else set()


def _emit(builder: ir.IRBuilder, instruction: str, *operands: ir.Value) -> None:
    enable(builder, "amx-int8")
    call(builder, f"llvm.x86.{instruction}", ir.VoidType(), *operands)


def configure(builder: ir.IRBuilder) -> None:
    """For this thread, until `release`."""
    shapes = cgutils.make_bytearray(_SHAPES)
    held = cgutils.alloca_once_value(builder, shapes)
    _emit(builder, "ldtilecfg", builder.bitcast(held, cgutils.voidptr_t))


def release(builder: ir.IRBuilder) -> None:
    """The system then has 8 KB less to save when it switches threads."""
    _emit(builder, "tilerelease")


def sums(
    builder: ir.IRBuilder, rows: ir.Value, columns: ir.Value, bias: ir.Value, words: ir.Value
) -> ir.Value:
    """The address of the columns' biases plus the products, by row. The operands are addresses.

    Rows lie `words` apart. They are read to the end of a line, where the columns must have zeros.
    """

    def move(instruction: str, register: int, start: ir.Value, past: int, stride: ir.Value) -> None:
        pointer = builder.inttoptr(builder.add(start, _INT64(past)), cgutils.voidptr_t)
        _emit(builder, instruction, _INT8(register), pointer, stride)

    quarters, whole = list(product((0, 1), repeat=2)), _INT64(2 * _LINE)
    for r, c in quarters:  # With a stride of 0, every line is the same.
        move("tileloadd64", _SUMS[r][c], bias, c * _LINE, _INT64(0))
    stride = builder.mul(words, _INT64(4))
    halves = rows, builder.add(rows, builder.mul(stride, _INT64(SIDE)))
    with cgutils.for_range_slice(builder, _INT64(0), stride, _INT64(_LINE)) as (done, _):
        next_columns = builder.add(columns, builder.mul(done, _INT64(2 * SIDE)))
        for r, c in quarters:
            if c == 0:
                move("tileloadd64", _ROWS[r], builder.add(halves[r], done), 0, stride)
            if r == 0:
                move("tileloadd64", _COLUMNS[c], next_columns, c * _LINE, whole)
            _emit(builder, "tdpbsud", *map(_INT8, (_SUMS[r][c], _ROWS[r], _COLUMNS[c])))
    with builder.goto_entry_block():  # Numba's `alloca_once` would clear it for every tile.
        space = builder.alloca(ir.ArrayType(ir.IntType(32), (2 * SIDE) ** 2))
    space.align = _LINE
    out = builder.ptrtoint(space, _INT64)
    for r, c in quarters:
        move("tilestored64", _SUMS[r][c], out, (2 * SIDE * r + c) * _LINE, whole)
    return out
