"""Each sample's nearest rows or class means under each measure, as a result's variables."""

from functools import cache, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._metrics.measure import Measure
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._neighbors.means import ClassMeans
from bregdask._preprocess.transforms.transform import Transform
from bregdask._protocols.folds import View, in_reference_order, search_views
from bregdask._protocols.incremental import earlier_neighbours
from bregdask._protocols.prepare import Prepared
from bregdask._tasks.context import Context
from bregdask._tasks.rows import chunked

Variables = dict[str, Any]


def nearest_rows(
    prepared: Prepared,
    k: int,
    context: Context,
    labels: list[np.ndarray] | None = None,
    previous: xr.Dataset | None = None,
    obstacle: str | None = None,
    depth: int = 0,
    name: str = "measure",
) -> tuple[list[Variables], dict[str, Any]]:
    """Each measure's variables, and the attributes that let a later run build on them.

    `obstacle` is a reason why this run can neither build on `previous` nor be built on. With a
    `depth` above k, the lists are that long where there are rows enough.
    """
    depth = min(max(k, depth), require_rows(k, len(prepared.reference), prepared.queries is None))
    if prepared.transform is not None:
        obstacle = "a transform is fitted to the data"
    elif depth > k:
        obstacle = "it needs more neighbours than a result stores"
    elif context.recall < 1:
        obstacle = "its recall is below 1"
    earlier, basis = earlier_neighbours(prepared, k, previous, context, obstacle)
    reference, queries = prepared.labelled_rows(labels)

    def found(number: int, measure: Measure) -> Found:
        tag, old = f"{name}-{number}", earlier.get(measure.name)
        if prepared.views:
            views = prepared.views[number]
            return in_reference_order(search_views(tag, views, reference, depth, context), views)
        return Index(measure, reference).query(queries, depth, context, tag, old)

    return [variables_of(m, found(n, m)) for n, m in enumerate(prepared.measures)], basis


def require_rows(k: int, reference: int, leave_one_out: bool) -> int:
    """The most neighbours that a query can have, which must be k or more."""
    most = reference - leave_one_out
    if most == 0:
        raise InputError("There is only one row, so it has no neighbour. Give more rows.")
    if k > most:
        others = "other rows" if leave_one_out else "rows in the reference set"
        raise InputError(
            f"k is {k:,}, but there are only {most:,} {others}. Give {option('k', most)} or less."
        )
    return most


def nearest_means(
    prepared: Prepared,
    k: int,
    context: Context,
    labels: list[np.ndarray],
    previous: xr.Dataset | None,
) -> tuple[list[Variables], np.ndarray]:
    """Each measure's variables, and the class of each mean."""
    earlier_neighbours(prepared, k, previous, context, "class means are fitted to the data")
    reference, queries = prepared.labelled_rows(labels)
    present = np.unique(reference.labels)
    if k > len(present):
        raise InputError(
            f"k is {k:,}, but there are only {len(present):,} class means. "
            f"Give {option('k', len(present))} or less."
        )

    @cache
    def means(transform: Transform | None) -> ClassMeans:
        work = partial(
            ClassMeans, reference.transformed(transform), queries, grouped=prepared.grouped
        )
        return context.monitor.stage("average the classes", work)

    def found(number: int, measure: Measure) -> Found:
        views = prepared.views[number] if prepared.views else [View(prepared.transform, measure)]
        parts = []
        for fold, (transform, fitted, scored) in enumerate(views):
            every = means(transform).nearest(f"measure-{number}-{fold}", fitted, k, context)
            size = len(every.chunks[0])
            parts.append(
                every if scored is None else every.take(scored, chunked(0, len(scored), size))
            )
        return in_reference_order(parts, views)

    return [variables_of(m, found(n, m)) for n, m in enumerate(prepared.measures)], present


def stacked(each: list[Variables]) -> Variables:
    """The measures' variables along a new first axis. Their blocks may differ in size."""
    return {
        name: da.stack([one[name].rechunk(first.chunks, method="tasks") for one in each])
        if isinstance(first, da.Array)
        else np.array([one[name] for one in each])
        for name, first in each[0].items()
    }


def variables_of(measure: Measure, found: Found) -> Variables:
    variables = found.variables()
    rdist, work = variables["separation"], partial(ranked_scores, measure)
    score = rdist.map_blocks(work, name=f"score-{rdist.name}", meta=np.empty((0, 0)))
    return variables | {"score": score, "higher_is_closer": measure.higher_is_closer}


def ranked_scores(measure: Measure, rdists: np.ndarray) -> np.ndarray:
    """Tied rows differ in their last bits, which must not make the scores look out of order."""
    scores, flat, k = measure.scores(rdists), rdists.ravel(), rdists.shape[1]
    falls = flat[1:] < flat[:-1]
    falls[k - 1 :: k] = False  # from one row to the next
    rows = np.unique(np.flatnonzero(falls) // k)
    scores[rows] = measure.scores(np.maximum.accumulate(rdists[rows], axis=1))
    return scores
