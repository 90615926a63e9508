"""Pruning on Dask, and the trial on a sample that tells what it will cost."""

import math
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from bregdask._kernels.cells import trial
from bregdask._kernels.cells.tree import fit_tree
from bregdask._metrics.measure import Measure
from bregdask._neighbors.costs import (
    GRAPH_CYCLES,
    Cost,
    list_cycles,
    reading_cycles,
    sorting_cycles,
)
from bregdask._neighbors.found import Found
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import Plan, state_bytes
from bregdask._neighbors.pruned.nearest import nearest_by_cells
from bregdask._neighbors.pruned.pairs import pairs_by_cells
from bregdask._neighbors.pruned.partition import Partition, obstacle_to_cells
from bregdask._neighbors.strategy import Strategy
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import read

_LARGEST_K = 256
_FEWEST_CYCLES = 1e8  # of screening every pair; a shorter search is over too soon to gain
# From this width a cell outgrows the cache, which doubles its cost, and the trial itself is slow.
_WIDE, _FEWEST_WIDE_CYCLES = 256, 1e11
_SAMPLED_CHUNKS, _SAMPLED_VALUES, _SAMPLE_A_LEAF = 256, 2**23, 64
_TASKS_A_BLOCK = 7  # roughly, to map and shuffle it, search twice and shuffle back


class Pruned(Strategy):
    """The rows are sorted into cells, and bounds prune most pairs, going by a trial on a sample."""

    on_dask = True
    _tree: Arrays | None = None

    @cached_property
    def plan(self) -> Plan:
        return self.search.planned(large=True)

    def offers(self) -> bool:
        """If the search is long enough to pay for a trial, and for sorting the rows."""
        if self.search.k > _LARGEST_K or self.obstacle():
            return False
        plan = self.plan
        fewest = _FEWEST_WIDE_CYCLES if plan.width >= _WIDE else _FEWEST_CYCLES
        sorting = plan.rows * sorting_cycles(plan.width)
        return plan.pairs * self.search.pair_cycles > max(fewest, sorting)

    def obstacle(self) -> str | None:
        search = self.search
        if search.sparse:
            return "the rows are sparse"
        if not search.has_room(3 * (search.shape[0] + (search.shape[1] or 0))):
            return "the rows would crowd the workers' memory, and there is no store to keep them in"
        return obstacle_to_cells(search.measure.metric, search.width)

    def cost(self, budget: float) -> Cost | None:
        search, plan = self.search, self.plan
        blocks = len(plan.reference_blocks) + len(plan.query_blocks) * (plan.queries is not None)
        fixed = Cost(
            plan.rows * sorting_cycles(plan.width),
            plan.new_queries * list_cycles(plan.width, plan.k, ordered=True),
            plan.rows * reading_cycles(plan.width),
            threads=min(plan.threads, max(len(plan.reference_blocks), len(plan.query_blocks))),
            waiting=GRAPH_CYCLES,
            tasks=_TASKS_A_BLOCK * blocks,
            blocks=plan.reference_blocks,
            worker_bytes=plan.peak_bytes(search.resources.worker_threads),
            checkpoint_bytes=16 * plan.width * plan.rows + 2 * state_bytes(plan.k) * search.asked,
        )
        if fixed.cycles >= budget:
            return None
        queries = max(plan.new_queries, 1) * (1 + (plan.width >= _WIDE))
        if Pruned not in search.cache:
            search.cache[Pruned] = self._trial((budget - fixed.cycles) * fixed.threads / queries)
        each = search.cache[Pruned]
        screening = fixed.screening + queries * each.cycles
        return fixed._replace(screening=screening, pairs=plan.new_queries * each.pairs)

    def _trial(self, budget: float) -> trial.Estimate:
        """A query's work. If that is under `budget`, the sample also gives the tree."""
        plan, reference = self.plan, self.search.reference
        leaves = -(-plan.reference // plan.block_rows)
        # No other task can start before the trial ends, so a short search has a smaller one.
        usual = min(max(plan.reference // 8, trial.SAMPLE_ROWS // 4), trial.SAMPLE_ROWS)
        wanted = min(max(usual, _SAMPLE_A_LEAF * leaves), _SAMPLED_VALUES // plan.width)
        random, chunks = np.random.default_rng(0), reference.rows.chunks()
        chunks = chunks[:: -(-len(chunks) // _SAMPLED_CHUNKS)]
        share = min(wanted / sum(map(len, chunks)), 1)
        chosen = [
            chunk.start + np.sort(random.choice(len(chunk), math.ceil(share * len(chunk)), False))
            for chunk in chunks
        ]
        rows = [reference.take(each).rows for each in chosen]
        sources = [task("sample", read, each.source(range(len(each)))) for each in rows]
        groups = reference.groups[np.concatenate(chosen)]
        work = partial(
            _try, self.search.measure, plan, leaves, groups, budget, self.search.threshold
        )
        ((estimate, self._tree),) = compute(task("try-cells", work, *sources))
        return estimate

    def _partition(self) -> Partition:
        checkpoints, name = self.search.context.checkpoints, f"{self.search.tag}-tree"
        if (saved := checkpoints.load(name)) is None:
            if self._tree is None:
                self._trial(math.inf)
            saved = checkpoints.save(name, [shared(self._tree)])
        return Partition(self.search, self.plan, saved[0])

    def nearest(self) -> Found:
        done = self.search.context.checkpoints.load(f"{self.search.tag}-found")
        return Found(
            done or nearest_by_cells(self._partition()), self.plan.query_blocks, self.plan.k
        )

    def pairs(self, wanted: Wanted) -> Parts:
        return pairs_by_cells(self._partition(), wanted)


def _try(
    measure: Measure,
    plan: Plan,
    leaves: int,
    groups: np.ndarray,
    budget: float,
    threshold: float | None,
    *rows: Any,
) -> tuple[trial.Estimate, Arrays | None]:
    order, x = np.random.default_rng(0).permutation(len(groups)), np.concatenate(rows)
    vectors = cache(lambda count: measure.vectors(x[order[:count]]))
    metric, groups = measure.metric, groups[order[: trial.SAMPLE_ROWS]]
    limit = None if threshold is None else float(measure.limit(threshold))
    found = trial.estimate(metric, vectors, groups, plan.reference, plan.k, budget, limit)
    if found.cycles >= budget:
        return found, None
    return found, fit_tree(metric.cell_points(vectors(len(x))).points, leaves)._asdict()
