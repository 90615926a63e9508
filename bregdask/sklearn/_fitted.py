"""The model behind a fitted estimator, with its vectors held in this process."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any, Generic, TypeVar

from scipy.sparse import issparse

from bregdask._data.features import as_features
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.rules import violations
from bregdask._model.model import Member
from bregdask._protocols.prepare import checked
from bregdask._protocols.subset import Subset

M = TypeVar("M")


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


class ModelCache(Generic[M]):
    """Holds the model for one set of parameters. A copy or a pickle is empty, and makes its own."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: tuple[Any, M] | None = None

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()

    def get(self, key: Any, make: Callable[[], M]) -> M:
        with self._lock:
            if self._held is None or self._held[0] != key:
                self._held = key, make()
            return self._held[1]
