"""A model's rows in cells, so that a few new rows read only the part of the gallery near them.

The cells are the leaves of a tree of planes. A row's own cell gives it a threshold, and the tree
then names every cell that may hold a row within it.
"""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bregdask._kernels.cells.tree import Tree, count_reaching, fit_tree, leaves_of
from bregdask._kernels.metrics import Metric
from bregdask._kernels.ties import round_all
from bregdask._metrics.measure import Measure
from bregdask._neighbors.index import BlockIndex, Nearest, in_cells, suits_cells
from bregdask._neighbors.pruned.partition import tree_of
from bregdask._preprocess.transforms.transform import Transform
from bregdask._store.store import MEMBER_ROWS
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.rows import Rows, concatenated, read, spans, task
from bregdask._tasks.shuffle import joined, plan_shuffle, shuffle

_FEWEST_ROWS = 2**15  # reading all of a smaller gallery takes no longer than opening its store
_CELL_ROWS, _MOST_CELLS = 256, 2**14
_SAMPLE_A_CELL, _SAMPLED_VALUES, _PROBES = 32, 2**23, 256
_WIDEST_REACH = 0.25  # the share of the cells that the average row may need
_BLOCK_VALUES = 2**23  # of one task while the rows are sorted
_MOST_QUERIES, _MOST_VALUES = 1024, 2**25  # for a search in this process
_VARIABLES = dict(
    zip(Tree._fields, ("split_origin", "split_direction", "split_cut", "split_cell"), strict=True)
)


