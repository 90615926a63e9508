"""Every pair whose score reaches a threshold, round by round, with a checkpoint after each."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.blocks import Block
from bregdask._kernels.close import pairs_within
from bregdask._measures.measure import Measure
from bregdask._search.checkpoints import Arrays, Handle, fetch
from bregdask._search.context import Context
from bregdask._search.plan import BlockPair
from bregdask._search.rows import task
from bregdask._search.search import LabelledRows, Round, Search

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
    total = 0

    def searched(pair: BlockPair, room: int) -> Any:
        firsts = plan.query_blocks[pair.query].start, plan.gallery_blocks[pair.gallery].start
        work = partial(_search, measure, threshold, room, max_pairs, *firsts)
        other = None if pair.alone else gallery_blocks[pair.gallery]
        return task("search", work, query_blocks[pair.query], other)

    def advance(step: Round) -> None:
        nonlocal total
        pairs = [BlockPair(min(p[:2]), max(p[:2]), True) if p.mutual else p for p in step.pairs]
        found = checkpoints.load(name := f"pairs-round-{step.number}") or checkpoints.save(
            name, [searched(pair, max_pairs - total) for pair in pairs]
        )
        counts = dask.compute(*(task("count", _count, block) for block in found))
        if (total := total + sum(counts)) > max_pairs:
            raise _too_many(threshold, max_pairs)
        for pair, block, count in zip(pairs, found, counts, strict=True):
            parts[pair.query] += [(block, count)] if count else []

    # A few tasks at a time, since each may find nearly all the pairs that there is room for.
    search.run(advance, most=4 * plan.threads)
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
        f"{threshold:g}. Tighten it, remove repeated rows, or raise {option('max_pairs')}."
    )


def _search(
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
