"""The pairs that share no feature. Their reduced distances follow from the vectors' sizes alone.

The reference vectors are sorted into *levels* of equal size, and a query goes through the levels
from the nearest. Where a level's vectors all tie for it, only the earliest k can be neighbours. The
others are counted without being visited.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows, source_rows_of
from bregdask._kernels.exact import DOT
from bregdask._kernels.filters import sees_all, sees_some
from bregdask._kernels.jit import borrowing, kernel
from bregdask._kernels.screens.scan import COLUMNS_MIXED, ROWS_MIXED, vector_groups
from bregdask._kernels.sparse.lists import Lists, make_lists
from bregdask._kernels.sparse.operands import SparsePair, Vectors, share_a_feature, widened
from bregdask._kernels.ties import count_seen, has_group, rounded
from bregdask._kernels.topk import TopK

_BATCH = 2**18
_DROPPED = 11  # bits in which the sizes of one level may differ


class _Side(NamedTuple):
    vectors: Vectors
    source_rows: SourceRows
    groups: np.ndarray
    filters: np.ndarray


class _Levels(NamedTuple):
    starts: np.ndarray
    slots: np.ndarray  # level by level, and within each in the order of their first rows
    # By level: the least and greatest size, the least and greatest extra, and the most features.
    extremes: np.ndarray


class _Cuts(NamedTuple):
    """By query, the level of tied vectors that it left early, if any."""

    level: np.ndarray
    stop: np.ndarray  # the first place among the levels' slots that was not visited
    rdist: np.ndarray  # rounded


class Disjoint:
    """The queries on one side of a pair of blocks, and the vectors that they have nothing of."""

    def __init__(self, pair: SparsePair, side: int) -> None:
        self._pair, self._thresholds = pair, pair.sides[side].thresholds
        self._queries, self._reference = (
            _Side(
                pair.vectors[n],
                rows := pair.sides[n].source_rows,
                vector_groups(rows, mixed),
                pair.sides[n].filters,
            )
            for n, mixed in ((side, ROWS_MIXED), (1 - side, COLUMNS_MIXED))
        )
        self._levels = _levels(pair.kind, self._reference.vectors, pair.sides[1 - side].order)
        count = len(self._queries.groups)
        self._cuts = _Cuts(np.full(count, -1), np.empty(count, np.int64), np.empty(count))

    def pairs(self, k: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Queries and reference slots that may be among the k nearest, within the thresholds."""
        found, done = np.empty((2, _BATCH + len(self._reference.groups)), np.int32), 0
        rules = self._pair.kind >= DOT, self._pair.margin, k
        sides = self._queries, self._reference, self._levels, self._thresholds
        while done < len(self._queries.groups):
            done, count = _visit(*rules, *sides, self._cuts, done, found)
            yield found[0, :count], found[1, :count]

    def count_the_rest(self, best: TopK) -> None:
        """Once `best` has taken in those pairs, add the ties that were not among them."""
        cuts, levels, reference = self._cuts, self._levels, self._reference
        farthest = np.maximum.reduceat(best.rdist[:, 0], self._queries.source_rows.starts[:-1])
        near = cuts.rdist <= farthest + np.abs(farthest) * 2.0**-30
        if not len(queries := np.flatnonzero((cuts.level >= 0) & near)):
            return
        numbers, rows = np.empty(len(levels.slots), np.int32), reference.source_rows
        numbers[levels.slots] = np.repeat(np.arange(len(levels.extremes)), np.diff(levels.starts))
        by_level = source_rows_of(
            np.repeat(numbers, np.diff(rows.starts)), rows.labels, rows.groups, rows.filters
        )
        lists = make_lists(
            reference.vectors, levels.slots, self._pair.features, 0, self._pair.dtype
        )
        _count(self._queries, reference, levels, by_level, lists, cuts, queries, best)


def _levels(kind: int, vectors: Vectors, numbers: np.ndarray) -> _Levels:
    """Vectors are `numbers` in the order of their first rows."""
    size = np.zeros(len(numbers)) if kind >= DOT else vectors.size
    keys = (size.view(np.int64) + (1 << _DROPPED - 1)) >> _DROPPED
    slots = np.lexsort((numbers, keys))
    firsts = np.flatnonzero(np.diff(keys[slots], prepend=-1))
    sizes, extras, lengths = (
        x[slots] for x in (size, vectors.extra, vectors.stops - vectors.starts)
    )
    least, most = np.minimum.reduceat, np.maximum.reduceat
    extremes = [extreme(x, firsts) for x in (sizes, extras) for extreme in (least, most)]
    return _Levels(
        np.r_[firsts, len(slots)], slots, np.column_stack([*extremes, most(lengths, firsts)])
    )


