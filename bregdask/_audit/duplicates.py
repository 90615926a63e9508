"""Which row each row repeats, and the groups that close pairs join, in bounded memory.

Exact copies are searched once. Among the distinct rows, one search for pairs usually settles
everything. A crowd of near copies has too many pairs to hold, so such a search gives up and its
rows are split in two. Rows that are settled take no further part, and so most of a crowd's pairs
are never looked at. The triangle inequality then names the few that could still join two groups.

Rows come in the order of their times, if they have any, and then of their positions.
"""

import math
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import dask
import numpy as np

from bregdask._audit.copies import equal_rows, first_copies
from bregdask._audit.copy_groups import joined_by
from bregdask._kernels.filters import TIME
from bregdask._metrics.measure import Measure
from bregdask._neighbors.index import Index
from bregdask._neighbors.pairs import TooManyPairsError
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows

KEPT = -1
PROBES = 4096  # rows whose nearest neighbour is looked up, to show how the scores are spread
# A search may hold this many pairs, and so many more for each of its rows.
_MOST_PAIRS, _PAIRS_A_ROW = 2**21, 4
# A crowd mostly has a row among the first few, so those are split off, and then ever more.
_FIRST_ROWS, _GROWTH = 256, 16
_SAMPLED = 8  # times the root of the rows, whose pairs tell whether all would be too many


class _Pairs(NamedTuple):
    """Row numbers, with `left` as the query. A search orders them by left and then right."""

    left: np.ndarray
    right: np.ndarray
    score: np.ndarray


def find_duplicates(
    measure: Measure,
    reference: LabelledRows,
    queries: LabelledRows | None,
    threshold: float | None,
    context: Context,
) -> dict[str, Any]:
    """The variables of a `duplicates` result. Each row must be a group of its own."""
    sides = [side.transformed(None).rows for side in (reference, queries) if side is not None]
    first = context.monitor.stage("find the exact copies", lambda: first_copies(sides))
    closest = float(measure.score_range[measure.higher_is_closer])
    finder = _Finder(
        measure, reference, queries, closest if threshold is None else threshold, context
    )
    known, repeated, stand_in = equal_rows(first, reference, queries, finder.order)
    exact, distinct = repeated != KEPT, np.flatnonzero(stand_in == np.arange(len(stand_in)))
    new = queries and queries.take(distinct[~exact[distinct]])
    nearest = _nearest_scores(measure, reference.take(known), new, context)

    if threshold is not None and queries is None:
        finder.within(distinct)
    elif threshold is not None:
        finder.match(distinct, known)
    original, score = finder.original[stand_in], finder.score[stand_in]
    of_kept = exact & (original == KEPT)
    original[of_kept], score[of_kept] = repeated[of_kept], closest
    variables = {"duplicate_of": original, "score": score, "nearest_score": nearest}
    if queries is None:
        variables["duplicate_group"] = finder.groups_with_copies(repeated, stand_in)
    return variables | {"exact_copy": exact}


def label_conflicts(
    classes: np.ndarray, labels: list[np.ndarray], found: dict[str, Any]
) -> np.ndarray:
    """`labels` has the reference rows' codes and any queries'. A blank label is no conflict."""
    if "duplicate_group" in found:
        group = found["duplicate_group"]
        return np.isin(group, group[labels[0] != labels[0][group]])
    own, theirs = labels[1], labels[0][found["duplicate_of"]]
    blank = np.array([not str(name).strip() for name in classes.tolist()])
    return (found["duplicate_of"] != KEPT) & (own != theirs) & ~blank[own] & ~blank[theirs]


def _nearest_scores(
    measure: Measure, reference: LabelledRows, queries: LabelledRows | None, context: Context
) -> np.ndarray | None:
    asked = reference if queries is None else queries
    if len(asked) < 1 + (queries is None):
        return None
    drawn = np.random.default_rng(0).choice(len(asked), min(len(asked), PROBES), replace=False)
    found = Index(measure, reference).query(asked.take(np.sort(drawn)), 1, context, "nearest")
    nearest = np.sort(found.compute()["rdist"][:, 0])
    return measure.scores(nearest[np.isfinite(nearest)]) if np.isfinite(nearest[0]) else None


def _room(rows: int) -> int:
    return _MOST_PAIRS + _PAIRS_A_ROW * rows


