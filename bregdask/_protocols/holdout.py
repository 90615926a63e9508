"""The split of one feature set into a reference set and a test set."""

import numpy as np

from bregdask._errors import InputError, option
from bregdask._kernels.blocks import groups_in, keys_of, labels_in
from bregdask._protocols.codes import encode
from bregdask._protocols.filters import Filters
from bregdask._protocols.folds import PAST, time_blocks
from bregdask._protocols.subset import Subset


def split(fraction: float, seed: int, rows: Subset) -> tuple[Subset, Subset]:
    """The reference set and the test set, which is the latest rows if they have times."""

    def codes(name: str) -> np.ndarray:
        return encode((rows.features.variables[name], rows.positions))[1][0]

    if "time" in rows.features:
        tested = time_blocks(Filters(rows).own, 1 - fraction) != PAST
    else:
        groups = codes("group") if "group" in rows.features else None
        tested = hold_out(codes("label"), groups, fraction, seed)
    return rows.take(~tested), rows.take(tested)


def hold_out(
    labels: np.ndarray, groups: np.ndarray | None, fraction: float, seed: int
) -> np.ndarray:
    """Which rows are tested: that fraction of each class, as nearly as whole groups allow."""
    random = np.random.default_rng(seed)
    sizes = np.bincount(labels)
    if groups is None:
        # Every class keeps a row in the reference set.
        wanted = np.minimum(np.floor(fraction * sizes + 0.5), sizes - 1)
        order = np.lexsort((random.random(len(labels)), labels))
        place = np.empty(len(labels), np.int64)
        place[order] = np.arange(len(labels)) - (sizes.cumsum() - sizes)[labels[order]]
        tested = place < wanted[labels]
    else:
        tested = _whole_groups(labels, groups, fraction * sizes, random)[groups]
    if tested.all() or not tested.any():
        raise InputError(
            f"A hold-out of {fraction:g} leaves no row to {'search' if tested.all() else 'test'}. "
            f"Choose a fraction nearer 0.5, or leave out {option('holdout')}."
        )
    return tested


def _whole_groups(
    labels: np.ndarray, groups: np.ndarray, missing: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """In random order, take each group that brings the classes' counts nearer to what is wanted."""
    keys, counts = np.unique(keys_of(groups, labels), return_counts=True)
    starts = np.searchsorted(groups_in(keys), np.arange(groups.max() + 2))
    order = random.permutation(len(starts) - 1)
    taken = np.zeros(len(order), bool)
    for group in order:
        part = slice(starts[group], starts[group + 1])
        classes = labels_in(keys[part])
        if np.abs(missing[classes] - counts[part]).sum() < np.abs(missing[classes]).sum():
            taken[group] = True
            missing[classes] -= counts[part]
    if taken.all() or not taken.any():  # each side needs a group, however uneven that is
        taken[order[0]] ^= True
    return taken
