"""Leave-one-out neighbour lists under a pipeline's views, handed to a function where they lie."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np

from bregdask._kernels.blocks import make_block
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.votes import NONE
from bregdask._metrics.measure import Measure
from bregdask._monitor import Monitor
from bregdask._neighbors.search import LabelledRows
from bregdask._protocols.folds import View, search_views
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.rows import read, shared, task

# Up to these sizes a search is one task, since planning blocks would take longer than searching.
_MOST_VALUES, _MOST_PAIRS, _MOST_NEIGHBOURS = 2**21, 2**27, 2**20


class Lists(NamedTuple):
    """The neighbours of some gallery rows, as (row, rank)."""

    rows: np.ndarray
    neighbor: np.ndarray
    rdist: np.ndarray
    distance: np.ndarray
    neighbor_labels: np.ndarray  # the neighbours' classes


class Request(NamedTuple):
    """`work` turns lists and the constants into arrays, and `join` makes one such result of two."""

    tag: str
    views: list[View]
    depth: int
    work: Callable[[Lists, Any], Arrays]
    join: Callable[[Sequence[Arrays]], Arrays]


class Searcher:
    """Answers requests about one gallery. Each answer is a checkpoint, so a rerun skips it."""

    def __init__(self, reference: LabelledRows, constants: Any, context: Context) -> None:
        self.reference, self._monitor = reference, context.monitor
        self._context = replace(context, monitor=Monitor())  # The caller names the stages.
        self._shared = shared((reference.labels, reference.groups, constants))

    def answers(self, name: str, requests: Sequence[Request]) -> Iterator[Arrays]:
        checkpoints = self._context.checkpoints
        if all(map(self._fits_one_task, requests)):
            source = self.reference.rows.source(range(len(self.reference)))
            rows = task("read-rows", read, source)
            tasks = [task("search", partial(_in_one_task, r), rows, self._shared) for r in requests]
            saved = checkpoints.load(name) or checkpoints.save(name, tasks)
            yield from dask.compute(*(task("fetch", fetch, handle) for handle in saved))
            return
        for number, request in enumerate(requests):
            self._monitor.progress(number, len(requests))
            own = f"{name}-{number}"
            saved = checkpoints.load(own) or checkpoints.save(own, [self._in_blocks(request)])
            yield task("fetch", fetch, saved[0]).compute()

    def forget(self, request: Request) -> None:
        """Let go of a request's lists. Until then, a request with the same tag reuses them."""
        for number in range(len(request.views)):
            self._context.checkpoints.discard(f"{request.tag}-{number}-found")

    def _fits_one_task(self, request: Request) -> bool:
        rows, width = len(self.reference), self.reference.rows.width
        scored = sum(rows if view.scored is None else len(view.scored) for view in request.views)
        return (
            self._context.block_rows is None
            and not self.reference.rows.held_sparse
            and rows * width <= _MOST_VALUES
            and scored * rows <= _MOST_PAIRS
            and scored * request.depth <= _MOST_NEIGHBOURS
        )

    def _in_blocks(self, request: Request) -> Any:
        each = search_views(
            request.tag, request.views, self.reference, request.depth, self._context
        )
        parts = []
        for view, found in zip(request.views, each, strict=True):
            scored = np.arange(len(self.reference)) if view.scored is None else view.scored
            runs = np.split(scored, np.cumsum(found.ties.chunks[0])[:-1])
            blocks = (array.to_delayed(optimize_graph=False)[:, 0] for array in found[:2])
            for rows, rdist, neighbor in zip(runs, *blocks, strict=True):
                work = partial(_answer, request.work, view.measure, rows)
                parts.append(task("vote", work, neighbor, rdist, self._shared))
        while len(parts) > 1:
            groups = (parts[start : start + 8] for start in range(0, len(parts), 8))
            parts = [task("join", request.join, group) for group in groups]
        return task("join", request.join, parts)


def _in_one_task(request: Request, x: np.ndarray, constants: Any) -> Arrays:
    labels, groups, _ = constants
    parts = []
    for transform, measure, scored in request.views:
        vectors = measure.vectors(x if transform is None else transform.apply(x))
        reference = make_block(vectors, labels.copy(), groups.copy())
        if scored is None:
            scored, sides = np.arange(len(x)), (reference, None)
        else:
            sides = make_block(vectors[scored], labels[scored], groups[scored]), reference  # type: ignore[assignment]
        best = nearest_in_block(measure.metric, *sides, request.depth)
        parts.append(_answer(request.work, measure, scored, best.neighbor, best.rdist, constants))
    return request.join(parts)


def _answer(
    work: Callable[[Lists, Any], Arrays],
    measure: Measure,
    rows: np.ndarray,
    neighbor: np.ndarray,
    rdist: np.ndarray,
    constants: Any,
) -> Arrays:
    labels, _, own = constants
    neighbor_labels = np.where(neighbor < 0, NONE, labels[neighbor])
    return work(Lists(rows, neighbor, rdist, measure.distances(rdist), neighbor_labels), own)
