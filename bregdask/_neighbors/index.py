"""The index: reference rows under a measure, to be searched by whichever strategy is cheapest."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._kernels.filters import SAME
from bregdask._metrics.measure import Measure
from bregdask._neighbors import memory, stored
from bregdask._neighbors.filtered.parts import sees_everything
from bregdask._neighbors.found import Earlier, Found
from bregdask._neighbors.pairs import Wanted, in_order
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import started
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows


@dataclass(frozen=True, eq=False)
class Index:
    """The rows must satisfy the measure's rules. All else that it has is a cache, made from them.

    Making one costs nothing, and threads may share it.
    """

    measure: Measure
    reference: LabelledRows
    saved: Mapping[Any, xr.Variable] = field(default_factory=dict)  # what `save` gave
    _cache: dict[type, Any] = field(default_factory=dict, init=False)

    def query(
        self,
        queries: LabelledRows | None,
        k: int,
        context: Context,
        tag: str = "search",
        earlier: Earlier | None = None,
    ) -> Found:
        """Each query's k nearest outside its own group. None stands for the reference rows.

        Searches that share a context need tags of their own. With `earlier`, only pairs with a row
        that was added since need be searched.
        """
        return started(self.search(queries, k, context, tag=tag, earlier=earlier)).nearest()

    def pairs(
        self,
        queries: LabelledRows | None,
        threshold: float,
        most: int,
        context: Context,
        tag: str = "pairs",
    ) -> dict[str, Any]:
        """Lazy `left`, `right` and `score` of the pairs that reach a threshold, in that order.

        Where rows have times, the later of a pair is on the left.
        """
        if queries is None and self.reference.is_timed:
            queries = self.reference
        strategy = started(self.search(queries, 1, context, tag=tag, threshold=threshold))
        return in_order(strategy.pairs(Wanted(self.measure, threshold, most)))

    def search(self, queries: LabelledRows | None, k: int, context: Context, **how: Any) -> Search:
        """A search that has not begun, for `strategy.choose` to plan."""
        if queries and not queries.is_filtered and self._has_values:
            raise InputError(f"Neighbours must have a row's value of {option('same')}. Give one.")
        if queries and queries.is_filtered:
            barred = not sees_everything(self.reference.filters, queries.filters)
            queries = queries if barred else queries.unfiltered()
        own: dict[str, Any] = {"saved": self.saved, "cache": self._cache}
        return Search(self.measure, self.reference, queries, k, context, **own | how)

    @property
    def _has_values(self) -> bool:
        return self.reference.is_filtered and bool(self.reference.filters[:, SAME].any())

    def features(self, positions: np.ndarray) -> np.ndarray:
        """These ascending rows before any transform; if it can, from the cells last searched."""
        if cells := self._cache.get(stored.StoredCells):
            places = np.searchsorted(cells[0], positions).clip(max=len(cells[0]) - 1)
            if np.array_equal(cells[0][places], positions):
                return cells[1][places]
        return self.reference.transformed(None).rows.take(positions).load()

    def add(self, more: LabelledRows) -> "Index":
        """An index of these rows and then `more`, which has the same transform and codes."""
        own = self.reference
        codes = map(np.concatenate, zip(own.codes(), more.codes(), strict=True))
        return Index(self.measure, LabelledRows(own.rows.followed_by(more.rows), *codes))

    def hold(self, k: int, context: Context) -> None:
        """Keep the vectors in this process if they fit, for many searches of about k neighbours."""
        memory.hold(self.search(None, k, context))

    def save(self, context: Context) -> dict[str, Any]:
        """Variables with which a few queries read few rows of a store. None if that cannot pay."""
        if self._has_values:
            return {}  # A query reads the rows that have its value.
        unforced = replace(context.exact, strategy="auto")
        return stored.variables(
            self.measure,
            self.reference.unfiltered(),
            lambda probes, k: self.query(probes, k, unforced, "index-probes").compute()["rdist"],
            context,
        )
