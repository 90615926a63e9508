"""The strategy for every search that has filters, unless another is named."""

from functools import cached_property

import numpy as np

from bregdask._errors import option
from bregdask._kernels.filters import SAME
from bregdask._kernels.topk import TopK
from bregdask._neighbors.brute.strategy import Brute
from bregdask._neighbors.costs import Cost
from bregdask._neighbors.filtered.in_task import nearest_here, renumbered
from bregdask._neighbors.filtered.nearest import nearest_by_parts
from bregdask._neighbors.filtered.pairs import pairs_by_parts
from bregdask._neighbors.filtered.parts import seen_rows
from bregdask._neighbors.found import Found
from bregdask._neighbors.memory import vectors_and_codes
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.strategy import Strategy

# Up to these sizes, a search in this process is over before a Dask graph would have begun.
_MOST_VALUES, _MOST_PAIRS = 2**22, 2**24


class Filtered(Strategy):
    """The rows are cut into parts by their values and times, and each is searched alone."""

    on_dask = True

    @cached_property
    def plan(self) -> Plan:
        return self.search.planned(large=True)

    def offers(self) -> bool:
        return False  # It is not ranked with the others, whose costs know nothing of filters.

    def obstacle(self) -> str | None:
        if not self.search.is_filtered:
            return f"no row is barred by {option('same')} or {option('time')}"
        return "it cannot build on a previous result" if self.search.earlier else None

    def cost(self, budget: float) -> Cost:
        """At most: that of brute force within each value."""
        reference, usual = self.search.reference, Brute(self.search).cost(budget)
        sides = [side.filters[:, SAME] for side in (reference, self.search.queries or reference)]
        values = max(side.max() for side in sides) + 1
        share = np.dot(*(np.bincount(side, minlength=values) / len(side) for side in sides))
        return Cost(
            usual.screening * share,
            usual.rescoring,
            usual.reading,
            usual.threads,
            usual.waiting,
            usual.pairs * share,
            worker_bytes=self.plan.peak_bytes(self.search.resources.worker_threads),
            checkpoint_bytes=usual.checkpoint_bytes,
        )

    def nearest(self) -> Found:
        search, plan = self.search, self.plan
        done = search.context.checkpoints.load(f"{search.tag}-found")
        if done is None and (best := self._if_short()) is not None:
            return Found.of(best)
        return Found(done or nearest_by_parts(search, plan), plan.query_blocks, plan.k)

    def _if_short(self) -> TopK | None:
        search, reference, queries = self.search, self.search.reference, self.search.queries
        if search.context.block_rows or reference.rows.held_sparse:
            return None
        seen = np.arange(len(reference))
        seen = seen if queries is None else seen_rows(reference.filters, queries.filters)
        values, pairs = (len(seen) + search.asked) * search.width, len(seen) * search.asked
        if values > _MOST_VALUES or max(pairs, 16 * search.asked * search.k) > _MOST_PAIRS:
            return None
        if not len(seen):
            return TopK.empty(search.asked, search.k)
        theirs = vectors_and_codes(search.measure, reference.take(seen))
        ours = queries and vectors_and_codes(search.measure, queries)
        best = nearest_here(search.measure.metric, theirs, ours, search.k)
        return best._replace(neighbor=renumbered(best.neighbor, seen))

    def pairs(self, wanted: Wanted) -> Parts:
        return pairs_by_parts(self.search, self.plan, wanted)
