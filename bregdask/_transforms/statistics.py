"""The statistics of a gallery, added up piece by piece, and the transforms that follow from them.

A first pass finds each feature's extent. The second takes its sums about the mean and in units of
the range, so that no square overflows, underflows or cancels.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd

from bregdask._kernels.blas import one_blas_thread
from bregdask._transforms.transform import SUPERVISED, Transform

SHRINKAGE = 0.1  # of the within-class covariance, toward the identity
_MOST_RANKED_ROWS, _FEWEST_RANKED_ROWS, _MOST_RANKED_VALUES = 2**16, 256, 2**22


class Extent(NamedTuple):
    rows: int
    low: np.ndarray
    high: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Extent":
        return cls(len(x), x.min(0, initial=np.inf), x.max(0, initial=-np.inf), x.sum(0))

    def plus(self, other: "Extent") -> "Extent":
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(self.rows + other.rows, *ends, self.total + other.total)

    @property
    def centre(self) -> np.ndarray:
        return np.clip(self.total / self.rows, self.low, self.high)

    @property
    def unit(self) -> np.ndarray:
        return np.where(self.high > self.low, self.high - self.low, 1.0)


class Sums(NamedTuple):
    """Of the rows about an extent's centre and in its units. What no transform needs is None."""

    total: np.ndarray
    squares: np.ndarray
    by_class: pd.DataFrame | None  # each class's sums, and its number of rows in the last column
    products: np.ndarray | None

    @classmethod
    def of(
        cls, names: Collection[str], extent: Extent, x: np.ndarray, labels: np.ndarray
    ) -> "Sums":
        z = (x - extent.centre) / extent.unit
        by_class = products = None
        if set(names) & set(SUPERVISED):
            counted = np.column_stack([z, np.ones(len(z))])
            by_class = pd.DataFrame(counted, copy=False).groupby(labels).sum()
        if "within-class" in names:
            with one_blas_thread():
                products = z.T @ z
        return cls(z.sum(axis=0), (z * z).sum(axis=0), by_class, products)

    def plus(self, other: "Sums") -> "Sums":
        return Sums(
            self.total + other.total,
            self.squares + other.squares,
            None if self.by_class is None else self.by_class.add(other.by_class, fill_value=0),
            None if self.products is None else self.products + other.products,
        )


def ranked_rows(rows: int, features: int) -> np.ndarray:
    """The rows among which `rank` places values: all, or a fixed sample of a large gallery."""
    most = np.clip(_MOST_RANKED_VALUES // features, _FEWEST_RANKED_ROWS, _MOST_RANKED_ROWS)
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, most), replace=False))


def by_rank(extent: Extent, sample: np.ndarray) -> Transform:
    values = np.sort(np.array(sample.T, np.float64, order="C"), axis=1)
    ones = np.ones(len(values))
    return Transform("rank", 0 * ones, ones, ones * (extent.high > extent.low), values=values)


def by_sums(name: str, extent: Extent, sums: Sums) -> Transform:
    """Any transform but `rank`."""
    if name == "range":
        return Transform(name, extent.low, extent.unit, 1.0 * (extent.high > extent.low))
    shift = sums.total / extent.rows
    deviation = np.sqrt(np.maximum(sums.squares / extent.rows - shift**2, 0))
    varies = deviation * extent.unit > 0
    deviation[~varies] = 1
    standard = name, extent.centre + shift * extent.unit, deviation * extent.unit
    if name == "standard":
        return Transform(*standard, 1.0 * varies)

    assert sums.by_class is not None
    totals, counts = np.hsplit(sums.by_class.to_numpy(), [-1])
    # The between-class covariance of the standardised features is meansᵀ·means.
    means = (totals / counts - shift) / deviation * np.sqrt(counts / extent.rows)
    if name == "relevance":
        return Transform(*standard, varies * np.sqrt(np.minimum((means**2).sum(axis=0), 1)))

    assert sums.products is not None
    total = (sums.products / extent.rows - np.outer(shift, shift)) / np.outer(deviation, deviation)
    kept, matrix = np.ix_(varies, varies), np.zeros_like(total)
    with one_blas_thread():
        values, vectors = np.linalg.eigh((total - means.T @ means)[kept])
        # The symmetric root, under which each new feature stays close to an old one.
        shrunk = (1 - SHRINKAGE) * np.maximum(values, 0) + SHRINKAGE
        matrix[kept] = vectors / np.sqrt(shrunk) @ vectors.T
    return Transform(*standard, 1.0 * varies, matrix=matrix)
