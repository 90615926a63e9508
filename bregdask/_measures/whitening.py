"""Covariance accumulated piece by piece, and the whitening that it gives."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blas import one_blas_thread

MAX_FEATURES = 8192  # the covariance is features × features, on every worker
_SMALLEST_EIGENVALUE = 1e-12  # of the largest


class Moments(NamedTuple):
    """The mean is `origin + shift`: a row of the data, and what is left, which keeps its digits."""

    rows: int
    origin: np.ndarray
    shift: np.ndarray
    covariance: np.ndarray  # divided by the number of rows

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.shift


def moments(x: np.ndarray) -> Moments:
    origin = x[0].astype(np.float64)
    deviations = x - origin
    shift = deviations.mean(axis=0)
    deviations -= shift
    deviations /= np.sqrt(len(x))
    with one_blas_thread():
        return Moments(len(x), origin, shift, deviations.T @ deviations)


def pooled(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows together."""
    share = b.rows / (a.rows + b.rows)
    gap = (b.origin - a.origin) + (b.shift - a.shift)
    within = (1 - share) * a.covariance + share * b.covariance
    between = share * (1 - share) * np.outer(gap, gap)
    return Moments(a.rows + b.rows, a.origin, a.shift + share * gap, within + between)


class Whitening(NamedTuple):
    """W, (features, rank), with WᵀTW = I for the total covariance T."""

    mean: np.ndarray
    matrix: np.ndarray


def whitening(total: Moments) -> Whitening:
    """Where T is singular the choice of W changes results, so it is fixed here.

    Constant features are dropped, the others are divided by their standard deviation, and the
    directions with negligible variance are dropped.
    """
    deviation = np.sqrt(np.diag(total.covariance))
    varied = np.flatnonzero(deviation > 0)
    scale = deviation[varied, None]
    with one_blas_thread():
        values, vectors = np.linalg.eigh(total.covariance[np.ix_(varied, varied)] / scale / scale.T)
    kept = np.flatnonzero(values >= _SMALLEST_EIGENVALUE * values.max(initial=0))[::-1]
    matrix = np.zeros((len(deviation), len(kept)))
    matrix[varied] = vectors[:, kept] / np.sqrt(values[kept]) / scale
    return Whitening(total.mean, matrix)
