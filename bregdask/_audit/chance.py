"""Whether chance explains that rows repeat, as it does among a few discrete columns."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from bregdask._tasks.graphs import compute
from bregdask._tasks.rows import Rows

CHANCE = 0.01  # what is likelier than this is natural
FEWEST_ROWS = 50  # among fewer, nothing can be told from chance
_FEWEST_OF_CLASS = 20
_SAMPLED_VALUES, _SPARSE_SAMPLE, _LEAST_SAMPLE = 2**22, 2**14, 500


class Chance:
    """How often rows would repeat if their columns were independent."""

    def __init__(self, rows: Rows, order: np.ndarray) -> None:
        most = _SPARSE_SAMPLE if rows.sparse else max(_LEAST_SAMPLE, _SAMPLED_VALUES // rows.width)
        sample = rows.take(np.sort(order[:most])).gather()
        self._rows, self._least = rows, np.log(CHANCE / len(rows))
        self._log: Callable[..., np.ndarray] = (
            partial(_log_sparse, sample) if rows.sparse else partial(_log_dense, np.sort(sample.T))
        )

    def explains(self, x: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """That another row has each dense row's values in the `shared` features."""
        return self._log(x, shared) > self._least

    def copied(self, first: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The rows with more repeats than it explains, given the `first` row that each equals."""
        distinct, places, counts = np.unique(first, return_inverse=True, return_counts=True)
        repeated = distinct[counts > 1]
        if not len(repeated) or not (natural := self._logs(repeated) > self._least).any():
            return repeated
        if len(distinct) >= FEWEST_ROWS and (
            _few_are_single(counts)
            or _one_class_repeats(counts[places], self._logs(distinct)[places], labels)
        ):
            return repeated
        return repeated[~natural]

    def _logs(self, chosen: np.ndarray) -> np.ndarray:
        some = self._rows.take(chosen)
        return np.concatenate(compute(*some.map("chance", self._log, some.chunks())))


def _few_are_single(counts: np.ndarray) -> bool:
    """Chance leaves many rows single, unless most are very common."""
    often = np.bincount(counts, minlength=3)
    return bool(often[2:].max() > max(len(counts) / 3, 5 * often[1]))


def _one_class_repeats(counts: np.ndarray, logs: np.ndarray, labels: np.ndarray) -> bool:
    """Chance spares the rows with the rarest values in every class, and oversampling does not."""
    single = []
    for own in np.split(np.lexsort((counts, logs, labels)), np.bincount(labels).cumsum()[:-1]):
        distinct = (1 / counts[own]).cumsum()
        if len(own) and distinct[-1] >= _FEWEST_OF_CLASS:
            last = np.searchsorted(distinct, max(_FEWEST_OF_CLASS, distinct[-1] / 3))
            single.append((counts[own[: last + 1]] == 1).sum() / distinct[last])
    return max(single, default=0) > 0.8 and min(single) < 0.4


def _log_dense(columns: np.ndarray, x: np.ndarray, shared: np.ndarray | bool = True) -> np.ndarray:
    """The log of the product of each value's frequency in its sorted column."""
    counts = [
        np.searchsorted(column, own, "right") - np.searchsorted(column, own)
        for column, own in zip(columns, x.T, strict=True)
    ]
    return (np.log(np.maximum(counts, 1).T / columns.shape[1]) * shared).sum(axis=1)


def _log_sparse(sample: csr_array, x: csr_array) -> np.ndarray:
    """The same, from a row of zeros and what each stored value changes."""
    known, own = np.sort(sample.indices + 1j * sample.data), x.indices + 1j * x.data
    counts = np.searchsorted(known, own, "right") - np.searchsorted(known, own)
    # Nothing here may be as long as a row, which can have billions of columns.
    columns, size = np.sort(sample.indices), sample.shape[0]
    stored = np.searchsorted(columns, x.indices, "right") - np.searchsorted(columns, x.indices)
    changes = np.log(np.maximum(counts, 1) / np.maximum(size - stored, 1))
    zeros = np.maximum(size - np.unique(columns, return_counts=True)[1], 1)
    own_part = np.diff(np.insert(changes.cumsum(), 0, 0)[x.indptr])
    return np.log(zeros / size).sum() + own_part
