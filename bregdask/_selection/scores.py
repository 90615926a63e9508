"""Every candidate's leave-one-out score, summed over the units that a bootstrap resamples.

A unit is a row, or a group if there are groups. Past a few thousand, they are dealt into that many
units at random, which leaves a bootstrap as it is and keeps its memory flat. Every term is a whole
number, so the sums do not depend on the blocks in which they were taken.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from bregdask._kernels.votes import tally
from bregdask._selection.lists import Lists
from bregdask._tasks.checkpoints import Arrays

_MOST_UNITS = 4096
_ONE = 2.0**22  # the weight of an average row


class Rows(NamedTuple):
    """What scoring knows of each row of the gallery."""

    labels: np.ndarray
    class_weights: np.ndarray
    units: np.ndarray

    @classmethod
    def of(
        cls, labels: np.ndarray, groups: np.ndarray, apart: np.ndarray, *, balanced: bool, seed: int
    ) -> "Rows":
        """The groups of the rows numbered in `apart` share no unit with other groups."""
        sizes = np.bincount(labels)
        weights = len(labels) / len(sizes) / sizes if balanced else np.ones(len(sizes))
        marked = np.isin(np.arange(groups.max() + 1), groups[apart])
        order = np.lexsort((np.random.default_rng(seed).random(len(marked)), ~marked))
        # Runs of nearly equal length along that order, with a new one where the marked groups end.
        run = np.arange(len(order)) * min(len(order), _MOST_UNITS) // len(order)
        units = np.empty(len(order), np.int32)
        units[order] = np.unique(2 * run + ~marked[order], return_inverse=True)[1]
        return cls(labels, np.rint(weights * _ONE), units[groups])

    def weights(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The weight of these rows in each unit."""
        each = self.class_weights[self.labels[rows]]
        return np.bincount(self.units[rows], each, minlength=self.units.max() + 1)

    def effective_count(self, units: np.ndarray) -> float:
        """As many equally weighted rows as would give a mean as precise as the marked units do."""
        weights = self.class_weights[self.labels[units[self.units]]]
        return float(weights.sum() ** 2 / (weights**2).sum())


def score(
    votes: Sequence[str], ks: np.ndarray, temperature: float, lists: Lists, rows: Rows
) -> Arrays:
    """As (unit, candidate): the `weight`, weighted `brier` and `right`, and count of `correct`.

    The candidates are each vote in turn, with each k.
    """
    own = rows.labels[lists.rows]
    tallies = [
        tally(lists.neighbor_labels, lists.distance, ks, vote, temperature, own) for vote in votes
    ]
    correct = np.hstack([each.winner for each in tallies]) == own[:, None]
    brier, weights = np.hstack([each.brier for each in tallies]), rows.class_weights[own, None]
    shape = rows.units.max() + 1, len(own)
    by_unit = csc_array((np.ones(len(own)), rows.units[lists.rows], np.arange(len(own) + 1)), shape)
    terms = {
        "brier": np.rint(brier * weights),
        "right": correct * weights,
        "correct": correct * 1.0,
    }
    sums = {name: by_unit @ term for name, term in terms.items()}
    return sums | {"weight": np.repeat(by_unit @ weights, brier.shape[1], axis=1)}


def added(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
