"""The chi-square and Jensen-Shannon divergences of histograms, and the points that screen them.

A histogram's vector is its d shares, followed by a point of 3d values. The squared distance between
two points is at most the reduced distance, and within a few percent of it, as
docs/methods/exactness.md shows.
"""

import math
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from bregdask._kernels.jit import inlined, kernel
from bregdask._kernels.summation import addresses, sum_of

VALUES_A_SHARE = 4
POINT_ERROR = 2.0**-38  # at least the distance from a computed point to the true one
# Of 2 atanh(z) / z in powers of z², and of ((1 + v) log(1 + v) + (1 - v) log(1 - v)) / v² in v².
_LOG_SERIES = tuple(2 / (2 * n + 1) for n in range(10))
_NEAR_SERIES = tuple(1 / (n * (2 * n - 1)) for n in range(1, 13))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


class FeatureMap(NamedTuple):
    """A share p becomes √p · (√plain, √wave · cos θ, √wave · sin θ), with θ = frequency · log p.

    This is a homogeneous kernel map, with weights that keep it below the reduced distance.
    """

    plain: float
    wave: float
    frequency: float


CHI_SQUARE_MAP = FeatureMap(0.3369, 0.1613, 0.82)
JENSEN_SHANNON_MAP = FeatureMap(0.2468, 0.0993, 0.6)


@kernel
def with_points(shares: np.ndarray, features: FeatureMap) -> np.ndarray:
    """The vectors of histograms that sum to 1."""
    rows, width = shares.shape
    out = np.zeros((rows, VALUES_A_SHARE, width))
    plain, wave = math.sqrt(features.plain), math.sqrt(features.wave)
    for i in range(rows):
        for c in range(width):
            share = shares[i, c]
            if share > 0:
                root, angle = math.sqrt(share), features.frequency * math.log(share)
                out[i, 0, c], out[i, 1, c] = share, plain * root
                out[i, 2, c] = wave * root * math.cos(angle)
                out[i, 3, c] = wave * root * math.sin(angle)
    return out.reshape(rows, VALUES_A_SHARE * width)


def _chi_square_term(builder: ir.IRBuilder, p: ir.Value, q: ir.Value) -> ir.Value:
    """(p - q)² / (p + q), with 0 / 0 = 0."""
    gap, both = builder.fsub(p, q), builder.fadd(p, q)
    divisor = builder.select(builder.fcmp_ordered(">", both, p.type(0.0)), both, p.type(1.0))
    return builder.fmul(gap, builder.fdiv(gap, divisor))


_chi_square_terms = sum_of(_chi_square_term)


@kernel
def chi_squares(a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    out = np.empty(len(i))
    for p in range(len(i)):
        out[p] = 0.5 * _chi_square_terms(addresses(a, b, i, j, p), a.shape[1] // VALUES_A_SHARE)
    return out


@inlined
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Horner's rule, two coefficients at a time, which halves the chain of dependent operations."""
    total = coefficients[-2] + coefficients[-1] * x
    for n in range(len(coefficients) - 4, -1, -2):
        total = total * (x * x) + (coefficients[n] + coefficients[n + 1] * x)
    return total


@inlined
def _log(x: float) -> float:
    """Of a normal positive number. Unlike the C library's, it vectorises and never varies."""
    bits = np.float64(x).view(np.int64)
    exponent = np.int32((bits - _ROOT_HALF_BITS) >> 32) >> 20
    fraction = np.int64(bits - (np.int64(exponent) << 52)).view(np.float64)  # from √½ to √2
    z = (fraction - 1) / (fraction + 1)
    return np.float64(np.int32(exponent)) * math.log(2) + z * _polynomial(z * z, _LOG_SERIES)


@inlined
def _jensen_shannon_term(p: float, q: float) -> float:
    """(p + q)((1 + v) log(1 + v) + (1 - v) log(1 - v)), where v = |p - q| / (p + q).

    Near p = q that cancels, and its series of positive terms is used.
    """
    divisor = p + q if p + q > 0 else 1.0
    less = max(2 * min(p, q) / divisor, 1e-300)  # 1 - v
    direct = (2 - less) * _log(2 - less) + less * _log(less)
    square = ((p - q) / divisor) ** 2
    near = square * _polynomial(square, _NEAR_SERIES)
    return (p + q) * (near if square < 1 / 16 else direct)


@kernel
def jensen_shannon_divergences(
    a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    out, terms = np.empty(len(i)), np.empty(a.shape[1] // VALUES_A_SHARE)
    for p in range(len(i)):
        x, y, total = a[i[p]], b[j[p]], 0.0
        for c in range(len(terms)):
            terms[c] = _jensen_shannon_term(x[c], y[c])
        for c in range(len(terms)):
            total += terms[c]
        out[p] = 0.25 * total
    return out
