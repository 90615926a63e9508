"""The inverted index of some vectors: for each feature, the list of the vectors that have it."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import kernel
from bregdask._kernels.sparse.operands import Vectors
from bregdask._kernels.sparse.panel import PANEL


class Lists(NamedTuple):
    """A list holds its members in ascending order, each with its value."""

    starts: np.ndarray  # by feature
    members: np.ndarray  # places among the slots that were given
    values: np.ndarray
    common: np.ndarray  # (panel, feature, member), with zeros; those features' lists are empty


def make_lists(
    vectors: Vectors, slots: np.ndarray, features: int, common: int, dtype: type
) -> Lists:
    starts = _starts(vectors, slots, features, common)
    lists = Lists(
        starts,
        np.empty(starts[-1], np.uint16 if len(slots) <= 2**16 else np.uint32),
        np.empty(starts[-1], dtype),
        np.zeros((-(-len(slots) // PANEL), common, PANEL), dtype),
    )
    _fill(vectors, slots, lists)
    return lists


@kernel
def _starts(vectors: Vectors, slots: np.ndarray, features: int, common: int) -> np.ndarray:
    counts = np.zeros(features + 1, np.int64)
    for slot in slots:
        for feature in vectors.features[vectors.starts[slot] : vectors.stops[slot]]:
            counts[feature + 1] += feature >= common
    return counts.cumsum()


@kernel
def _fill(vectors: Vectors, slots: np.ndarray, lists: Lists) -> None:
    ends, features, values = lists.starts.copy(), vectors.features, vectors.values
    for place, slot in enumerate(slots):
        for p in range(vectors.starts[slot], vectors.stops[slot]):
            feature = features[p]
            if feature < lists.common.shape[1]:
                lists.common[place // PANEL, feature, place % PANEL] = values[p]
            else:
                lists.members[ends[feature]], lists.values[ends[feature]] = place, values[p]
                ends[feature] += 1
