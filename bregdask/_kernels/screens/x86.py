"""The back ends for AVX-512 and AVX2. Their int8 instructions multiply unsigned by signed."""

from llvmlite import ir

from bregdask._kernels.jit import call
from bregdask._kernels.screens.backend import Backend, fma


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


_AVX512 = frozenset({"avx512f", "avx512bw"})
_AVX2 = frozenset({"avx2", "fma"})
_AVX512_FLOAT32 = Backend("avx512-float32", _AVX512, fma, 6, 4, 16, pace=32)
_AVX2_FLOAT32 = Backend("avx2-float32", _AVX2, fma, 6, 2, 8)
_VNNI = Backend("avx512-vnni", _AVX512 | {"avx512vnni"}, _vnni, 6, 4, 16, levels=127, pace=128)
KERNELS = [
    (_VNNI, _AVX512_FLOAT32),
    # Their multiply-add saturates at 32767, and 2 * (90 + 90) * 90 stays below that.
    (Backend("avx512", _AVX512, _madd, 4, 4, 16, levels=90, pace=42), _AVX512_FLOAT32),
    (Backend("avx2", _AVX2, _madd, 4, 2, 8, levels=90, pace=32), _AVX2_FLOAT32),
    (_AVX512_FLOAT32,),
    (_AVX2_FLOAT32,),
]
