"""The pairs that reach a threshold, from the blocks of cells that are near enough to hold one."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bregdask._kernels.cells.cells import CellBlock
from bregdask._kernels.cells.tree import count_reaching, reaching
from bregdask._kernels.close import Pairs, pairs_in_cells
from bregdask._neighbors.pairs import Parts, Wanted, by_left_row, saved_round
from bregdask._neighbors.pruned.partition import Partition, tree_of
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.rows import chunked
from bregdask._tasks.shuffle import split


def pairs_by_cells(partition: Partition, wanted: Wanted) -> Parts:
    search, plan, (queries, reference) = partition.search, partition.plan, partition.blocks()
    starts = np.array([chunk.start for chunk in plan.query_blocks])

    def searched(number: int, others: list[int]) -> Any:
        leaves = [reference[other].leaf for other in others]
        blocks = (None if plan.mutual and o == number else reference[o].handle for o in others)
        work = partial(_in_cells, copy(wanted), plan.mutual, starts, leaves)
        return task("search", work, partition.tree, queries[number].handle, *blocks)

    def work() -> Parts:
        reach = partial(_reached, wanted.limit)
        needs = compute(*(task("needs", reach, partition.tree, b.handle) for b in queries))
        steps = []
        for number, counts in enumerate(needs):
            later = range(number if plan.mutual else 0, len(reference))
            others = [other for other in later if counts[reference[other].leaf]]
            steps += [(number, group) for group in partition.in_groups(others) if group]
        found = []
        for chunk in chunked(0, len(steps), 4 * plan.threads):
            search.context.monitor.progress(chunk.start, len(steps))
            tasks = [searched(*steps[step]) for step in chunk]
            saved = saved_round(search, wanted, f"{search.tag}-round-{chunk.start}", tasks)
            found += [block for block, count in saved if count]
        return by_left_row(search, wanted, found)

    return search.run(work)


def _reached(limit: float, tree: Any, query: Any) -> np.ndarray:
    cells = CellBlock.from_arrays(fetch(query)).cells
    return count_reaching(tree_of(tree), cells, np.full(len(cells.vectors), limit))


def _in_cells(
    wanted: Wanted,
    mutual: bool,
    starts: np.ndarray,
    leaves: list[int],
    tree: Any,
    query: Any,
    *reference: Any,
) -> Arrays:
    a, planes = CellBlock.from_arrays(fetch(query)), tree_of(tree)

    def batches(leaf: int, block: Any) -> Iterator[Pairs]:
        thresholds = reaching(planes, leaf, a.cells, np.full(len(a.cells.vectors), wanted.limit))
        return pairs_in_cells(
            a, None if block is None else CellBlock.from_arrays(fetch(block)), thresholds
        )

    found = wanted.kept(chain.from_iterable(map(batches, leaves, reference)), mutual)
    key = np.searchsorted(starts, found["left"], "right") - 1
    return split(range(len(starts)), found | {"key": key})
