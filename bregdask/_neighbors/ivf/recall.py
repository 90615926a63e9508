"""Recall, from the true neighbours of random queries, and the least probing that reaches one."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from bregdask._neighbors.ivf.build import InvertedFile, encoded
from bregdask._neighbors.ivf.probing import Probing
from bregdask._neighbors.search import Search
from bregdask._tasks.rows import read

_RISK = 0.005  # that the true recall is lower than the one asked for
_LOST_BY_ROUNDING = 0.1  # of the misses that are allowed, the share that a shortlist may add
_FEWEST_PLACES = 8
_FEWEST_QUERIES = 1000


class Truth(NamedTuple):
    """What an exact search finds for some queries: each pair's query and reference position."""

    asked: np.ndarray  # ascending
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of_lists(cls, asked: np.ndarray, neighbors: np.ndarray) -> "Truth":
        listed = neighbors >= 0
        return cls(asked, asked[np.nonzero(listed)[0]], neighbors[listed])

    def of(self, asked: np.ndarray) -> "Truth":
        kept = np.isin(self.left, asked)
        return Truth(asked, self.left[kept], self.right[kept])

    def among(self, other: "Truth") -> np.ndarray:
        """Whether each true pair is one of these."""
        return np.isin(self.left << 32 | self.right, other.left << 32 | other.right)

    def recall(self, found: np.ndarray, risk: float = 0.025) -> tuple[float, float, float]:
        """The share of the pairs that are `found`, and bounds that each fail with this risk.

        A query's pairs tend to be missed together. So Clopper and Pearson's interval takes the
        number of independent pairs that would vary as much.
        """
        queries, own, totals = np.unique(self.left, return_inverse=True, return_counts=True)
        if len(queries) < 2:
            return float(found.mean()) if len(found) else 1, 0, 1
        share = float(found.mean())
        spread = math.fsum((np.bincount(own, found) - share * totals) ** 2) / len(found) ** 2
        # Where next to nothing is missed, the sample cannot tell how the misses would bunch.
        whole = len(found) ** 2 / np.sum(totals**2)
        misses = np.count_nonzero(np.bincount(own, ~found))
        size = min(share * (1 - share) / spread, len(found)) if spread and misses >= 10 else whole
        hit, missed = size * share, size * (1 - share)
        low = betaincinv(hit, missed + 1, risk) if hit else 0
        return share, float(low), float(betaincinv(hit + 1, missed, 1 - risk)) if missed else 1


class Setting(NamedTuple):
    probes: int
    places: int
    products: float  # for a query, on average
    unsettled: float  # the share of the queries


def sample_size(search: Search) -> int:
    """The queries that set the probes, and as many measure the recall. Some must show misses."""
    return math.ceil(max(_FEWEST_QUERIES, 20 / (1 - search.context.recall)))


def least_setting(
    most: Probing,
    recall: float,
    truth: Truth,
    groups: np.ndarray,
    filters: np.ndarray,
    source: Any,
    *handles: Any,
) -> Setting | None:
    """The fewest probes and places that reach a recall, if the `most` do.

    A true neighbour is found once one of its cells is probed, if it is shortlisted. And what is
    shortlisted among many cells is so among fewer. So one search stands for every lesser one.
    """
    file = InvertedFile.of(*handles)
    codes = encoded(most.measure, file.quantizer, read(source))
    probes, query = file.probes(codes, most.probes), np.searchsorted(truth.asked, truth.left)
    homes, sizes = _homes(file, truth.right)
    needed = np.minimum(*(_rank(probes, query, cell) for cell in homes.T)) + 1
    enough = int(np.quantile(needed, 1 - (1 - recall) / 8, method="higher"))
    tried = replace(most, probes=min(enough, probes.shape[1]))
    found = tried.shortlists(file, codes, groups, filters)
    place, unsettled = _rank(found.positions, query, truth.right), tried.unsettled(found)[query]
    if most.wanted is None:
        met = place[(needed <= tried.probes) & ~unsettled]
        usual = np.quantile(np.r_[met, 0], 1 - _LOST_BY_ROUNDING * (1 - recall), method="higher")
        tried = replace(
            tried, places=min(max(int(usual) + 1, most.k + 2, _FEWEST_PLACES), most.places)
        )
    listed = (place < tried.places) | unsettled
    for count in range(1, tried.probes + 1):
        hits = listed & (needed <= count)
        if hits.mean() >= recall and truth.recall(hits, _RISK)[1] >= recall:
            products = float(sizes[probes[:, :count]].sum() / len(codes))
            return Setting(count, tried.places, products, float(tried.unsettled(found).mean()))
    return None


def _rank(lists: np.ndarray, query: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted value's place in its query's list, or the list's length."""
    keys = (np.arange(len(lists))[:, None] << 32 | lists.astype(np.uint32)).ravel()
    order, sought = np.argsort(keys), query << 32 | wanted
    at = order[np.minimum(np.searchsorted(keys[order], sought), len(keys) - 1)]
    return np.where(keys[at] == sought, at % lists.shape[1], lists.shape[1])


def _homes(file: InvertedFile, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two cells of each of these rows, and the size of every cell."""
    wanted, back = np.unique(positions, return_inverse=True)
    sizes, found = np.zeros(len(file.centroids.codes), np.int64), []
    for lists in file.lists():
        sizes[lists.cells] += (own := np.diff(lists.starts))
        cell = np.repeat(lists.cells, own)
        at = np.flatnonzero(np.isin(lists.positions[: len(cell)], wanted))
        found.append(np.column_stack([lists.positions[at], cell[at]]))
    both = np.concatenate(found)
    return both[np.argsort(both[:, 0]), 1].reshape(-1, 2)[back], sizes
