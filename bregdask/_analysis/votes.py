"""The vote among neighbours: the commonest class wins, and a tie goes to the nearest neighbour."""

import numpy as np

NONE = -1


def running_winners(ballots: np.ndarray) -> np.ndarray:
    """The winning class among the first 1, 2, ... k neighbours, as (sample, rank).

    `ballots` holds each neighbour's class code, nearest first, padded on the right with `NONE`.
    Time and memory do not depend on the number of classes.
    """
    winners = ballots.copy()
    contested = np.flatnonzero((ballots != ballots[:, :1]).any(axis=1))
    winners[contested] = _count(ballots[contested])
    return winners


def _count(ballots: np.ndarray) -> np.ndarray:
    k = ballots.shape[1]
    bits = k.bit_length()
    mask = (1 << bits) - 1
    ranks = np.arange(k)

    # Sorting by class and then rank puts each class's neighbours in one run, nearest first.
    packed = np.sort(ballots.astype(np.int64) << bits | ranks, axis=1)
    classes, positions = packed >> bits, packed & mask
    opens_run = np.diff(classes, axis=1, prepend=NONE - 1) != 0
    run_start = np.maximum.accumulate(np.where(opens_run, ranks, 0), axis=1)
    votes = np.where(classes == NONE, 0, ranks - run_start + 1)
    nearest = np.take_along_axis(positions, run_start, axis=1)

    # A class's standing only rises with each vote, so the leader is a running maximum.
    standing = np.empty_like(packed)
    np.put_along_axis(standing, positions, votes << bits | (mask - nearest), axis=1)
    leader = mask - (np.maximum.accumulate(standing, axis=1) & mask)
    return np.take_along_axis(ballots, leader, axis=1)
