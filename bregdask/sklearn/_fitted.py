"""The model behind a fitted estimator, with its vectors held in this process."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any

import numpy as np
from scipy.sparse import issparse

from bregdask._data.features import as_features
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.rules import violations
from bregdask._model.model import Member, Model
from bregdask._protocols.prepare import checked
from bregdask._protocols.subset import Subset


def _passes(x: Matrix, member: Member) -> bool:
    """Dense rows get a quick look, and only those that fail it are checked on Dask."""
    if issparse(x):
        return False
    transform = member.transform
    return not violations([member.measure.rules], transform.apply(x) if transform else x)[0]


def require_defined(member: Member, x: Matrix) -> None:
    if not _passes(x, member):
        rows = replace(Subset.of(as_features(x)), transform=member.transform)
        checked([rows], [member.measure], None)


def defined_under(member: Member, x: Matrix) -> np.ndarray:
    """Whether its measure is defined on each row."""
    defined = np.ones(x.shape[0], bool)
    if _passes(x, member):
        return defined
    rows = replace(Subset.of(as_features(x)), transform=member.transform)
    for fault in rows.faults([member.measure], every=True)[0]:
        defined[fault.rows] = False
    return defined


class ModelCache:
    """Holds the model for one set of parameters. A copy or a pickle is empty, and makes its own."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: tuple[Any, Model] | None = None

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()

    def get(self, key: Any, make: Callable[[], Model]) -> Model:
        with self._lock:
            if self._held is None or self._held[0] != key:
                self._held = key, make()
            return self._held[1]
