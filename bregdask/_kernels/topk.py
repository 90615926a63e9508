"""Each row's k nearest so far, and the count of rows tied for nearest.

Candidates are ordered by reduced distance rounded to 36 bits, then by reference position.
That order is total, so candidates may arrive and partial results may merge in any order.

Where k is large, inserting into a sorted list is slow, so a row's candidates wait in a buffer.
When that is full they are sorted and merged into its list, and its threshold falls. Thresholds are
then a little looser, and a candidate costs the same at any k.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.filters import is_asking, sees
from bregdask._kernels.jit import helper, inlined, kernel
from bregdask._kernels.memory import make_room, prefetch
from bregdask._kernels.screens.scan import Batch, Side
from bregdask._kernels.sorting import merge_neighbours, sort_neighbours
from bregdask._kernels.ties import before, count_tied, lowest_tied, round_all, rounded

LARGE_K = 96  # from here on, sorting and merging are quicker than insertion


class TopK(NamedTuple):
    rdist: np.ndarray  # (row, k), nearest first; infinite where there is no neighbour
    neighbor: np.ndarray  # -1 where there is none
    ties: np.ndarray
    ties_correct: np.ndarray  # tied rows with this row's label

    @classmethod
    def empty(cls, rows: int, k: int) -> "TopK":
        counts = np.zeros((2, rows), np.int32)
        return cls(np.full((rows, k), np.inf), np.full((rows, k), -1, np.int32), *counts)

    def take(self, rows: np.ndarray) -> "TopK":
        """A copy of these rows to search on with, which counts only the ties that it finds."""
        counts = np.zeros((2, len(rows)), np.int32)
        return TopK(self.rdist.take(rows, axis=0), self.neighbor.take(rows, axis=0), *counts)


class _Buffers(NamedTuple):
    """The candidates that each row of a `TopK` has not taken in yet."""

    rdist: np.ndarray  # (row, place), in no order
    neighbor: np.ndarray
    used: np.ndarray
    nearest: np.ndarray  # the lowest rounded value, held or waiting


class Collector:
    """Takes the candidates of the `own` side into `best`, which is complete after `finish`."""

    def __init__(self, best: TopK, own: Side, other: Side, first: int) -> None:
        self.best, self._sides = best, (own.thresholds, own.source_rows, other.source_rows, first)
        self._buffers = None
        shape = rows, k = best.rdist.shape
        if k >= LARGE_K:
            used, nearest = np.zeros(rows, np.int32), round_all(best.rdist[:, 0].copy())
            self._buffers = _Buffers(np.empty(shape), np.empty(shape, np.int32), used, nearest)

    def offer(self, i: np.ndarray, j: np.ndarray, values: np.ndarray) -> None:
        offer(self.best, *self._sides, i, j, values, self._buffers)

    def finish(self) -> None:
        """Take in the candidates that wait, and lower the thresholds to match."""
        if self._buffers is not None:
            _flush(self.best, self._buffers, 0, len(self._buffers.used))
            thresholds, queries, _, _ = self._sides
            reached = thresholds_of(self.best, queries)
            np.minimum(thresholds[: len(reached)], reached, out=thresholds[: len(reached)])


def collect(batches: Iterable[Batch], collectors: list[Collector], *, triangle: bool) -> None:
    """Offer each pair to its row, and to its column if that is a query too. Then finish."""
    for i, j, values in batches:
        collectors[0].offer(i, j, values)
        if triangle or len(collectors) == 2:
            collectors[-1].offer(j, i, np.where(i == j, np.inf, values) if triangle else values)
    for collector in collectors:
        collector.finish()


@kernel
def _flush(best: TopK, buffers: _Buffers, start: int, stop: int) -> None:
    """Take in the candidates that wait for these rows."""
    for row in range(start, stop):
        used = buffers.used[row]
        if used:
            values, indices = buffers.rdist[row, :used], buffers.neighbor[row, :used]
            sort_neighbours(values, indices)
            merge_neighbours(best.rdist[row], best.neighbor[row], values, indices)
            buffers.used[row] = 0


@inlined
def _insert(values: np.ndarray, indices: np.ndarray, row: int, value: float, index: int) -> None:
    """Add a candidate that comes before the row's last. This is far quicker than a heap."""
    k, place = values.shape[1], 0
    if k > 1:
        for c in range(k - 1):
            place += values[row, c] < value
        # Among tied values it is the index that decides. Equal ones need no rounding.
        while values[row, place] == value and indices[row, place] < index:
            place += 1
        while place > 0 and before(value, index, values[row, place - 1], indices[row, place - 1]):
            place -= 1
        while not before(value, index, values[row, place], indices[row, place]):
            place += 1
        make_room(values, row * k + place, k - 1 - place)
        make_room(indices, row * k + place, k - 1 - place)
    values[row, place], indices[row, place] = value, index


