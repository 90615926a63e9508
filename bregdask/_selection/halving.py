"""Successive halving: among many rows, pipelines are scored on samples, and most go no further."""

import numpy as np
import scipy

FEWEST_ROWS = 8000
FEWEST_GROUPS = 20  # with fewer, the sample's groups could not be spared from the estimate
_FIRST_ROWS, _GROWTH = 1000, 4
_FINALISTS = 3
_MANY_ROWS = 50_000
_SURELY = 0.999


def rounds(
    folds: np.ndarray, groups: np.ndarray, pipelines: int, shuffled: np.ndarray
) -> list[np.ndarray]:
    """The rows that each round adds. They are of one fold, so that one fit scores them all."""
    if len(folds) < FEWEST_ROWS or groups.max() + 1 < FEWEST_GROUPS or pipelines <= _FINALISTS:
        return []
    order = shuffled[folds[shuffled] == 0]
    return [np.sort(rows) for rows in np.split(order, _ends(len(folds)))[:-1] if len(rows)]


def _ends(rows: int) -> list[int]:
    ends = [_FIRST_ROWS, _FIRST_ROWS * _GROWTH]
    while ends[-1] * _GROWTH <= rows // 25:
        ends.append(ends[-1] * _GROWTH)
    return ends


def expected(rows: int, folds: int, folded: list[bool]) -> tuple[list[tuple[int, float]], float]:
    """Each round's rows with the share of the pipelines that run it, and the final's share.

    That is the most work, where none falls clearly behind.
    """
    running = total = len(folded)
    if rows < FEWEST_ROWS or total <= _FINALISTS:
        return [], 1
    shares = []
    for added in filter(None, np.diff(np.minimum([0, *_ends(rows)], rows // folds)).tolist()):
        shares.append((added, running / total))
        running = max(_FINALISTS, running // 3)
    return shares, _FINALISTS / (total + sum(folded) * (rows >= _MANY_ROWS))


def survivors(losses: list[np.ndarray], weights: np.ndarray, *, last: bool) -> list[int]:
    """Which pipelines go on, best first, given each one's losses so far as (unit, candidate).

    One is out if its best candidate is clearly behind the leader on the same rows. Of the rest, the
    best third go on, and after the last round the best three.
    """
    used = weights > 0
    best = np.column_stack([each[used, each.sum(axis=0).argmin()] for each in losses])
    order = np.argsort(best.sum(axis=0), kind="stable")
    gaps, units = best - best[:, order[:1]], int(used.sum())
    residuals = gaps - weights[used, None] * gaps.sum(axis=0) / weights.sum()
    error = np.sqrt((residuals**2).sum(axis=0) * units / max(units - 1, 1))
    behind = gaps.sum(axis=0) > scipy.special.stdtrit(max(units - 1, 1), _SURELY) * error
    most = _FINALISTS if last else max(_FINALISTS, len(losses) // 3)
    return order[~behind[order]][:most].tolist()


def finalists(ranked: list[int], folded: list[bool], rows: int, blended: list[int]) -> list[int]:
    """The `blended` pipelines go on together, if one does.

    On a long search, a pipeline with folds takes two places, as it takes twice the time, and a
    blend takes them all.
    """
    if rows < _MANY_ROWS:
        return list({*ranked, *blended}) if {*ranked} & {*blended} else ranked
    if ranked[0] in blended:
        return blended
    chosen, places = [], _FINALISTS
    for number in ranked:
        if 1 + folded[number] <= places:
            chosen.append(number)
            places -= 1 + folded[number]
    return chosen
