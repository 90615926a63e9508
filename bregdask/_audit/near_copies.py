"""Which rows are copies that would flatter an estimate: exact, nearly exact, or interpolated.

Nothing here depends on the order of the rows. docs/methods/statistics.md gives the rules.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from bregdask._audit.copies import first_copies
from bregdask._metrics.catalogue import resolve
from bregdask._monitor import Monitor
from bregdask._neighbors.index import Index
from bregdask._preprocess.fitting import fit_transform
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute
from bregdask._tasks.hashes import content_order, row_hashes
from bregdask._tasks.rows import LabelledRows, Rows

_FEWEST_GROUPS, _FEWEST_ROWS = 10, 50  # among fewer, nothing can be told from chance
_CHANCE = 0.01  # a repeat that is likelier than this is natural
_NEAR = 0.12  # of the distance to the k-th distinct neighbour
_KS = 20, 100  # the second is for rows that have more copies than the first
_PROBES, _COMMON = 500, 0.03  # all rows are searched only if this share of the probes has a copy
_SAMPLED_VALUES, _HELD_VALUES, _SPARSE_SAMPLE = 2**22, 2**24, 2**14
_STRAIGHT = 1e-6  # 1 + the cosine of an angle that counts as 180 degrees


class Copies(NamedTuple):
    group: np.ndarray  # for each row, a number that only its copies share
    order: np.ndarray  # of the rows: as if shuffled, and the same whatever order they came in
    interpolated: np.ndarray  # positions of rows that lie between two others of their class


def find_copies(
    rows: Rows, labels: np.ndarray, context: Context, *, wanted: bool = True, tag: str = "copies"
) -> Copies:
    """Unless they are `wanted`, this gives only the order."""
    rows, none = replace(rows, transform=None, sparse=rows.held_sparse), np.zeros(0, int)
    order = content_order(hashes := row_hashes(rows), labels)
    own = np.arange(len(rows))
    if not wanted or len(rows) < _FEWEST_ROWS:
        return Copies(own, order, none)
    first = first_copies([rows], hashes)
    if len(distinct := np.flatnonzero(first == own)) < _FEWEST_GROUPS:
        return Copies(own, order, none)
    most = _SPARSE_SAMPLE if rows.sparse else max(_PROBES, _SAMPLED_VALUES // rows.width)
    sample = rows.take(np.sort(order[:most])).gather()
    if rows.sparse:
        chance = partial(_is_natural_sparse, sample, len(rows))
    else:
        chance = partial(_is_natural, np.sort(sample.T), len(rows))
    if len(repeated := np.unique(first[first != own])) and not _is_multiplied(first, labels):
        some = rows.take(repeated)
        repeated = repeated[~np.concatenate(compute(*some.map("chance", chance, some.chunks())))]
    links, between = [np.array([own, first])[:, np.isin(first, repeated)]], none
    if len(distinct) >= _FEWEST_ROWS:
        place = np.searchsorted(distinct, first[order])
        shuffled = place[np.sort(np.unique(place, return_index=True)[1])]
        near = _Neighbourhoods(rows.take(distinct), np.sort(shuffled[:_PROBES]), context, tag)
        pairs = distinct[near.copies(None if rows.sparse else chance)]
        links += [pairs, np.array([own, first])[:, np.isin(first, pairs)]]
        between = np.flatnonzero(np.isin(first, distinct[near.interpolated(labels[distinct])]))
    group = joined_by(np.hstack(links), len(rows))
    return Copies(group if group.max() + 1 >= _FEWEST_GROUPS else own, order, between)


def joined_by(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of so many things, which is the same where pairs join them."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(graph, directed=False)[1]


def with_groups(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups that keep both a row's copies and its given group together, numbered from 0."""
    pairs = np.array([copies, groups + len(copies)])
    return np.unique(joined_by(pairs, 2 * len(copies))[copies], return_inverse=True)[1].astype(
        np.int32
    )


