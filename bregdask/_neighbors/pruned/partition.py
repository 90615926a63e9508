"""The rows of a pruned search, sorted into blocks of nearby vectors, and each block into cells."""

from collections.abc import Callable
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
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import Codes, LabelledRows, read
from bregdask._tasks.shuffle import Finish, Part, counts_of, joined, plan_shuffle, shuffle, split

_SMALLEST_CELL = 8
_HELD_BLOCKS = 8  # that Dask must bring to one task at once; a task reads stored ones one by one
T = TypeVar("T", list, np.ndarray)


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
                work = partial(_mapped, search.measure, keys, chunk, chunk.start >= old, codes)
                return task(
                    "map-rows", work, rows.rows.source(chunk), self.tree, extra and extra(chunk)
                )

            return checkpoints.load(f"{name}-mapped") or checkpoints.save(
                f"{name}-mapped", list(map(mapping, chunks))
            )

        def counted() -> np.ndarray:
            """The rows by (chunk, key). They are too many for the index of the checkpoints."""
            if (saved := checkpoints.load(f"{name}-counts")) is None:
                counts = counts_of(mapped())
                checkpoints.save(f"{name}-counts", [shared({"counts": counts})])
                return counts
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

    def in_groups(self, blocks: T) -> list[T]:
        """The reference blocks for each task of a query block, which has at least one."""
        size = max(len(blocks), 1) if self.search.context.stored else _HELD_BLOCKS
        return [blocks[start : start + size] for start in range(0, max(len(blocks), 1), size)]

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


def _mapped(
    measure: Measure,
    keys: int,
    chunk: range,
    new: bool,
    codes: Codes,
    source: Any,
    tree: Any,
    extra: Any,
) -> Arrays:
    vectors = measure.vectors(read(source))
    points = measure.metric.cell_points(vectors).points
    block = {
        "key": 2 * leaves_of(tree_of(tree), points) + np.int32(new),
        "vectors": vectors,
        **codes._asdict(),
        "positions": np.arange(chunk.start, chunk.stop, dtype=np.int32),
    }
    return split(range(keys), block if extra is None else fetch(extra) | block)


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