def cell_variables(
    measure: Measure, rows: Rows, thresholds: np.ndarray, context: Context
) -> dict[str, Any]:
    """Nothing where cells would not pay. `thresholds` has a typical one for each row.

    Only a sample, and a number for each row, come together in one process.
    """
    suited = not rows.held_sparse and suits_cells(measure.metric, measure.width(rows.width))
    if len(rows) < _FEWEST_ROWS or not suited:
        return {}
    count = min(len(rows), _SAMPLED_VALUES // rows.width)
    cells = min(len(rows) // _CELL_ROWS, _MOST_CELLS, count // _SAMPLE_A_CELL)
    chosen = np.sort(np.random.default_rng(0).choice(len(rows), cells * _SAMPLE_A_CELL, False))
    sample = Rows(rows.variable, rows.positions[chosen], rows.transform)
    pieces = rows.pieces()
    edges = np.unique(np.searchsorted(chosen, [0, *(piece.stop for piece in pieces)]))
    vectors = sample.map("sample", measure.vectors, list(map(range, edges[:-1], edges[1:])))
    checkpoints = context.checkpoints
    fitting = partial(_fitted, measure.metric, cells, thresholds[chosen])
    (saved,) = checkpoints.load("model-tree") or checkpoints.save(
        "model-tree", [task("fit-tree", fitting, *vectors)]
    )
    arrays = task("fetch", fetch, saved).compute()
    if arrays["reach"][0] > _WIDEST_REACH:
        return {}
    found = checkpoints.load("model-cell-of-row") or checkpoints.save(
        "model-cell-of-row",
        [task("find-cells", partial(_cells_of, measure), saved, rows.source(p)) for p in pieces],
    )
    parts = dask.compute(*(task("fetch", fetch, each) for each in found))
    order = np.argsort(cell := np.concatenate([part["cell"] for part in parts]), kind="stable")
    return {name: arrays[field] for field, name in _VARIABLES.items()} | {
        "cell_size": np.bincount(cell, minlength=cells),
        "member_position": order,
        "member_features": _reordered(Rows(rows.variable, rows.positions), order, context),
    }


def _fitted(metric: Metric, cells: int, thresholds: np.ndarray, *pieces: np.ndarray) -> Arrays:
    order = np.random.default_rng(0).permutation(len(thresholds))
    sample = np.concatenate(pieces)[order]
    tree, probes = fit_tree(sample, cells), sample[:_PROBES]
    reached = _reached(metric, tree, probes, thresholds[order[:_PROBES]])
    shares = np.bincount(leaves_of(tree, sample), minlength=cells) / len(sample)
    return tree._asdict() | {"reach": np.array([(reached * shares).sum()])}


def _reached(metric: Metric, tree: Tree, vectors: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """For each cell, the share of the distinct vectors that may have a neighbour in it."""
    cells, rows = in_cells(metric, vectors, len(vectors), group=-1)
    widest = np.maximum.reduceat(thresholds[rows.rows], rows.starts[:-1])
    return count_reaching(tree, cells, round_all(widest)) / len(widest)


def _cells_of(measure: Measure, tree: Any, source: Any) -> Arrays:
    return {"cell": leaves_of(tree_of(tree), measure.vectors(read(source)))}


def _reordered(rows: Rows, order: np.ndarray, context: Context) -> da.Array:
    """The rows in this order, as a lazy array in the chunks that it is stored in."""
    size = MEMBER_ROWS * max(1, _BLOCK_VALUES // (MEMBER_ROWS * rows.width))
    runs, places = spans(0, len(rows), size), np.empty(len(rows), np.int32)
    places[order] = np.arange(len(rows))
    parts = [places[run.start : run.stop] for run in runs]
    counts = np.array([np.bincount(part // size, minlength=len(runs)) for part in parts])

    def keyed() -> list[Any]:
        tasks = [
            task("key-rows", partial(_keyed, part, size), rows.source(run))
            for part, run in zip(parts, runs, strict=True)
        ]
        return context.checkpoints.load("model-rows") or context.checkpoints.save(
            "model-rows", tasks
        )

    passes = plan_shuffle(counts, size)
    blocks = shuffle("model-cells", keyed, passes, lambda part: _in_place, context.checkpoints)
    context.checkpoints.discard("model-rows")
    columns = [task("member-features", _features, block) for block in blocks]
    whole = concatenated(columns, runs, (rows.width,), rows.variable.dtype)
    return whole.rechunk({0: MEMBER_ROWS}, method="tasks")


def _keyed(places: np.ndarray, size: int, source: Any) -> Arrays:
    return {"key": places // size, "place": places, "features": read(source)}


def _in_place(pieces: list[Arrays]) -> Arrays:
    arrays = joined(pieces)
    return {"features": arrays["features"][np.argsort(arrays["place"])]}


def _features(block: Any) -> np.ndarray:
    return fetch(block)["features"]


def has_cells(model: xr.Dataset) -> bool:
    """Cells are of no use to a model from which rows or variables have been dropped."""
    names = {"cell_size", "member_position", "member_features", "sorted_distance"}
    names.update(_VARIABLES.values())
    return names <= set(model.variables) and model.sizes["member"] == model.sizes["sample"]


def nearest_in_cells(
    model: xr.Dataset, measure: Measure, transform: Transform | None, queries: Rows, k: int
) -> Nearest | None:
    """None if the queries need so much of the gallery that the engine should search it."""
    if len(queries) > _MOST_QUERIES:
        return None
    tree = Tree(*(np.array(model[name].values, order="C") for name in _VARIABLES.values()))
    sizes = model["cell_size"].values
    starts, most = sizes.cumsum() - sizes, min(sizes.sum() // 2, _MOST_VALUES // queries.width)
    (vectors,) = dask.compute(*queries.map("map-rows", measure.vectors, [range(len(queries))]))

    def search(cells: np.ndarray) -> Nearest | None:
        if sizes[cells].sum() > most:
            return None
        members = np.concatenate([np.arange(starts[c], starts[c] + sizes[c]) for c in cells])
        positions, x = (
            model.variables[name][members].values for name in ("member_position", "member_features")
        )
        order = np.argsort(positions)  # Ties go to the earliest row.
        x = x[order] if transform is None else transform.apply(x[order])
        rdist, neighbor = BlockIndex(measure.metric, measure.vectors(x)).nearest(vectors, k)
        return rdist, positions[order][neighbor]

    # A cell with fewer than k rows is joined by those that follow it, or at the end precede it.
    first = np.minimum(starts[np.unique(leaves_of(tree, vectors))], sizes.sum() - k)
    low, high = (np.searchsorted(starts, at, "right") - 1 for at in (first, first + k - 1))
    own = np.unique(np.concatenate(list(map(np.arange, low, high + 1))))
    if (found := search(own)) is None:
        return None
    reached = np.flatnonzero(_reached(measure.metric, tree, vectors, found[0][:, -1]))
    return found if np.isin(reached, own).all() else search(reached)
