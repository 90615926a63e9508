"""Stored rows in cells, so that a few queries read only the part of a store that is near them.

The cells are the leaves of a tree of planes. A query's own cell gives it a threshold, and the tree
then names every cell that may hold a row within it.
"""

import logging
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import dask.array as da
import numpy as np

from bregdask._errors import InputError
from bregdask._kernels.blocks import make_block
from bregdask._kernels.cells.cells import make_cells
from bregdask._kernels.cells.tree import Tree, count_reaching, fit_tree, leaves_of
from bregdask._kernels.metrics import Metric
from bregdask._kernels.ties import round_all
from bregdask._kernels.topk import TopK
from bregdask._metrics.measure import Measure
from bregdask._neighbors.costs import Cost
from bregdask._neighbors.found import Found
from bregdask._neighbors.memory import nearest_among
from bregdask._neighbors.pruned.partition import obstacle_to_cells, tree_of
from bregdask._neighbors.strategy import Strategy
from bregdask._store.store import INDEX_ROWS
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.rows import LabelledRows, Rows, chunked, concatenated, read
from bregdask._tasks.shuffle import joined, plan_shuffle, shuffle, split

log = logging.getLogger("bregdask")

_FEWEST_ROWS = 2**15  # reading all of fewer takes no longer than opening their store
_CELL_ROWS, _MOST_CELLS = 256, 2**14
_SAMPLE_A_CELL, _SAMPLED_VALUES, _PROBES, _PROBE_K = 32, 2**23, 256, 5
_WIDEST_REACH = 0.25  # the share of the rows that the average query may need
_BLOCK_VALUES = 2**23  # of one task while the rows are sorted
_MOST_QUERIES, _MOST_VALUES = 1024, 2**25  # for a search in this process
_TREE = [f"index_{field}" for field in Tree._fields]


