"""Long lists of neighbours. One task finds those of a chunk of queries in all the rows."""

from functools import cached_property, partial
from typing import Any

from dask.delayed import Delayed

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.sampled import nearest_by_sample
from bregdask._kernels.topk import LARGE_K
from bregdask._neighbors.brute.blocks import block_of, mapped
from bregdask._neighbors.brute.strategy import Brute
from bregdask._neighbors.costs import Cost
from bregdask._neighbors.found import Found
from bregdask._neighbors.plan import state_bytes
from bregdask._neighbors.strategy import Strategy
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import chunked

_SAVED_CYCLES = 600  # for each neighbour, in candidates that are never rescored and sorted
_FEWEST_QUERIES = 256  # of a task, which first packs the reference set
_FEWEST_TASKS = 4
_LIST_PLACES = 2**21  # of a task's result


class LargeK(Strategy):
    """Each task has the whole reference set, and guesses its thresholds from a sample."""

    on_dask = True

    def offers(self) -> bool:
        search = self.search
        if search.k < LARGE_K or search.earlier or search.asked < _FEWEST_TASKS * _FEWEST_QUERIES:
            return False
        return self.plan.bytes_with_reference(len(self._chunks[0])) <= self.plan.task_bytes

    def obstacle(self) -> str | None:
        return "the rows are sparse" if self.search.sparse else None

    @cached_property
    def _chunks(self) -> list[range]:
        """The queries of each task."""
        plan, queries = self.plan, self.search.asked
        even = max(-(-queries // (_FEWEST_TASKS * plan.threads)), _FEWEST_QUERIES)
        return chunked(0, queries, min(even, -(-_LIST_PLACES // plan.k), plan.block_rows))

    def cost(self, budget: float) -> Cost:
        """It finds each pair from both ends, or else packs the rows again for every task."""
        search, plan, usual = self.search, self.plan, Brute(self.search).cost(budget)
        pairs, tasks = search.asked * plan.reference, len(self._chunks)
        return usual._replace(
            screening=usual.screening + pairs / 2 * search.pair_cycles,
            rescoring=usual.rescoring - search.asked * plan.k * _SAVED_CYCLES,
            threads=min(plan.threads, tasks),
            pairs=pairs,
            tasks=tasks,
            task="some queries against the whole reference set",
            blocks=[range(plan.reference)],
            bytes_read=8 * plan.width * plan.reference * tasks,
            checkpoint_bytes=usual.checkpoint_bytes - state_bytes(plan.k) * search.asked,
        )

    def nearest(self) -> Found:
        search, chunks, (reference, queries) = self.search, self._chunks, self.search.sides
        (whole,), asked = (
            mapped(search, "whole-reference", reference, [range(len(reference))]),
            queries or reference,
        )

        def searched(number: int) -> Delayed:
            chunk = chunks[number]
            mapping = partial(block_of, search.measure, asked.codes(chunk))
            work = partial(_search, search.measure.metric, search.k, mapping)
            return task("search", work, asked.rows.source(chunk), whole)

        blocks = search.run(partial(search.in_batches, "lists", len(chunks), searched))
        return Found(blocks, chunks, search.k)


def _search(metric: Metric, k: int, mapping: Any, source: Any, reference: Any) -> Arrays:
    queries, whole = map(Block.from_arrays, (mapping(source), fetch(reference)))
    return nearest_by_sample(metric, queries, whole, k)._asdict()
