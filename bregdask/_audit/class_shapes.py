"""How each class is spread about its mean, in the whitened space where T is the identity.

A class's scatter is kept as a factor F, with FᵀF the sum of its deviations' outer products. F never
has more rows than the class or than the rank, so many small classes cost no more than their rows.
Classes whose factors do not fit in memory together are measured in further passes.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.blas import one_blas_thread
from bregdask._tasks.graphs import reduce_in_order, task
from bregdask._tasks.rows import Rows, read

FEWEST_TO_TEST = 20  # rows, below which the Jarque-Bera test means little
_REJECTED = -2 * np.log(0.01)  # what chi-squared with 2 degrees of freedom exceeds 1% of the time
_FLAT = 1e-12  # a variance that is only rounding
_PASS_BYTES = 2**27


class _Scatter(NamedTuple):
    rows: int
    factor: np.ndarray
    powers: np.ndarray  # sums of the deviations' 2nd, 3rd and 4th powers along each axis


def class_shapes(
    rows: Rows, codes: np.ndarray, means: np.ndarray, matrix: np.ndarray
) -> dict[str, np.ndarray]:
    """For each class, its covariance's trace and gap from I, and how far it is from normal.

    `means` are those of the raw features, and `matrix` whitens them.
    """
    # One task holds these, so that they travel to a worker once.
    centres, rank = task("class-means", partial(tuple, (means, matrix))), matrix.shape[1]
    needed = 8 * rank * (np.minimum(np.bincount(codes), rank) + 3)
    passes = ((np.cumsum(needed) - needed) // _PASS_BYTES)[codes]
    found = []
    for number in np.unique(passes):
        chosen = Rows(rows.variable, rows.positions[passes == number])
        parts = chosen.map_labelled("scatter", _scatters, codes[passes == number], centres)
        found += task("shapes", _shapes, reduce_in_order("add-scatter", _merge, parts)).compute()
    names = ("trace", "covariance_gap", "skewness", "kurtosis", "non_normal")
    return dict(zip(names, np.transpose(found), strict=True))


def _scatters(labels: np.ndarray, source: Any, centres: tuple) -> dict[int, _Scatter]:
    means, matrix = centres
    order = np.argsort(labels, kind="stable")
    codes, starts = np.unique(labels[order], return_index=True)
    with one_blas_thread():
        deviations = (read(source) - means[labels])[order] @ matrix
    found = {}
    for code, part in zip(codes.tolist(), np.split(deviations, starts[1:]), strict=True):
        square = part * part
        powers = np.array([power.sum(axis=0) for power in (square, square * part, square**2)])
        found[code] = _Scatter(len(part), _shortened(part), powers)
    return found


def _shortened(factor: np.ndarray) -> np.ndarray:
    if len(factor) <= factor.shape[1]:
        return factor.copy()  # a view would keep the whole chunk alive
    with one_blas_thread():
        return np.asarray(np.linalg.qr(factor, mode="r"))


def _merge(first: dict[int, _Scatter], second: dict[int, _Scatter]) -> dict[int, _Scatter]:
    merged = first | second
    for code in first.keys() & second.keys():
        a, b = first[code], second[code]
        factor = _shortened(np.vstack([a.factor, b.factor]))
        merged[code] = _Scatter(a.rows + b.rows, factor, a.powers + b.powers)
    return merged


def _shapes(scatters: dict[int, _Scatter]) -> list[tuple[float, ...]]:
    with one_blas_thread():
        return [_shape(scatters[code]) for code in sorted(scatters)]


def _shape(scatter: _Scatter) -> tuple[float, ...]:
    rows, factor, powers = scatter
    variances = np.zeros(factor.shape[1])
    variances[: len(factor)] = np.linalg.eigvalsh(factor @ factor.T) / rows
    spread = variances.sum(), _rms(variances - 1)
    second, third, fourth = powers[:, powers[0] > _FLAT * rows] / rows
    if rows < FEWEST_TO_TEST or not len(second):
        return *spread, np.nan, np.nan, np.nan
    skewness, kurtosis = third / second**1.5, fourth / second**2 - 3
    rejected = rows / 6 * (skewness**2 + kurtosis**2 / 4) > _REJECTED
    return *spread, _rms(skewness), _rms(kurtosis), rejected.mean()


def _rms(values: np.ndarray) -> float:
    return np.sqrt(np.mean(values**2))
