"""The parts of a filtered search. Arithmetic on the rows' filters only; no data is touched.

Each query is in one part at most, which has every reference row that it sees. The kernels apply
the filters in any case, so the parts decide the speed and never the result.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bregdask._kernels.filters import BEFORE, NEVER, SAME, TIME, are_asking, unfiltered
from bregdask._tasks.rows import LabelledRows

_GROWTH = 6  # of the reference rows, from one period to the next


class Part(NamedTuple):
    """Ascending row numbers."""

    reference: np.ndarray
    queries: np.ndarray

    def of(self, whole: "Part") -> "Part":
        """Numbered as the rows of the part that it was cut from are."""
        return Part(whole.reference[self.reference], whole.queries[self.queries])


class Posed(NamedTuple):
    """A part as a search takes it. Without `queries`, its reference rows search themselves."""

    reference: np.ndarray
    reference_filters: np.ndarray
    queries: np.ndarray | None
    query_filters: np.ndarray

    @property
    def asked(self) -> np.ndarray:
        """The row of each list. Only those that are asking belong to the part."""
        return self.reference if self.queries is None else self.queries


def seen_rows(reference: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """The reference rows that some query sees."""
    latest = np.zeros(max(reference[:, SAME].max(), queries[:, SAME].max()) + 1, np.int32)
    np.maximum.at(latest, queries[:, SAME], queries[:, BEFORE])
    return np.flatnonzero(reference[:, TIME] < latest[reference[:, SAME]])


def count_allowed(
    reference: LabelledRows, queries: LabelledRows, codes: Sequence[np.ndarray]
) -> np.ndarray:
    """For each query, the reference rows that have its code and may be its neighbours."""
    sides = reference, queries
    keys = np.concatenate(codes).astype(np.int64)
    times, before = np.zeros(len(reference), np.int32), np.ones(len(queries), np.int32)
    if queries.is_filtered:
        keys = _renumbered(keys << 32 | np.concatenate([side.filters[:, SAME] for side in sides]))
        times, before = reference.filters[:, TIME], queries.filters[:, BEFORE]

    def counted(keys: np.ndarray) -> np.ndarray:
        theirs, ours = np.split(keys << 32, [len(reference)])
        ordered = np.sort(theirs | times)
        return np.searchsorted(ordered, ours | before) - np.searchsorted(ordered, ours)

    groups = np.concatenate([side.groups for side in sides]).view(np.uint32)
    return counted(keys) - counted(_renumbered(keys << 32 | groups))


def _renumbered(keys: np.ndarray) -> np.ndarray:
    return pd.factorize(keys)[0].astype(np.int64, copy=False)


def sees_everything(reference: np.ndarray, queries: np.ndarray) -> bool:
    value = queries[0, SAME]
    alike = (reference[:, SAME] == value).all() and (queries[:, SAME] == value).all()
    return bool(alike and reference[:, TIME].max() < queries[:, BEFORE].min())


def by_value(reference: np.ndarray, queries: np.ndarray | None, most: int) -> list[Part]:
    """A part for each value with over half of `most` rows, and others of up to `most` for the rest.

    The largest come first. Without `queries`, a part has the same rows on both sides.
    """
    sides = [reference] if queries is None else [reference, queries]
    rows = [np.arange(len(reference))]
    if queries is not None:
        rows = [seen_rows(reference, queries), np.flatnonzero(are_asking(queries))]
    values = [side[own, SAME] for side, own in zip(sides, rows, strict=True)]
    count = max(own.max(initial=0) for own in values) + 1
    counts = np.array([np.bincount(own, minlength=count) for own in values])
    order = np.flatnonzero(counts.all(axis=0))
    order = order[np.argsort(-counts.sum(axis=0)[order], kind="stable")]
    sizes, half = counts.sum(axis=0)[order], max(most // 2, 1)
    # The values are laid end to end, and one that starts in a new stretch starts a new part.
    starts = (np.minimum(sizes, half).cumsum() - np.minimum(sizes, half)) // half
    parts = int(starts.max(initial=-1)) + 1
    numbers = np.full(count, parts, np.min_scalar_type(parts))
    numbers[order] = starts
    cut = [_split(own, numbers[each], parts) for own, each in zip(rows, values, strict=True)]
    return list(map(Part, cut[0], cut[-1]))


def _split(rows: np.ndarray, numbers: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows that have each of the first so many numbers."""
    ends = np.bincount(numbers, minlength=count).cumsum()
    return np.split(rows[np.argsort(numbers, kind="stable")], ends)[:count]


def by_time(part: Part, reference: np.ndarray, queries: np.ndarray, fewest: int) -> list[Part]:
    """Periods in which each query sees a fair share of the rows, down to the `fewest` of those.

    A query that sees a small share has its neighbours far off, and would slow the others down.
    """
    times, before = reference[part.reference, TIME], queries[part.queries, BEFORE]
    ordered, edges, rows = np.sort(times), [times.min()], len(times)
    while rows > fewest:
        edges.append(ordered[rows := rows // _GROWTH])
    numbers = np.searchsorted(np.unique(edges), before).astype(np.uint8)
    _, *periods = _split(np.arange(len(before)), numbers, len(edges) + 1)  # The first sees nothing.
    return [
        Part(part.reference[times < before[own].max()], part.queries[own])
        for own in reversed(periods)
        if len(own)
    ]


def posed(part: Part, reference: np.ndarray, queries: np.ndarray | None) -> Posed:
    """Without filters where they bar nothing, and as one set where that halves the pairs."""
    theirs = reference.take(part.reference, axis=0)
    ours = (reference if queries is None else queries).take(part.queries, axis=0)
    if sees_everything(theirs, ours):
        theirs, ours = unfiltered(len(theirs)), unfiltered(len(ours))
    if queries is None and np.array_equal(*part):
        return Posed(part.reference, theirs, None, theirs)
    if queries is None and ours.size:
        role = np.zeros(len(reference), np.int8)
        role[part.reference], role[part.queries] = 1, 2
        if len(both := np.flatnonzero(role)) ** 2 < 2 * len(theirs) * len(ours):
            filters = reference.take(both, axis=0)
            filters[role[both] == 1, BEFORE] = NEVER
            return Posed(both, filters, None, filters)
    return Posed(part.reference, theirs, part.queries, ours)
