"""The neighbours of a few rows, which show whether the rest are worth a search."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bregdask._metrics.catalogue import resolve
from bregdask._monitor import Monitor
from bregdask._neighbors.index import Index
from bregdask._preprocess.fitting import fit_transform
from bregdask._store.sparse_array import sparse_rows
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, Rows

USUAL_K, _MOST_K = 20, 100  # the second is for rows that have more copies than the first
_PROBES, _HELD_VALUES = 500, 2**24


class Probes:
    """Among distinct rows, which are standardised, or only scaled if they are sparse."""

    def __init__(self, rows: Rows, shuffled: np.ndarray, context: Context, tag: str) -> None:
        self.raw, self.chosen, self._tag = rows, np.sort(shuffled[:_PROBES]), tag
        self._context = replace(context, monitor=Monitor(), strategies={})
        self.x = None  # the standardised rows, if they are few enough to hold
        if (held := sparse_rows(rows.variable)) is not None:
            # Values of about 1 have squares that neither overflow nor vanish.
            sizes = np.frexp(rows.take(self.chosen).gather().data)[1]
            scaled = held.scaled(2.0 ** -np.median(sizes).clip(-1000, 1000).round())
            rows = replace(rows, variable=xr.Variable(rows.variable.dims, scaled))
        else:
            rows = replace(rows, transform=fit_transform("standard", rows, rows.positions))
            if len(rows) * rows.width <= _HELD_VALUES:
                self.x = rows.gather()
                rows = Rows.of(self.x)
        self._index = Index(resolve("euclidean"), LabelledRows.of(rows))
        if self.x is not None and len(rows) <= 2**15 and context.strategy == "auto":
            self._index.hold(USUAL_K, replace(self._context, strategy="memory-brute"))
        asked, k = self._index.reference.take(self.chosen), min(_MOST_K, len(rows) // 2)
        found = self._search(self._index, asked, k, "probes")
        self.neighbor, self.distance = found["neighbor"], found["distance"]

    def among(self, rows: np.ndarray | None, k: int, name: str) -> Arrays:
        """The k nearest of each of these rows among the others. None stands for all the rows."""
        whole = self._index
        index = whole if rows is None else Index(whole.measure, whole.reference.take(rows))
        return self._search(index, None, k, name)

    def _search(self, index: Index, queries: LabelledRows | None, k: int, name: str) -> Arrays:
        found = index.query(queries, k, self._context, f"{self._tag}-{name}").compute()
        squares = np.nan_to_num(found["rdist"], nan=np.inf).clip(1e-300, 1e300)
        return {"neighbor": found["neighbor"], "distance": np.sqrt(squares)}
