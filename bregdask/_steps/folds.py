"""Folds, so that a transform which reads the labels never scores a row that it was fitted on."""

from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np

from bregdask._measures.measure import Measure
from bregdask._search.context import Context
from bregdask._search.neighbors import Found, find_neighbours
from bregdask._search.search import LabelledRows
from bregdask._transforms.transform import Transform

FOLDS = 5


def assign_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's fold. Groups stay whole, and each class is spread as evenly as they allow.

    The groups are put in order of their commonest class and then of size, and dealt out in turn.
    With fewer than five groups there are as many folds as groups.
    """
    keys, counts = np.unique(groups.astype(np.int64) << 32 | labels, return_counts=True)
    keys = keys[np.lexsort((-counts, keys >> 32))]
    present, first = np.unique(keys >> 32, return_index=True)
    chance = np.random.default_rng(seed).random(len(present))
    order = np.lexsort((chance, -np.bincount(groups)[present], keys[first] & 0xFFFFFFFF))
    folds = np.empty(present[-1] + 1, np.int8)
    folds[present[order]] = np.arange(len(present)) % FOLDS
    return folds[groups]


class View(NamedTuple):
    """A fitted transform and measure, and the gallery rows that they score; None for all."""

    transform: Transform | None
    measure: Measure
    scored: np.ndarray | None = None


def search_views(
    tag: str, views: Sequence[View], gallery: LabelledRows, k: int, context: Context
) -> list[Found]:
    """For each view, the nearest of its scored rows outside their own groups."""
    parts = []
    for number, (transform, measure, scored) in enumerate(views):
        rows = gallery.transformed(transform)
        queries = None if scored is None else rows.take(scored)
        parts.append(find_neighbours(f"{tag}-{number}", measure, rows, queries, k, context))
    return parts


def in_gallery_order(parts: Sequence[Found], views: Sequence[View]) -> Found:
    """What each view found for its rows, as one result."""
    if len(parts) == 1:
        return parts[0]
    order = np.argsort(np.concatenate([view.scored for view in views]))
    size = len(parts) * int(parts[0].ties.chunksize[0])
    runs = [order[start : start + size].tolist() for start in range(0, len(order), size)]
    return Found(
        *(da.concatenate(arrays).shuffle(runs, axis=0) for arrays in zip(*parts, strict=True))
    )
