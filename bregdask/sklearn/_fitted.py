"""The model behind a fitted estimator, with its vectors held in this process."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any

from scipy.sparse import issparse

from bregdask._data.features import as_features
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.rules import violations
from bregdask._model.model import Member, Model
from bregdask._protocols.prepare import checked
from bregdask._protocols.subset import Subset
from bregdask._tasks.rows import LabelledRows, Rows


def checked_queries(x: Matrix, member: Member) -> LabelledRows:
    """Dense rows get a quick look, and only those that fail it are checked on Dask."""
    transform, measure = member.transform, member.measure
    if issparse(x) or violations([measure.rules], transform.apply(x) if transform else x)[0]:
        checked([rows := replace(Subset.of(as_features(x)), transform=transform)], [measure], None)
        return LabelledRows.of(replace(rows.rows, transform=None), queries=True)
    return LabelledRows.of(Rows.of(x), queries=True)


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
