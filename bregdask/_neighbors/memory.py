"""The strategies that keep the reference vectors in this process, and need no Dask graph."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import issparse

from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.cells import trial
from bregdask._kernels.cells.cells import CellBlock, cell_size, make_cells
from bregdask._kernels.cells.clustering import cluster
from bregdask._kernels.cells.search import improve
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.topk import TopK, offer, thresholds_of
from bregdask._metrics.measure import Measure
from bregdask._neighbors.costs import Cost, list_cycles, pair_cycles, reading_cycles
from bregdask._neighbors.found import Found
from bregdask._neighbors.pruned.partition import obstacle_to_cells
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import Strategy
from bregdask._tasks.resources import local_threads, usable_memory
from bregdask._tasks.rows import LabelledRows

_MEMORY_SHARE = 1 / 3
_THREAD_CYCLES = 2e6  # the least work that is worth a thread
_PACKED_VALUE_CYCLES = 16  # to prepare one value of a block for the screen
_PARTS_A_THREAD = 4
_LARGEST_QUERY_CELL = 96
_FEWEST_TRIED = 4096  # in a smaller reference set, every search is quick
# Up to these sizes one task may do a whole search, though it has one thread and no checkpoints.
_MOST_VALUES, _MOST_PAIRS, _MOST_NEIGHBOURS = 2**21, 2**27, 2**20
Mapped = tuple[np.ndarray, ...]  # vectors, labels, groups and filters


class _InMemory(Strategy):
    def offers(self) -> bool:
        return type(self) in self.search.cache

    def obstacle(self) -> str | None:
        search = self.search
        if search.reference.rows.held_sparse and search.sparse:
            return "the rows are sparse"
        # While cells are made, the vectors are held twice, and once more in float32.
        if 20 * max(search.shape[0], search.asked) * self.width > usable_memory() * _MEMORY_SHARE:
            return "the rows would crowd this machine's memory"
        return None

    @cached_property
    def width(self) -> int:
        return self.search.measure.width(self.search.reference.rows.width)

    @property
    def held(self) -> Any:
        if (kind := type(self)) not in self.search.cache:
            self.search.cache[kind] = self._build(self._mapped(self.search.reference))
        return self.search.cache[kind]

    def _build(self, mapped: Mapped) -> Any:
        raise NotImplementedError

    def _mapped(self, side: LabelledRows) -> Mapped:
        return vectors_and_codes(self.search.measure, side)


def vectors_and_codes(measure: Measure, side: LabelledRows) -> Mapped:
    return measure.vectors(side.rows.load()), *map(np.copy, side.codes())


class MemoryBrute(_InMemory):
    """Every pair is screened, by one thread that has all the rows."""

    def offers(self) -> bool:
        search = self.search
        if not search.one_of_many:
            return super().offers()
        return (
            search.context.block_rows is None
            and not search.reference.rows.held_sparse
            and search.shape[0] * search.reference.rows.width <= _MOST_VALUES
            and search.shape[0] * search.asked <= _MOST_PAIRS
            and search.k * search.asked <= _MOST_NEIGHBOURS
        )

    def cost(self, budget: float) -> Cost:
        search, (rows, queries) = self.search, self.search.shape
        pairs = rows * search.asked / (1 + (queries is None and search.measure.metric.symmetric))
        return Cost(
            pairs * pair_cycles(search.measure.metric, self.width),
            search.asked * list_cycles(self.width, search.k),
            0 if super().offers() else rows * reading_cycles(self.width),
            threads=search.resources.threads if search.one_of_many else 1,
            pairs=pairs,
            tasks=1,
            task="a whole search",
            blocks=[range(rows)],
            bytes_read=8 * self.width * (rows + (queries or 0)),
            worker_bytes=search.planned().peak_bytes(search.resources.worker_threads)
            if search.context.dry
            else 0,
        )

    def _build(self, mapped: Mapped) -> Block:
        return make_block(*mapped)

    def nearest(self) -> Found:
        search, metric = self.search, self.search.measure.metric
        if search.queries is None:
            return Found.of(nearest_in_block(metric, self.held, None, search.k))
        queries = make_block(*self._mapped(search.queries))
        return Found.of(nearest_among(metric, queries, self.held, search.k))


def nearest_among(metric: Metric, queries: Block, reference: Block, k: int) -> TopK:
    """For very few queries, every exact value costs less than preparing the screen would."""
    few = queries.vectors.shape[0] * metric.effort <= _PACKED_VALUE_CYCLES
    # It is the screen that keeps a group's rows apart.
    few = few and not issparse(queries.vectors)
    if not few or metric.uses_threshold or queries.source_rows.groups.max() >= 0:
        return nearest_in_block(metric, queries, reference, k)
    best, thresholds = (
        TopK.empty(len(queries.source_rows.rows), k),
        np.full(len(queries.vectors), np.inf),
    )
    j = np.arange(len(reference.vectors), dtype=np.int32)
    for query in range(len(queries.vectors)):
        i = np.full_like(j, query)
        values = metric.exact(queries.vectors, reference.vectors, i, j, None)
        offer(best, thresholds, queries.source_rows, reference.source_rows, 0, i, j, values, None)
    return _placed(best, queries.source_rows.rows)


class MemoryPruned(_InMemory):
    """The rows are kept in cells in this process, and bounds prune most pairs."""

    def obstacle(self) -> str | None:
        return obstacle_to_cells(self.search.measure.metric, self.width) or super().obstacle()

    def _build(self, mapped: Mapped) -> tuple[CellBlock, trial.Estimate, int]:
        """The cells, and a query's work in them when it has so many neighbours."""
        vectors, k, metric = mapped[0], self.search.k, self.search.measure.metric
        cells = cells_of(metric, mapped, cell_size(vectors.shape[1], k))
        return cells, tried(metric, vectors, k, trial.SAMPLE_ROWS), k

    @cached_property
    def _query_cell(self) -> int:
        """Few queries lie far apart and get small cells, unless each visits most of the rows."""
        alike = self.search.asked * self.held[1].pairs / len(self.search.reference)
        return int(min(max(math.sqrt(self.search.asked), alike), _LARGEST_QUERY_CELL))

    @cached_property
    def _cost(self) -> Cost:
        """Some of the work is done once for each cell of queries, so small ones cost more."""
        search, (block, estimate, k) = self.search, self.held
        visits = estimate.cycles * math.sqrt(max(search.k / k, 1))
        once = len(block.cells.radii) * (20 + self.width) + 6 * visits
        screening = search.asked * (once / self._query_cell + visits)
        rescoring = search.asked * list_cycles(self.width, search.k, ordered=True)
        worth = min(search.asked, int((screening + rescoring) // _THREAD_CYCLES))
        threads = min(local_threads(), worth) if worth > 1 else 1
        return Cost(screening, rescoring, threads=threads, pairs=search.asked * estimate.pairs)

    def cost(self, budget: float) -> Cost:
        return self._cost

    def nearest(self) -> Found:
        search, threads = self.search, self._cost.threads
        mapped = self._mapped(search.queries or search.reference)
        if threads == 1:
            return Found.of(self._searched(mapped))
        rows = -(-search.asked // (_PARTS_A_THREAD * threads))
        order, starts = cluster(search.measure.metric.cell_points(mapped[0]).points, rows, rows)
        best = TopK.empty(search.asked, search.k)

        def fill(part: np.ndarray) -> None:
            found = self._searched(tuple(each[part] for each in mapped))
            for whole, own in zip(best, found, strict=True):
                whole[part] = own

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(fill, (order[start:stop] for start, stop in pairwise(starts))))
        return Found.of(best)

    def _searched(self, mapped: Mapped) -> TopK:
        queries = cells_of(self.search.measure.metric, mapped, self._query_cell)
        return nearest_in_cells(queries, self.held[0], self.search.k)


def tried(metric: Metric, vectors: np.ndarray, k: int, sampled: int) -> trial.Estimate:
    """A query's work in cells of these vectors, going by so many of them."""
    rows, width = vectors.shape
    budget = rows * pair_cycles(metric, width)
    if rows < _FEWEST_TRIED:
        return trial.Estimate(budget, rows)
    sample = np.random.default_rng(0).choice(rows, min(rows, sampled), False)
    groups = np.arange(len(sample), dtype=np.int32)
    return trial.estimate(metric, lambda count: vectors[sample[:count]], groups, rows, k, budget)


def cells_of(metric: Metric, mapped: Mapped, size: int) -> CellBlock:
    vectors, labels, groups, filters = mapped
    return make_cells(metric, vectors, labels, groups, size, filters=filters)


def nearest_in_cells(queries: CellBlock, reference: CellBlock, k: int) -> TopK:
    best = TopK.empty(len(queries.source_rows.rows), k)
    improve(queries, reference, best, thresholds_of(best, queries.source_rows))
    return _placed(best, queries.source_rows.rows)


def hold(search: Search) -> None:
    """Fill the index's cache for the first of these strategies that is allowed and able."""
    for strategy in (MemoryPruned(search), MemoryBrute(search)):
        if search.context.strategy in ("auto", strategy.name) and not strategy.obstacle():
            _ = strategy.held
            return


def _placed(best: TopK, rows: np.ndarray) -> TopK:
    """In the order of the queries, from that of their block."""
    if len(rows) == 1:
        return best
    placed = TopK(*map(np.empty_like, best))
    for whole, own in zip(placed, best, strict=True):
        whole[rows] = own
    return placed
