"""The float64 values that decide every order. Each sums in one fixed order on every CPU.

All take two arrays of vectors and the row numbers `i` and `j` of the pairs to score.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.jit import cgutils, inlined, intrinsic, kernel
from bregdask._kernels.memory import emit_prefetch

_LANES = 16
_AHEAD = 4  # pairs between the one being fetched and the one being scored
_SHIFT = 1 / math.e


@intrinsic
def _squares(typing: Any, x: Any, y: Any, next_x: Any, next_y: Any, runs: Any) -> Any:
    """Sum of (x - y)² over `runs` of 16 values at two addresses, prefetching at two more."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        int32, int64, vector = (
            ir.IntType(32),
            ir.IntType(64),
            ir.VectorType(ir.DoubleType(), _LANES),
        )
        cell = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, arguments[4]) as loop:
            at = [builder.add(a, builder.mul(loop.index, int64(8 * _LANES))) for a in arguments[:4]]
            for address in at[2:]:
                for line in (0, 64):
                    emit_prefetch(
                        builder,
                        builder.inttoptr(builder.add(address, int64(line)), cgutils.voidptr_t),
                    )
            left, right = (
                builder.load(builder.inttoptr(a, vector.as_pointer()), align=8) for a in at[:2]
            )
            gap = builder.fsub(left, right)
            builder.store(builder.fadd(builder.load(cell), builder.fmul(gap, gap)), cell)
        total = builder.load(cell)
        for half in (8, 4, 2, 1):
            swap = ir.VectorType(int32, _LANES)([lane ^ half for lane in range(_LANES)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, swap))
        return builder.extract_element(total, int32(0))

    return types.float64(*[types.int64] * 5), emit


@kernel
def squared_distances(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    out, width = np.empty(len(i)), a.shape[1]
    x, y, size = np.int64(a.ctypes.data), np.int64(b.ctypes.data), 8 * width
    for p in range(len(i)):
        q = min(p + _AHEAD, len(i) - 1)
        total = _squares(
            x + i[p] * size, y + j[p] * size, x + i[q] * size, y + j[q] * size, width // _LANES
        )
        for c in range(width - width % _LANES, width):
            gap = a[np.uint32(i[p]), np.uint32(c)] - b[np.uint32(j[p]), np.uint32(c)]
            total += gap * gap
        out[p] = total
    return out


# The vectors of a divergence are [x, ∇f(x), f(x)]. Only the last kernel needs f(x).


@inlined
def _relative_entropy(p: float, r: float, gap: float) -> float:
    """p log(p / r) - p + r, given gap = p - r. Near p = r, a series that cancels nothing."""
    v = gap / (p + r)
    if abs(v) >= 0.1:
        ratio = p / r
        return p * (math.log(ratio) if 1e-300 < ratio < 1e300 else math.log(p) - math.log(r)) - gap
    series = 0.0
    for odd in range(19, 1, -2):
        series = (series + 1.0 / odd) * v * v
    return v * (gap + 2 * p * series)


@kernel
def entropy_divergences(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    out = np.zeros(len(i))
    for p in range(len(i)):
        for c in range(a.shape[1] // 2):
            q, g = a[i[p], c], b[j[p], c]
            out[p] += _relative_entropy(q, g, q - g)
    return out


@kernel
def modified_entropy_divergences(
    a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    out, width = np.zeros(len(i)), a.shape[1] // 2
    for p in range(len(i)):
        for c in range(width):
            q, g = abs(a[i[p], c]), abs(b[j[p], c])
            if (a[i[p], c] < 0) == (b[j[p], c] < 0):
                out[p] += _relative_entropy(q + _SHIFT, g + _SHIFT, q - g)
            else:  # by way of 0, where the gradient vanishes
                there = _relative_entropy(q + _SHIFT, _SHIFT, q)
                back = _relative_entropy(_SHIFT, g + _SHIFT, -g)
                out[p] += there + back + q * abs(b[j[p], width + c])
    return out


@kernel
def variation_divergences(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """For the l1 norm, on rows that are already filtered."""
    out, width = np.empty(len(i)), a.shape[1] // 2
    for p in range(len(i)):
        total = 0.0
        for c in range(width):
            total += abs(a[i[p], c]) - b[j[p], width + c] * a[i[p], c]
        out[p] = total
    return out


@kernel
def general_divergences(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """f(q) - f(g) - ⟨∇f(g), q - g⟩ for any cost.

    Between near-equal rows that is mostly rounding noise, while the trapezoid rule
    ⟨∇f(q) - ∇f(g), q - g⟩ / 2 keeps its digits. It is used wherever the two agree within the noise.
    """
    out, width = np.empty(len(i)), a.shape[1] // 2
    for p in range(len(i)):
        f_q, f_g = a[i[p], -1], b[j[p], -1]
        slope = trapezoid = 0.0
        size = abs(f_q) + abs(f_g)
        for c in range(width):
            gap, gradient = a[i[p], c] - b[j[p], c], b[j[p], width + c]
            slope += gradient * gap
            size += abs(gradient * gap)
            trapezoid += 0.5 * (a[i[p], width + c] - gradient) * gap
        direct = f_q - f_g - slope
        out[p] = trapezoid if abs(trapezoid - direct) <= (width + 16) * 2.0**-53 * size else direct
    return out