@kernel
def offer(
    best: TopK,
    thresholds: np.ndarray,
    queries: SourceRows,
    reference: SourceRows,
    first: int,
    i: np.ndarray,
    j: np.ndarray,
    values: np.ndarray,
    buffers: _Buffers | None,
) -> None:
    """Offer the reference rows behind vector `j[p]` to the queries behind vector `i[p]`.

    `best` is in the order of the queries' source rows, and `first` is the position of `reference`.
    `thresholds` is kept, by vector, at the rounded value of the farthest neighbour still held.
    Numba compiles this apart with and without `buffers`, so the tests for them cost nothing.
    """
    held, indices, ties, ties_correct = best
    starts, _, labels, _, _, _, filters, _ = queries
    their_starts, their_rows, their_labels, _, _, _, their_filters, _ = reference
    k = held.shape[1]
    if buffers is not None:
        waiting, waiting_indices, used, lowest = buffers
    # Many offers fail. Setting the others apart without a branch spares the mispredictions.
    # Here and below, an unsigned index spares the test for a negative one.
    hopeful, count = np.empty(len(i), np.uint32), 0
    for p in range(len(i)):
        hopeful[np.uint32(count)] = p
        count += (lowest_tied(values[p]) <= thresholds[np.uint32(i[p])]) & (values[p] < np.inf)
    for h in range(count):
        if buffers is None:
            ahead = np.int64(starts[np.uint32(i[hopeful[min(h + 8, count - 1)]])]) * k
            for c in range(0, min(k, 256) + 7, 8):
                prefetch(held, ahead + c)
                prefetch(indices, ahead + c)
        value, u, v = values[hopeful[h]], np.uint32(i[hopeful[h]]), np.uint32(j[hopeful[h]])
        m, n = np.uint32(starts[u]), np.uint32(their_starts[v])
        if starts[u + 1] > m + 1 or their_starts[v + 1] > n + 1:
            farthest = _offer_many(best, buffers, queries, reference, first, u, v, value)
            thresholds[u] = min(thresholds[u], farthest)
            continue
        # One row to one row. The screen has seen to it that their groups differ.
        if not sees(filters, m, their_filters, n):  # It was wanted the other way round.
            continue
        least = held[m, 0] if buffers is None else lowest[m]
        if lowest_tied(value) <= least:
            key, nearest = rounded(value), rounded(least)
            stand, join = key >= nearest, key <= nearest
            ties[m] = ties[m] * stand + join
            ties_correct[m] = ties_correct[m] * stand + (join & (labels[m] == their_labels[n]))
            if buffers is not None:
                lowest[m] = min(key, nearest)
        index = first + their_rows[n]
        if buffers is None:
            if before(value, index, held[m, k - 1], indices[m, k - 1]):
                _insert(held, indices, m, value, index)
                thresholds[u] = min(thresholds[u], rounded(held[m, k - 1]))
            continue
        # Only a value near the threshold needs a look at the list, which is seldom in the cache.
        near = value >= lowest_tied(thresholds[u])
        if not near or before(value, index, held[m, -1], indices[m, -1]):
            place = np.uint32(used[m])
            prefetch(waiting, np.int64(m) * k + place + 8)
            prefetch(waiting_indices, np.int64(m) * k + place + 16)
            waiting[m, place], waiting_indices[m, place], used[m] = value, index, place + 1
            if place + 1 == k:
                _flush(best, buffers, np.int64(m), np.int64(m) + 1)
                thresholds[u] = min(thresholds[u], rounded(held[m, -1]))


