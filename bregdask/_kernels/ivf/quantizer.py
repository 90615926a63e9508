"""Vectors as int8 codes, and the centroids that give each code its cells."""

from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.ivf.ranking import GAP_UNIT, NO_CELL, WIDEST_GAP, Ranking
from bregdask._kernels.ivf.scan import InvertedLists, Probes, Shortlists
from bregdask._kernels.jit import helper, kernel
from bregdask._kernels.screens.choice import ANY_INT8

_LEVELS = ANY_INT8.levels
_UNCLIPPED = 0.98  # of the rows; the others' largest values are cut off
SPILL_CHOICES = 8
_RANKED_CODES = 2**12  # at a time, whose lists stay in the cache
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

    def ranking(self, codes: np.ndarray, centroids: "Centroids", count: int) -> Ranking:
        """For queries. A dot product is no distance, and so it has no gaps."""
        if not self.dot[0]:
            return centroids.ranking(codes, count)
        cells, _ = centroids._replace(bias=self.bias(centroids.codes)).ranking(codes, count)
        return Ranking(cells, np.where(cells == NO_CELL, cells, np.uint16(0)))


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
        return _totals(codes, self.ranking(codes, 1).cells.ravel(), len(self.codes))

    @classmethod
    def of_totals(cls, *parts: np.ndarray) -> "Centroids":
        """Empty cells are dropped."""
        totals = sum(parts[1:], parts[0])
        means = totals[kept := totals[:, -1] > 0, :-1] / totals[kept, -1:]
        codes = np.rint(means[:, :-1]).astype(np.int8)
        return cls(codes, (_distance_bias(codes) + means[:, -1].astype(np.int64)) // 2)

    def ranking(self, codes: np.ndarray, count: int) -> Ranking:
        """The `count` nearest cells. Some lists end early, but none before `SPILL_CHOICES`.

        Filling a long list from nothing takes as long as the products. So it starts from a floor,
        the end of a short list among every few centroids, which about 1.6 × `count` cells reach.
        """
        count = min(count, len(self.codes))
        every = self._as_one_cell(1)
        some = self._as_one_cell(-(-count // 5)) if count > SPILL_CHOICES else None
        out = Ranking(*np.empty((2, len(codes), count), np.uint16))
        for start in range(0, len(codes), _RANKED_CODES):
            own = codes[part := slice(start, start + _RANKED_CODES)]
            floor = LOWEST if some is None else _closest(own, some, SPILL_CHOICES).closeness[:, -1]
            found = _closest(own, every, count, floor)
            _fill(out.cells[part], out.gaps[part], own, found.positions, found.closeness)
        return out

    def _as_one_cell(self, step: int) -> InvertedLists:
        numbers = np.arange(0, len(self.codes), step)
        return InvertedLists.of(
            0 * numbers, self.codes[::step], self.bias[::step], numbers, numbers
        )

    def homes(self, codes: np.ndarray, ranking: Ranking) -> np.ndarray:
        """Each code's two cells, as (code, 2): the nearest, and one to spill to."""
        return _spilled(codes, self.codes, ranking.cells)


def _closest(
    codes: np.ndarray, one_cell: InvertedLists, count: int, floor: Any = LOWEST
) -> Shortlists:
    found = Shortlists(codes, np.full(len(codes), -1, np.int32), count, floor)
    found.scan(one_cell, Probes.of(np.zeros((len(codes), 1), np.uint16), 1))
    return found


@kernel
def _fill(
    cells: np.ndarray, gaps: np.ndarray, codes: np.ndarray, found: np.ndarray, closeness: np.ndarray
) -> None:
    for i in range(len(codes)):
        first = closeness[i, 0]
        unit = 2 * GAP_UNIT / max(_dot(codes[i], codes[i]) - 2 * first, 1)
        for rank in range(cells.shape[1]):
            gap = min((first - closeness[i, rank]) * unit, WIDEST_GAP - 1)
            cells[i, rank] = NO_CELL if found[i, rank] < 0 else found[i, rank]
            gaps[i, rank] = WIDEST_GAP if found[i, rank] < 0 else np.int32(gap)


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
        for cell in nearest[i, 1:SPILL_CHOICES]:
            product = np.int64(_dot(code, centroids[cell]))
            shared = float(square - along - product + _dot(first, centroids[cell]))
            loss = square - 2 * product + own[cell] + shared * shared / residual
            if loss < least:
                least, out[i, 1] = loss, cell
    return out
