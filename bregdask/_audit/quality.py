"""How well the other rows support each row's label.

A wrong label has next to no support, whereas a right one in a hard place has a little. So the votes
for the label are set against those for the strongest other class as a ratio, which tells little
from none. Among many classes a near vote often gives none to either kind. The rows that it doubts
most are therefore judged by a far wider one instead.
"""

import numpy as np

from bregdask._kernels.votes import tally_all

_NEAR_KS = 9, 63  # the fewest and most neighbours in the near vote
_WIDER = 8  # times as many are in the wide vote
# Among so many rows the wide vote stays within the k up to which a search can prune.
_MANY_ROWS, _WIDEST_AMONG_MANY = 100_000, 256
_DOUBTED = 0.1  # of the rows at most get the wide vote
_PRIOR = 0.01  # votes that each side starts with


def near_k(labels: np.ndarray) -> int:
    return int(np.clip(np.median(np.bincount(labels)), *_NEAR_KS))


def wide_k(labels: np.ndarray) -> int:
    most = len(labels) - 1 if len(labels) <= _MANY_ROWS else _WIDEST_AMONG_MANY
    return min(_WIDER * near_k(labels), most)


def doubted(supports: np.ndarray) -> np.ndarray:
    """The ascending numbers of the rows that get the wide vote."""
    lowest = np.argsort(supports, kind="stable")[: int(np.ceil(_DOUBTED * len(supports)))]
    return np.sort(lowest[supports[lowest] < 0.5])


def support(neighbor_labels: np.ndarray, amounts: np.ndarray, own: np.ndarray) -> np.ndarray:
    agrees = neighbor_labels == own[:, None]
    mine, others = (amounts * agrees).sum(axis=1), amounts * ~agrees
    strongest = tally_all(neighbor_labels, others).winner_share
    rival = np.nan_to_num(strongest) * others.sum(axis=1)
    return (mine + _PRIOR) / (mine + rival + 2 * _PRIOR)
