"""The back ends for AMX, AVX-512 and AVX2. Their int8 instructions multiply unsigned by signed."""

from dataclasses import replace
from functools import partial

from llvmlite import ir

from bregdask._kernels.jit import call
from bregdask._kernels.screens import amx
from bregdask._kernels.screens.backend import Backend, fma, less_gap


def _vnni(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", total.type, total, columns, row)


def _madd(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    lanes = total.type.count
    octets, shorts = (ir.VectorType(ir.IntType(bits), lanes * 32 // bits) for bits in (8, 16))
    by_two, by_four = {
        8: ("llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"),
        16: ("llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"),
    }[lanes]
    operands = builder.bitcast(columns, octets), builder.bitcast(row, octets)
    pairs = call(builder, by_two, shorts, *operands)
    quads = call(builder, by_four, total.type, pairs, shorts([1] * shorts.count))
    return builder.add(total, quads)


def _less_sad(builder: ir.IRBuilder, total: ir.Value, columns: ir.Value, row: ir.Value) -> ir.Value:
    """Each eight bytes' sum of absolute differences lands in the lower of their two lanes."""
    lanes = total.type.count
    octets, sums = (ir.VectorType(ir.IntType(bits), lanes * 32 // bits) for bits in (8, 64))
    name = {8: "llvm.x86.avx2.psad.bw", 16: "llvm.x86.avx512.psad.bw.512"}[lanes]
    gaps = call(builder, name, sums, builder.bitcast(columns, octets), builder.bitcast(row, octets))
    return builder.sub(total, builder.bitcast(gaps, total.type))


_AVX512 = frozenset({"avx512f", "avx512bw"})
_AVX2 = frozenset({"avx2", "fma"})

_sad = partial(Backend, step=_less_sad, levels=255, depth=2)
_AVX512_SAD = _sad("avx512-sad", _AVX512, rows=6, vectors=2, lanes=16, pace=64)
_AVX2_SAD = _sad("avx2-sad", _AVX2, rows=6, vectors=1, lanes=8, pace=48)
_AVX512_GAPS = Backend("avx512-gaps", _AVX512, less_gap, 6, 4, 16, pace=10)
_AVX2_GAPS = Backend("avx2-gaps", _AVX2, less_gap, 4, 2, 8, pace=8)

_AVX512_FLOAT32 = Backend("avx512-float32", _AVX512, fma, 6, 4, 16, pace=32, manhattan=_AVX512_GAPS)
_AVX2_FLOAT32 = Backend("avx2-float32", _AVX2, fma, 6, 2, 8, manhattan=_AVX2_GAPS)
_avx512_int8 = partial(Backend, vectors=4, lanes=16, manhattan=_AVX512_SAD)
_avx2_int8 = partial(Backend, vectors=2, lanes=8, manhattan=_AVX2_SAD)
_VNNI = _avx512_int8(
    "avx512-vnni", _AVX512 | {"avx512vnni"}, _vnni, 6, levels=127, unsigned_shift=127, pace=128
)
_AMX = replace(
    _VNNI,
    name="amx",
    needs=_VNNI.needs | {"amx"},
    rows=2 * amx.SIDE,
    vectors=2,
    pace=512,
    line=amx.SIDE,
    narrowest=4 * amx.SIDE,
)
# Their multiply-add saturates at 32767, and 2 * (90 + 90) * 90 stays below that.
_AVX512_INT8 = _avx512_int8("avx512", _AVX512, _madd, 4, levels=90, unsigned_shift=90, pace=42)
_AVX2_INT8 = _avx2_int8("avx2", _AVX2, _madd, 4, levels=90, unsigned_shift=90, pace=32)
KERNELS = [
    (_AMX, _AVX512_FLOAT32),
    (_VNNI, _AVX512_FLOAT32),
    (_AVX512_INT8, _AVX512_FLOAT32),
    (_AVX2_INT8, _AVX2_FLOAT32),
    (_AVX512_FLOAT32,),
    (_AVX2_FLOAT32,),
]
