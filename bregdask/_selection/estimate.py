"""The score to expect of the winner on new rows, corrected for having been picked as the best.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). It draws the
units with replacement, picks the winner on those, and scores it on the units that were not drawn.
"""

from typing import NamedTuple

import numpy as np
import scipy

from bregdask._results.statistics import wilson

RESAMPLES = 500


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def corrected(
    loss: np.ndarray,
    score: np.ndarray,
    weights: np.ndarray,
    judging: np.ndarray,
    rows: float,
    seed: int,
    *,
    is_share: bool = True,
) -> Estimate:
    """`loss` and `score` are sums by (unit, candidate), and `weights` the units' weights.

    Every unit takes part in picking, but only those marked in `judging` score the pick: the others
    have already chosen the candidates, by halving. `rows` is the effective number of judging rows.
    Unless the score `is_share` of the rows, its interval is Student's.
    """
    units = len(weights)
    draws = np.random.default_rng(seed).multinomial(units, np.full(units, 1 / units), RESAMPLES)
    picks = (draws.astype(np.float64) @ loss).argmin(axis=1)
    left_out = (draws == 0)[:, judging]
    outcomes, weights = score[judging][:, picks].T, weights[judging]
    # Each unit's mean over the resamples that left it out. With one candidate, that is its score.
    each = (outcomes * left_out).sum(axis=0) / left_out.sum(axis=0)
    value, count = float(each.sum() / weights.sum()), len(weights)

    # The interval is Wilson's for as many independent rows as the judging ones are worth. Rows of
    # one group tend to be right or wrong together, which a pick's spread over the units shows.
    residuals = outcomes - outcomes.sum(axis=1, keepdims=True) / weights.sum() * weights
    variance = (residuals**2).sum(axis=1).mean() / weights.sum() ** 2 * count / (count - 1)
    student = scipy.special.stdtrit(count - 1, 0.975)
    if not is_share:
        margin = float(student * np.sqrt(variance))
        return Estimate(value, value - margin, value + margin)
    widening = (student / scipy.special.ndtri(0.975)) ** 2
    worth = min(rows, value * (1 - value) / (variance * widening)) if variance > 0 else rows
    low, high = wilson(np.array(value * worth), worth)
    return Estimate(value, min(float(low), value), max(float(high), value))
