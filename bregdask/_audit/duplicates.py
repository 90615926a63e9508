"""Which row each row repeats, and the groups that close pairs join, in bounded memory.

Exact copies are searched once. Among the distinct rows, one search for pairs usually settles
everything. A crowd of near copies has too many pairs to hold, so such a search gives up and its
rows are split in two. Rows that are settled take no further part, and so most of a crowd's pairs
are never looked at.
"""

from itertools import count
from typing import Any, NamedTuple

import dask
import numpy as np

from bregdask._audit.copies import first_copies
from bregdask._audit.copy_groups import joined_by
from bregdask._metrics.measure import Measure
from bregdask._neighbors.index import Index
from bregdask._neighbors.pairs import TooManyPairsError
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows

KEPT = -1
PROBES = 4096  # rows whose nearest neighbour is looked up, to show how the scores are spread
# A search may hold this many pairs, and so many more for each of its rows.
_MOST_PAIRS, _PAIRS_A_ROW = 2**21, 4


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
    is_first = first == np.arange(len(first))
    known = np.flatnonzero(is_first[: len(reference)])
    new = np.flatnonzero(is_first[len(reference) :])
    nearest = _nearest_scores(
        measure, reference.take(known), queries and queries.take(new), context
    )
    finder = _Finder(measure, reference, queries, threshold, context)
    closest = float(measure.score_range[measure.higher_is_closer])

    if queries is None:
        if threshold is not None:
            finder.within(known)
        original, score = finder.original[first], finder.score[first]
        of_kept = ~is_first & (original == KEPT)
        original[of_kept], score[of_kept] = first[of_kept], closest
        variables = {"duplicate_group": finder.group[first], "exact_copy": ~is_first}
    else:
        own = first[len(reference) :]
        exact = own < len(reference)
        original, score = np.where(exact, own, KEPT), np.where(exact, closest, np.nan)
        if threshold is not None:
            _, places, numbers = np.unique(own, return_index=True, return_inverse=True)
            finder.match(np.sort(places), known)
            original, score = finder.original[places[numbers]], finder.score[places[numbers]]
        variables = {"exact_copy": exact}
    return variables | {"duplicate_of": original, "score": score, "nearest_score": nearest}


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
    return measure.scores(np.sort(found.compute()["rdist"][:, 0]))


class _Finder:
    """Fills in each row's `original`, its `score` with that, and the lowest row of its `group`.

    Its methods take ascending row numbers.
    """

    def __init__(
        self,
        measure: Measure,
        reference: LabelledRows,
        queries: LabelledRows | None,
        threshold: float | None,
        context: Context,
    ) -> None:
        self._measure, self._threshold, self._context = measure, threshold, context
        self._reference, self._queries, self._searches = reference, queries, count()
        rows = len(reference if queries is None else queries)
        self.original, self.score = np.full(rows, KEPT), np.full(rows, np.nan)
        self.group = np.arange(rows)

    def within(self, rows: np.ndarray) -> None:
        if not self._settle(rows):
            self._connect(rows)

    def _settle(self, rows: np.ndarray) -> bool:
        """Of rows that repeat no earlier kept row. Returns whether all their pairs were seen."""
        if len(rows) < 2:
            return True
        if (pairs := self._pairs(rows)) is not None:
            self._keep_first(pairs)
            return True
        earlier, later = np.array_split(rows, 2)
        self._settle(earlier)
        self.match(later, self._kept(earlier))
        self._settle(self._kept(later))
        return False

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.original[rows] == KEPT]

    def _keep_first(self, pairs: _Pairs) -> None:
        """Going down the rows, keep each one that is close to no earlier kept row."""
        later, earlier, score = pairs
        if self._measure.metric.symmetric:  # Each pair came once, with the lower row on the left.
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
        self._assign(_Pairs(later[chosen], earlier[chosen], score[chosen]))

    def _assign(self, pairs: _Pairs) -> None:
        """Each left row repeats the right row of its first pair."""
        rows, first = np.unique(pairs.left, return_index=True)
        self.original[rows], self.score[rows] = pairs.right[first], pairs.score[first]

    def match(self, rows: np.ndarray, among: np.ndarray) -> None:
        """Give each row the first of the reference set's rows `among` that is close to it."""
        if not len(rows):
            return
        if (pairs := self._pairs(rows, among)) is None:
            for half in np.array_split(among, 2):
                self.match(self._kept(rows), half)
        else:
            self._assign(pairs)

    def _connect(self, rows: np.ndarray, others: np.ndarray | None = None) -> None:
        """Join the groups of close pairs among `rows`, or else between them and `others`."""
        both = rows if others is None else np.concatenate([rows, others])
        if np.ptp(self.group[both]) == 0 or self._pairs(rows, others) is not None:
            return
        if others is None:
            first, second = self._halves(rows)
            parts = [(first, None), (second, None), (first, second)]
            parts += [(second, first)] * (not self._measure.metric.symmetric)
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

    def _pairs(self, rows: np.ndarray, among: np.ndarray | None = None) -> _Pairs | None:
        """The close pairs, whose groups are joined; or None if they are too many to hold."""
        assert self._threshold is not None
        tag, checkpoints = f"pairs-{next(self._searches)}", self._context.checkpoints
        asked = (self._queries or self._reference).take(rows)
        reference, queries = (
            (asked, None) if among is None else (self._reference.take(among), asked)
        )
        size = len(rows) + (0 if among is None else len(among))
        most = _MOST_PAIRS + _PAIRS_A_ROW * size
        try:
            index = Index(self._measure, reference)
            lazy = index.pairs(queries, self._threshold, most, self._context, tag)
            left, right, score = dask.compute(*(lazy[name] for name in _Pairs._fields))
            pairs = _Pairs(rows[left], (rows if among is None else among)[right], score)
        except TooManyPairsError:
            pairs = None
        if pairs is None or len(pairs.left) > size:  # Checkpoints would grow with a crowd's pairs.
            for name in checkpoints.names():
                if name.startswith(f"{tag}-"):
                    checkpoints.discard(name)
        if pairs is not None and self._queries is None:
            self._join(self.group[pairs.left], self.group[pairs.right])
        return pairs

    def _join(self, first: np.ndarray, second: np.ndarray) -> None:
        components = joined_by(np.array([first, second]), len(self.group))
        self.group = np.unique(components, return_index=True)[1][components[self.group]]