def _is_multiplied(first: np.ndarray, labels: np.ndarray) -> bool:
    """Whether there are too many repeats for chance, however few values the columns have.

    Chance leaves many rows single unless most are very common, and treats the classes alike.
    """
    _, places, counts = np.unique(first, return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_ROWS:
        return False
    often = np.bincount(counts, minlength=3)
    if often[2:].max() > max(len(counts) / 3, 5 * often[1]):
        return True
    sizes = np.bincount(labels, 1 / counts[places])  # of distinct rows
    single = np.bincount(labels, counts[places] == 1)[sizes >= 20] / sizes[sizes >= 20]
    return bool(single.max(initial=0) > 0.8 and single.min() < 0.4)


def _is_natural(
    columns: np.ndarray, rows: int, x: np.ndarray, shared: np.ndarray | bool = True
) -> np.ndarray:
    """Whether chance explains that another row has each row's values in the `shared` features."""
    counts = [
        np.searchsorted(column, own, "right") - np.searchsorted(column, own)
        for column, own in zip(columns, x.T, strict=True)
    ]
    logs = np.log(np.maximum(counts, 1).T / columns.shape[1])
    return (logs * shared).sum(axis=1) > np.log(_CHANCE / rows)


def _is_natural_sparse(sample: csr_array, rows: int, x: csr_array) -> np.ndarray:
    """The same, from a row of zeros and what each stored value changes."""
    known, own = np.sort(sample.indices + 1j * sample.data), x.indices + 1j * x.data
    counts = np.searchsorted(known, own, "right") - np.searchsorted(known, own)
    # Nothing here may be as long as a row, which can have billions of columns.
    columns, size = np.sort(sample.indices), sample.shape[0]
    stored = np.searchsorted(columns, x.indices, "right") - np.searchsorted(columns, x.indices)
    changes = np.log(np.maximum(counts, 1) / np.maximum(size - stored, 1))
    zeros = np.maximum(size - np.unique(columns, return_counts=True)[1], 1)
    own_part = np.diff(np.insert(changes.cumsum(), 0, 0)[x.indptr])
    return np.log(zeros / size).sum() + own_part > np.log(_CHANCE / rows)


class _Neighbourhoods:
    """Of distinct rows, standardised. A few probes show whether the rest are worth a search."""

    def __init__(self, rows: Rows, probes: np.ndarray, context: Context, tag: str) -> None:
        self._raw, self._probes, self._tag = rows, probes, tag
        self._context = replace(context, monitor=Monitor(), strategies={})
        self._x = None
        if not rows.held_sparse:
            rows = replace(rows, transform=fit_transform("standard", rows, rows.positions))
            if len(rows) * rows.width <= _HELD_VALUES:
                self._x = rows.gather()
                rows = Rows.of(self._x)
        self._index = Index(resolve("euclidean"), LabelledRows.of(rows))
        if self._x is not None and len(rows) <= 2**15 and context.strategy == "auto":
            self._index.hold(_KS[0], replace(self._context, strategy="memory-brute"))
        self._probed = self._nearest(probes, min(_KS[1], len(rows) // 2), "probes")

    def _nearest(self, chosen: np.ndarray | None, k: int, name: str) -> Arrays:
        queries = None if chosen is None else self._index.reference.take(chosen)
        found = self._index.query(queries, k, self._context, f"{self._tag}-{name}").compute()
        return {"neighbor": found["neighbor"], "distance": np.sqrt(found["rdist"]) + 1e-300}

    def copies(self, is_natural: partial | None) -> np.ndarray:
        """The pairs of near copies, as two rows of numbers."""
        distance, nearest = self._probed["distance"], self._probed["neighbor"][:, 0]
        k = distance.shape[1]
        if (distance[:, _KS[0] - 1] < _NEAR * distance[:, -1]).mean() < 0.5:
            k = _KS[0]
        # In m dimensions, chance brings k r^m rows within the share r of the k-th's distance.
        spread = np.log(distance[:, k - 1] / distance[:, k // 2 - 1]).mean() / np.log(2)  # 1 / m
        ratio = min(_NEAR, (_CHANCE / k) ** spread)
        close = np.flatnonzero(distance[:, 0] < ratio * distance[:, k - 1])
        if is_natural and len(close) >= _COMMON * len(distance):
            needed, places = np.unique([self._probes[close], nearest[close]], return_inverse=True)
            a, b = self._raw.take(needed).gather()[places.reshape(2, -1)]
            # Among discrete columns, rows that differ in one or two values are no copies.
            stepped = ((a != b).sum(axis=1) <= 2) & (a == b).any(axis=1)
            close = close[~(stepped & is_natural(a, a == b))]
        if len(close) < _COMMON * len(distance):
            return np.zeros((2, 0), int)
        found = self._nearest(None, k, "all")
        rows, ranks = np.nonzero(found["distance"] < ratio * found["distance"][:, -1:])
        return np.array([rows, found["neighbor"][rows, ranks]])

    def interpolated(self, labels: np.ndarray) -> np.ndarray:
        """SMOTE makes many such rows in some classes, and none in the largest."""
        if self._x is None:
            return np.zeros(0, int)
        probes, own = self._probes, labels[self._probes]
        found = self._between(probes, self._probed["neighbor"][:, : 2 * _KS[0]], labels)
        sizes = np.bincount(own)
        shares = np.bincount(own, found)[sizes >= 10] / sizes[sizes >= 10]
        if shares.max(initial=0) < 0.1 or shares.min() > 0.02:
            return np.zeros(0, int)
        # Made rows may hide the ends of a line, which show once they are gone.
        made: list[np.ndarray] = []
        for label in np.unique(own[found]):
            rows = np.flatnonzero(labels == label)
            while len(rows) > 2 and (between := self._between_own(rows, labels, len(made))).any():
                made.append(rows[between])
                rows = rows[~between]
        return np.concatenate([np.zeros(0, int), *made])

    def _between_own(self, rows: np.ndarray, labels: np.ndarray, turn: int) -> np.ndarray:
        index = Index(self._index.measure, self._index.reference.take(rows))
        k, tag = min(2 * _KS[0], len(rows) - 1), f"{self._tag}-between-{labels[rows[0]]}-{turn}"
        nearest = index.query(None, k, self._context, tag).compute()["neighbor"]
        return self._between(rows, rows[nearest], labels)

    def _between(self, rows: np.ndarray, nearest: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Whether each lies on the line from one of its neighbours of its class to another."""
        assert self._x is not None
        found, step = (
            [],
            max(1, 2**20 // (nearest.shape[1] * max(nearest.shape[1], self._raw.width))),
        )
        for start in range(0, len(rows), step):
            own, others = rows[start : start + step], nearest[start : start + step]
            gaps = self._x[others] - self._x[own, None]
            lengths = np.linalg.norm(gaps, axis=2) + 1e-300
            usable = ((gaps != 0).sum(axis=2) > 2) & (labels[others] == labels[own, None])
            units = gaps / lengths[..., None] * usable[..., None]
            row, a, b = np.nonzero(units @ units.transpose(0, 2, 1) < _STRAIGHT - 1)
            # Whole numbers often lie in line, but then divide it in simple fractions.
            parts = (
                lengths[row, a] / (lengths[row, a] + lengths[row, b]) * np.lcm.reduce(range(1, 13))
            )
            found.append(np.isin(np.arange(len(own)), row[np.abs(parts - parts.round()) > 1e-4]))
        return np.concatenate(found)