class StoredCells(Strategy):
    """Only the cells of the model's index that lie near the queries are read."""

    def offers(self) -> bool:
        return bool(self.search.saved) and self.search.asked <= _MOST_QUERIES

    def obstacle(self) -> str | None:
        saved, queries = self.search.saved, self.search.queries
        if not saved:
            return "it needs the index that tune stores with a large model"
        barred = queries is None or queries.groups.max() >= 0 or queries.is_filtered
        return "it leaves out no rows" if barred else None

    def cost(self, budget: float) -> Cost | None:
        """This is only known once the queries have searched their own cells."""
        search, rows = self.search, self.search.shape[0]
        named = search.context.strategy != "auto"
        most = (
            rows
            if named
            else min(rows // 2, _MOST_VALUES // search.reference.rows.variable.shape[1])
        )
        try:
            self._best, read_rows = self._searched(most)
        except InputError as error:
            if named:
                raise
            log.warning("Searching without the model's index. %s", error.marked)
            return None
        # That has done the work, so nothing else can be quicker.
        return None if self._best is None else Cost(0, pairs=read_rows * search.asked)

    def nearest(self) -> Found:
        assert self._best is not None
        return Found.of(self._best)

    def _searched(self, most: int) -> tuple[TopK | None, int]:
        """The lists, unless they need over `most` rows; and how many they need."""
        saved, k, sizes = self.search.saved, self.search.k, self._sizes
        tree = Tree(*(np.array(saved[name].values, order="C") for name in _TREE))
        starts, metric = sizes.cumsum() - sizes, self.search.measure.metric
        own = np.unique(leaves_of(tree, metric.cell_points(self._vectors).points))
        # A cell with fewer than k rows is joined by those that follow it, or at the end precede it.
        first = np.minimum(starts[own], sizes.sum() - k)
        low, high = (np.searchsorted(starts, at, "right") - 1 for at in (first, first + k - 1))
        cells = np.unique(np.concatenate(list(map(np.arange, low, high + 1))))
        if sizes[cells].sum() > most:
            return None, 0
        best = self._among(cells)
        reached = np.flatnonzero(_reached(metric, tree, self._vectors, best.rdist[:, -1]))
        if np.isin(reached, cells).all():
            return best, sizes[cells].sum()
        return self._among(reached) if sizes[reached].sum() <= most else None, sizes[reached].sum()

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.search.saved["index_size"].values

    @cached_property
    def _vectors(self) -> np.ndarray:
        assert self.search.queries is not None
        return self.search.measure.vectors(self.search.queries.rows.load())

    def _among(self, cells: np.ndarray) -> TopK:
        search, ends, queries = self.search, self._sizes.cumsum(), self.search.queries
        assert queries is not None
        members = np.concatenate([np.arange(ends[c] - self._sizes[c], ends[c]) for c in cells])
        x = Rows(search.saved["index_features"], members).load()
        positions = search.saved["index_position"][members].values
        order = np.argsort(positions)  # Ties go to the earliest row.
        rows, x = search.reference.take(positions[order]), x[order]
        search.cache[StoredCells] = positions[order], x
        x = x if rows.rows.transform is None else rows.rows.transform.apply(x)
        block = make_block(search.measure.vectors(x), rows.labels, rows.groups)
        asked = make_block(self._vectors, queries.labels.copy(), queries.groups.copy())
        best = nearest_among(search.measure.metric, asked, block, search.k)
        return best._replace(neighbor=positions[order][best.neighbor])


def variables(
    measure: Measure,
    reference: LabelledRows,
    rdists: Callable[[LabelledRows, int], np.ndarray],
    context: Context,
) -> dict[str, Any]:
    """Those of `INDEX`, or none if cells would not pay. `rdists` gives some rows' k nearest.

    Only a sample, and a number for each row, come together in one process.
    """
    rows, checkpoints = reference.rows, context.checkpoints
    unsuited = rows.held_sparse or obstacle_to_cells(measure.metric, measure.width(rows.width))
    named = context.strategy == "stored-cells"
    if len(rows) < (2 * _CELL_ROWS if named else _FEWEST_ROWS) or unsuited:
        return {}
    cells = min(
        len(rows) // _CELL_ROWS, _MOST_CELLS, _SAMPLED_VALUES // rows.width // _SAMPLE_A_CELL
    )
    drawn = np.random.default_rng(0).choice(len(rows), cells * _SAMPLE_A_CELL, False)
    chosen, probes, chunks = np.sort(drawn), np.sort(drawn[:_PROBES]), rows.chunks()
    thresholds = rdists(reference.take(probes), _PROBE_K)[:, -1]

    def work() -> dict[str, Any]:
        edges = np.unique(np.searchsorted(chosen, [0, *(chunk.stop for chunk in chunks)]))
        parts = list(map(range, edges[:-1], edges[1:]))
        vectors = reference.take(chosen).rows.map("sample", measure.vectors, parts)
        fitting = partial(
            _fitted, measure.metric, cells, np.searchsorted(chosen, probes), thresholds
        )
        (saved,) = checkpoints.load("index-tree") or checkpoints.save(
            "index-tree", [task("fit-tree", fitting, *vectors)]
        )
        (tree,) = compute(task("fetch", fetch, saved))
        if tree["reach"][0] > _WIDEST_REACH and not named:
            return {}
        found = checkpoints.load("index-cell-of-row") or checkpoints.save(
            "index-cell-of-row",
            [
                task("find-cells", partial(_cells_of, measure), saved, rows.source(c))
                for c in chunks
            ],
        )
        each = compute(*(task("fetch", fetch, block) for block in found))
        order = np.argsort(cell := np.concatenate([part["cell"] for part in each]), kind="stable")
        return {f"index_{field}": tree[field] for field in Tree._fields} | {
            "index_size": np.bincount(cell, minlength=cells),
            "index_position": order,
            "index_features": _reordered(Rows(rows.variable, rows.positions), order, context),
        }

    return context.monitor.stage("sort the model into cells", work)


def _fitted(
    metric: Metric, cells: int, probes: np.ndarray, thresholds: np.ndarray, *chunks: np.ndarray
) -> Arrays:
    sample = np.concatenate(chunks)
    points = metric.cell_points(sample).points
    tree = fit_tree(np.random.default_rng(0).permutation(points), cells)
    reached = _reached(metric, tree, sample[probes], thresholds)
    shares = np.bincount(leaves_of(tree, points), minlength=cells) / len(sample)
    return tree._asdict() | {"reach": np.array([(reached * shares).sum()])}


def _reached(metric: Metric, tree: Tree, vectors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each cell, the share of the distinct vectors that may have a neighbour in it."""
    codes = np.zeros(len(vectors), np.int32)
    cells, rows = make_cells(metric, vectors, codes, codes, len(vectors))
    widest = np.maximum.reduceat(thresholds[rows.rows], rows.starts[:-1])
    return count_reaching(tree, cells, round_all(widest)) / len(widest)


def _cells_of(measure: Measure, tree: Any, source: Any) -> Arrays:
    points = measure.metric.cell_points(measure.vectors(read(source))).points
    return {"cell": leaves_of(tree_of(tree), points)}


def _reordered(rows: Rows, order: np.ndarray, context: Context) -> da.Array:
    """The rows in this order, as a lazy array in the chunks that it is stored in."""
    size = INDEX_ROWS * max(1, _BLOCK_VALUES // (INDEX_ROWS * rows.width))
    chunks, places = chunked(0, len(rows), size), np.empty(len(rows), np.int32)
    places[order] = np.arange(len(rows))
    parts = [places[chunk.start : chunk.stop] for chunk in chunks]
    counts = np.array([np.bincount(part // size, minlength=len(chunks)) for part in parts])

    def keyed() -> list[Any]:
        tasks = [
            task("key-rows", partial(_keyed, part, size, len(chunks)), rows.source(chunk))
            for part, chunk in zip(parts, chunks, strict=True)
        ]
        return context.checkpoints.load("index-rows") or context.checkpoints.save(
            "index-rows", tasks
        )

    passes = plan_shuffle(counts, size)
    blocks = shuffle("index-cells", keyed, passes, lambda part: _in_place, context.checkpoints)
    context.checkpoints.discard("index-rows")
    columns = [task("index-features", _features, block) for block in blocks]
    whole = concatenated(columns, chunks, (rows.width,), rows.variable.dtype)
    return whole.rechunk({0: INDEX_ROWS}, method="tasks")


def _keyed(places: np.ndarray, size: int, keys: int, source: Any) -> Arrays:
    return split(range(keys), {"key": places // size, "place": places, "features": read(source)})


def _in_place(chunks: list[Arrays]) -> Arrays:
    arrays = joined(chunks)
    return {"features": arrays["features"][np.argsort(arrays["place"])]}


def _features(block: Any) -> np.ndarray:
    return fetch(block)["features"]