@helper
def _offer_many(
    best: TopK,
    buffers: _Buffers | None,
    queries: SourceRows,
    reference: SourceRows,
    first: int,
    u: int,
    v: int,
    value: float,
) -> float:
    """One offer between vectors that stand for several rows. Returns the queries' new threshold."""
    held, indices, ties, ties_correct = best
    if buffers is not None:
        waiting, waiting_indices, used, lowest = buffers
    key, farthest = rounded(value), -np.inf
    for m in range(queries.starts[u], queries.starts[u + 1]):
        if not is_asking(queries.filters, m):
            continue
        nearest = rounded(held[m, 0]) if buffers is None else lowest[m]
        if key <= nearest:
            tied, correct = count_tied(reference, v, queries, m)
            stand = key == nearest or tied == 0
            ties[m], ties_correct[m] = ties[m] * stand + tied, ties_correct[m] * stand + correct
            if buffers is not None:
                lowest[m] = key if tied else nearest
        for n in range(reference.starts[v], reference.starts[v + 1]):
            index = first + reference.rows[n]
            if not before(value, index, held[m, -1], indices[m, -1]):
                break
            if reference.groups[n] == queries.groups[m]:
                continue
            if not sees(queries.filters, m, reference.filters, n):
                continue
            if buffers is None:
                _insert(held, indices, m, value, index)
                continue
            waiting[m, used[m]], waiting_indices[m, used[m]] = value, index
            used[m] += 1
            if used[m] == waiting.shape[1]:
                _flush(best, buffers, np.int64(m), np.int64(m) + 1)
        farthest = max(farthest, held[m, -1])
    return rounded(farthest)


def thresholds_of(best: TopK, queries: SourceRows) -> np.ndarray:
    """By vector, the rounded value of the farthest neighbour that any of its rows holds."""
    return _farthest(best.rdist, queries.starts, queries.filters)


@kernel
def _farthest(held: np.ndarray, starts: np.ndarray, filters: np.ndarray) -> np.ndarray:
    out = np.empty(len(starts) - 1)
    for u in range(len(out)):
        farthest = -np.inf
        for m in range(starts[u], starts[u + 1]):
            farthest = max(farthest, held[m, -1] if is_asking(filters, m) else -np.inf)
        out[u] = rounded(farthest)
    return out


@kernel
def absorb(best: TopK, update: TopK, rows: np.ndarray, start: int, stop: int) -> None:
    """Take in what a copy of these rows found among the reference positions [start, stop)."""
    held, indices, ties, ties_correct = best
    found, where, found_ties, found_correct = update
    k = found.shape[1]
    new, new_indices = np.empty(k), np.empty(k, np.int32)
    for m in range(len(rows)):
        row = rows[m]
        key, nearest = rounded(found[m, 0]), rounded(held[row, 0])
        if found_ties[m] and key <= nearest:
            ties[row] = ties[row] * (key == nearest) + found_ties[m]
            ties_correct[row] = ties_correct[row] * (key == nearest) + found_correct[m]
        if k >= LARGE_K:
            count = np.uint64(0)
            for place in range(k):
                new[count], new_indices[count] = found[m, place], where[m, place]
                count += np.uint64((start <= where[m, place]) & (where[m, place] < stop))
            merge_neighbours(held[row], indices[row], new[:count], new_indices[:count])
            continue
        for place in range(k):
            value, index = found[m, place], where[m, place]
            if start <= index < stop:
                if not before(value, index, held[row, -1], indices[row, -1]):
                    break
                _insert(held, indices, row, value, index)