@borrowing
def _bounds(vectors: Vectors, i: int, extremes: np.ndarray, level: int) -> tuple[float, float]:
    """On the exact distances from a query to a level's vectors that share nothing with it."""
    size, extra = vectors.size[i], vectors.extra[i]
    rounding = (vectors.stops[i] - vectors.starts[i] + extremes[level, 4] + 16) * 2.0**-51
    return (
        (size + extremes[level, 0] - 2 * extra * extremes[level, 3]) * (1 - rounding),
        (size + extremes[level, 1] - 2 * extra * extremes[level, 2]) * (1 + rounding),
    )


@kernel
def _visit(
    all_tie: bool,
    margin: float,
    k: int,
    queries: _Side,
    reference: _Side,
    levels: _Levels,
    thresholds: np.ndarray,
    cuts: _Cuts,
    start: int,
    found: np.ndarray,
) -> tuple[int, int]:
    """Returns the next query, and the number of pairs found."""
    count, theirs = 0, reference.source_rows
    for i in range(start, len(queries.groups)):
        if count >= _BATCH:
            return i, count
        limit, taken = widened(thresholds[i], 2 * margin), 0
        for level in range(len(levels.extremes)):
            least, most = _bounds(queries.vectors, i, levels.extremes, level)
            least, most = (0.0, 0.0) if all_tie else (least, most)
            if least > limit:
                break
            # A query has room to note one level, and only the nearest that it leaves can count.
            may_leave, in_level = rounded(least) == rounded(most) and cuts.level[i] < 0, 0
            for place in range(levels.starts[level], levels.starts[level + 1]):
                if may_leave and in_level >= k:
                    cuts.level[i], cuts.stop[i], cuts.rdist[i] = level, place, rounded(least)
                    break
                j = levels.slots[place]
                if not sees_some(queries.filters, i, reference.filters, j):
                    continue
                if queries.groups[i] == reference.groups[j] or share_a_feature(
                    queries.vectors, i, reference.vectors, j
                ):
                    continue
                found[0, count], found[1, count] = i, j
                count += 1
                if sees_all(queries.filters, i, reference.filters, j):
                    in_level += not has_group(
                        queries.source_rows, i, theirs.groups[theirs.starts[j]]
                    )
            taken += in_level
            if taken >= k:
                limit = min(limit, widened(most, 2 * margin))
    return len(queries.groups), count


@kernel
def _count(
    queries: _Side,
    reference: _Side,
    levels: _Levels,
    by_level: SourceRows,
    lists: Lists,
    cuts: _Cuts,
    chosen: np.ndarray,
    best: TopK,
) -> None:
    """A level's rows, less those of the vectors that were visited or share a feature."""
    vectors, rows, _, _ = queries
    others, last_met = np.empty(len(levels.slots), np.int64), np.full(len(levels.slots), -1)
    for i in chosen:
        level, stop = cuts.level[i], cuts.stop[i]
        total = stop - levels.starts[level]
        others[:total] = levels.slots[levels.starts[level] : stop]
        for feature in vectors.features[vectors.starts[i] : vectors.stops[i]]:
            members = lists.members[lists.starts[feature] : lists.starts[feature + 1]]
            for place in members[np.searchsorted(members, stop) :]:
                if place >= levels.starts[level + 1]:
                    break
                if last_met[place] != i:
                    others[total], last_met[place] = levels.slots[place], i
                    total += 1
        for m in range(rows.starts[i], rows.starts[i + 1]):
            if rounded(best.rdist[m, 0]) != cuts.rdist[i]:
                continue
            tied, alike = count_seen(by_level, level, rows, m)
            for j in others[:total]:
                fewer = count_seen(reference.source_rows, j, rows, m)
                tied, alike = tied - fewer[0], alike - fewer[1]
            best.ties[m] += tied
            best.ties_correct[m] += alike
