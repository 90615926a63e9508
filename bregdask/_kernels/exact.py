"""The float64 values that decide every order. Each sums in one fixed order on every CPU.

All take two arrays of vectors and the row numbers `i` and `j` of the pairs to score.
"""

import math

import numpy as np
from llvmlite import ir

from bregdask._kernels.jit import absolute, inlined, kernel
from bregdask._kernels.summation import addresses, sum_of

# The plain sums over the features, which sparse vectors have too.
SQUARED, MANHATTAN, DOT, JACCARD = range(4)
SHIFT = 1 / math.e  # of the modified entropy
_NEAR = 0.1
_TERMS = 512  # at a time, which stay in the nearest cache


def _squared_gap(builder: ir.IRBuilder, x: ir.Value, y: ir.Value) -> ir.Value:
    gap = builder.fsub(x, y)
    return builder.fmul(gap, gap)


_squared_gaps = sum_of(_squared_gap)
_absolute_gaps = sum_of(lambda builder, x, y: absolute(builder, builder.fsub(x, y)))
_products = sum_of(ir.IRBuilder.fmul)
_larger = sum_of(lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


@kernel
def sums(kind: int, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """The dot product and Jaccard's share, which takes zeros and ones, are negated."""
    out, width = np.empty(len(i)), a.shape[1]
    if kind == SQUARED:
        for p in range(len(i)):
            out[p] = _squared_gaps(addresses(a, b, i, j, p), width)
    elif kind == MANHATTAN:
        for p in range(len(i)):
            out[p] = _absolute_gaps(addresses(a, b, i, j, p), width)
    elif kind == DOT:
        for p in range(len(i)):
            out[p] = 0.0 - _products(addresses(a, b, i, j, p), width)
    else:
        for p in range(len(i)):
            pair = addresses(a, b, i, j, p)
            out[p] = (0.0 - _products(pair, width)) / _larger(pair, width)
    return out


# The vectors of a divergence are [x, ∇f(x), f(x)]. Only the last kernel needs f(x).


@inlined
def _by_series(p: float, gap: float, v: float) -> float:
    """Near p = r, where v = gap / (p + r) is small. It cancels nothing."""
    series = 0.0
    for odd in range(19, 1, -2):
        series = (series + 1.0 / odd) * v * v
    return v * (gap + 2 * p * series)


@inlined
def _relative_entropy(p: float, r: float, gap: float) -> float:
    """p log(p / r) - p + r, given gap = p - r."""
    v = gap / (p + r)
    if abs(v) < _NEAR:
        return _by_series(p, gap, v)
    ratio = p / r
    return p * (math.log(ratio) if 1e-300 < ratio < 1e300 else math.log(p) - math.log(r)) - gap


@kernel
def entropies(
    shift: float, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    """The divergences of (|x| + shift) log(|x| + shift).

    The terms of several pairs all go through the series, which vectorises. Those for which it does
    not hold are then done again, one by one.
    """
    out, width = np.empty(len(i)), a.shape[1] // 2
    step = max(min(_TERMS // width, len(i)), 1)
    x, y, terms = np.empty(step * width), np.empty(step * width), np.empty(step * width)
    is_far, far = np.empty(len(x), np.uint8), np.empty(len(x) + 1, np.uint32)
    for first in range(0, len(i), step):
        pairs, count = min(step, len(i) - first), 0
        for p in range(pairs):
            m, n = np.uint32(i[first + p]), np.uint32(j[first + p])
            for c in range(width):
                x[np.uint64(p * width + c)], y[np.uint64(p * width + c)] = a[m, c], b[n, c]
        for t in range(pairs * width):
            q, g = abs(x[t]), abs(y[t])
            v = (q - g) / ((q + shift) + (g + shift))
            terms[t] = _by_series(q + shift, q - g, v)
            is_far[t] = (abs(v) >= _NEAR) | ((x[t] < 0) != (y[t] < 0))
        for t in range(pairs * width):
            far[np.uint32(count)] = t
            count += is_far[t]
        for t in far[:count]:
            q, g = abs(x[t]), abs(y[t])
            if (x[t] < 0) == (y[t] < 0):
                terms[t] = _relative_entropy(q + shift, g + shift, q - g)
            else:  # by way of 0, where the gradient vanishes
                there = _relative_entropy(q + shift, shift, q)
                back = _relative_entropy(shift, g + shift, -g)
                terms[t] = there + back + q * abs(b[j[first + t // width], width + t % width])
        for p in range(pairs):
            total = 0.0
            for c in range(width):
                total += terms[np.uint64(p * width + c)]
            out[first + p] = total
    return out


def entropy_divergences(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    return entropies(0.0, a, b, i, j)


def modified_entropy_divergences(
    a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    return entropies(SHIFT, a, b, i, j)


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
