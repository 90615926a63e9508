"""The moments of many rows, pooled from those of their chunks, and the whitening that they give."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bregdask._errors import InputError
from bregdask._kernels.blas import one_blas_thread
from bregdask._metrics.measure import Whitening

MAX_FEATURES = 8192  # of a covariance, which is features × features on every worker
_SMALLEST_EIGENVALUE = 1e-12  # of the largest
_SMALLEST_DEVIATION = 1e-290  # below it, the entries of W may overflow
_ROUNDINGS = 4  # that a computed value may have been through
_OF_ZERO = -1100  # an exponent below that of every other number


class Moments(NamedTuple):
    """The mean is `origin + shift`: a row of the data, and what is left, which keeps its digits.

    Variances are in units of a power of two near each feature's spread, so no square underflows.
    """

    rows: int
    precision: float  # of the rows' type, relative to a value's size
    low: np.ndarray
    high: np.ndarray
    origin: np.ndarray
    shift: np.ndarray
    exponents: np.ndarray  # of those powers
    variance: np.ndarray
    covariance: np.ndarray | None
    by_class: pd.DataFrame | None  # each class's sums about the origin, and last its rows

    @classmethod
    def of(cls, x: np.ndarray, classes: np.ndarray | None, covariance: bool) -> "Moments":
        low, high, origin = (each.astype(np.float64) for each in (x.min(0), x.max(0), x[0]))
        deviations, by_class, products = x - origin, None, None
        if classes is not None:
            counted = np.column_stack([deviations, np.ones(len(x))])
            by_class = pd.DataFrame(counted, copy=False).groupby(classes).sum()
        deviations -= (shift := deviations.mean(axis=0))
        exponents = _exponents(np.maximum(high - origin - shift, shift - (low - origin)))
        np.ldexp(deviations, -exponents, out=deviations)
        deviations /= np.sqrt(len(x))
        if covariance:
            with one_blas_thread():
                products = deviations.T @ deviations
        variance = (deviations * deviations).sum(axis=0)
        precision = float(np.finfo(x.dtype).eps) if x.dtype.kind == "f" else 0
        return cls(
            len(x), precision, low, high, origin, shift, exponents, variance, products, by_class
        )

    def plus(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        rows, moved = self.rows + other.rows, other.origin - self.origin
        share, gap = other.rows / rows, moved + (other.shift - self.shift)
        exponents = np.max([self.exponents, other.exponents, _exponents(gap)], axis=0)
        units = [np.ldexp(1.0, each.exponents - exponents) for each in (self, other)]
        scaled_gap = np.ldexp(gap, -exponents)

        def pooled(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            product = np.outer if a.ndim == 2 else np.multiply
            within = (1 - share) * (a * product(units[0], units[0]))
            within += share * (b * product(units[1], units[1]))
            return within + share * (1 - share) * product(scaled_gap, scaled_gap)

        covariance = by_class = None
        if self.covariance is not None and other.covariance is not None:
            covariance = pooled(self.covariance, other.covariance)
        if self.by_class is not None and other.by_class is not None:
            rebased = other.by_class + np.outer(other.by_class.iloc[:, -1], [*moved, 0])
            by_class = self.by_class.add(rebased, fill_value=0)
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        mean, variance = (
            (self.origin, self.shift + share * gap),
            pooled(self.variance, other.variance),
        )
        return Moments(
            rows, self.precision, *ends, *mean, exponents, variance, covariance, by_class
        )

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.shift

    @property
    def deviation(self) -> np.ndarray:
        return np.ldexp(np.sqrt(self.variance), self.exponents)

    @property
    def varies(self) -> np.ndarray:
        """Whether each feature does by more than rounding, as 0.3 and 0.1 + 0.2 differ."""
        rounding = _ROUNDINGS * self.precision * np.maximum(np.abs(self.low), np.abs(self.high))
        whole = (self.low == self.low.round()) & (self.high == self.high.round())  # They are exact.
        return (self.high - self.low > rounding * ~whole) & (self.deviation > 0)

    def correlation(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the features that vary, and their correlation matrix."""
        assert self.covariance is not None
        varied = np.flatnonzero(self.varies)
        scale = np.sqrt(self.variance[varied, None])
        return varied, self.covariance[np.ix_(varied, varied)] / scale / scale.T

    def whitening(self) -> Whitening:
        """Where T is singular the choice of W changes results, so it is fixed here.

        Constant features are dropped, the others are divided by their standard deviation, and the
        directions with negligible variance are dropped.
        """
        for feature in np.flatnonzero((self.variance > 0) & (self.deviation < _SMALLEST_DEVIATION)):
            raise InputError(
                f"Feature {feature} (counting from 0) has a standard deviation of "
                f"{self.deviation[feature]:.3g}, and whitening takes none below "
                f"{_SMALLEST_DEVIATION:g}. Bring it into range with --scale, or leave it out."
            )
        varied, correlation = self.correlation()
        if not len(varied):
            raise InputError(
                "Every feature is constant, so there is nothing to whiten. Check the data."
            )
        with one_blas_thread():
            values, vectors = np.linalg.eigh(correlation)
        kept = np.flatnonzero(values >= _SMALLEST_EIGENVALUE * values.max())[::-1]
        matrix = np.zeros((len(self.origin), len(kept)))
        matrix[varied] = vectors[:, kept] / np.sqrt(values[kept]) / self.deviation[varied, None]
        return Whitening(self.mean, matrix)


def _exponents(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes != 0, np.frexp(sizes)[1], _OF_ZERO)
