"""A gallery's vectors, kept in this process for many searches that need no Dask graph."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.cells import trial
from bregdask._kernels.cells.cells import WIDEST, CellBlock, cell_size, make_cells
from bregdask._kernels.cells.clustering import cluster
from bregdask._kernels.cells.search import improve
from bregdask._kernels.metrics import Euclidean, Manhattan, Metric
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.topk import TopK, offer
from bregdask._metrics.measure import Measure
from bregdask._tasks.resources import Resources, local_threads, usable_memory

Nearest = tuple[np.ndarray, np.ndarray]  # separations and positions, both (query, rank)

# Costs are rough cycles, as in the trial.
_GRAPH_CYCLES = 5e7  # of the shortest search through Dask
_THREAD_CYCLES = 2e6  # the least work that is worth a thread
_PACKED_VALUE_CYCLES = 16  # to prepare one value of a block for the screen
_PARTS_A_THREAD = 4
_LARGEST_QUERY_CELL = 96
_MEMORY_SHARE = 1 / 3
_FEWEST_TRIED = 4096  # in a smaller gallery, every search is quick


class BlockIndex:
    """Vectors under any metric. Each search goes through them all, on one thread."""

    def __init__(self, metric: Metric, vectors: np.ndarray) -> None:
        self.metric, self.shape = metric, vectors.shape
        self._block = make_block(vectors, *_codes(len(vectors), group=0))

    def beats_engine(self, queries: int, k: int) -> bool:
        cycles = queries * (self.shape[0] * trial.pair_cycles(self.shape[1]) + _list_cycles(k))
        return _beats_engine(self, cycles, 1, queries, k)

    def nearest(self, vectors: np.ndarray, k: int) -> Nearest:
        queries, metric = make_block(vectors, *_codes(len(vectors), group=-1)), self.metric
        if len(queries.vectors) * metric.effort > _PACKED_VALUE_CYCLES or metric.uses_threshold:
            best = nearest_in_block(metric, queries, self._block, k)
            return best.rdist, best.neighbor
        return _in_query_order(self._unscreened(queries, k), queries.source_rows.rows)

    def _unscreened(self, queries: Block, k: int) -> TopK:
        """For so few queries, every exact value costs less than preparing the screen would."""
        reference, best = self._block, TopK.empty(len(queries.source_rows.rows), k)
        thresholds = np.full(len(queries.vectors), np.inf)
        j = np.arange(len(reference.vectors), dtype=np.int32)
        for query in range(len(queries.vectors)):
            i = np.full_like(j, query)
            values = self.metric.exact(queries.vectors, reference.vectors, i, j, None)
            offer(best, thresholds, queries.source_rows, reference.source_rows, 0, i, j, values)
        return best


class CellIndex:
    """Vectors under a metric that `suits_cells`, for searches of about k neighbours."""

    def __init__(self, metric: Metric, vectors: np.ndarray, k: int) -> None:
        rows, width = self.shape = vectors.shape
        self.metric, self._k = metric, k
        self._block = in_cells(metric, vectors, cell_size(width, k), group=0)
        budget = rows * trial.pair_cycles(width)
        self._estimate = trial.Estimate(budget, rows)
        if rows >= _FEWEST_TRIED:
            sample = np.random.default_rng(0).choice(rows, min(rows, trial.SAMPLE_ROWS), False)
            self._estimate = trial.estimate(
                lambda count: vectors[sample[:count]],
                np.arange(len(sample), dtype=np.int32),
                rows,
                k,
                budget,
                manhattan=isinstance(metric, Manhattan),
            )

    def beats_engine(self, queries: int, k: int) -> bool:
        return _beats_engine(self, self._cycles(queries, k), local_threads(), queries, k)

    def _query_cell(self, queries: int) -> int:
        """Few queries lie far apart and get small cells, unless each visits much of the gallery."""
        alike = queries * self._estimate.pairs / self.shape[0]
        return int(min(max(math.sqrt(queries), alike), _LARGEST_QUERY_CELL))

    def _cycles(self, queries: int, k: int) -> float:
        """Some of the work is done once for each cell of queries, so small ones cost more."""
        visits = self._estimate.cycles * math.sqrt(max(k / self._k, 1))
        once = len(self._block.cells.radii) * (20 + self.shape[1]) + 6 * visits
        return queries * (once / self._query_cell(queries) + visits + _list_cycles(k))

    def nearest(self, vectors: np.ndarray, k: int) -> Nearest:
        count, size = len(vectors), self._query_cell(len(vectors))
        threads = min(local_threads(), count, int(self._cycles(count, k) // _THREAD_CYCLES))
        if threads < 2:
            return self._searched(vectors, k, size)
        rows = -(-count // (_PARTS_A_THREAD * threads))
        order, starts = cluster(vectors, rows, rows)
        rdist, neighbor = np.empty((count, k)), np.empty((count, k), np.int32)

        def search(part: np.ndarray) -> None:
            rdist[part], neighbor[part] = self._searched(vectors[part], k, size)

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(search, (order[start:stop] for start, stop in pairwise(starts))))
        return rdist, neighbor

    def _searched(self, vectors: np.ndarray, k: int, size: int) -> Nearest:
        queries, best = in_cells(self.metric, vectors, size, group=-1), TopK.empty(len(vectors), k)
        improve(queries, self._block, best, np.full(len(queries.cells.vectors), np.inf))
        return _in_query_order(best, queries.source_rows.rows)


Index = BlockIndex | CellIndex


def make_index(measure: Measure, x: np.ndarray, k: int) -> Index | None:
    """Of rows that satisfy the measure's rules. None if it would crowd this machine's memory.

    Sparse rows have none, since their lists are made for each search.
    """
    if issparse(x):
        return None
    # While cells are made, the vectors are held twice, and once more in float32.
    if 20 * len(x) * measure.width(x.shape[1]) > usable_memory() * _MEMORY_SHARE:
        return None
    vectors = measure.vectors(x)
    if suits_cells(measure.metric, vectors.shape[1]):
        return CellIndex(measure.metric, vectors, k)
    return BlockIndex(measure.metric, vectors)


def suits_cells(metric: Metric, width: int) -> bool:
    return isinstance(metric, Euclidean | Manhattan) and width <= WIDEST


def in_cells(metric: Metric, vectors: np.ndarray, size: int, group: int) -> CellBlock:
    codes, positions = _codes(len(vectors), group), np.arange(len(vectors), dtype=np.int32)
    return make_cells(vectors, *codes, positions, size, manhattan=isinstance(metric, Manhattan))


def _beats_engine(index: Index, cycles: float, threads: int, queries: int, k: int) -> bool:
    """The engine first pays for a graph and for the gallery's blocks, but may have a cluster."""
    if cycles / threads < _GRAPH_CYCLES:
        return True
    rows, width = index.shape
    pairs = rows * trial.pair_cycles(width)
    engine = rows * trial.building_cycles(width) / 4 + queries * (pairs + _list_cycles(k))
    return cycles / threads < _GRAPH_CYCLES + engine / Resources.current().threads


def _list_cycles(k: int) -> float:
    """To rescore one query's candidates and keep them in order."""
    return k * (200 + k / 2)


def _codes(rows: int, group: int) -> tuple[np.ndarray, np.ndarray]:
    """Labels and groups. The queries are one group and the gallery another, so all may pair."""
    return np.zeros(rows, np.int32), np.full(rows, group, np.int32)


def _in_query_order(best: TopK, rows: np.ndarray) -> Nearest:
    rdist, neighbor = np.empty_like(best.rdist), np.empty_like(best.neighbor)
    rdist[rows], neighbor[rows] = best.rdist, best.neighbor
    return rdist, neighbor
