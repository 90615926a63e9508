"""The ways two vectors are compared. Each has an exact value and a bound for the screen.

A value is a *reduced distance*, and lower is closer. Only the dot product's and Jaccard's can be
negative.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from scipy.fft import dct

from bregdask._kernels import exact, histograms, min_angle, points
from bregdask._kernels.exact import DOT, JACCARD, MANHATTAN, SQUARED, sums
from bregdask._kernels.jit import bound_kernel
from bregdask._kernels.points import CellPoints
from bregdask._kernels.rowwise import spread, unit_normals
from bregdask._kernels.screens.pack import Points

PairKernel = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_SAMPLE = 128


def middle(vectors: np.ndarray) -> np.ndarray:
    """A centre halfway between each coordinate's extremes, outliers aside. Any centre is valid."""
    sample = np.sort(vectors[:: max(1, len(vectors) // _SAMPLE)], axis=0)
    spare = len(sample) // 16
    return sample[spare] / 2 + sample[-1 - spare] / 2


def _centred(a: np.ndarray, b: np.ndarray, first: int, error: float) -> tuple[Points, Points]:
    """The vectors from their `first` value on, as points that are each off by up to `error`."""
    centre = middle(b[:, first:])
    left, right = (Points(x, first, centre, np.full(len(x), error), False) for x in (a, b))
    return left, right


def _sum_of_roots(first: np.ndarray, second: float) -> np.ndarray:
    """`Metric.by_way_of`, where the root of the reduced distance is a distance."""
    with np.errstate(over="ignore"):
        return np.square(np.sqrt(first + 1e-310) + np.sqrt(second + 1e-310)) * (1 + points.MARGIN)


@dataclass(frozen=True)
class Metric:
    """By default, a symmetric sum over the features, whose vectors are the screen's points."""

    kind: ClassVar[int | None] = None  # of `exact.sums`, where the value is one of those
    cell_kind: ClassVar[int | None] = None  # of `points.rescored`, where cells can prune
    symmetric: ClassVar[bool] = True
    effort: ClassVar[float] = 1  # of one exact value, in squared distances between screen points
    values_a_feature: ClassVar[int] = 1  # in a vector
    uses_threshold: ClassVar[bool] = False

    def exact(
        self, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, limit: np.ndarray | None
    ) -> np.ndarray:
        """The reduced distances of `a[i]` from `b[j]`. One beyond its `limit` may be infinite."""
        return sums(self.kind, a, b, i, j)

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """What the screen sees of the queries `a` and the reference rows `b`."""
        return _centred(a, b, 0, 0.0)

    def cell_points(self, vectors: np.ndarray) -> CellPoints:
        """What cells see of these vectors, if there is a `cell_kind`."""
        return CellPoints(vectors, np.empty(0), np.empty(0))

    def by_way_of(self, first: np.ndarray, second: float) -> np.ndarray | None:
        """The most that two steps of these reduced distances can span, if a triangle bounds it."""
        return None


@dataclass(frozen=True)
class Euclidean(Metric):
    """The squared distance."""

    kind = cell_kind = SQUARED
    # Whether the vectors are unit normals, whose last value is never 0 however sparse the row is.
    normals: bool = field(default=False, compare=False)
    by_way_of = staticmethod(_sum_of_roots)


class Manhattan(Metric):
    """The sum of absolute differences, which has a screen of its own."""

    kind = cell_kind = MANHATTAN

    def by_way_of(self, first: np.ndarray, second: float) -> np.ndarray:
        return (first + second) * (1 + points.MARGIN)


class Dot(Metric):
    """Minus the dot product."""

    kind = DOT

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """-⟨x, y⟩ = t(x) + t(y) - ⟨x - c, y - c⟩, with t(x) = ⟨c, c / 2 - x⟩ for any centre c."""
        centre = middle(b)
        sample = b[:: max(1, len(b) // _SAMPLE)] - centre
        before, after = (np.abs(x).max(axis=1).sum() for x in (sample, _mixed(sample)))

        def of(x: np.ndarray) -> Points:
            offsets = _dot_offsets(x, centre)
            if after < 0.75 * before:  # a few features would set the scale of int8 for all
                return Points(_mixed(x - centre), 0, np.zeros(len(centre)), offsets, True)
            return Points(x, 0, centre, offsets, True)

        left = of(a)
        return left, left if a is b else of(b)


class Jaccard(Metric):
    """Minus the share of the ones in either vector that are in both. It is screened as sparse."""

    kind = JACCARD

    def by_way_of(self, first: np.ndarray, second: float) -> np.ndarray:
        return first + second + (1 + points.MARGIN)


def _mixed(x: np.ndarray) -> np.ndarray:
    """A rotation, which keeps dot products and spreads each feature over all."""
    return np.asarray(dct(x, norm="ortho"))


@bound_kernel
def _dot_offsets(x: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """t(x), lowered by its own rounding and by the centre's part in that of the exact value."""
    out = np.empty(len(x))
    for i in range(len(x)):
        row, offset, size = x[i], 0.0, 0.0
        for c in range(len(centre)):
            offset += centre[c] * (0.5 * centre[c] - row[c])
            size += (abs(centre[c]) + 1e-300) * (abs(centre[c]) + abs(row[c]))
        out[i] = offset - (len(centre) + 16) * 2.0**-50 * size
    return out


class ChiSquare(Metric):
    """½ Σ (p - q)² / (p + q). Vectors are a histogram's shares, and then its screen point."""

    cell_kind = points.CHI_SQUARE
    values = staticmethod(histograms.chi_squares)
    values_a_feature = histograms.VALUES_A_SHARE
    by_way_of = staticmethod(_sum_of_roots)

    def exact(
        self, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, limit: np.ndarray | None
    ) -> np.ndarray:
        return self.values(a, b, i, j)

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        return _centred(a, b, a.shape[1] // self.values_a_feature, histograms.POINT_ERROR)

    def cell_points(self, vectors: np.ndarray) -> CellPoints:
        own = np.ascontiguousarray(vectors[:, vectors.shape[1] // self.values_a_feature :])
        return CellPoints(own, np.full(len(own), 2 * histograms.POINT_ERROR), np.zeros(len(own)))


class JensenShannon(ChiSquare):
    """The Jensen-Shannon divergence in nats, between vectors of the same form."""

    cell_kind = points.JENSEN_SHANNON
    values = staticmethod(histograms.jensen_shannon_divergences)
    effort = 8


@dataclass(frozen=True)
class Divergence(Metric):
    """A Bregman divergence between vectors [x, ∇f(x), f(x)]."""

    values: PairKernel
    symmetric = False
    effort = 8
    values_a_feature = 2

    def exact(
        self, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, limit: np.ndarray | None
    ) -> np.ndarray:
        return np.maximum(self.values(a, b, i, j), 0)

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """D(q, g) = D(q, c) + D(c, g) - ⟨q - c, ∇f(g) - ∇f(c)⟩, for a central reference row c."""
        width = a.shape[1] // 2
        x, gradient = slice(0, width), slice(width, -1)
        sample = b[:: max(1, len(b) // (8 * _SAMPLE))]
        c = sample[[np.abs(sample[:, x] - np.median(sample[:, x], axis=0)).sum(axis=1).argmin()]]
        i, j = np.arange(len(a), dtype=np.int32), np.arange(len(b), dtype=np.int32)
        there, back = self.values(a, c, i, np.zeros_like(i)), self.values(c, b, np.zeros_like(j), j)

        def noise(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
            steepest = np.abs(at[:, gradient]).max(axis=1) + 1
            size = steepest * np.abs(rows[:, x] - c[:, x]).sum(axis=1)
            return (width + 16) * 2.0**-50 * (size + np.abs(rows[:, -1]) + np.abs(c[:, -1]))

        with np.errstate(over="ignore", invalid="ignore"):
            return (
                Points(a, 0, c[0, x], there - noise(a, c), True),
                Points(b, width, c[0, gradient], back - noise(b, b), True),
            )


@dataclass(frozen=True)
class Entropy(Divergence):
    """The divergence of x log x, which the distance between the rows' roots bounds."""

    values: PairKernel = exact.entropy_divergences
    cell_kind = points.ENTROPY

    def cell_points(self, vectors: np.ndarray) -> CellPoints:
        return points.roots(vectors, self.cell_kind == points.MODIFIED_ENTROPY)


@dataclass(frozen=True)
class ModifiedEntropy(Entropy):
    values: PairKernel = exact.modified_entropy_divergences
    cell_kind = points.MODIFIED_ENTROPY


@dataclass(frozen=True)
class SmallestAngle(Metric):
    """The least squared distance between unit normals over all subgradients. Vectors are signs."""

    taps: tuple[float, ...]
    effort = 8
    uses_threshold = True

    def exact(
        self, a: np.ndarray, b: np.ndarray, i: np.ndarray, j: np.ndarray, limit: np.ndarray | None
    ) -> np.ndarray:
        limit = np.full(len(i), np.inf) if limit is None else limit
        return min_angle.rdists(a, b, i, j, limit, np.array(self.taps))

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """The normals at sign(0) = 0, each with the distance to its farthest alternative."""
        taps = np.array(self.taps)
        left, right = unit_normals(spread(a, taps)), unit_normals(spread(b, taps))
        centre, rounding = middle(right), 2.0**-40
        return (
            Points(left, 0, centre, min_angle.radius(a, taps) + rounding, False),
            Points(right, 0, centre, min_angle.radius(b, taps) + rounding, False),
        )
