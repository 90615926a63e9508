"""Weighted votes among each row's nearest neighbours, for many values of k at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import kernel

NONE = -1
EQUAL = 2.0**-35  # totals or distances this close, relative to their size, differ only by rounding


class Tally(NamedTuple):
    """Each field is (row, k). Shares are of the whole vote, and 0 for a row with no neighbour."""

    winner: np.ndarray  # a class code, or NONE
    winner_share: np.ndarray
    own_share: np.ndarray  # of the row's own class
    brier: np.ndarray  # the squared distance of the shares from certainty in the row's own class


def tally(
    neighbor_labels: np.ndarray,
    amounts: np.ndarray,
    ks: Sequence[int] | np.ndarray,
    own: np.ndarray | None = None,
    spans: np.ndarray | None = None,
) -> Tally:
    """The vote of the first k neighbours, for each k in the ascending `ks`.

    `neighbor_labels` has each neighbour's class code, padded on the right with NONE, and `own` each
    row's code. A neighbour's weight is its amount or, given `spans` as (row, k), 1 − amount / span.
    Equal totals go to the class with the nearest member.
    """
    own = np.full(len(amounts), NONE, np.int32) if own is None else own.astype(np.int32)
    labels = np.ascontiguousarray(neighbor_labels[:, : amounts.shape[1]], np.int32)
    spans = np.empty((0, 0)) if spans is None else np.ascontiguousarray(spans)
    amounts, ks = np.ascontiguousarray(amounts, np.float64), np.asarray(ks, np.int64)
    winners, shares = _tally(labels, amounts, spans, ks, own)
    return Tally(winners, *shares)


@kernel
def _tally(
    neighbor_labels: np.ndarray,
    amounts: np.ndarray,
    spans: np.ndarray,
    ks: np.ndarray,
    own: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """A row's classes are numbered as they first appear, so the lowest has the nearest member."""
    rows, depth = neighbor_labels.shape
    winners, shares = np.full((rows, len(ks)), NONE, np.int32), np.zeros((3, rows, len(ks)))
    codes = max(neighbor_labels.max(), own.max()) + 2  # the last is for NONE
    numbers = np.full(codes, NONE, np.int32)
    classes, sums = np.empty(depth, np.int32), np.empty(depth)
    counts, totals = np.empty(depth), np.empty(depth) if len(spans) else sums
    for row in range(rows):
        seen, leader, rank, whole, squares = 0, 0, 0, 0.0, 0.0
        for column in range(len(ks)):
            while rank < min(ks[column], depth) and neighbor_labels[row, rank] != NONE:
                code = neighbor_labels[row, rank]
                if numbers[code] == NONE:
                    numbers[code], classes[seen], sums[seen], counts[seen] = seen, code, 0.0, 0.0
                    seen += 1
                c, amount = numbers[code], amounts[row, rank]
                whole, squares = whole + amount, squares + amount * (2 * sums[c] + amount)
                sums[c], counts[c], rank = sums[c] + amount, counts[c] + 1, rank + 1
                if sums[c] > sums[leader] * (1 - EQUAL if c < leader else 1 + EQUAL):
                    leader = c
            if len(spans):
                leader, whole, squares = 0, 0.0, 0.0
                for c in range(seen):
                    totals[c] = max(counts[c] - sums[c] / spans[row, column], 0.0)
                    whole, squares = whole + totals[c], squares + totals[c] * totals[c]
                    leader = c if totals[c] > totals[leader] * (1 + EQUAL) else leader
            if seen:
                mine = numbers[own[row]]
                winners[row, column] = classes[leader]
                shares[0, row, column] = totals[leader] / whole
                shares[1, row, column] = 0.0 if mine == NONE else totals[mine] / whole
            spread = squares / whole**2 if seen else 0.0
            shares[2, row, column] = max(1 - 2 * shares[1, row, column] + spread, 0.0)
        for c in range(seen):
            numbers[classes[c]] = NONE
    return winners, shares
