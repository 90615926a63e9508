"""Folds, so that a transform which reads the labels never scores a row that it was fitted on."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.blocks import groups_in, keys_of, labels_in
from bregdask._metrics.measure import Measure
from bregdask._neighbors.brute.nearest import Found, find_neighbours
from bregdask._neighbors.search import LabelledRows
from bregdask._preprocess.transforms.transform import Transform
from bregdask._tasks.context import Context
from bregdask._tasks.rows import concatenated, spans, task

FOLDS = 5


def assign_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold. Groups stay whole, and each class is spread as evenly as they allow.

    The groups are put in order of their commonest class and then of size, and dealt out in turn.
    With fewer than five groups there are as many folds as groups.
    """
    keys, counts = np.unique(keys_of(groups, labels), return_counts=True)
    keys = keys[np.lexsort((-counts, groups_in(keys)))]
    present, first = np.unique(groups_in(keys), return_index=True)
    chance = np.random.default_rng(seed).random(len(present))
    order = np.lexsort((chance, -np.bincount(groups)[present], labels_in(keys[first])))
    folds = np.empty(present[-1] + 1, np.int8)
    folds[present[order]] = np.arange(len(present)) % FOLDS
    return folds[groups]


class View(NamedTuple):
    """A fitted transform and measure, and the gallery rows that they score; None for all."""

    transform: Transform | None
    measure: Measure
    scored: np.ndarray | None = None


def search_views(
    tag: str, views: Sequence[View], reference: LabelledRows, k: int, context: Context
) -> list[Found]:
    """For each view, the nearest of its scored rows outside their own groups."""
    parts = []
    for number, (transform, measure, scored) in enumerate(views):
        rows = reference.transformed(transform)
        queries = None if scored is None else rows.take(scored)
        parts.append(find_neighbours(f"{tag}-{number}", measure, rows, queries, k, context))
    return parts


def in_reference_order(parts: Sequence[Found], views: Sequence[View]) -> Found:
    """What each view found for its rows, as one result."""
    if len(parts) == 1:
        return parts[0]
    scored = [np.asarray(view.scored) for view in views]
    runs = spans(0, sum(map(len, scored)), len(parts) * int(parts[0].ties.chunksize[0]))
    pieces: list[list[Any]] = [[] for _ in Found._fields]
    for run in runs:  # Each view's rows ascend, so its share of a run is one slice.
        shares = [slice(*np.searchsorted(rows, [run.start, run.stop])) for rows in scored]
        order = np.argsort(np.concatenate([r[s] for r, s in zip(scored, shares, strict=True)]))
        for own, arrays in zip(pieces, zip(*parts, strict=True), strict=True):
            slices = (array[share] for array, share in zip(arrays, shares, strict=True))
            own.append(task("merge-folds", partial(_merged, order), *slices))
    each = zip(pieces, parts[0], strict=True)
    return Found(*(concatenated(own, runs, like.shape[1:], like.dtype) for own, like in each))


def _merged(order: np.ndarray, *slices: np.ndarray) -> np.ndarray:
    return np.concatenate(slices)[order]
