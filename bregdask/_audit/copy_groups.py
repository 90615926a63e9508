"""Which rows are copies that would flatter an estimate: exact, nearly exact, or interpolated.

Nothing here depends on the order of the rows. docs/methods/statistics.md gives the rules.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bregdask._audit.chance import FEWEST_ROWS, Chance
from bregdask._audit.copies import first_copies
from bregdask._audit.interpolated import interpolated
from bregdask._audit.near_copies import near_copies
from bregdask._audit.probes import Probes
from bregdask._tasks.context import Context
from bregdask._tasks.hashes import content_order, row_hashes
from bregdask._tasks.rows import Rows

_FEWEST_GROUPS = 10


class Copies(NamedTuple):
    first: np.ndarray  # for each row, the first that equals it, whether by chance or not
    group: np.ndarray  # for each row, a number that only its copies share
    order: np.ndarray  # of the rows: as if shuffled, and the same whatever order they came in
    interpolated: np.ndarray  # positions of rows that lie between two others of their class


def find_copies(
    rows: Rows, labels: np.ndarray, context: Context, *, wanted: bool = True, tag: str = "copies"
) -> Copies:
    """Unless they are `wanted`, each row is a group of its own. Labels may be codes or numbers."""
    rows, between = replace(rows, transform=None, sparse=rows.held_sparse), np.zeros(0, int)
    keys = given = labels
    if labels.dtype.kind == "f":  # The rules about classes do not apply.
        keys, labels = np.unique(labels, return_inverse=True)[1], np.zeros(len(rows), np.int32)
    order = content_order(hashes := row_hashes(rows), keys)
    own, first = np.arange(len(rows)), first_copies([rows], hashes)
    distinct = np.flatnonzero(first == own)
    if not wanted or len(rows) < FEWEST_ROWS or len(distinct) < _FEWEST_GROUPS:
        return Copies(first, own, order, between)
    chance, equal = Chance(rows, order), np.array([own, first])
    links = equal[:, np.isin(first, chance.copied(first, labels))]
    group = joined_by(links, len(rows))
    if len(distinct) >= FEWEST_ROWS:
        place = np.searchsorted(distinct, first[order])
        shuffled = place[np.sort(np.unique(place, return_index=True)[1])]
        probes = Probes(rows.take(distinct), shuffled, context, tag)
        if (pairs := distinct[near_copies(probes, chance, given[distinct])]).size:
            wider = joined_by(np.hstack([links, pairs, equal[:, np.isin(first, pairs)]]), len(rows))
            group = wider if _leaves_enough(wider, labels) else group
        between = np.flatnonzero(np.isin(first, distinct[interpolated(probes, labels[distinct])]))
    return Copies(first, group, order, between)


def _leaves_enough(group: np.ndarray, labels: np.ndarray) -> bool:
    """Clusters that each hold a whole class are the classes, and no copies."""
    _, firsts = np.unique(group.astype(np.int64) * (labels.max() + 1) + labels, return_index=True)
    whole = np.bincount(labels[firsts])[labels] == 1
    return bool(group.max() + 1 >= _FEWEST_GROUPS and whole.mean() < 0.5)


def joined_by(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of so many things, which is the same where pairs join them."""
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(graph, directed=False)[1]


def with_groups(copies: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups that keep both a row's copies and its given group together, numbered from 0."""
    joined = joined_by(np.array([copies, groups + len(copies)]), 2 * len(copies))
    return np.unique(joined[copies], return_inverse=True)[1].astype(np.int32)
