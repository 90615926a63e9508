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
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.shuffle import plan_shuffle, shuffle


def nearest_by_cells(partition: Partition) -> list[Handle]:
    """The final state of each chunk of queries."""
    search, plan, checkpoints = (
        partition.search,
        partition.plan,
        partition.search.context.checkpoints,
    )
    queries, reference = partition.blocks(
        search.earlier and partial(search.earlier.start, k=plan.k)
    )
    by_leaf: dict[int, list[Block]] = {}
    for block in reference:
        by_leaf.setdefault(block.leaf, []).append(block)

    def searched(
        number: int, state: Any, leaves: Sequence[int], finish: Callable[..., Arrays]
    ) -> Delayed:
        own = queries[number]
        blocks = [b for leaf in leaves for b in by_leaf.get(leaf, []) if not (own.old and b.old)]
        groups = partition.in_groups(blocks)
        for group in groups:
            work = partial(
                _search, plan.k, [b.leaf for b in group], finish if group is groups[-1] else None
            )
            state = task(
                "search", work, partition.tree, own.handle, state, *(b.handle for b in group)
            )
        return state

    def near(number: int) -> Delayed:
        return searched(number, None, [queries[number].leaf], _with_needs)

    def work() -> list[Handle]:
        states = search.in_batches("near", len(queries), near)
        counting = partial(partition.summaries, "needs", _needs, states)
        needs = cache(lambda: np.concatenate(compute(*counting())))
        starts = np.array([chunk.start for chunk in plan.query_blocks])

        def far(number: int) -> Delayed:
            counts = needs()[number]
            order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()
            leaves = [leaf for leaf in order if leaf != queries[number].leaf]
            return searched(number, states[number], leaves, partial(_with_keys, starts))

        passes = plan_shuffle(np.array([block.counts for block in queries]), plan.block_rows)
        blocks = partial(search.in_batches, "far", len(queries), far)
        return shuffle(
            f"{search.tag}-found", blocks, passes, lambda part: in_source_order, checkpoints
        )

    found = search.run(work)
    partition.clear()
    return found


def _search(
    k: int,
    leaves: list[int],
    finish: Callable[..., Arrays] | None,
    tree_arrays: Any,
    query: Any,
    state: Any,
    *reference: Any,
) -> Arrays:
    arrays, tree = fetch(query), tree_of(tree_arrays)
    queries, start = CellBlock.from_arrays(arrays), arrays if state is None else fetch(state)
    if "neighbor" in start:
        best = TopK(*(start[name].copy() for name in TopK._fields))
    else:
        best = TopK.empty(len(queries.source_rows.rows), k)
    thresholds = thresholds_of(best, queries.source_rows)
    for leaf, block in zip(leaves, reference, strict=True):
        own = reaching(tree, leaf, queries.cells, thresholds)
        if (wanted := own >= 0).any():  # Else the thresholds have fallen since it was listed.
            improve(
                queries,
                queries if block is query else CellBlock.from_arrays(fetch(block)),
                best,
                own,
            )
            np.copyto(thresholds, own, where=wanted)
    return best._asdict() | ({} if finish is None else finish(tree, queries, thresholds))


def _with_needs(tree: Any, queries: CellBlock, thresholds: np.ndarray) -> Arrays:
    return {"needs": count_reaching(tree, queries.cells, thresholds)}


def _needs(state: Any) -> np.ndarray:
    return fetch(state)["needs"].copy()


def _with_keys(starts: np.ndarray, tree: Any, queries: CellBlock, thresholds: np.ndarray) -> Arrays:
    positions = queries.source_rows.rows
    return {
        "positions": positions,
        "key": np.searchsorted(starts, positions, "right").astype(np.int32) - 1,
    }
