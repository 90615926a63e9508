"""The points by which cells prune, and how far from a query's point its neighbours' may lie.

Under the squared and the Manhattan distance, a vector is its own point. The other metrics here map
it to a point whose Euclidean distances bound theirs from below. docs/methods/exactness.md has the
proofs.
"""

import math
from typing import NamedTuple

import numpy as np

from bregdask._kernels import exact, histograms
from bregdask._kernels.exact import JACCARD, MANHATTAN, SHIFT
from bregdask._kernels.jit import inlined, kernel

# These go on from the kinds of `exact.sums`.
CHI_SQUARE, JENSEN_SHANNON, ENTROPY, MODIFIED_ENTROPY = range(JACCARD + 1, JACCARD + 5)
MARGIN = 2.0**-30
_ROOT_SHIFT = math.sqrt(SHIFT)


class CellPoints(NamedTuple):
    """The last two are by vector, and empty where vectors are their own points."""

    points: np.ndarray
    errors: np.ndarray  # at least what rounding adds to the point's distance from another
    floors: np.ndarray  # under an entropy, the least root among the vector's values


@inlined
def is_mapped(kind: int) -> bool:
    return kind > JACCARD


@kernel
def roots(vectors: np.ndarray, modified: bool) -> CellPoints:
    """The points √x, or for the modified entropy ±(√(|x| + 1/e) − √(1/e)) with the sign of x."""
    rows, width = len(vectors), vectors.shape[1] // 2
    points, errors, floors = np.empty((rows, width)), np.empty(rows), np.empty(rows)
    for i in range(rows):
        x, point, least, largest = vectors[i], points[i], np.int64(2**63 - 1), np.int64(0)
        for c in range(width):
            root = np.sqrt(abs(x[c]) + (SHIFT if modified else 0.0))
            point[c] = x[c] / (root + _ROOT_SHIFT) if modified else root
            # Non-negative floats sort as their bits do, and an integer maximum vectorises.
            least = min(least, np.float64(root).view(np.int64))
            largest = max(largest, np.float64(abs(point[c])).view(np.int64))
        errors[i] = 2.0**-48 * np.sqrt(width) * np.int64(largest).view(np.float64)
        floors[i] = np.int64(least).view(np.float64) * (1 - MARGIN)
    return CellPoints(points, errors, floors)


@inlined
def plain_radius(threshold: float, kind: int) -> float:
    """It is -inf for a negative threshold, which wants no pair."""
    widened = threshold * (1 + MARGIN) + 1e-310
    return (widened if kind == MANHATTAN else np.sqrt(widened)) if threshold >= 0 else -np.inf


@inlined
def mapped_radius(plain: float, kind: int, error: float, floor: float) -> float:
    """For a mapped point, given its `plain_radius`.

    An entropy is at least ⅔ of the squared distance, and the nearer to twice that the smaller
    the distance is beside the floor. So each radius gives a smaller one.
    """
    radius = plain
    if kind >= ENTROPY:
        radius = plain * (1.0 if kind == ENTROPY else 1.23)
        for _ in range(2):
            gain = 1 + floor / (floor + 2 / 3 * abs(radius))
            if kind == MODIFIED_ENTROPY:  # A value may have the other sign.
                across = max(radius - (floor - _ROOT_SHIFT), 0.0)
                gain = min(gain, 2 / 3 + 4 / 3 * _ROOT_SHIFT / (_ROOT_SHIFT + 2 / 3 * across))
            radius = plain / np.sqrt(gain) * (1 + MARGIN)
    return radius * (1 + MARGIN) + error


@kernel
def rescored(kind: int, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """`Metric.exact`, for a kernel to call."""
    if kind == CHI_SQUARE:
        return histograms.chi_squares(a, b, i, j)
    if kind == JENSEN_SHANNON:
        return histograms.jensen_shannon_divergences(a, b, i, j)
    if kind >= ENTROPY:
        return exact.entropies(0.0 if kind == ENTROPY else SHIFT, a, b, i, j)
    return exact.sums(kind, a, b, i, j)
