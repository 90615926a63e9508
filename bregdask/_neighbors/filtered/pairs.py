"""The pairs that reach a threshold, part by part. That threshold makes periods needless."""

from copy import copy
from functools import partial
from typing import Any

import numpy as np

from bregdask._neighbors.filtered.in_task import pairs_here
from bregdask._neighbors.filtered.parts import Part
from bregdask._neighbors.filtered.sides import clear, sides_by_value
from bregdask._neighbors.memory import Mapped
from bregdask._neighbors.pairs import Parts, Wanted, by_left_row, saved_round
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import shared, task
from bregdask._tasks.rows import chunked
from bregdask._tasks.shuffle import split


def pairs_by_parts(search: Search, plan: Plan, wanted: Wanted) -> Parts:
    size, found, tasks = plan.block_rows, [], []
    starts = range(0, search.asked, size)  # of the chunks
    work = partial(_in_task, copy(wanted), plan.mutual, starts)
    for number, sides in enumerate(sides_by_value(search, size)):
        if sides.size <= size:
            tasks.append(sides.in_one_task(search.measure, work))
            continue
        pairs, rows = sides.on_its_own(search, str(number)).pairs(wanted), shared(sides.part)
        placing = partial(task, "renumber", partial(_placed, starts), rows)
        found += [placing(block) for chunk in pairs for block, _ in chunk]

    def search_the_small() -> None:
        for chunk in chunked(0, len(tasks), 4 * plan.threads):
            search.context.monitor.progress(chunk.start, len(tasks))
            name = f"{search.tag}-part-round-{chunk.start}-{chunk.stop}"
            saved = saved_round(search, wanted, name, tasks[chunk.start : chunk.stop])
            found.extend(block for block, count in saved if count)

    if tasks:
        search.run(search_the_small)
    parts = by_left_row(search, wanted, found)
    clear(search)
    return parts


def _in_task(
    wanted: Wanted,
    mutual: bool,
    starts: range,
    part: Part,
    reference: Mapped,
    queries: Mapped | None,
) -> Arrays:
    batches = pairs_here(wanted.measure.metric, reference, queries, wanted.limit, part)
    return _by_chunk(wanted.kept(batches, mutual), starts)


def _placed(starts: range, part: tuple[np.ndarray, np.ndarray], block: Any) -> Arrays:
    pairs = fetch(block)
    left, right = part[1][pairs["left"]], part[0][pairs["right"]]
    return _by_chunk({"left": left, "right": right, "score": pairs["score"]}, starts)


def _by_chunk(pairs: Arrays, starts: range) -> Arrays:
    return split(range(len(starts)), pairs | {"key": pairs["left"] // starts.step})
