"""The k nearest of every query, round by round, with a checkpoint after each."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from bregdask._engine.context import Context
from bregdask._engine.plan import Meeting
from bregdask._engine.rows import reduce_in_order, task
from bregdask._engine.search import Members, Search
from bregdask._engine.shelf import Arrays, Handle, fetch
from bregdask._kernels.best import NOBODY, Best, absorb, ranked, unranked
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import Party, meet
from bregdask._measures.measure import Measure

log = logging.getLogger("bregdask")


class Found(NamedTuple):
    """Lazy arrays, nearest first, named as in the schema."""

    separation: da.Array
    neighbor: da.Array
    ties: da.Array
    ties_correct: da.Array

    @classmethod
    def of(cls, blocks: Sequence[Handle], runs: Sequence[range], k: int) -> "Found":
        """From one block of these four arrays for each run of queries."""
        loaded = [task("neighbours", fetch, block) for block in blocks]

        def joined(name: str, dtype: type, *rest: int) -> da.Array:
            parts = zip(loaded, runs, strict=True)
            return da.concatenate(
                [da.from_delayed(part[name], (len(run), *rest), dtype) for part, run in parts]
            )

        return cls(
            joined("separation", np.float64, k),
            joined("neighbor", np.int64, k),
            joined("ties", np.int64),
            joined("ties_correct", np.int64),
        )


class Earlier(NamedTuple):
    """What the first queries found among the first `gallery` rows, in a stored result."""

    found: xr.Dataset
    gallery: int


def find_neighbours(
    tag: str,
    measure: Measure,
    gallery: Members,
    queries: Members | None,
    k: int,
    context: Context,
    earlier: Earlier | None = None,
) -> Found:
    old = (0, 0) if earlier is None else (earlier.found.sizes["sample"], earlier.gallery)
    search = Search(tag, measure, gallery, queries, context, k=k, old=old)
    result = context.shelf.recall(f"{tag}-found")
    if result is None:
        result = search.run(partial(_rounds, search, *search.blocks(), earlier))
    return Found.of(result, search.plan.query_blocks, k)


def _rounds(
    search: Search, queries: list[Handle], gallery: list[Handle], earlier: Earlier | None
) -> list[Handle]:
    plan, shelf, monitor = search.plan, search.context.shelf, search.context.monitor
    prefix = f"{search.tag}-round-"
    kept = [int(name.removeprefix(prefix)) for name in shelf.names() if name.startswith(prefix)]
    finished, pairs = max(kept, default=0), 0
    states = shelf.recall(f"{prefix}{finished}") or _start(search, earlier)
    rounds = plan.rounds()
    meetings, number = next(rounds, []), 1
    while True:
        following = next(rounds, None)
        if number > finished:
            monitor.progress(pairs, plan.pairs)
            merged = _round(search, meetings, queries, gallery, states)
            if following is None:
                states = shelf.keep(f"{search.tag}-found", [task("rank", _rank, m) for m in merged])
            else:
                states = shelf.keep(f"{prefix}{number}", merged)
            shelf.discard(f"{prefix}{number - 1}")
            log.debug("Finished round %d of the search with %s.", number, search.measure.name)
        if following is None:
            monitor.progress(plan.pairs, plan.pairs)
            return states
        pairs += sum(map(plan.pairs_in, meetings))
        meetings, number = following, number + 1


def _start(search: Search, earlier: Earlier | None) -> list[Handle]:
    states: list[Handle] = []
    for span in search.plan.query_blocks:
        if earlier is not None and span.start < search.plan.old_queries:
            stored = {
                name: v[span.start : span.stop] for name, v in earlier.found.variables.items()
            }
            states.append(partial(_restore, stored))
        else:
            states.append(partial(_blank, len(span), search.plan.k))
    return states


def _round(
    search: Search,
    meetings: list[Meeting],
    queries: list[Handle],
    gallery: list[Handle],
    states: list[Handle],
) -> list[Delayed]:
    """Each query block's state after these meetings."""
    plan = search.plan
    news: list[list[Any]] = [[] for _ in states]
    for q, g, mutual in meetings:
        runs = plan.query_blocks[q], plan.gallery_blocks[g]
        inputs = [queries[q], states[q]]
        if not (mutual and q == g):
            inputs += [gallery[g], states[g] if mutual else None]
        found = task("meet", partial(_meet, search.measure.metric, *runs), *inputs)
        news[q].append(found[0])
        if mutual and q != g:
            news[g].append(found[1])
    return [
        reduce_in_order("merge", _merge, [state, *new]) if new else task("carry", fetch, state)
        for state, new in zip(states, news, strict=True)
    ]


def _meet(
    metric: Metric,
    query_run: range,
    gallery_run: range,
    query: Any,
    state: Any,
    gallery: Any = None,
    gallery_state: Any = None,
) -> list[Arrays]:
    """For each block that has a state, what this meeting adds to it. The inputs stay as they are."""

    def party(block: Any, run: range, state: Any) -> Party:
        best = None if state is None else Best(**_writable(fetch(state))).branch()
        return Party(Block(**_writable(fetch(block))), run.start, best)

    a = party(query, query_run, state)
    b = None if gallery is None else party(gallery, gallery_run, gallery_state)
    meet(metric, a, b)
    news = []
    for side, run in ((a, gallery_run), (b, query_run)):
        if side is not None and side.best is not None:
            new = Best.empty(*side.best.separation.shape)
            absorb(new, side.best, run.start, run.stop)
            news.append(new._asdict())
    return news


def _writable(arrays: Arrays) -> Arrays:
    """Numba would compile each kernel again for arrays that arrived read-only."""
    return {name: np.require(array, requirements="CW") for name, array in arrays.items()}


def _merge(state: Any, new: Arrays) -> Arrays:
    best = Best(**{name: array.copy() for name, array in fetch(state).items()})
    absorb(best, Best(**_writable(new)), 0, NOBODY)
    return best._asdict()


def _blank(rows: int, k: int) -> Arrays:
    return Best.empty(rows, k)._asdict()


def _restore(stored: dict[str, xr.Variable]) -> Arrays:
    arrays = {name: variable.values for name, variable in stored.items()}
    arrays.setdefault("ties_correct", np.zeros_like(arrays["ties"]))
    return unranked(**arrays)._asdict()


def _rank(state: Arrays) -> Arrays:
    best = Best(**state)
    separation, neighbor = ranked(best)
    counts = best.ties.astype(np.int64), best.ties_correct.astype(np.int64)
    return dict(zip(Found._fields, (separation, neighbor, *counts), strict=True))
