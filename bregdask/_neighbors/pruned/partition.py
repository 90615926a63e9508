"""The rows of a pruned search, sorted into blocks of nearby vectors, and each block into cells."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.cells.cells import WIDEST, cell_size, make_cells
from bregdask._kernels.cells.tree import Tree, leaves_of
from bregdask._kernels.metrics import Metric
from bregdask._metrics.measure import Measure
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.rows import LabelledRows, chunked, read
from bregdask._tasks.shuffle import Finish, Part, count_keys, joined, plan_shuffle, shuffle

_SMALLEST_CELL = 8
_HELD_BLOCKS = 8  # that Dask must bring to one task at once; a task reads stored ones one by one
T = TypeVar("T")


class Block(NamedTuple):
    """What the client knows of a block of cells."""

    handle: Handle
    leaf: int
    old: bool  # whether an earlier result covers its rows
    counts: np.ndarray  # its rows from each chunk of the source


def obstacle_to_cells(metric: Metric, width: int) -> str | None:
    if metric.cell_kind is None:
        return "cells need a distance that bounds the measure from below, and it has none"
    return f"cells take vectors of up to {WIDEST:,} values" if width > WIDEST else None


@dataclass(frozen=True)
class Partition:
    """A search whose blocks are the leaves of a tree. `plan` cuts the source into chunks."""

    search: Search
    plan: Plan
    tree: Handle

    def blocks(
        self, extra: Callable[[range], Handle] | None = None
    ) -> tuple[list[Block], list[Block]]:
        """The query blocks and the reference blocks. `extra` gives the queries more columns."""
        search, plan = self.search, self.plan
        own = extra if search.queries is None else None
        reference = self._cut(
            "reference", search.reference, plan.reference_blocks, plan.old_reference, own
        )
        if search.queries is None:
            return reference, reference
        return self._cut(
            "queries", search.queries, plan.query_blocks, plan.old_queries, extra
        ), reference

    def _cut(
        self,
        side: str,
        rows: LabelledRows,
        chunks: list[range],
        old: int,
        extra: Callable[[range], Handle] | None,
    ) -> list[Block]:
        """A row's key is twice its leaf, plus 1 if it is new, so no block mixes old and new."""
        search, plan, checkpoints = self.search, self.plan, self.search.context.checkpoints
        name, keys = f"{search.tag}-{side}", 2 * -(-plan.reference // plan.block_rows)

        def mapped() -> list[Handle]:
            def mapping(chunk: range) -> Delayed:
                codes = rows.codes(chunk)
                work = partial(_mapped, search.measure, chunk, chunk.start >= old, *codes)
                return task(
                    "map-rows", work, rows.rows.source(chunk), self.tree, extra and extra(chunk)
                )

            return checkpoints.load(f"{name}-mapped") or checkpoints.save(
                f"{name}-mapped", list(map(mapping, chunks))
            )

        def counted() -> np.ndarray:
            """The rows by (chunk, key). They are too many for the index of the checkpoints."""
            if (saved := checkpoints.load(f"{name}-counts")) is None:
                each = self.summaries("count", partial(count_keys, keys), mapped())
                saved = checkpoints.save(f"{name}-counts", [task("join", _stacked, each)])
            return compute(task("fetch", fetch, saved[0]))[0]["counts"]

        def finish(part: Part) -> Finish:
            # Fewer rows get smaller cells, which then cover no more space than the reference's.
            share = (len(rows) - old if part.keys.start % 2 else old) / plan.reference
            size = cell_size(plan.width, plan.k)
            size = int(np.clip(size * share, _SMALLEST_CELL, size))
            return partial(_as_cells, search.measure.metric, size)

        def work() -> list[Block]:
            counts = counted()
            passes = plan_shuffle(counts, plan.block_rows * 3 // 2)
            handles = shuffle(f"{name}-cells", mapped, passes, finish, checkpoints)
            checkpoints.discard(f"{name}-mapped")
            made = []
            for handle, ((key,), blocks, _) in zip(handles, passes[-1], strict=True):
                own = np.zeros_like(counts[:, key])
                own[blocks.start : blocks.stop] = counts[blocks.start : blocks.stop, key]
                made.append(Block(handle, key // 2, not key % 2, own))
            return made

        what = "queries" if side == "queries" else "reference set"
        return search.context.monitor.stage(
            f"sort the {what} into cells for {search.measure.name}", work
        )

    def in_groups(self, blocks: list[T]) -> list[list[T]]:
        """The reference blocks for each task of a query block, which has at least one."""
        size = max(len(blocks), 1) if self.search.context.stored else _HELD_BLOCKS
        return [blocks[start : start + size] for start in range(0, max(len(blocks), 1), size)]

    def summaries(
        self, name: str, summarise: Callable[[Any], Any], blocks: Sequence[Handle]
    ) -> list[Delayed]:
        """Tasks that each stack the small arrays of some consecutive blocks.

        One stored block takes little longer to summarise than to schedule, so a task has several.
        """
        size = max(math.isqrt(len(blocks)) // 2, 1) if self.search.context.stored else 1
        return [
            task(name, partial(_summarised, summarise), *blocks[chunk.start : chunk.stop])
            for chunk in chunked(0, len(blocks), size)
        ]

    def clear(self) -> None:
        """Let go of the checkpoints that the result no longer needs."""
        checkpoints, tag = self.search.context.checkpoints, self.search.tag
        for name in checkpoints.names():
            if name.startswith(
                tuple(f"{tag}-{part}-" for part in ("reference", "queries", "near", "far"))
            ):
                checkpoints.discard(name)


def tree_of(arrays: Any) -> Tree:
    return Tree(*itemgetter(*Tree._fields)(fetch(arrays)))


def _summarised(summarise: Callable[[Any], Any], *blocks: Any) -> np.ndarray:
    return np.array(list(map(summarise, blocks)))


def _stacked(counts: list[np.ndarray]) -> Arrays:
    return {"counts": np.concatenate(counts)}


def _mapped(
    measure: Measure,
    chunk: range,
    new: bool,
    labels: np.ndarray,
    groups: np.ndarray,
    filters: np.ndarray,
    source: Any,
    tree: Any,
    extra: Any,
) -> Arrays:
    vectors = measure.vectors(read(source))
    points = measure.metric.cell_points(vectors).points
    return ({} if extra is None else fetch(extra)) | {
        "key": 2 * leaves_of(tree_of(tree), points) + np.int32(new),
        "vectors": vectors,
        "labels": labels,
        "groups": groups,
        "filters": filters,
        "positions": np.arange(chunk.start, chunk.stop, dtype=np.int32),
    }


def _as_cells(metric: Metric, size: int, chunks: list[Arrays]) -> Arrays:
    """Further columns are put in the order of the cells' rows."""
    arrays = joined(chunks)
    del arrays["key"]
    vectors, labels, groups, positions = map(
        arrays.pop, ("vectors", "labels", "groups", "positions")
    )
    block = make_cells(metric, vectors, labels, groups, size, positions, arrays.pop("filters"))
    order = np.searchsorted(positions, block.source_rows.rows) if arrays else None
    return block.arrays() | {name: column[order] for name, column in arrays.items()}
