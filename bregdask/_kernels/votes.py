"""Weighted votes among each row's nearest neighbours, for many values of k at once."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import kernel

NONE = -1
_EQUAL = 2.0**-35  # totals or distances this close, relative to their size, differ only by rounding


class Tally(NamedTuple):
    """Each field is (row, k). Shares are of the whole vote, and 0 for a row with no neighbour."""

    winner: np.ndarray  # a class code, or NONE
    winner_share: np.ndarray
    own_share: np.ndarray  # of the row's own class
    brier: np.ndarray  # the squared distance of the shares from certainty in the row's own class


def weights(distances: np.ndarray, k: int, vote: str, temperature: float) -> np.ndarray:
    """The weights of the first k neighbours, up to a factor for each row.

    `distances` is (row, rank), nearest first, with NaN for no neighbour, whose weight is 0.
    """
    d, nearest = distances[:, :k], distances[:, :1]
    with np.errstate(all="ignore"):
        if vote == "distance":
            found = np.where(d == nearest, 1.0, nearest / d)
        elif vote == "softmax":
            found = np.exp((nearest - d) / temperature)
        elif vote == "linear":
            found = 1 - (d - nearest) / _spans(distances, np.array([k]))
        else:
            found = np.ones(d.shape)
    return np.where(np.isnan(d), 0.0, found)


def _spans(distances: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """How much farther neighbour k + 1 is than the first; infinite where all weights are 1."""
    spans = distances[:, np.minimum(ks, distances.shape[1] - 1)] - distances[:, :1]
    sloped = (spans > _EQUAL * np.abs(distances[:, :1])) & (ks < distances.shape[1])
    return np.where(sloped, spans, np.inf)


def tally(
    neighbor_labels: np.ndarray,
    distances: np.ndarray,
    ks: np.ndarray,
    vote: str,
    temperature: float,
    own: np.ndarray | None = None,
) -> Tally:
    """The vote of the first k neighbours, for each k in the ascending `ks`.

    `neighbor_labels` has each neighbour's class code, padded on the right with NONE, and `own` each
    row's code. Equal totals go to the class with the nearest member.
    """
    ks, depth = np.asarray(ks, np.int64), int(ks[-1])
    own = np.full(len(neighbor_labels), NONE) if own is None else own
    if vote == "linear":  # Its weights change with k, so the kernel sums what they are made of.
        amounts, spans = distances[:, :depth] - distances[:, :1], _spans(distances, ks)
    else:
        amounts, spans = weights(distances, depth, vote, temperature), np.empty((0, 0))
    neighbor_labels = np.ascontiguousarray(neighbor_labels[:, :depth], np.int32)
    amounts, spans = np.ascontiguousarray(amounts), np.ascontiguousarray(spans)
    winners, shares = _tally(neighbor_labels, amounts, spans, ks, own.astype(np.int32))
    return Tally(winners, *shares)


def largest_totals(neighbor_labels: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """For each row, the most that any one class gets of these amounts."""
    neighbor_labels, ks = (
        np.ascontiguousarray(neighbor_labels, np.int32),
        np.array([neighbor_labels.shape[1]]),
    )
    nobody = np.full(len(neighbor_labels), NONE, np.int32)
    _, shares = _tally(neighbor_labels, np.ascontiguousarray(amounts), np.empty((0, 0)), ks, nobody)
    return np.nan_to_num(shares[0, :, 0]) * amounts.sum(axis=1)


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
    numbers = np.full(
        max(neighbor_labels.max(), own.max()) + 2, NONE, np.int32
    )  # the last is for NONE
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
                if sums[c] > sums[leader] * (1 - _EQUAL if c < leader else 1 + _EQUAL):
                    leader = c
            if len(spans):
                leader, whole, squares = 0, 0.0, 0.0
                for c in range(seen):
                    totals[c] = max(counts[c] - sums[c] / spans[row, column], 0.0)
                    whole, squares = whole + totals[c], squares + totals[c] * totals[c]
                    leader = c if totals[c] > totals[leader] * (1 + _EQUAL) else leader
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
