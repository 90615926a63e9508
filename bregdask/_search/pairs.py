"""Every pair whose score reaches a threshold, round by round, with a checkpoint after each."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from bregdask._errors import InputError, format_size
from bregdask._kernels.blocks import Block
from bregdask._kernels.close import pairs_within
from bregdask._measures.measure import Measure
from bregdask._search.checkpoints import Arrays, Handle, fetch
from bregdask._search.context import Context
from bregdask._search.plan import Meeting
from bregdask._search.rows import task
from bregdask._search.search import LabelledRows, Search

_COLUMNS = {"left": np.int64, "right": np.int64, "score": np.float64}
_CHUNK = 2**20


def find_pairs(
    measure: Measure,
    gallery: LabelledRows,
    queries: LabelledRows | None,
    threshold: float,
    max_pairs: int,
    context: Context,
) -> dict[str, Any]:
    """Lazy `left`, `right` and `score`, ordered by left and then right."""
    search = Search("pairs", measure, gallery, queries, context)
    plan, checkpoints = search.plan, context.checkpoints
    query_blocks, gallery_blocks = search.blocks()
    # What was found and how much, by the block that holds its left rows.
    parts: list[list[tuple[Handle, int]]] = [[] for _ in query_blocks]

    def ordered(meeting: Meeting) -> Meeting:
        return Meeting(min(meeting[:2]), max(meeting[:2]), True) if meeting.mutual else meeting

    def meet(meeting: Meeting, room: int) -> Any:
        q, g, mutual = meeting
        firsts = plan.query_blocks[q].start, plan.gallery_blocks[g].start
        work = partial(_meet, measure, threshold, room, max_pairs, *firsts)
        return task("meet", work, query_blocks[q], None if mutual and q == g else gallery_blocks[g])

    def rounds() -> None:
        total = pairs = 0
        # A few meetings at a time, since each may find nearly all the pairs that there is room for.
        few = 4 * plan.threads
        steps = (each[at : at + few] for each in plan.rounds() for at in range(0, len(each), few))
        for number, listed in enumerate(steps, 1):
            meetings, name = list(map(ordered, listed)), f"pairs-round-{number}"
            found = checkpoints.load(name) or checkpoints.save(
                name, [meet(meeting, max_pairs - total) for meeting in meetings]
            )
            counts = dask.compute(*(task("count", _count, block) for block in found))
            total += sum(counts)
            if total > max_pairs:
                raise _too_many(threshold, max_pairs)
            for meeting, block, count in zip(meetings, found, counts, strict=True):
                parts[meeting.query] += [(block, count)] if count else []
            pairs += sum(map(plan.pairs_in, meetings))
            context.monitor.progress(pairs, plan.pairs)

    search.run(rounds)
    joined = [
        (task("sort-pairs", _join, *(block for block, _ in part)), sum(n for _, n in part))
        for part in parts
        if part
    ]
    if not joined:
        return {name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}
    return {
        name: da.concatenate(
            [da.from_delayed(block[name], (count,), dtype) for block, count in joined]
        ).rechunk(_CHUNK, method="tasks")
        for name, dtype in _COLUMNS.items()
    }


def _too_many(threshold: float, max_pairs: int) -> InputError:
    return InputError(
        f"More than {max_pairs:,} pairs ({format_size(24 * max_pairs)}) reach the threshold "
        f"{threshold:g}. Tighten it, remove repeated rows, or raise --max-pairs."
    )


def _meet(
    measure: Measure,
    threshold: float,
    room: int,
    max_pairs: int,
    query_first: int,
    gallery_first: int,
    query: Any,
    gallery: Any,
) -> Arrays:
    a = Block.from_arrays(fetch(query))
    b = None if gallery is None else Block.from_arrays(fetch(gallery))
    found = [{name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}]
    for i, j, separations in pairs_within(measure.metric, a, b, measure.limit(threshold)):
        i, j = (np.minimum(i, j), np.maximum(i, j)) if b is None else (i, j)
        scores = measure.scores(separations)
        close = measure.reaches(scores, threshold)
        left, right = i[close] + query_first, j[close] + gallery_first
        found.append({"left": left, "right": right, "score": scores[close]})
        if (room := room - len(left)) < 0:
            raise _too_many(threshold, max_pairs)
    return _join(*found)


def _count(block: Any) -> int:
    return len(fetch(block)["score"])


def _join(*blocks: Any) -> Arrays:
    parts = list(map(fetch, blocks))
    joined = {name: np.concatenate([part[name] for part in parts]) for name in _COLUMNS}
    order = np.argsort(joined["left"] << 32 | joined["right"])
    return {name: column[order] for name, column in joined.items()}
