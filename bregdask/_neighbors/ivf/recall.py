"""Recall, from the true neighbours of random queries."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from bregdask._neighbors.search import Search

_RISK = 0.005  # that the true recall is lower than the one asked for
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

    def reaches(self, found: np.ndarray, recall: float) -> bool:
        """Whether these pairs show that a search has this recall, but for a small risk."""
        return bool(found.mean() >= recall) and self.recall(found, _RISK)[1] >= recall


def sample_size(search: Search) -> int:
    """The queries that set the probes, and as many measure the recall. Some must show misses."""
    return math.ceil(max(_FEWEST_QUERIES, 20 / (1 - search.context.recall)))
