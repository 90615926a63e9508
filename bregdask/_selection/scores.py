"""Every candidate's leave-one-out score, summed over the units that a bootstrap resamples.

A unit is a row, or a group if there are groups. Past a few thousand, they are dealt into that many
units at random, which leaves a bootstrap as it is and keeps its memory flat. Every term is a whole
number, so the sums do not depend on the blocks in which they were taken.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csc_array

from bregdask._model.heads import Head
from bregdask._model.target import Target
from bregdask._selection.candidates import Rule
from bregdask._selection.lists import Lists
from bregdask._tasks.checkpoints import Arrays

_MOST_UNITS = 4096
_ONE = 2.0**22  # the weight of an average row


def assign_units(groups: np.ndarray, apart: np.ndarray, seed: int) -> np.ndarray:
    """Each row's unit. The groups of the rows numbered in `apart` share none with other groups."""
    marked = np.isin(np.arange(groups.max() + 1), groups[apart])
    order = np.lexsort((np.random.default_rng(seed).random(len(marked)), ~marked))
    # Chunks of nearly equal length along that order, with a new one where the marked groups end.
    chunk = np.arange(len(order)) * min(len(order), _MOST_UNITS) // len(order)
    units = np.empty(len(order), np.int32)
    units[order] = np.unique(2 * chunk + ~marked[order], return_inverse=True)[1]
    return units[groups]


def row_weights(target: Target, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    return np.rint(target.weights[rows] * _ONE)


def denominators(target: Target, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Each row's part in what a sum of scores is divided by. It is never 0."""
    return np.maximum(np.rint(row_weights(target, rows) * target.denominators(rows)), 1)


def score(
    rules: Sequence[Sequence[Rule]],
    blends: Sequence[Sequence[tuple[Head, float]]],
    lists: Lists,
    target: Target,
    units: np.ndarray,
) -> Arrays:
    """As (unit, candidate): the `weight`, the weighted `loss` and `score`, and any `right`.

    The candidates are each member's rules in turn, with each k, and then the blends of the members.
    """
    members = zip(rules, lists.members, strict=True)
    each = [target.scores(*rule, lists.rows, nearest) for own, nearest in members for rule in own]
    each += [target.scores_of(lists.votes(blend), lists.rows) for blend in blends]
    terms = {name: np.hstack([one[name] for one in each]) for name in each[0]}
    weights, rows = row_weights(target, lists.rows)[:, None], len(lists.rows)
    shape = units.max() + 1, rows
    by_unit = csc_array((np.ones(rows), units[lists.rows], np.arange(rows + 1)), shape)
    terms |= {name: np.rint(terms[name] * weights) for name in ("loss", "score")}
    sums = {name: by_unit @ term for name, term in terms.items()}
    total = by_unit @ denominators(target, lists.rows)[:, None]
    return sums | {"weight": np.repeat(total, sums["loss"].shape[1], axis=1)}


def added(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0]}
