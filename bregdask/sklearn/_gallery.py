"""The fitted rows as an estimator searches them: through their index, or else by the engine."""

from collections.abc import Callable
from dataclasses import replace
from threading import Lock
from typing import Any

import dask
import numpy as np
import psutil
from scipy.sparse import issparse

from bregdask._data.features import as_features
from bregdask._errors import InputError, format_size
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import violations
from bregdask._neighbors.index import Nearest, make_index
from bregdask._preprocess.transforms.transform import Transform
from bregdask._protocols.neighbors import nearest_rows, require_rows
from bregdask._protocols.prepare import checked, prepare
from bregdask._protocols.subset import Subset
from bregdask._runtime.progress import StatusLine, reporting_graphs
from bregdask._runtime.timekeeper import Timekeeper
from bregdask._tasks.context import Context


class Gallery:
    """Checked rows, the measure as fitted to them, and their index. No search changes it."""

    def __init__(self, rows: Matrix, measure: Measure, k: int) -> None:
        self._prepared = prepare([measure], as_features(rows), None, None, Context())
        (self.measure,) = self._prepared.measures
        self._index = make_index(self.measure, rows, k)

    def nearest(self, x: Matrix | None, transform: Transform | None, k: int) -> Nearest:
        """Of the rows `x` after the transform or, for None, of each row among the others."""
        if issparse(x) and transform is None:
            checked([Subset.of(as_features(x))], [self.measure], None)
            require_rows(k, len(self._prepared.reference), leave_one_out=False)
            return self._by_engine(x, k)
        queries = x if x is None or transform is None else transform.apply(dense(x))
        if queries is not None and violations([self.measure.rules], queries)[0]:
            rows = replace(Subset.of(as_features(x)), transform=transform)
            checked([rows], [self.measure], None)
        require_rows(k, len(self._prepared.reference), leave_one_out=x is None)
        if queries is None or self._index is None or not self._index.beats_engine(len(queries), k):
            return self._by_engine(queries, k)
        rdist, neighbor = self._index.nearest(self.measure.vectors(queries), k)
        return rdist, neighbor.astype(np.int64)

    def _by_engine(self, x: Matrix | None, k: int) -> Nearest:
        queries = None if x is None else Subset.of(as_features(x))
        prepared, keeper = replace(self._prepared, queries=queries), Timekeeper(StatusLine())
        with reporting_graphs(keeper.graph_progress):
            (found,), _ = nearest_rows(prepared, k, Context(monitor=keeper))
            return dask.compute(found["separation"], found["neighbor"])


def dense(x: Matrix) -> np.ndarray:
    """Rows as a transform takes them."""
    if not issparse(x):
        return x
    if (size := 8 * x.shape[0] * x.shape[1]) > psutil.virtual_memory().total / 4:
        raise InputError(
            f"preprocessing needs dense rows, and these would take {format_size(size)}. Give "
            "preprocessing='none', and scale sparse rows beforehand, as MaxAbsScaler does."
        )
    return x.toarray()


class GalleryCache:
    """Holds the gallery under one measure. A copy or a pickle is empty, and makes its own."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: tuple[Any, Gallery] | None = None

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()

    def get(self, key: Any, make: Callable[[], Gallery]) -> Gallery:
        with self._lock:
            if self._held is None or self._held[0] != key:
                self._held = key, make()
            return self._held[1]
