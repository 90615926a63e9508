"""What every search starts with: a plan, and its rows mapped to blocks of vectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bregdask._engine.context import Context
from bregdask._engine.plan import Plan, plan_search
from bregdask._engine.resources import Resources
from bregdask._engine.rows import Rows, read, task
from bregdask._engine.shelf import Arrays, Handle
from bregdask._kernels.blocks import make_block
from bregdask._measures.measure import Measure


@dataclass(frozen=True)
class Members:
    """One side of a search. Labels and groups are int32 codes; a group's rows are never paired."""

    rows: Rows
    labels: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)


class Search:
    """The plan and the blocks of one search, kept on the shelf under names that start with `tag`.

    Without `queries` the gallery is searched with itself.
    """

    def __init__(
        self,
        tag: str,
        measure: Measure,
        gallery: Members,
        queries: Members | None,
        context: Context,
        *,
        k: int = 1,
        old: tuple[int, int] = (0, 0),
    ) -> None:
        self.tag, self.measure, self.context = tag, measure, context
        self._gallery, self._queries = gallery, queries
        self._resources = Resources.current()
        planned = partial(
            plan_search,
            gallery=len(gallery),
            queries=None if queries is None else len(queries),
            width=measure.width(gallery.rows.width),
            k=k,
            symmetric=measure.metric.symmetric,
            resources=self._resources,
        )
        # A resumed search keeps the shape of its checkpoints, if today's workers can hold it.
        block_rows, threads = context.shelf.remember(
            f"{tag}-plan",
            lambda: [planned(block_rows=context.block_rows).block_rows, self._resources.threads],
        )
        self.plan: Plan = replace(
            planned(block_rows=block_rows), threads=threads, old_queries=old[0], old_gallery=old[1]
        )

    def blocks(self) -> tuple[list[Handle], list[Handle]]:
        """The blocks of the queries and of the gallery."""
        plan = self.plan
        # Most gallery blocks meet just the query blocks that are new.
        uses = sum(span.start >= plan.old_queries for span in plan.query_blocks)
        gallery = self._prepare("gallery", self._gallery, plan.gallery_blocks, uses)
        if self._queries is None:
            return gallery, gallery
        uses = len(plan.gallery_blocks)
        return self._prepare("queries", self._queries, plan.query_blocks, uses), gallery

    def _prepare(self, side: str, members: Members, runs: list[range], uses: int) -> list[Handle]:
        """Vectors are kept only if they are needed again, and there is room for them."""
        name, shelf = f"{self.tag}-{side}", self.context.shelf
        if (kept := shelf.recall(name)) is not None:
            return kept
        size = 8 * len(members) * self.plan.width
        memory = self._resources.worker_memory // self._resources.worker_threads
        keep = uses > 1 and (self.context.stored or size < memory * self._resources.threads // 2)
        blocks: list[Any] = []
        for span in runs:
            part = slice(span.start, span.stop)
            work = partial(_block, self.measure, members.labels[part], members.groups[part])
            source = members.rows.source(span)
            direct = isinstance(source, partial) and not keep
            blocks.append(partial(work, source) if direct else task("map-rows", work, source))
        if not keep:
            return blocks
        stage = f"map the {side} to vectors for {self.measure.name}"
        return self.context.monitor.stage(stage, lambda: shelf.keep(name, blocks))

    def run(self, work: Callable[[], Any]) -> Any:
        """The rounds, as a stage. The vectors are let go afterwards."""
        result = self.context.monitor.stage(f"search with {self.measure.name}", work)
        for side in ("gallery", "queries"):
            self.context.shelf.discard(f"{self.tag}-{side}")
        return result


def _block(measure: Measure, labels: np.ndarray, groups: np.ndarray, source: Any) -> Arrays:
    return make_block(measure.vectors(read(source)), labels.copy(), groups.copy()).arrays()
