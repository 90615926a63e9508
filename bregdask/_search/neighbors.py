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
from bregdask._search.partition import Partition
from bregdask._search.plan import BlockPair
from bregdask._search.rows import concatenated, task
from bregdask._search.search import LabelledRows, Round, Search
from bregdask._search.skipping import nearest_by_cells

_FAN_IN = 4  # updates that one task merges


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
    partition, result = Partition.of(search), context.checkpoints.load(f"{tag}-found")
    if partition is None:
        return Found.of(result or _rounds(search, earlier), search.plan.query_blocks, k)
    result = result or nearest_by_cells(partition, earlier and partial(_start, search, earlier))
    return Found.of(result, partition.plan.query_blocks, k)


def _rounds(search: Search, earlier: Earlier | None) -> list[Handle]:
    """Each query block's final state. Only the latest round's states are kept."""
    checkpoints, prefix, blocks = (
        search.context.checkpoints,
        f"{search.tag}-round-",
        search.blocks(),
    )
    saved = (name.removeprefix(prefix) for name in checkpoints.names() if name.startswith(prefix))
    finished = max(map(int, saved), default=0)
    states = list(
        checkpoints.load(f"{prefix}{finished}")
        or map(partial(_start, search, earlier), search.plan.query_blocks)
    )

    def advance(step: Round) -> None:
        name = f"{search.tag}-found" if step.last else f"{prefix}{step.number}"
        states[:] = checkpoints.save(name, _round(search, step.pairs, *blocks, states))
        checkpoints.discard(f"{prefix}{step.number - 1}")

    search.run(advance, finished=finished)
    return states


def _start(search: Search, earlier: Earlier | None, span: range) -> Handle:
    if earlier is None or span.start >= search.plan.old_queries:
        return partial(_blank, len(span), search.plan.k)
    stored = {str(name): v[span.start : span.stop] for name, v in earlier.found.variables.items()}
    return partial(_restore, stored)


def _round(
    search: Search,
    pairs: list[BlockPair],
    queries: list[Handle],
    gallery: list[Handle],
    states: list[Handle],
) -> list[Delayed]:
    """Each query block's state after these pairs of blocks."""
    plan = search.plan
    updates: list[list[Any]] = [[] for _ in states]
    for q, g, mutual in pairs:
        runs = plan.query_blocks[q], plan.gallery_blocks[g]
        inputs: list[Handle | None] = [queries[q], states[q]]
        if not (mutual and q == g):
            inputs += [gallery[g], states[g] if mutual else None]
        found = task("search", partial(_search, search.measure.metric, *runs), *inputs)
        updates[q].append(found[0])
        if mutual and q != g:
            updates[g].append(found[1])
    merged: list[Any] = []
    for state, waiting in zip(states, updates, strict=True):
        for start in range(0, max(len(waiting), 1), _FAN_IN):
            state = task("merge", _merge, state, *waiting[start : start + _FAN_IN])
        merged.append(state)
    return merged


def _search(
    metric: Metric,
    query_run: range,
    gallery_run: range,
    query: Any,
    state: Any,
    gallery: Any = None,
    gallery_state: Any = None,
) -> list[Update]:
    """An update for each state that is given."""

    def operand(block: Any, run: range, state: Any) -> Operand:
        best = None if state is None else TopK(**fetch(state))
        return Operand(Block.from_arrays(fetch(block)), run, best)

    b = None if gallery is None else operand(gallery, gallery_run, gallery_state)
    return search_pair(metric, operand(query, query_run, state), b)


def _merge(state: Any, *updates: Update) -> Arrays:
    best = TopK(**fetch(state))
    if updates:
        best = TopK(*(array.copy() for array in best))
    for update in updates:
        update.merge_into(best)
    return best._asdict()


def _blank(rows: int, k: int) -> Arrays:
    return TopK.empty(rows, k)._asdict()


def _restore(stored: dict[str, xr.Variable]) -> Arrays:
    arrays = {name: variable.values for name, variable in stored.items()}
    arrays.setdefault("ties_correct", np.zeros_like(arrays["ties"]))
    return {name: a.astype(np.int32) if a.dtype.kind == "i" else a for name, a in arrays.items()}


def _column(name: str, dtype: type, block: Arrays) -> np.ndarray:
    return block[name].astype(dtype, copy=False)
