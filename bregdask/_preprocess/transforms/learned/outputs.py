"""The target as the outputs of a regression."""

from typing import NamedTuple, Self

import numpy as np

_MOST_CLASSES = 64
_TAIL = 0.02


class Outputs(NamedTuple):
    values: np.ndarray  # (row, output), centred, and with a mean square of 1
    marks: np.ndarray | None  # (row, class), if there are few enough classes for a softmax

    @classmethod
    def of(cls, y: np.ndarray) -> Self:
        marks = None
        if y.dtype.kind == "f":
            values = _tamed(y)[:, None]
        elif (count := (codes := np.unique(y, return_inverse=True)[1]).max() + 1) > _MOST_CLASSES:
            # Random codes are about as far from each other as one-hot ones.
            values = np.random.default_rng(0).normal(size=(count, _MOST_CLASSES))[codes]
        else:
            values = np.eye(count)[codes]
            marks = values if count > 1 else None
        values = values - values.mean(axis=0)
        return cls(values / (np.sqrt(np.mean(values**2)) or 1), marks)


def _tamed(y: np.ndarray) -> np.ndarray:
    """The tails are drawn in, since a few huge values would decide the fit."""
    bulk = y.clip(*np.quantile(y, [_TAIL, 1 - _TAIL]))
    if not (unit := bulk.std() / 2) > 1e-9 * np.ptp(y):
        return y
    return bulk / unit + np.sign(y - bulk) * np.log1p(np.abs(y - bulk) / unit)
