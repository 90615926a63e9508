"""Folds, so that a transform which reads the labels never scores a row that it was fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from bregdask._errors import InputError, option
from bregdask._kernels.blocks import groups_in, keys_of, labels_in
from bregdask._kernels.filters import ALWAYS, BEFORE, NEVER, TIME
from bregdask._metrics.measure import Measure
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._preprocess.fitting import fit_transforms, fit_whitening
from bregdask._preprocess.transforms.transform import Transform, is_supervised
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import LabelledRows, Rows, chunked

FOLDS = 5
PAST = -1  # the fold of the rows that come before every block of time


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


def time_blocks(filters: np.ndarray, past: float) -> np.ndarray:
    """Each row's fold: `PAST` for that share of the earliest, and then up to five blocks in turn.

    Rows of one time stay together.
    """
    times = filters[:, TIME]
    ordered = np.sort(times)
    if ordered[0] == ordered[-1]:
        raise InputError(
            "Every row has the same time, so none can be scored from earlier ones. Give a finer "
            f"column to {option('time')}, or leave it out."
        )
    starts = ordered[(np.linspace(past, 1, FOLDS, endpoint=False) * len(times)).astype(int)]
    starts = np.unique(np.maximum(starts, ordered[ordered > ordered[0]][0]))
    return np.searchsorted(starts, times, "right") - 1


def fitted_on(folds: np.ndarray, fold: int) -> np.ndarray:
    """The rows whose labels may be read before those of a fold are scored."""
    return folds < fold if folds.min() == PAST else folds != fold


def from_before_blocks(filters: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The filters under which a row sees only those before its block, and the past sees none."""
    blocked, later = filters.copy(), folds != PAST
    starts = np.full(folds.max(initial=0) + 2, ALWAYS)  # each block's first time, if it has one
    np.minimum.at(starts, folds[later], filters[later, TIME].astype(starts.dtype))
    blocked[:, BEFORE] = np.where(later, starts[folds], NEVER)
    return blocked


class View(NamedTuple):
    """A fitted transform and measure, and the reference rows that they score; None for all."""

    transform: Transform | None
    measure: Measure
    scored: np.ndarray | None = None


class Fits:
    """Transforms, fitted in one pass to all the rows and, if they read `y`, without each fold.

    Where the folds are blocks of time, they are fitted without any later fold too.
    """

    def __init__(self, rows: Rows, y: np.ndarray, names: list[str], folds: np.ndarray) -> None:
        requests, self._folds = [(names, np.ones(len(rows), bool))], folds
        if supervised := list(filter(is_supervised, names)):
            requests += [(supervised, fitted_on(folds, fold)) for fold in range(folds.max() + 1)]
        self._whole, *self._without = fit_transforms(rows, y, requests) if names else [{}]
        self.whitening = cache(lambda transform: fit_whitening(replace(rows, transform=transform)))

    def whole(self, name: str, measure: Measure) -> View:
        return self._view(self._whole.get(name), measure, None)

    def folds(self, name: str, measure: Measure) -> list[View]:
        """Empty for a transform that needs none. The first lists the past too."""
        each = (
            (fits[name], np.maximum(self._folds, 0) == n)
            for n, fits in enumerate(self._without)
            if name in fits
        )
        return [self._view(transform, measure, np.flatnonzero(own)) for transform, own in each]

    def _view(self, transform: Transform | None, measure: Measure, rows: np.ndarray | None) -> View:
        return View(
            transform, measure.fit(self.whitening(transform)) if measure.fit else measure, rows
        )


def search_views(
    tag: str, views: Sequence[View], reference: LabelledRows, k: int, context: Context
) -> list[Found]:
    """For each view, the nearest of its scored rows outside their own groups."""
    parts = []
    for number, (transform, measure, scored) in enumerate(views):
        rows = reference.transformed(transform)
        queries = None if scored is None else rows.take(scored)
        parts.append(Index(measure, rows).query(queries, k, context, f"{tag}-{number}"))
    return parts


def in_reference_order(parts: Sequence[Found], views: Sequence[View]) -> Found:
    """What each view found for its rows, as one result."""
    if len(parts) == 1:
        return parts[0]
    scored = [np.asarray(view.scored) for view in views]
    chunks = chunked(0, sum(map(len, scored)), len(parts) * max(map(len, parts[0].chunks)))
    # Each view's rows ascend, so its share of a chunk is a range of them.
    shares = [[range(*np.searchsorted(rows, [c.start, c.stop])) for c in chunks] for rows in scored]
    cut = [p.take(np.arange(len(r)), own) for p, r, own in zip(parts, scored, shares, strict=True)]
    blocks = []
    for number in range(len(chunks)):
        order = np.concatenate([r[own[number]] for r, own in zip(scored, shares, strict=True)])
        work = partial(_merged, np.argsort(order))
        blocks.append(task("merge-folds", work, *(each.blocks[number] for each in cut)))
    return Found(blocks, chunks, parts[0].k)


def _merged(order: np.ndarray, *blocks: Arrays) -> Arrays:
    return {name: np.concatenate([block[name] for block in blocks])[order] for name in blocks[0]}
