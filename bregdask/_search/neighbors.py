"""The k nearest of every query, round by round, with a checkpoint after each."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import Operand, Update, search_pair
from bregdask._kernels.topk import TopK
from bregdask._measures.measure import Measure
from bregdask._search.checkpoints import Arrays, Handle, fetch
from bregdask._search.context import Context
from bregdask._search.plan import Meeting
from bregdask._search.rows import concatenated, task
from bregdask._search.search import LabelledRows, Search

_FAN_IN = 4  # branches that one task merges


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
            columns = [task(name, partial(_column, name, dtype), block) for block in loaded]
            return concatenated(columns, runs, rest, dtype)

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
    gallery: LabelledRows,
    queries: LabelledRows | None,
    k: int,
    context: Context,
    earlier: Earlier | None = None,
) -> Found:
    old = (0, 0) if earlier is None else (earlier.found.sizes["sample"], earlier.gallery)
    search = Search(tag, measure, gallery, queries, context, k=k, old=old)
    result = context.checkpoints.load(f"{tag}-found")
    if result is None:
        result = search.run(partial(_rounds, search, *search.blocks(), earlier))
    return Found.of(result, search.plan.query_blocks, k)


def _rounds(
    search: Search, queries: list[Handle], gallery: list[Handle], earlier: Earlier | None
) -> list[Handle]:
    plan, checkpoints, monitor = search.plan, search.context.checkpoints, search.context.monitor
    prefix = f"{search.tag}-round-"
    kept = [
        int(name.removeprefix(prefix)) for name in checkpoints.names() if name.startswith(prefix)
    ]
    finished, pairs = max(kept, default=0), 0
    states = checkpoints.load(f"{prefix}{finished}") or _start(search, earlier)
    rounds = plan.rounds()
    meetings, number = next(rounds, []), 1
    while True:
        following = next(rounds, None)
        if number > finished:
            monitor.progress(pairs, plan.pairs)
            merged = _round(search, meetings, queries, gallery, states)
            name = f"{search.tag}-found" if following is None else f"{prefix}{number}"
            states = checkpoints.save(name, merged)
            checkpoints.discard(f"{prefix}{number - 1}")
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
                str(name): v[span.start : span.stop] for name, v in earlier.found.variables.items()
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
        inputs: list[Handle | None] = [queries[q], states[q]]
        if not (mutual and q == g):
            inputs += [gallery[g], states[g] if mutual else None]
        found = task("meet", partial(_meet, search.measure.metric, *runs), *inputs)
        news[q].append(found[0])
        if mutual and q != g:
            news[g].append(found[1])
    merged: list[Any] = []
    for state, branches in zip(states, news, strict=True):
        for start in range(0, max(len(branches), 1), _FAN_IN):
            state = task("merge", _merge, state, *branches[start : start + _FAN_IN])
        merged.append(state)
    return merged


def _meet(
    metric: Metric,
    query_run: range,
    gallery_run: range,
    query: Any,
    state: Any,
    gallery: Any = None,
    gallery_state: Any = None,
) -> list[Update]:
    """A branch of each state that is given."""

    def party(block: Any, run: range, state: Any) -> Operand:
        best = None if state is None else TopK(**fetch(state))
        return Operand(Block.from_arrays(fetch(block)), run, best)

    b = None if gallery is None else party(gallery, gallery_run, gallery_state)
    return search_pair(metric, party(query, query_run, state), b)


def _merge(state: Any, *branches: Update) -> Arrays:
    best = TopK(**fetch(state))
    if branches:
        best = TopK(*(array.copy() for array in best))
    for branch in branches:
        branch.merge_into(best)
    return best._asdict()


def _blank(rows: int, k: int) -> Arrays:
    return TopK.empty(rows, k)._asdict()


def _restore(stored: dict[str, xr.Variable]) -> Arrays:
    arrays = {name: variable.values for name, variable in stored.items()}
    arrays.setdefault("ties_correct", np.zeros_like(arrays["ties"]))
    return {name: a.astype(np.int32) if a.dtype.kind == "i" else a for name, a in arrays.items()}


def _column(name: str, dtype: type, block: Arrays) -> np.ndarray:
    return block[name].astype(dtype, copy=False)
