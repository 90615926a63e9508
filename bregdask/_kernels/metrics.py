"""The ways two vectors are compared. Each has an exact value and a bound for the screen.

A value is never negative, and lower is closer. It is called a *separation*.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from bregdask._kernels import min_angle
from bregdask._kernels.exact import squared_distances
from bregdask._kernels.rowwise import spread, unit_normals
from bregdask._kernels.screens.pack import Points

PairKernel = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
_SAMPLE = 128


class Metric(Protocol):
    symmetric: ClassVar[bool]
    effort: ClassVar[float]  # of one exact value, in squared distances
    uses_threshold: ClassVar[bool]

    def exact(
        self,
        a: np.ndarray,
        b: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        threshold: np.ndarray | None,
    ) -> np.ndarray:
        """The separations of `a[i]` from `b[j]`. One beyond its threshold may be infinite."""

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """What the screen sees of the queries `a` and the gallery `b`."""


def middle(vectors: np.ndarray) -> np.ndarray:
    """A centre halfway between each coordinate's extremes, outliers aside. Any centre is valid."""
    sample = np.sort(vectors[:: max(1, len(vectors) // _SAMPLE)], axis=0)
    spare = len(sample) // 16
    return sample[spare] / 2 + sample[-1 - spare] / 2


@dataclass(frozen=True)
class Euclidean:
    """The squared distance."""

    symmetric: ClassVar[bool] = True
    effort: ClassVar[float] = 1
    uses_threshold: ClassVar[bool] = False

    def exact(
        self,
        a: np.ndarray,
        b: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        threshold: np.ndarray | None,
    ) -> np.ndarray:
        return squared_distances(a, b, i, j)

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        centre = middle(b)
        return Points(a, 0, centre, np.zeros(len(a)), False), Points(
            b, 0, centre, np.zeros(len(b)), False
        )


@dataclass(frozen=True)
class Divergence:
    """A Bregman divergence between vectors [x, ∇f(x), f(x)]."""

    values: PairKernel
    symmetric: ClassVar[bool] = False
    effort: ClassVar[float] = 8
    uses_threshold: ClassVar[bool] = False

    def exact(
        self,
        a: np.ndarray,
        b: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        threshold: np.ndarray | None,
    ) -> np.ndarray:
        return np.maximum(self.values(a, b, i, j), 0)

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """D(q, g) = D(q, c) + D(c, g) - ⟨q - c, ∇f(g) - ∇f(c)⟩, for a central gallery row c."""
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
class SmallestAngle:
    """The least squared distance between unit normals over all subgradients. Vectors are signs."""

    taps: tuple[float, ...]
    symmetric: ClassVar[bool] = True
    effort: ClassVar[float] = 8
    uses_threshold: ClassVar[bool] = True

    def exact(
        self,
        a: np.ndarray,
        b: np.ndarray,
        i: np.ndarray,
        j: np.ndarray,
        threshold: np.ndarray | None,
    ) -> np.ndarray:
        threshold = np.full(len(i), np.inf) if threshold is None else threshold
        return min_angle.separations(a, b, i, j, threshold, np.array(self.taps))

    def screen_points(self, a: np.ndarray, b: np.ndarray) -> tuple[Points, Points]:
        """The normals at sign(0) = 0, each with the distance to its farthest alternative."""
        taps = np.array(self.taps)
        left, right = unit_normals(spread(a, taps)), unit_normals(spread(b, taps))
        centre, rounding = middle(right), 2.0**-40
        return (
            Points(left, 0, centre, min_angle.radius(a, taps) + rounding, False),
            Points(right, 0, centre, min_angle.radius(b, taps) + rounding, False),
        )
