"""Leave-one-out neighbour lists under a pipeline's views, handed to a function where they lie."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._metrics.measure import Measure
from bregdask._model.heads import Neighbors
from bregdask._model.target import Target
from bregdask._monitor import Monitor
from bregdask._neighbors.index import Index
from bregdask._neighbors.strategy import choose
from bregdask._neighbors.ties import last_ties
from bregdask._protocols.folds import View, search_views
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import LabelledRows, Rows, read

_IN_A_TASK = "memory-brute"


class Lists(NamedTuple):
    """The neighbours of some training rows."""

    rows: np.ndarray
    rdist: np.ndarray
    nearest: Neighbors


class Request(NamedTuple):
    """`work` turns lists, the target and the units into arrays. `join` makes one result of many."""

    tag: str
    views: list[View]
    depth: int
    work: Callable[[Lists, Any, np.ndarray], Arrays]
    join: Callable[[Sequence[Arrays]], Arrays]
    places: int  # that vote, and so are shared by the rows that tie for them


class Searcher:
    """Answers requests about one training set. Each answer is a checkpoint, so a rerun skips it."""

    def __init__(
        self, training: LabelledRows, target: Target, units: np.ndarray, context: Context
    ) -> None:
        self._training, self._monitor = training, context.monitor
        self._context = replace(context, monitor=Monitor())  # The caller names the stages.
        self._codes = target.codes
        self._shared = shared((target, units, training.codes()[1:]))

    def answers(self, name: str, requests: Sequence[Request]) -> Iterator[Arrays]:
        checkpoints = self._context.checkpoints
        if all(map(self._fits_one_task, requests)):
            source = self._training.rows.source(range(len(self._training)))
            rows = task("read-rows", read, source)
            tasks = [task("search", partial(_in_one_task, r), rows, self._shared) for r in requests]
            saved = checkpoints.load(name) or checkpoints.save(name, tasks)
            for request in requests:
                self._context.note(request.views[0].measure.name, _IN_A_TASK)
            yield from compute(*(task("fetch", fetch, handle) for handle in saved))
            return
        for number, request in enumerate(requests):
            self._monitor.progress(number, len(requests))
            own = f"{name}-{number}"
            saved = checkpoints.load(own) or checkpoints.save(own, [self._in_blocks(request)])
            yield compute(task("fetch", fetch, saved[0]))[0]

    def forget(self, request: Request) -> None:
        """Let go of a request's lists. Until then, a request with the same tag reuses them."""
        for number in range(len(request.views)):
            self._context.checkpoints.discard(f"{request.tag}-{number}-found")

    def _fits_one_task(self, request: Request) -> bool:
        if self._context.strategy != "auto":
            return False
        scored = [view.scored for view in request.views if view.scored is not None]
        shape = len(self._training), sum(map(len, scored)) or None
        index = Index(request.views[0].measure, self._training)
        search = index.search(None, request.depth, self._context, shape=shape, one_of_many=True)
        return choose(search, [_IN_A_TASK, "brute"])[0].name == _IN_A_TASK

    def _in_blocks(self, request: Request) -> Any:
        each = search_views(
            request.tag, request.views, self._training, request.depth, self._context
        )
        parts: list[Any] = []
        for view, found in zip(request.views, each, strict=True):
            rows, tag = self._training.transformed(view.transform), f"{request.tag}-{len(parts)}"
            scored = np.arange(len(rows)) if view.scored is None else view.scored
            search = Index(view.measure, rows), rows.take(scored), found
            last = last_ties(*search, request.places, self._codes, self._context, tag)
            for chunk, block in zip(found.chunks, found.blocks, strict=True):
                own = slice(chunk.start, chunk.stop)
                work = partial(
                    _answer,
                    request.work,
                    view.measure,
                    scored[own],
                    None if last is None else last[own],
                )
                parts.append(task("vote", work, block, self._shared))
        while len(parts) > 1:
            groups = (parts[start : start + 8] for start in range(0, len(parts), 8))
            parts = [task("join", request.join, group) for group in groups]
        return task("join", request.join, parts)


def _in_one_task(request: Request, x: np.ndarray, constants: Any) -> Arrays:
    target, _, codes = constants
    parts = []
    for transform, measure, scored in request.views:
        rows = Rows.of(x if transform is None else transform.apply(x))
        training = LabelledRows(rows, target.strata, *codes)
        queries = None if scored is None else training.take(scored)
        index, context = Index(measure, training), Context(strategy=_IN_A_TASK)
        found = index.query(queries, request.depth, context)
        last = last_ties(index, queries, found, request.places, target.codes, context, request.tag)
        own = rows.positions if scored is None else scored
        parts.append(_answer(request.work, measure, own, last, found.at_hand, constants))
    return request.join(parts)


def _answer(
    work: Callable[..., Arrays],
    measure: Measure,
    rows: np.ndarray,
    last: Any,
    block: Any,
    constants: Any,
) -> Arrays:
    found, (target, units, _) = fetch(block), constants
    return work(Lists(rows, found["rdist"], target.neighbors(measure, found, last)), target, units)
