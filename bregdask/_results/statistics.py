"""Intervals and tests.

They use `scipy.special`, which loads far sooner than `scipy.stats`, and only on first use, so
that the commands that just read a result start quickly.
"""

import numpy as np
import scipy

FEWEST_EXPECTED = 5  # in a table's cell, for the chi-square approximation to hold


def wilson(correct: np.ndarray, total: float) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the 95% Wilson score interval of `correct` successes in `total` trials."""
    z = scipy.special.ndtri(0.975)
    centre = correct + z**2 / 2
    margin = z * np.sqrt(correct * (1 - correct / total) + z**2 / 4)
    low, high = (centre - margin) / (total + z**2), (centre + margin) / (total + z**2)
    return np.where(correct == 0, 0.0, low), np.where(correct == total, 1.0, high)


def mcnemar(first: np.ndarray, second: np.ndarray) -> float:
    """The exact two-sided p-value that two classifiers, right where true, are equally good."""
    wins, losses = np.count_nonzero(first & ~second), np.count_nonzero(second & ~first)
    return min(1.0, 2 * float(scipy.special.bdtr(min(wins, losses), wins + losses, 0.5)))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment of a family of p-values."""
    order = np.argsort(p_values)
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def pooled(counts: np.ndarray) -> np.ndarray:
    """Two samples' counts by class, with neighbouring rare classes joined for a chi-square test."""
    counts = counts[np.argsort(counts.sum(axis=1), kind="stable")]
    enough = FEWEST_EXPECTED * counts.sum() / counts.sum(axis=0).min()
    table = [np.zeros(2)]
    for row in counts:
        if table[-1].sum() >= enough:
            table.append(np.zeros(2))
        table[-1] += row
    return np.array(table)


def skewness(counts: np.ndarray) -> float:
    """The third standardised moment, or 0 where all counts are equal."""
    deviation = counts - counts.mean()
    square = deviation * deviation
    return float((square * deviation).mean() / square.mean() ** 1.5) if square.any() else 0.0