class _Finder:
    """Fills in each row's `original`, its `score` with that, and the lowest row of its `group`.

    Its methods take ascending row numbers.
    """

    def __init__(
        self,
        measure: Measure,
        reference: LabelledRows,
        queries: LabelledRows | None,
        threshold: float,
        context: Context,
    ) -> None:
        self._measure, self._threshold, self._context = measure, threshold, context
        self._reference, self._queries, self._searches = reference, queries, count()
        rows = len(reference if queries is None else queries)
        self.original, self.score = np.full(rows, KEPT), np.full(rows, np.nan)
        self.group, self._timed = np.arange(rows), reference.is_timed
        self._mutual = measure.metric.symmetric and not self._timed  # whether pairs go both ways
        self.order = self._place = np.arange(len(reference))
        if self._timed:
            self.order = np.argsort(reference.filters[:, TIME], kind="stable")
            self._place = np.argsort(self.order)

    def groups_with_copies(self, repeated: np.ndarray, stand_in: np.ndarray) -> np.ndarray:
        """Each row's `group`, once those that were not searched have joined their stand-ins'."""
        if not self._timed:
            return self.group[stand_in]
        copies = np.flatnonzero(repeated != KEPT)
        self._join(self.group[stand_in[copies]], self.group[repeated[copies]])
        # Equal rows of one time are no pair, but what is paired with one is with all.
        paired = np.flatnonzero(np.bincount(self.group)[self.group[stand_in]] > 1)
        self._join(self.group[paired], self.group[stand_in[paired]])
        return self.group

    def _split(self, rows: np.ndarray, count: int) -> list[np.ndarray]:
        """So many that come first, and the rest."""
        return list(map(np.sort, np.split(self.order[np.sort(self._place[rows])], [count])))

    def within(self, rows: np.ndarray) -> None:
        if not self._settle(rows):
            self._connect(*self._in_doubt(rows))

    def _settle(self, rows: np.ndarray, first: int = _FIRST_ROWS) -> bool:
        """Of rows that repeat no earlier kept row. Returns whether all their pairs were seen."""
        if len(rows) < 2:
            return True
        if not self._is_crowded(rows) and (pairs := self._pairs(rows)) is not None:
            self._keep_first(pairs)
            return True
        earlier, later = self._split(rows, min(first, len(rows) // 2))
        self._settle(earlier, first)
        self.match(later, self._kept(earlier))
        self._settle(self._kept(later), first * _GROWTH)
        return False

    def _is_crowded(self, rows: np.ndarray) -> bool:
        """Going by a sample, since a search that gives up takes as long as one that ends."""
        size, most = _SAMPLED * math.isqrt(len(rows)), _room(len(rows))
        if len(rows) ** 2 < 16 * most or len(rows) < 4 * size:
            return False
        sample = np.sort(np.random.default_rng(0).choice(rows, size, replace=False))
        return self._pairs(sample, most=int(most * (size / len(rows)) ** 2)) is None

    def _in_doubt(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Of settled rows, those for `_connect`. No two kept rows are close.

        A row that is close to a copy is within two steps of the copy's original.
        """
        measure, copies = self._measure, rows[self.original[rows] != KEPT]
        steps = measure.limit(self.score[copies]), float(measure.limit(self._threshold))
        spans = measure.metric.by_way_of(*steps) if self._mutual else None
        if spans is None or np.isinf(spans).any():
            return rows, None
        if not len(copies):
            return copies, None
        reach, originals = np.full(len(self.group), -np.inf), self.original[copies]
        np.maximum.at(reach, originals, spans)
        widest = float(measure.scores(reach.max(keepdims=True))[0])
        near = self._search(np.unique(originals), rows, widest, apart=True)
        if near is None:
            return rows, None
        wanted = measure.reaches(near.score, measure.scores(reach[near.left]))
        return copies[np.isin(originals, near.left[wanted])], np.unique(near.right[wanted])

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.original[rows] == KEPT]

    def _keep_first(self, pairs: _Pairs) -> None:
        """Going down the rows, keep each one that is close to no earlier kept row."""
        later, earlier, score = self._place[pairs.left], self._place[pairs.right], pairs.score
        if self._mutual:  # Each pair came once, with the lower row on the left.
            later, earlier = earlier, later
        order = np.flatnonzero(earlier < later)
        order = order[np.argsort(earlier[order], kind="stable")]
        later, earlier, score = later[order], earlier[order], score[order]
        # A row with no earlier neighbour is surely kept. Only chains need the loop.
        kept, follows = np.ones(len(self.original), bool), np.zeros(len(self.original), bool)
        follows[later] = True
        kept[later[~follows[earlier]]] = False
        for row in np.unique(earlier[follows[earlier] & kept[earlier]]):
            if kept[row]:
                kept[later[slice(*earlier.searchsorted([row, row + 1]))]] = False
        chosen = kept[earlier]
        self._assign(_Pairs(self.order[later[chosen]], self.order[earlier[chosen]], score[chosen]))

    def _assign(self, pairs: _Pairs) -> None:
        """Each left row repeats the right row of its first pair."""
        rows, first = np.unique(pairs.left, return_index=True)
        self.original[rows], self.score[rows] = pairs.right[first], pairs.score[first]

    def match(self, rows: np.ndarray, among: np.ndarray) -> None:
        """Give each row the first of the reference set's rows `among` that is close to it."""
        if not len(rows):
            return
        if (pairs := self._pairs(rows, among)) is None:
            for half in self._split(among, -(-len(among) // 2)):
                self.match(self._kept(rows), half)
        else:
            order = np.argsort(self._place[pairs.right]) if self._timed else slice(None)
            self._assign(_Pairs(*(column[order] for column in pairs)))

    def _connect(self, rows: np.ndarray, others: np.ndarray | None = None) -> None:
        """Join the groups of close pairs among `rows`, or else between them and `others`."""
        both = rows if others is None else np.concatenate([rows, others])
        if (
            not len(rows)
            or (others is not None and not len(others))
            or not np.ptp(self.group[both])
        ):
            return
        theirs = rows if others is None else others
        sizes = (
            np.bincount(self.group[side], minlength=len(self.group)) for side in (rows, theirs)
        )
        inner = np.multiply(*sizes)
        largest = self.group == inner.argmax()
        inside, outside = rows[largest[rows]], rows[~largest[rows]]
        parts: list[tuple[np.ndarray, np.ndarray | None]]
        if inner.max() > max(len(rows) * len(theirs) // 4, _room(0)):  # Its pairs are not wanted.
            parts = [(inside, theirs[~largest[theirs]]), (outside, others)]
            parts += [(outside, inside)] * (others is None and not self._mutual)
        elif self._pairs(rows, others, apart=True) is not None:
            return
        elif others is None:
            first, second = self._halves(rows)
            parts = [(first, None), (second, None), (first, second)]
            parts += [(second, first)] * (not self._mutual)
        elif len(rows) >= len(others):
            parts = [(half, others) for half in self._halves(rows)]
        else:
            parts = [(rows, half) for half in self._halves(others)]
        for part in parts:
            self._connect(*part)

    def _halves(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Groups stay whole, unless there is only one."""
        order = np.argsort(self.group[rows], kind="stable")
        cuts = np.flatnonzero(np.diff(self.group[rows[order]])) + 1
        cut = cuts[np.abs(cuts - len(rows) / 2).argmin()] if len(cuts) else len(rows) // 2
        return np.sort(rows[order[:cut]]), np.sort(rows[order[cut:]])

    def _pairs(
        self, rows: np.ndarray, among: np.ndarray | None = None, **how: Any
    ) -> _Pairs | None:
        """The close pairs, whose groups are joined; or None if they are too many to hold."""
        pairs = self._search(rows, among, self._threshold, **how)
        if pairs is not None and self._queries is None:
            self._join(self.group[pairs.left], self.group[pairs.right])
        return pairs

    def _search(
        self,
        rows: np.ndarray,
        among: np.ndarray | None,
        threshold: float,
        *,
        most: int | None = None,
        apart: bool = False,
    ) -> _Pairs | None:
        """If `apart`, the pairs within a group are left out."""
        tag, checkpoints = f"pairs-{next(self._searches)}", self._context.checkpoints
        known = self._reference
        if apart:
            known = replace(known, groups=self.group.astype(np.int32))
        asked = (self._queries or known).take(rows)
        reference, queries = (asked, None) if among is None else (known.take(among), asked)
        size = len(rows) + (0 if among is None else len(among))
        most = _room(size) if most is None else most
        try:
            index = Index(self._measure, reference)
            lazy = index.pairs(queries, threshold, most, self._context, tag)
            left, right, score = dask.compute(*(lazy[name] for name in _Pairs._fields))
            pairs = _Pairs(rows[left], (rows if among is None else among)[right], score)
        except TooManyPairsError:
            pairs = None
        if pairs is None or len(pairs.left) > size:  # Checkpoints would grow with a crowd's pairs.
            for name in checkpoints.names():
                if name.startswith(f"{tag}-"):
                    checkpoints.discard(name)
        return pairs

    def _join(self, first: np.ndarray, second: np.ndarray) -> None:
        components = joined_by(np.array([first, second]), len(self.group))
        self.group = np.unique(components, return_index=True)[1][components[self.group]]
