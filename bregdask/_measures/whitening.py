"""Covariance accumulated piece by piece, and the whitening that it gives."""

from typing import NamedTuple

import numpy as np

from bregdask._errors import InputError
from bregdask._kernels.blas import one_blas_thread

MAX_FEATURES = 8192  # the covariance is features × features, on every worker
_SMALLEST_EIGENVALUE = 1e-12  # of the largest
_SMALLEST_DEVIATION = 1e-290  # below it, the entries of W may overflow
_OF_ZERO = -1100  # an exponent below that of every other number


class Moments(NamedTuple):
    """The mean is `origin + shift`: a row of the data, and what is left, which keeps its digits.

    Each feature is measured in a power of two near its spread, so that no square underflows.
    """

    rows: int
    origin: np.ndarray
    shift: np.ndarray
    exponents: np.ndarray  # of those powers
    scaled_covariance: np.ndarray  # divided by the number of rows

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.shift

    def covariance_in(self, exponents: np.ndarray) -> np.ndarray:
        """The covariance in units of these powers of two, which are no smaller than its own."""
        factors = np.ldexp(1.0, self.exponents - exponents)
        return self.scaled_covariance * factors * factors[:, None]


def _exponents(sizes: np.ndarray) -> np.ndarray:
    return np.where(sizes != 0, np.frexp(sizes)[1], _OF_ZERO)


def moments(x: np.ndarray) -> Moments:
    origin = x[0].astype(np.float64)
    deviations = x - origin
    shift = deviations.mean(axis=0)
    deviations -= shift
    exponents = _exponents(np.maximum(deviations.max(axis=0), -deviations.min(axis=0)))
    np.ldexp(deviations, -exponents, out=deviations)
    deviations /= np.sqrt(len(x))
    with one_blas_thread():
        return Moments(len(x), origin, shift, exponents, deviations.T @ deviations)


def pooled(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows together."""
    share = b.rows / (a.rows + b.rows)
    gap = (b.origin - a.origin) + (b.shift - a.shift)
    exponents = np.max([a.exponents, b.exponents, _exponents(gap)], axis=0)
    within = (1 - share) * a.covariance_in(exponents) + share * b.covariance_in(exponents)
    scaled_gap = np.ldexp(gap, -exponents)
    between = share * (1 - share) * np.outer(scaled_gap, scaled_gap)
    return Moments(a.rows + b.rows, a.origin, a.shift + share * gap, exponents, within + between)


class Whitening(NamedTuple):
    """W, (features, rank), with WᵀTW = I for the total covariance T."""

    mean: np.ndarray
    matrix: np.ndarray


def whitening(total: Moments) -> Whitening:
    """Where T is singular the choice of W changes results, so it is fixed here.

    Constant features are dropped, the others are divided by their standard deviation, and the
    directions with negligible variance are dropped.
    """
    covariance = total.scaled_covariance
    deviation = np.sqrt(np.diag(covariance))
    varied = np.flatnonzero(deviation > 0)
    scale, exponents = deviation[varied, None], total.exponents[varied, None]
    for feature, spread in zip(varied, np.ldexp(scale, exponents).ravel(), strict=True):
        if spread < _SMALLEST_DEVIATION:
            raise InputError(
                f"Feature {feature} (counting from 0) has a standard deviation of {spread:.3g}, "
                f"and whitening takes none below {_SMALLEST_DEVIATION:g}. Bring it into range "
                "with --scale, or leave it out."
            )
    with one_blas_thread():
        values, vectors = np.linalg.eigh(covariance[np.ix_(varied, varied)] / scale / scale.T)
    kept = np.flatnonzero(values >= _SMALLEST_EIGENVALUE * values.max(initial=0))[::-1]
    matrix = np.zeros((len(deviation), len(kept)))
    matrix[varied] = np.ldexp(vectors[:, kept] / np.sqrt(values[kept]) / scale, -exponents)
    return Whitening(total.mean, matrix)
