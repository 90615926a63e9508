"""The k nearest of every query, from blocks of nearby rows.

Each block of queries first searches the reference rows in its own leaf. Its thresholds then say
which other leaves it can reach, and only those blocks are scheduled or read. A task keeps its
queries' neighbours while it goes through many reference blocks, so there is nothing to merge.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.cells.cells import CellBlock
from bregdask._kernels.cells.search import improve
from bregdask._kernels.cells.tree import count_reaching, reaching
from bregdask._kernels.topk import TopK, thresholds_of
from bregdask._neighbors.found import in_source_order
from bregdask._neighbors.pruned.partition import Block, Partition, tree_of
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import bundled, for_each, task
from bregdask._tasks.shuffle import plan_shuffle, shuffle, split


def nearest_by_cells(partition: Partition) -> list[Handle]:
    """The final state of each chunk of queries."""
    search, plan = partition.search, partition.plan
    # Only this list refers to the cells, so that they can go before the lists are copied.
    sides = [*partition.blocks(search.earlier and partial(search.earlier.start, k=plan.k))]

    def work() -> list[Handle]:
        passes = plan_shuffle(np.array([block.counts for block in sides[0]]), plan.block_rows)
        lists = _lists(partition, *sides)
        if not search.context.stored:  # Else a run that resumes would look for them.
            sides.clear()
            partition.clear()
        name, checkpoints = f"{search.tag}-found", search.context.checkpoints
        return shuffle(name, lambda: lists, passes, lambda _: in_source_order, checkpoints)

    found = search.run(work)
    partition.clear()
    return found


def _lists(partition: Partition, queries: list[Block], reference: list[Block]) -> list[Handle]:
    """The final state of each block of queries, split by the chunks that its rows came from."""
    search, plan = partition.search, partition.plan
    homes, are_old = (np.array(each) for each in list(zip(*reference, strict=True))[1:3])
    handles = [block.handle for block in reference]
    every = bundled(handles) if search.context.stored else None

    def searched(
        number: int, state: Any, chosen: np.ndarray, finish: Callable[..., Arrays]
    ) -> Delayed:
        """`chosen` are the numbers of reference blocks."""
        own = queries[number]
        groups = partition.in_groups(chosen[~(are_old[chosen] & own.old)])
        for group in groups:
            places = group if every is not None else np.arange(len(group))
            is_own = (group == number) & (queries is reference)
            steps = np.column_stack([homes[group], np.where(is_own, -1, places)]).astype(np.int32)
            work = partial(_search, plan.k, steps, finish if group is groups[-1] else None)
            blocks = every if every is not None else [handles[n] for n in group]
            state = task("search", work, partition.tree, own.handle, state, blocks)
        return state

    def near(number: int) -> Delayed:
        return searched(number, None, np.flatnonzero(homes == queries[number].leaf), _with_needs)

    states = search.in_batches("near", len(queries), near)
    needs = cache(partial(for_each, "needs", _needs, [[state] for state in states]))
    starts = np.array([chunk.start for chunk in plan.query_blocks])

    def far(number: int) -> Delayed:
        counts = needs()[number][homes] * (homes != queries[number].leaf)
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return searched(number, states[number], order, partial(_by_chunk, starts))

    return search.in_batches("far", len(queries), far)


def _search(
    k: int,
    steps: np.ndarray,
    finish: Callable[..., Arrays] | None,
    tree_arrays: Any,
    query: Any,
    state: Any,
    reference: Sequence[Any],
) -> Arrays:
    """A step is a leaf, and the place in `reference` of a block of it, or -1 for the queries'."""
    arrays, tree = fetch(query), tree_of(tree_arrays)
    queries, start = CellBlock.from_arrays(arrays), arrays if state is None else fetch(state)
    if "neighbor" in start:
        best = TopK(*(start[name].copy() for name in TopK._fields))
    else:
        best = TopK.empty(len(queries.source_rows.rows), k)
    thresholds = thresholds_of(best, queries.source_rows)
    for leaf, place in steps.tolist():
        own = reaching(tree, leaf, queries.cells, thresholds)
        if (wanted := own >= 0).any():  # Else the thresholds have fallen since it was listed.
            block = queries if place < 0 else CellBlock.from_arrays(fetch(reference[place]))
            improve(queries, block, best, own)
            np.copyto(thresholds, own, where=wanted)
    lists = best._asdict()
    return lists if finish is None else finish(lists, tree, queries, thresholds)


def _with_needs(lists: Arrays, tree: Any, queries: CellBlock, thresholds: np.ndarray) -> Arrays:
    return lists | {"needs": count_reaching(tree, queries.cells, thresholds)}


def _needs(state: Any) -> np.ndarray:
    return fetch(state, "needs")["needs"].copy()


def _by_chunk(starts: np.ndarray, lists: Arrays, tree: Any, queries: CellBlock, _: Any) -> Arrays:
    positions = queries.source_rows.rows
    key = np.searchsorted(starts, positions, "right").astype(np.int32) - 1
    return split(range(len(starts)), lists | {"positions": positions, "key": key})
