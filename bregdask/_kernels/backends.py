"""The instruction sets that can screen a tile, and the choice among them on this CPU.

A back end is a register tile's shape and one step of its dot products. Operands travel as 32-bit
words, each holding four int8 values or one float32. `tile.py` writes the rest once for all.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target

from bregdask._errors import InputError, suggest

SETTING = "BREGDASK_KERNEL"
# 255 * 127 * 8192 < 2**28, which leaves the int32 accumulators room for the row terms.
WIDEST_INT8 = 8192

Step = Callable[[ir.IRBuilder, ir.Value, ir.Value, ir.Value], ir.Value]


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Emit a call to an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _vnni(builder: ir.IRBuilder, total: ir.Value, panel: ir.Value, row: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, panel, row)


def _madd(builder: ir.IRBuilder, total: ir.Value, panel: ir.Value, row: ir.Value) -> ir.Value:
    lanes = total.type.count
    octets, shorts = (ir.VectorType(ir.IntType(bits), lanes * 32 // bits) for bits in (8, 16))
    by_two, by_four = {
        8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
        16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    }[lanes]
    operands = builder.bitcast(panel, octets), builder.bitcast(row, octets)
    pairs = call(builder, by_two, shorts, *operands)
    quads = call(builder, by_four, total.type, pairs, shorts([1] * shorts.count))
    return builder.add(total, quads)


def _fma(builder: ir.IRBuilder, total: ir.Value, panel: ir.Value, row: ir.Value) -> ir.Value:
    return call(builder, f"llvm.fma.v{total.type.count}f32", total.type, panel, row, total)


@dataclass(frozen=True)
class Backend:
    name: str
    needs: frozenset[str] = frozenset()
    step: Step | None = None  # None: BLAS multiplies a whole tile, and a loop scans it
    rows: int = 1
    vectors: int = 1
    lanes: int = 1
    levels: int = 0  # int8 values lie in [-levels, levels]; 0 stands for float32
    pace: int = 16  # products in a cycle, roughly

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    @property
    def word(self) -> type[np.generic]:
        return np.int32 if self.levels else np.float32

    @cached_property
    def tag(self) -> np.ndarray:
        """A value whose Numba type names this back end, so that each compiles and caches apart."""
        return np.zeros(0, dtype=[(self.name, "u1")])


_AVX512 = frozenset({"avx512f", "avx512bw"})
_AVX2 = frozenset({"avx2", "fma"})
BACKENDS = {
    backend.name: backend
    for backend in (
        Backend("avx512-vnni", _AVX512 | {"avx512vnni"}, _vnni, 6, 4, 16, levels=127, pace=128),
        # Their multiply-add saturates at 32767, and 2 * (90 + 90) * 90 stays below that.
        Backend("avx512", _AVX512, _madd, 4, 4, 16, levels=90, pace=42),
        Backend("avx2", _AVX2, _madd, 4, 2, 8, levels=90, pace=32),
        Backend("avx512-float32", _AVX512, _fma, 6, 4, 16, pace=32),
        Backend("avx2-float32", _AVX2, _fma, 6, 2, 8),
        Backend("blas"),
    )
}
# Best first. Each kernel is the screens that it tries on a tile, in order.
KERNELS = {
    "avx512-vnni": ("avx512-vnni", "avx512-float32"),
    "avx512": ("avx512", "avx512-float32"),
    "avx2": ("avx2", "avx2-float32"),
    "avx512-float32": ("avx512-float32",),
    "avx2-float32": ("avx2-float32",),
    "blas": ("blas",),
}


@cache
def available() -> list[str]:
    """The kernels that Numba can compile for this CPU, best first."""
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return [name for name in KERNELS if BACKENDS[name].needs <= present]


def choose(width: int) -> list[Backend]:
    """The screens for vectors of this width: the best for this CPU, unless the setting says."""
    name = os.environ.get(SETTING) or available()[0]
    if name not in available():
        raise InputError(
            f"{SETTING}={name} is not a kernel that this CPU runs. {suggest(name, available())}"
        )
    screens = [BACKENDS[screen] for screen in KERNELS[name]]
    return [screen for screen in screens if not screen.levels or width <= WIDEST_INT8]
