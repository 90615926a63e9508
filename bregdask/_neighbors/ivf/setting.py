"""The least probing that reaches a recall, going by the true neighbours of random queries.

A true neighbour is found once one of its cells is probed, if it is shortlisted. And what is
shortlisted among many cells is so among fewer. So one search stands for every lesser one.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.ivf.ranking import NO_CELL, WIDEST_GAP, Ranking, gap_limits
from bregdask._neighbors.ivf.build import InvertedFile, encoded, ranked_for
from bregdask._neighbors.ivf.probing import Probing
from bregdask._neighbors.ivf.recall import Truth
from bregdask._tasks.rows import read

# Of the misses that are allowed, the share that a shortlist may add by being short, and the share
# that the first trial leaves for whatever else is lost in rounding.
_LOST_BY_PLACES, _SPARE = 0.1, 0.3
_FEWEST_PLACES = 8


class Setting(NamedTuple):
    """It starts with the numbers of a `Probing`."""

    probes: int
    places: int
    usual_gap: int
    products: float  # for a query, on average
    unsettled: float  # the share of the queries


class _Sample:
    """The queries of a `Truth`, and where the two cells of each true neighbour rank for them."""

    def __init__(self, file: InvertedFile, truth: Truth, codes: np.ndarray) -> None:
        self._file, self._codes = file, codes
        self.query = np.searchsorted(truth.asked, truth.left)
        self._homes, self._sizes = _homes(file, truth.right)
        self._ranked: dict[int, tuple[Ranking, np.ndarray, np.ndarray]] = {}

    def _ranks(self, probes: int) -> tuple[Ranking, np.ndarray, np.ndarray]:
        if (length := ranked_for(probes)) not in self._ranked:
            ranking = self._file.ranking(self._codes, probes)
            ranks = _rank(ranking.cells, self.query, self._homes)
            gaps = np.pad(ranking.gaps, ((0, 0), (0, 1)), constant_values=WIDEST_GAP)
            self._ranked[length] = ranking, ranks, gaps[self.query, ranks]
        return self._ranked[length]

    def ranking(self, probes: int) -> Ranking:
        return self._ranks(probes)[0]

    def probed(self, probing: Probing) -> np.ndarray:
        """Whether it probes a cell of each true neighbour."""
        _, ranks, gaps = self._ranks(probing.probes)
        limits = gap_limits(probing.probes, probing.usual_gap).take(ranks, mode="clip")
        return np.logical_or(*(ranks < probing.probes) & (gaps <= limits))

    def products(self, probing: Probing) -> float:
        cells = self.ranking(probing.probes).probes(probing.probes, probing.usual_gap)
        return float(self._sizes[cells[cells != NO_CELL]].sum() / len(cells))

    def ladder(self, most: Probing, *, by_gaps: bool) -> Iterator[Probing]:
        """Ever more probes, which each query takes all of, or as many as its gaps call for."""
        probes = 0
        while probes < most.probes:
            probes = min(probes + 1 + probes // 32, most.probes)
            gap = self.ranking(probes).usual_gap(probes) if by_gaps else WIDEST_GAP
            yield replace(most, probes=probes, usual_gap=gap)


def least_setting(
    most: Probing,
    recall: float,
    truth: Truth,
    groups: np.ndarray,
    filters: np.ndarray,
    source: Any,
    *handles: Any,
) -> Setting | None:
    """The fewest products and places that reach a recall, if the `most` do."""
    file = InvertedFile.of(*handles)
    codes = encoded(most.measure, file.quantizer, read(source))
    sample = _Sample(file, truth, codes)

    def cheapest(top: Probing, listed: Any, wanted: float) -> Probing | None:
        firsts = (
            next((p for p in ladder if truth.reaches(listed & sample.probed(p), wanted)), None)
            for ladder in (sample.ladder(top, by_gaps=each) for each in (False, True))
        )
        return min(filter(None, firsts), key=sample.products, default=None)

    most = replace(most, probes=min(most.probes, len(file.centroids.codes)))
    for tried in filter(None, [cheapest(most, True, recall + _SPARE * (1 - recall)), most]):
        found = tried.shortlists(file, codes, sample.ranking(tried.probes), groups, filters)
        place, left = _rank(found.positions, sample.query, truth.right), tried.unsettled(found)
        places, unsettled = most.places, left[sample.query]
        if most.wanted is None:
            met = np.r_[place[sample.probed(tried) & ~unsettled], 0]
            usual = np.quantile(met, 1 - _LOST_BY_PLACES * (1 - recall), method="higher")
            places = min(max(int(usual) + 1, most.k + 2, _FEWEST_PLACES), most.places)
        if (best := cheapest(tried, (place < places) | unsettled, recall)) is not None:
            products = sample.products(best)
            return Setting(best.probes, places, best.usual_gap, products, float(left.mean()))
    return None


def _rank(lists: np.ndarray, query: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Each wanted value's place in its query's list, or the list's length."""
    keys = (np.arange(len(lists))[:, None] << 32 | lists.astype(np.uint32)).ravel()
    order, sought = np.argsort(keys), query << 32 | wanted
    at = order[np.minimum(np.searchsorted(keys[order], sought), len(keys) - 1)]
    return np.where(keys[at] == sought, at % lists.shape[1], lists.shape[1])


def _homes(file: InvertedFile, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells of these rows, as (2, row), and the size of every cell."""
    wanted, back = np.unique(positions, return_inverse=True)
    sizes, found = np.zeros(len(file.centroids.codes), np.int64), []
    for lists in file.lists():
        sizes[lists.cells] += (own := np.diff(lists.starts))
        cell = np.repeat(lists.cells, own)
        at = np.flatnonzero(np.isin(lists.positions[: len(cell)], wanted))
        found.append(np.column_stack([lists.positions[at], cell[at]]))
    both = np.concatenate(found)
    return both[np.argsort(both[:, 0]), 1].reshape(-1, 2)[back].T, sizes
