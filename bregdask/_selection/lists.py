"""Leave-one-out neighbour lists under a pipeline's views, handed to a function where they lie."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._metrics.measure import Measure
from bregdask._model.heads import Head, Neighbors
from bregdask._model.target import Target, Votes
from bregdask._monitor import Monitor
from bregdask._neighbors.index import Index
from bregdask._neighbors.strategy import choose
from bregdask._neighbors.ties import last_ties
from bregdask._neighbors.together import together
from bregdask._preprocess.transforms.transform import kernel_of
from bregdask._protocols.folds import View, search_views
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import LabelledRows, Rows, read

_IN_A_TASK = "memory-brute"


class Lists(NamedTuple):
    """The neighbours of some training rows."""

    rows: np.ndarray
    rdist: np.ndarray  # under the first member
    members: list[Neighbors]

    @property
    def nearest(self) -> Neighbors:
        return self.members[0]

    def votes(self, blend: Sequence[tuple[Head, float]]) -> Votes:
        """Given each member's head and weight."""
        return Votes.of([(*own, each) for own, each in zip(blend, self.members, strict=True)])


class Request(NamedTuple):
    """`work` turns lists, the target and the units into arrays. `join` makes one result of many."""

    views: dict[str, list[View]]  # of each member, by a tag. They all have the same folds.
    depth: int
    work: Callable[[Lists, Any, np.ndarray], Arrays]
    join: Callable[[Sequence[Arrays]], Arrays]
    places: int  # that vote, and so are shared by the rows that tie for them
    points: bool = False  # whether `work` needs the neighbours' vectors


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
            tasks = []
            for request in requests:
                folds, bare = (
                    list(zip(*request.views.values(), strict=True)),
                    request._replace(views={}),
                )
                self._context.note(folds[0][0].measure.name, _IN_A_TASK)
                works = (partial(_in_one_task, bare, views) for views in folds)
                parts = [task("search", work, rows, self._shared) for work in works]
                tasks.append(task("join", request.join, parts))
            saved = checkpoints.load(name) or checkpoints.save(name, tasks)
            yield from compute(*(task("fetch", fetch, handle) for handle in saved))
            return
        for number, request in enumerate(requests):
            self._monitor.progress(number, len(requests))
            own = f"{name}-{number}"
            saved = checkpoints.load(own) or checkpoints.save(own, [self._in_blocks(request)])
            yield compute(task("fetch", fetch, saved[0]))[0]

    def forget(self, request: Request) -> None:
        """Let go of a request's lists. Until then, a request with the same tag reuses them."""
        for tag, views in request.views.items():
            for number in range(len(views)):
                self._context.checkpoints.discard(f"{tag}-{number}-found")

    def _fits_one_task(self, request: Request) -> bool:
        if self._context.strategy != "auto":
            return False
        views = next(iter(request.views.values()))
        scored = [view.scored for view in views if view.scored is not None]
        shape = len(self._training), sum(map(len, scored)) or None
        index = Index(views[0].measure, self._training)
        search = index.search(None, request.depth, self._context, shape=shape, one_of_many=True)
        return choose(search, [_IN_A_TASK, "brute"])[0].name == _IN_A_TASK

    def _in_blocks(self, request: Request) -> Any:
        searched = [
            zip(
                views,
                search_views(tag, views, self._training, request.depth, self._context),
                strict=True,
            )
            for tag, views in request.views.items()
        ]
        parts: list[Any] = []
        for fold, each in enumerate(zip(*searched, strict=True)):
            views, found = zip(*each, strict=True)
            scored = np.arange(len(self._training)) if views[0].scored is None else views[0].scored
            indexes = [Index(v.measure, self._training.transformed(v.transform)) for v in views]
            ties = [
                last_ties(
                    index,
                    index.reference.take(scored),
                    own,
                    request.places,
                    self._codes,
                    self._context,
                    f"{tag}-ties-{fold}",
                )
                for tag, index, own in zip(request.views, indexes, found, strict=True)
            ]
            cut = together(found, indexes if request.points else ())
            for chunk, *blocks in zip(cut[0].chunks, *(own.blocks for own in cut), strict=True):
                part = slice(chunk.start, chunk.stop)
                last = [None if own is None else own[part] for own in ties]
                work = partial(_answer, request.work, _distances(views), scored[part], last)
                parts.append(task("vote", work, self._shared, *blocks))
        while len(parts) > 1:
            groups = (parts[start : start + 8] for start in range(0, len(parts), 8))
            parts = [task("join", request.join, group) for group in groups]
        return task("join", request.join, parts)


def _distances(views: Sequence[View]) -> list[tuple[Measure, Any]]:
    return [(view.measure, kernel_of(view.transform, view.measure)) for view in views]


def _in_one_task(request: Request, views: Sequence[View], x: np.ndarray, constants: Any) -> Arrays:
    """One fold, under each member's view of it."""
    (target, _, codes), context = constants, Context(strategy=_IN_A_TASK)
    ties, blocks = [], []
    for transform, measure, scored in views:
        rows = Rows.of(x if transform is None else transform.apply(x))
        index = Index(measure, training := LabelledRows(rows, target.strata, *codes))
        queries = None if scored is None else training.take(scored)
        found = index.query(queries, request.depth, context)
        ties.append(last_ties(index, queries, found, request.places, target.codes, context, "ties"))
        blocks.append(together([found], [index] * request.points)[0].at_hand)
    own = np.arange(len(x)) if views[0].scored is None else views[0].scored
    return _answer(request.work, _distances(views), own, ties, constants, *blocks)


def _answer(
    work: Callable[..., Arrays],
    distances: list[tuple[Measure, Any]],
    rows: np.ndarray,
    ties: list[Any],
    constants: Any,
    *blocks: Any,
) -> Arrays:
    found, (target, units, _) = list(map(fetch, blocks)), constants
    each = zip(distances, found, ties, strict=True)
    members = [target.found_by(*distance, own, last) for distance, own, last in each]
    return work(Lists(rows, found[0]["rdist"], members), target, units)
