"""Weighted votes among each row's nearest neighbours, for many values of k at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.jit import kernel
from bregdask._kernels.ties import rounded

NONE = -1
EQUAL = 2.0**-35  # totals or distances this close, relative to their size, differ only by rounding


class Voters(NamedTuple):
    """Each row's neighbours as (row, voter), nearest first, with tied rows of one class as one.

    The rows of a tie share those of its places that are among the first k.
    """

    label: np.ndarray  # a class code; padded on the right with NONE
    count: np.ndarray  # type: ignore[assignment]  # the rows that it stands for
    rank: np.ndarray  # the first place of its tie
    size: np.ndarray  # the rows in its tie

    @classmethod
    def one_by_one(cls, labels: np.ndarray) -> "Voters":
        """Each neighbour has its own place, tied or not."""
        ranks = np.tile(np.arange(labels.shape[1], dtype=np.int32), (len(labels), 1))
        labels = np.ascontiguousarray(labels, np.int32)
        return cls(labels, np.ones(labels.shape), ranks, np.ones_like(ranks))

    @classmethod
    def sharing(
        cls, labels: np.ndarray, rdists: np.ndarray, precedence: np.ndarray, last: csr_array | None
    ) -> "Voters":
        """Within a tie, classes go by their `precedence`, so the order of the rows has no say.

        `last` counts, as (row, class), all the rows of a tie that may run past the end of a list.
        """
        last = csr_array((len(labels), 1), dtype=np.int32) if last is None else last
        tails = (each.astype(np.int32) for each in (last.indptr, last.indices, last.data))
        labels, rdists = np.ascontiguousarray(labels, np.int32), np.ascontiguousarray(rdists)
        shape = len(labels), labels.shape[1] + np.diff(last.indptr).max(initial=0)
        ranks = np.zeros(shape, np.int32)
        voters = cls(np.full(shape, NONE, np.int32), np.zeros(shape), ranks, np.ones_like(ranks))
        _share(labels, rdists, precedence.astype(np.int64), *tails, voters)
        return voters

    def places(self, k: int) -> np.ndarray:
        """How many of the first k places each one has."""
        return self.count * np.clip((k - self.rank) / self.size, 0, 1) * (self.label != NONE)


class Tally(NamedTuple):
    """Each field is (row, k). Shares are of the whole vote, and 0 for a row with no neighbour."""

    winner: np.ndarray  # a class code, or NONE
    winner_share: np.ndarray
    own_share: np.ndarray  # of the row's own class
    brier: np.ndarray  # the squared distance of the shares from certainty in the row's own class


def tally(
    voters: Voters,
    amounts: np.ndarray,
    ks: Sequence[int] | np.ndarray,
    own: np.ndarray | None = None,
    spans: np.ndarray | None = None,
) -> Tally:
    """The vote of the first k places, for each k in the ascending `ks`. `own` is each row's class.

    A place's weight is its amount or, given `spans` as (row, k), 1 − amount / span. Equal totals go
    to the class with the nearest member.
    """
    own = np.full(len(amounts), NONE, np.int32) if own is None else own.astype(np.int32)
    spans = np.empty((0, 0)) if spans is None else np.ascontiguousarray(spans)
    amounts, ks = np.ascontiguousarray(amounts, np.float64), np.asarray(ks, np.int64)
    shape = len(voters.label), len(ks)
    winners, shares = np.full(shape, NONE, np.int32), np.zeros((3, *shape))
    classes = max(voters.label.max(initial=NONE), own.max(initial=NONE)) + 1
    numbers, ks = np.full(classes + 1, NONE, np.int32), np.minimum(ks, amounts.shape[1])
    _tally(*voters, amounts, spans, ks, own, numbers, winners, shares)
    return Tally(winners, *shares)


def tally_all(labels: np.ndarray, weights: np.ndarray, own: np.ndarray | None = None) -> Tally:
    """The one vote of all these neighbours, with a value for each row in each field."""
    found = tally(Voters.one_by_one(labels), weights, [weights.shape[1]], own)
    return Tally(*(field[:, 0] for field in found))


@kernel
def _share(
    labels: np.ndarray,
    rdists: np.ndarray,
    precedence: np.ndarray,
    indptr: np.ndarray,
    last_labels: np.ndarray,
    last_counts: np.ndarray,
    voters: Voters,
) -> None:
    (rows, depth), (label, count, rank, size) = labels.shape, voters
    for row in range(rows):
        start = done = 0
        while start < depth and labels[row, start] != NONE:
            stop, first, total = start + 1, done, 0
            while stop < depth and rounded(rdists[row, stop]) == rounded(rdists[row, start]):
                stop += 1
            counted = stop == depth and indptr[row + 1] > indptr[row]
            for p in range(indptr[row] if counted else start, indptr[row + 1] if counted else stop):
                code, more = (last_labels[p], last_counts[p]) if counted else (labels[row, p], 1)
                place, total = first, total + more
                while place < done and precedence[label[row, place]] < precedence[code]:
                    place += 1
                if place == done or label[row, place] != code:
                    for n in range(done, place, -1):
                        label[row, n], count[row, n] = label[row, n - 1], count[row, n - 1]
                    label[row, place], count[row, place], done = code, 0.0, done + 1
                count[row, place] += more
            for n in range(first, done):
                rank[row, n], size[row, n] = start, total
            start = stop


@kernel
def _tally(
    labels: np.ndarray,
    counts: np.ndarray,
    ranks: np.ndarray,
    sizes: np.ndarray,
    amounts: np.ndarray,
    spans: np.ndarray,
    ks: np.ndarray,
    own: np.ndarray,
    numbers: np.ndarray,
    winners: np.ndarray,
    shares: np.ndarray,
) -> None:
    """A row's classes get `numbers` as they first appear, so the lowest has the nearest member.

    The last of those is for NONE.
    """
    rows, width = labels.shape
    classes, sums, places = np.empty(width, np.int32), np.empty(width), np.empty(width)
    for row in range(rows):
        seen, leader, done, before, whole, squares = 0, 0, 0, 0, 0.0, 0.0
        for column in range(len(ks)):
            k, voter = ks[column], done
            # Each voter adds the share of the places that its tie has gained since the k before.
            while voter < width and labels[row, voter] != NONE and ranks[row, voter] < k:
                code, rank, size = labels[row, voter], ranks[row, voter], sizes[row, voter]
                if numbers[code] == NONE:
                    numbers[code], classes[seen], sums[seen], places[seen] = seen, code, 0.0, 0.0
                    seen += 1
                c, gained = numbers[code], counts[row, voter]
                if size > 1:
                    gained *= (min(rank + size, k) - max(rank, before)) / size
                amount = gained * amounts[row, rank]
                whole, squares = whole + amount, squares + amount * (2 * sums[c] + amount)
                sums[c], places[c], voter = sums[c] + amount, places[c] + gained, voter + 1
                done = voter if rank + size <= k else done
                if sums[c] > sums[leader] * (1 - EQUAL if c < leader else 1 + EQUAL):
                    leader = c
                elif amount < 0 and c == leader:  # as kriging's may be
                    leader = 0
                    for other in range(1, seen):
                        leader = other if sums[other] > sums[leader] * (1 + EQUAL) else leader
            mine, before = numbers[own[row]], k
            best, ours = sums[leader], 0.0 if mine == NONE else sums[mine]
            if len(spans):
                whole = squares = best = 0.0
                for c in range(seen):
                    total = max(places[c] - sums[c] / spans[row, column], 0.0)
                    whole, squares = whole + total, squares + total * total
                    ours = total if c == mine else ours
                    if c == 0 or total > best * (1 + EQUAL):
                        leader, best = c, total
            if seen:
                winners[row, column] = classes[leader]
                shares[0, row, column], shares[1, row, column] = best / whole, ours / whole
            spread = squares / whole**2 if seen else 0.0
            shares[2, row, column] = max(1 - 2 * shares[1, row, column] + spread, 0.0)
        for c in range(seen):
            numbers[classes[c]] = NONE
