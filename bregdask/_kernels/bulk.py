"""Each row's k nearest where k is large, so that inserting into a sorted list would be slow.

A row's candidates wait in a buffer. When that is full they are sorted and merged into its list, and
its threshold falls. Thresholds are then a little looser than `topk.offer` keeps them, and a
candidate costs the same at any k.
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.jit import inlined, kernel
from bregdask._kernels.memory import prefetch
from bregdask._kernels.sorting import merge_neighbours, sort_neighbours
from bregdask._kernels.ties import before, count_tied, lowest_tied, round_all, rounded
from bregdask._kernels.topk import LARGE_K, TopK, offer, thresholds_of


class _Buffers(NamedTuple):
    """The candidates that each row of a `TopK` has not taken in yet."""

    rdist: np.ndarray  # (row, place), in no order
    neighbor: np.ndarray
    used: np.ndarray
    nearest: np.ndarray  # the lowest rounded separation, held or waiting

    @classmethod
    def of(cls, best: TopK) -> "_Buffers":
        shape = rows, _ = best.rdist.shape
        nearest = round_all(best.rdist[:, 0].copy())
        return cls(np.empty(shape), np.empty(shape, np.int32), np.zeros(rows, np.int32), nearest)


class Collector:
    """Takes one side's candidates into `best`, in the way that suits its k.

    The arguments are those of `topk.offer`. `best` is complete after `finish`.
    """

    def __init__(
        self,
        best: TopK,
        thresholds: np.ndarray,
        queries: SourceRows,
        reference: SourceRows,
        first: int,
    ) -> None:
        self._best, self._sides = best, (thresholds, queries, reference, first)
        self._buffers = _Buffers.of(best) if best.rdist.shape[1] >= LARGE_K else None

    def offer(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> None:
        if self._buffers is None:
            offer(self._best, *self._sides, i, j, values)
        else:
            _offer(self._best, self._buffers, *self._sides, i, j, values)

    def finish(self) -> None:
        """Take in the candidates that wait, and lower the thresholds to match."""
        if self._buffers is not None:
            _flush(self._best, self._buffers)
            thresholds, queries, _, _ = self._sides
            reached = thresholds_of(self._best, queries)
            np.minimum(thresholds[: len(reached)], reached, out=thresholds[: len(reached)])


@kernel
def _flush_row(best: TopK, buffers: _Buffers, row: int) -> None:
    used = buffers.used[row]
    values, indices = buffers.rdist[row, :used], buffers.neighbor[row, :used]
    sort_neighbours(values, indices)
    merge_neighbours(best.rdist[row], best.neighbor[row], values, indices)
    buffers.used[row] = 0


@kernel
def _flush(best: TopK, buffers: _Buffers) -> None:
    """Take in every candidate that waits."""
    for row in range(len(buffers.used)):
        if buffers.used[row]:
            _flush_row(best, buffers, row)


@kernel
def _offer(
    best: TopK,
    buffers: _Buffers,
    thresholds: np.ndarray,
    queries: SourceRows,
    reference: SourceRows,
    first: int,
    i: np.ndarray,
    j: np.ndarray,
    values: np.ndarray,
) -> None:
    """As `topk.offer`, except that the lists are complete only after a `_flush`."""
    held, indices, ties, ties_correct = best
    waiting, waiting_indices, used, nearest = buffers
    starts, _, labels, _, _, _ = queries
    their_starts, their_rows, their_labels, _, _, _ = reference
    hopeful, count = np.empty(len(i), np.uint32), 0
    for p in range(len(i)):
        hopeful[np.uint32(count)] = p
        count += (lowest_tied(values[p]) <= thresholds[np.uint32(i[p])]) & (values[p] < np.inf)
    for h in range(count):
        value, u, v = values[hopeful[h]], np.uint32(i[hopeful[h]]), np.uint32(j[hopeful[h]])
        m, n = np.uint32(starts[u]), np.uint32(their_starts[v])
        if starts[u + 1] > m + 1 or their_starts[v + 1] > n + 1:
            farthest = _offer_many(best, buffers, queries, reference, first, u, v, value)
            thresholds[u] = min(thresholds[u], farthest)
            continue
        if lowest_tied(value) <= nearest[m]:
            alike = labels[m] == their_labels[n]
            _count(ties, ties_correct, nearest, m, rounded(value), 1, alike)
        index = first + their_rows[n]
        # Only a value near the threshold needs a look at the list, which is seldom in the cache.
        if value >= lowest_tied(thresholds[u]) and not before(
            value, index, held[m, -1], indices[m, -1]
        ):
            continue
        place = np.uint32(used[m])
        prefetch(waiting, np.int64(m) * waiting.shape[1] + place + 8)
        prefetch(waiting_indices, np.int64(m) * waiting.shape[1] + place + 16)
        waiting[m, place], waiting_indices[m, place], used[m] = value, index, place + 1
        if place + 1 == waiting.shape[1]:
            _flush_row(best, buffers, np.int64(m))
            thresholds[u] = min(thresholds[u], rounded(held[m, -1]))


@inlined
def _count(
    ties: np.ndarray,
    ties_correct: np.ndarray,
    nearest: np.ndarray,
    row: int,
    key: float,
    tied: int,
    correct: int,
) -> None:
    """Count gallery rows at this rounded separation, unless nearer ones are known."""
    if tied and key <= nearest[row]:
        stand, nearest[row] = key == nearest[row], key
        ties[row], ties_correct[row] = ties[row] * stand + tied, ties_correct[row] * stand + correct


@kernel
def _offer_many(
    best: TopK,
    buffers: _Buffers,
    queries: SourceRows,
    reference: SourceRows,
    first: int,
    u: int,
    v: int,
    value: float,
) -> float:
    """One offer between vectors that stand for several rows. Returns the queries' new threshold."""
    held, indices, ties, ties_correct = best
    waiting, waiting_indices, used, nearest = buffers
    key, farthest = rounded(value), -np.inf
    for m in range(queries.starts[u], queries.starts[u + 1]):
        if key <= nearest[m]:
            tied, correct = count_tied(reference, v, queries.groups[m], queries.labels[m])
            _count(ties, ties_correct, nearest, m, key, tied, correct)
        for n in range(reference.starts[v], reference.starts[v + 1]):
            index = first + reference.rows[n]
            if not before(value, index, held[m, -1], indices[m, -1]):
                break
            if reference.groups[n] != queries.groups[m]:
                waiting[m, used[m]], waiting_indices[m, used[m]] = value, index
                used[m] += 1
                if used[m] == waiting.shape[1]:
                    _flush_row(best, buffers, np.int64(m))
        farthest = max(farthest, held[m, -1])
    return rounded(farthest)
