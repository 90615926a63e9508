"""Vectors as int8 codes, and the centroids that give each code its cells."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.ivf.scan import InvertedLists, Shortlists
from bregdask._kernels.jit import helper, kernel
from bregdask._kernels.screens.choice import ANY_INT8

_LEVELS = ANY_INT8.levels
_UNCLIPPED = 0.98  # of the rows; the others' largest values are cut off
_SPILL_CHOICES = 8
LOWEST = -(2**31)


class Quantizer(NamedTuple):
    """A vector is about `centre + step * code`."""

    centre: np.ndarray
    step: np.ndarray  # one number
    dot: np.ndarray  # whether closeness is the dot product, and not the distance

    @classmethod
    def fit(cls, sample: np.ndarray, *, dot: bool) -> "Quantizer":
        centre = np.median(sample, axis=0)
        largest = np.quantile(np.abs(sample - centre).max(axis=1), _UNCLIPPED, method="higher")
        return cls(centre, np.array([max(largest / _LEVELS, 1e-300)]), np.array([dot]))

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        return _rounded(vectors, self.centre, 1 / self.step[0])

    def bias(self, codes: np.ndarray) -> np.ndarray:
        """With it, closeness to any one query ranks the codes as their vectors rank."""
        if not self.dot[0]:
            return _distance_bias(codes)
        tilt = np.rint(np.clip(self.centre / self.step, -(2**30), 2**30)).astype(np.int64)
        return np.clip(np.einsum("ij,j->i", codes[:, : len(tilt)], tilt), -(2**30), 2**30)

    def floor(self, codes: np.ndarray, limit: float) -> np.ndarray:
        """The closeness at this squared distance, with room for the usual rounding."""
        radius = np.sqrt(max(limit, 0)) / self.step[0] + np.sqrt(codes.shape[1] / 2) + 2
        return -_distance_bias(codes) - min(radius, 2**17) ** 2 / 2

    def probes(self, codes: np.ndarray, centroids: "Centroids", count: int) -> np.ndarray:
        """Each query's cells, the likeliest first."""
        if self.dot[0]:
            centroids = centroids._replace(bias=self.bias(centroids.codes))
        return centroids.closest(codes, count)


@kernel
def _rounded(vectors: np.ndarray, centre: np.ndarray, inverse: float) -> np.ndarray:
    out = np.zeros((len(vectors), -(-len(centre) // 4) * 4), np.int8)
    for i in range(len(vectors)):
        for c in range(len(centre)):
            out[i, c] = np.rint(min(max((vectors[i, c] - centre[c]) * inverse, -_LEVELS), _LEVELS))
    return out


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> np.int32:
    total = np.int32(0)
    for c in range(len(a)):
        total = np.int32(total + np.int32(a[c]) * np.int32(b[c]))
    return total


@kernel
def _distance_bias(codes: np.ndarray) -> np.ndarray:
    return np.array([-(_dot(code, code) // 2) for code in codes], np.int64)


class Centroids(NamedTuple):
    """A cell's distance is that of its centroid, plus half of its codes' mean distance from that.

    Both are squared. Without the second term, large and diffuse cells would come first.
    """

    codes: np.ndarray
    bias: np.ndarray

    @classmethod
    def at(cls, codes: np.ndarray) -> "Centroids":
        return cls(codes, _distance_bias(codes))

    def totals(self, codes: np.ndarray) -> np.ndarray:
        """For a step of k-means, each cell's sum of these codes, sum of their biases, and count."""
        return _totals(codes, self.closest(codes, 1)[:, 0], len(self.codes))

    @classmethod
    def of_totals(cls, *parts: np.ndarray) -> "Centroids":
        """Empty cells are dropped."""
        totals = sum(parts[1:], parts[0])
        means = totals[kept := totals[:, -1] > 0, :-1] / totals[kept, -1:]
        codes = np.rint(means[:, :-1]).astype(np.int8)
        return cls(codes, (_distance_bias(codes) + means[:, -1].astype(np.int64)) // 2)

    def closest(self, codes: np.ndarray, count: int) -> np.ndarray:
        numbers = np.arange(len(self.codes))
        found = Shortlists(
            codes, np.full(len(codes), -1, np.int32), min(count, len(numbers)), LOWEST
        )
        one_cell = InvertedLists.of(0 * numbers, self.codes, self.bias, numbers, numbers)
        found.scan(one_cell, np.zeros((len(codes), 1), np.int32))
        return found.positions

    def homes(self, codes: np.ndarray) -> np.ndarray:
        """Each code's two cells, as (code, 2): the nearest, and one to spill to."""
        return _spilled(codes, self.codes, self.closest(codes, _SPILL_CHOICES))


@kernel
def _totals(codes: np.ndarray, cell: np.ndarray, cells: int) -> np.ndarray:
    out = np.zeros((cells, codes.shape[1] + 2), np.int64)
    for i, bias in enumerate(_distance_bias(codes)):
        own, code = out[cell[i]], codes[i]
        for c in range(len(code)):
            own[c] += code[c]
        own[-2] += bias
        own[-1] += 1
    return out


@kernel
def _spilled(codes: np.ndarray, centroids: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The second centroid is near too, but in another direction than the first, so that a query
    which misses one is likely to probe the other. ScaNN calls this SOAR."""
    out, own = np.empty((len(codes), 2), np.int32), -2 * _distance_bias(centroids)
    for i in range(len(codes)):
        code, first, least = codes[i], centroids[nearest[i, 0]], np.inf
        square, along = np.int64(_dot(code, code)), np.int64(_dot(code, first))
        residual = max(square - 2 * along + own[nearest[i, 0]], 1)
        out[i] = nearest[i, 0]
        for cell in nearest[i, 1:]:
            product = np.int64(_dot(code, centroids[cell]))
            shared = float(square - along - product + _dot(first, centroids[cell]))
            loss = square - 2 * product + own[cell] + shared * shared / residual
            if loss < least:
                least, out[i, 1] = loss, cell
    return out
