"""The rows of each part, which lie all over the source, and the two ways to search them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from bregdask._metrics.measure import Measure
from bregdask._neighbors.filtered.parts import Part, by_value
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import Strategy, started
from bregdask._tasks.checkpoints import Arrays, Checkpoints, fetch
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import LabelledRows, Rows, chunked, concatenated, read
from bregdask._tasks.shuffle import joined, plan_shuffle, shuffle, split

_MOST_PASSES = 8  # over the source. For more parts, it is read once and shuffled


class Sides(NamedTuple):
    """A part, and its rows. Without `queries`, they search themselves."""

    part: Part
    reference: LabelledRows
    queries: LabelledRows | None

    @property
    def size(self) -> int:
        return max(map(len, self.part))

    def in_one_task(self, measure: Measure, work: Callable[..., Arrays]) -> Delayed:
        """`work` gets the part, and the vectors and codes of each side."""
        sides = [side for side in (self.reference, self.queries) if side is not None]
        mapping = partial(_with_vectors, measure, work, self.part, [side.codes() for side in sides])
        return task("search", mapping, *(side.rows.source(range(len(side))) for side in sides))

    def on_its_own(self, whole: Search, name: str) -> Strategy:
        """Whichever strategy is cheapest for these rows."""
        rows: dict[str, Any] = {"reference": self.reference, "queries": self.queries}
        rows |= {"shape": (0, None), "layout": None, "cache": {}, "saved": {}}
        return started(replace(whole, tag=f"{whole.tag}-part-{name}", is_part=True, **rows))


def _with_vectors(
    measure: Measure, work: Callable[..., Arrays], part: Part, codes: list[tuple], *sources: Any
) -> Arrays:
    each = zip(sources, codes, strict=True)
    reference, *queries = ((measure.vectors(read(source)), *own) for source, own in each)
    return work(part, reference, queries[0] if queries else None)


def sides_by_value(search: Search, size: int) -> Iterator[Sides]:
    """A part has up to `size` rows, unless they have one value."""
    reference, queries = search.sides
    parts = by_value(reference.filters, queries.filters if queries else None, size)

    def rows_of(side: LabelledRows, name: str) -> Iterator[LabelledRows]:
        chosen, tag = [getattr(part, name) for part in parts], f"{search.tag}-part-{name}"
        each = _gathered(side.rows, chosen, size, tag, search.context.checkpoints)
        for own, rows in zip(chosen, each, strict=True):
            yield LabelledRows(rows, *(codes.take(own, axis=0) for codes in side.codes()))

    asked = rows_of(queries, "queries") if queries else [None] * len(parts)
    return map(Sides, parts, rows_of(reference, "reference"), asked)


def clear(search: Search) -> None:
    """Let go of the parts' checkpoints."""
    for name in search.context.checkpoints.names():
        if name.startswith(f"{search.tag}-part-"):
            search.context.checkpoints.discard(name)


def _gathered(
    rows: Rows, parts: Sequence[np.ndarray], size: int, name: str, checkpoints: Checkpoints
) -> list[Rows]:
    if len(parts) <= _MOST_PASSES or rows.held_sparse:
        return list(map(rows.take, parts))
    keys = np.full(len(rows), -1, np.int32)
    for number, part in enumerate(parts):
        keys[part] = number
    plain, keys = Rows(rows.variable, rows.positions[keys >= 0]), keys[keys >= 0]
    chunks = chunked(0, len(keys), size)
    own = [keys[chunk.start : chunk.stop] for chunk in chunks]
    counts = np.array([np.bincount(each, minlength=len(parts)) for each in own])

    def first() -> list[Any]:
        each = zip(own, map(plain.source, chunks), strict=True)
        blocks = [
            task("read-rows", partial(_keyed, len(parts), key), source) for key, source in each
        ]
        return checkpoints.load(f"{name}-pass-0") or checkpoints.save(f"{name}-pass-0", blocks)

    passes = plan_shuffle(counts, size)
    blocks: list[list[Delayed]] = [[] for _ in parts]
    lengths: list[list[range]] = [[] for _ in parts]
    shuffled = shuffle(name, first, passes, lambda _: joined, checkpoints)
    for block, ((key,), sources, _) in zip(shuffled, passes[-1], strict=True):
        blocks[key].append(task("read-rows", _rows, block))
        lengths[key].append(range(counts[sources, key].sum()))
    joining = partial(concatenated, rest=(plain.width,), dtype=rows.variable.dtype)
    form: dict[str, Any] = {"transform": rows.transform, "sparse": rows.sparse}
    return [replace(Rows.of(x), **form) for x in map(joining, blocks, lengths)]


def _keyed(parts: int, key: np.ndarray, source: Any) -> Arrays:
    return split(range(parts), {"key": key, "rows": read(source)})


def _rows(block: Any) -> np.ndarray:
    return fetch(block)["rows"]
