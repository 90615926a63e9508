"""The back ends for 64-bit ARM. Their int8 instructions multiply signed by signed.

A tile of 8 × 12 keeps its totals in 24 of the 32 registers. Its rows are interleaved, because a
multiply can take one lane of a register at no cost, where a broadcast would use a vector pipe.
"""

import ctypes
from functools import partial

from llvmlite import ir

from bregdask._kernels.jit import call, enable, on_arm, target
from bregdask._kernels.screens.backend import Backend, fma, less_gap

_BYTES = ir.VectorType(ir.IntType(8), 16)
# By LLVM's name: the entry and bit in Linux's auxiliary vector, and the name on macOS.
_OPTIONAL = {
    "dotprod": (16, 20, b"hw.optional.arm.FEAT_DotProd"),
    "i8mm": (26, 13, b"hw.optional.arm.FEAT_I8MM"),
}


def features() -> set[str]:
    """Those that the system reports. LLVM lists none on macOS, and may leave these out on Linux."""
    if not on_arm():
        return set()
    return {"neon"} | {name for name, where in _OPTIONAL.items() if _reported(*where)}


def _reported(entry: int, bit: int, name: bytes) -> bool:
    triple = target().triple
    if "linux" in triple:
        return bool(ctypes.CDLL(None).getauxval(ctypes.c_ulong(entry)) >> bit & 1)
    value, size = ctypes.c_int(0), ctypes.c_size_t(4)
    if "apple" in triple:  # A name that this release does not know leaves the 0.
        answer = ctypes.pointer(value), ctypes.pointer(size)
        ctypes.CDLL(None).sysctlbyname(name, *answer, None, ctypes.c_size_t(0))
    return bool(value.value)


def _products(
    instruction: str, feature: str, builder: ir.IRBuilder, total: ir.Value, *operands: ir.Value
) -> ir.Value:
    enable(builder, feature)
    as_bytes = (builder.bitcast(operand, _BYTES) for operand in operands)
    name = f"llvm.aarch64.neon.{instruction}.v4i32.v16i8"
    return call(builder, name, total.type, total, *as_bytes)


def _add_sad(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    """A dot product with ones adds up each four bytes' absolute differences."""
    operands = builder.bitcast(columns, _BYTES), builder.bitcast(row, _BYTES)
    gaps = call(builder, "llvm.aarch64.neon.uabd.v16i8", _BYTES, *operands)
    return _products("udot", "dotprod", builder, total, gaps, _BYTES([1] * 16))


_NEON = frozenset({"neon"})
_DOT = _NEON | {"dotprod"}
_sdot, _smmla = partial(_products, "sdot", "dotprod"), partial(_products, "smmla", "i8mm")

_SAD = Backend("neon-sad", _DOT, _add_sad, 4, 4, 4, levels=255, pace=20, negated=True)
_GAPS = Backend("neon-gaps", _NEON, less_gap, 4, 4, 4, pace=5)

_tile = partial(Backend, rows=8, vectors=3, lanes=4, interleaved_rows=True)
_FLOAT32 = _tile("neon-float32", _NEON, fma, pace=12, manhattan=_GAPS)
_int8 = partial(_tile, levels=127, manhattan=_SAD)
KERNELS = [
    # One instruction multiplies eight bytes of two columns by those of two rows.
    (_int8("neon-i8mm", _DOT | {"i8mm"}, _smmla, pace=96, depth=2, height=2), _FLOAT32),
    (_int8("neon-dotprod", _DOT, _sdot, pace=48), _FLOAT32),
    (_FLOAT32,),
]
