"""Two-sided p-values for a change between two results."""

import numpy as np
import pandas as pd
import scipy

from bregdask._results.statistics import pooled


def of_accuracy(before: pd.Series, after: pd.Series) -> float:
    """Each says by id whether a sample was classified correctly. They may share any of them.

    With the same samples this is McNemar's test, and with none in common the test of two
    proportions, both with a continuity correction.
    """
    m, n = len(before), len(after)
    old, new = before.align(after, join="inner")
    share = (before.sum() + after.sum()) / (m + n)
    unpaired = share * (1 - share) * (m + n - 2 * len(old))
    variance = (unpaired + (old != new).sum()) / (m * n)
    return _of_difference(abs(after.mean() - before.mean()) - (1 / m + 1 / n) / 2, variance)


def of_estimates(change: float, *intervals: tuple[float, float]) -> float:
    """From two estimates' 95% intervals. If they share rows, it errs toward chance."""
    errors = np.diff(intervals) / (2 * scipy.special.ndtri(0.975))
    return _of_difference(abs(change), float((errors**2).sum()))


def _of_difference(size: float, variance: float) -> float:
    if size <= 0 or not variance:
        return 1.0
    return 2 * float(scipy.special.ndtr(-size / np.sqrt(variance)))


def of_shares(before: pd.Series, after: pd.Series) -> float:
    """The chi-square test of two counts by class, in which neighbouring rare classes are pooled."""
    table = pooled(pd.concat([before, after], axis=1).fillna(0).to_numpy())
    return float(scipy.stats.chi2_contingency(table).pvalue) if len(table) > 1 else 1.0


def of_values(before: np.ndarray, after: np.ndarray) -> float:
    """The Mann-Whitney test of whether one set of values lies higher."""
    if min(before.min(), after.min()) == max(before.max(), after.max()):
        return 1.0
    return float(scipy.stats.mannwhitneyu(before, after).pvalue)
