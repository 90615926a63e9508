"""What every search has: a plan, its rows mapped to blocks of vectors, and its rounds."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.blocks import make_block
from bregdask._kernels.cells.trial import pair_cycles
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.sketch import SAMPLE_ROWS, Basis, fit, may_pay, sketch
from bregdask._metrics.measure import Measure
from bregdask._neighbors.brute.rounds import Rounds
from bregdask._neighbors.plan import BandPair, Plan, plan_search, with_bands
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import RowMap, Rows, read, spans, task

_HERTZ = 3e9
_CHECKPOINT_SECONDS = 30
_OTHER_METRICS = 4  # times the squared distance's time, roughly
T = TypeVar("T")


@dataclass(frozen=True)
class LabelledRows:
    """One side of a search. Labels and groups are int32 codes; a group's rows are never paired."""

    rows: Rows
    labels: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: np.ndarray) -> "LabelledRows":
        """The rows with these ascending numbers."""
        rows = replace(self.rows, positions=self.rows.positions[chosen])
        return LabelledRows(rows, self.labels[chosen], self.groups[chosen])

    def in_form(self, sparse: bool) -> "LabelledRows":
        return replace(self, rows=replace(self.rows, sparse=sparse))

    def transformed(self, transform: RowMap | None) -> "LabelledRows":
        return replace(self, rows=replace(self.rows, transform=transform))


class Band(NamedTuple):
    """A run of blocks, with the positions of each one's rows."""

    blocks: list[Handle]
    runs: list[range]

    @classmethod
    def of(cls, rows: range, blocks: list[Handle], runs: list[range]) -> "Band":
        ends = (bisect_left(runs, end, key=attrgetter("start")) for end in (rows.start, rows.stop))
        part = slice(*ends)
        return cls(blocks[part], runs[part])


def pair_seconds(measure: Measure, width: int) -> float:
    """A guess at the time of one pair of vectors, good enough to size tasks by."""
    slower = 1 if isinstance(measure.metric, Euclidean) else _OTHER_METRICS
    return slower * pair_cycles(width) / _HERTZ


class Search:
    """The plan and the blocks of one search. Its checkpoints have names that start with `tag`.

    Without `queries` the gallery is searched with itself.
    """

    def __init__(
        self,
        tag: str,
        measure: Measure,
        reference: LabelledRows,
        queries: LabelledRows | None,
        context: Context,
        *,
        k: int = 1,
        old: tuple[int, int] = (0, 0),
    ) -> None:
        self.tag, self.measure, self.context = tag, measure, context
        self.sparse = reference.rows.under(measure).sparse
        self.reference, self.queries = (
            reference.in_form(self.sparse),
            queries and queries.in_form(self.sparse),
        )
        self._resources, self._k, self._old = Resources.awaited(), k, old
        self.plan = self._planned("plan", large=False, bands=context.stored)

    @cached_property
    def large_plan(self) -> Plan:
        """With the larger blocks that suit a search by cells."""
        return self._planned("large-plan", large=True)

    def _planned(self, name: str, *, large: bool, bands: bool = False) -> Plan:
        planned = partial(
            plan_search,
            reference=len(self.reference),
            queries=None if self.queries is None else len(self.queries),
            width=max(
                s.rows.vector_width(self.measure) for s in (self.reference, self.queries) if s
            ),
            k=self._k,
            symmetric=self.measure.metric.symmetric,
            resources=self._resources,
            large=large,
        )
        old: dict[str, Any] = {"old_queries": self._old[0], "old_reference": self._old[1]}

        def shape() -> list[int]:
            plan = replace(planned(block_rows=self.context.block_rows), **old)
            if bands:
                plan = with_bands(plan, self._resources, pair_seconds(self.measure, plan.width))
            return [plan.block_rows, plan.threads, plan.band_blocks]

        # A resumed search keeps the shape of its checkpoints, if today's workers can hold it.
        block_rows, threads, *band = self.context.checkpoints.value(f"{self.tag}-{name}", shape)
        plan = planned(block_rows=block_rows, band_blocks=max(band, default=1))
        return replace(plan, threads=threads, **old)

    @property
    def has_room(self) -> bool:
        """For every vector as it is shuffled and in its cell."""
        return self._holds(3 * (len(self.reference) + len(self.queries or ())))

    def _holds(self, vectors: int) -> bool:
        threads, worker_memory, worker_threads = self._resources
        room = worker_memory // worker_threads * threads // 3
        # Sparse rows that are made dense would fill a disk, and are soon made again.
        stored = self.context.stored and (self.sparse or not self.reference.rows.held_sparse)
        return stored or 8 * vectors * self.plan.width < room

    def blocks(self) -> tuple[list[Handle], list[Handle]]:
        """The blocks of the queries and of the gallery."""
        plan = self.plan
        # Most gallery blocks are paired with just the query blocks that are new.
        uses = sum(span.start >= plan.old_queries for span in plan.query_blocks)
        keep = uses > 1 and self._holds(len(self.reference))
        basis = self._basis() if keep and not self.sparse else None
        reference = self._prepare("reference", self.reference, plan.reference_blocks, keep, basis)
        if self.queries is None:
            return reference, reference
        keep = len(plan.reference_blocks) > 1 and self._holds(len(self.queries))
        return self._prepare("queries", self.queries, plan.query_blocks, keep, basis), reference

    def whole_reference(self) -> Handle:
        """As a single block."""
        everything = [range(len(self.reference))]
        return self._prepare("whole-reference", self.reference, everything, True, None)[0]

    def _basis(self) -> Handle | None:
        """For sketches of wide vectors, fitted on eight runs of rows from across the gallery."""
        plan, name, checkpoints = self.plan, f"{self.tag}-basis", self.context.checkpoints
        if not (isinstance(self.measure.metric, Euclidean) and may_pay(plan.width, plan.pairs)):
            return None
        stretches = spans(0, plan.reference, -(-plan.reference // 8))
        sample = [self.reference.rows.source(run[: SAMPLE_ROWS // 8]) for run in stretches]
        fitting = task("fit-basis", partial(_basis, self.measure, plan), *sample)
        return (checkpoints.load(name) or checkpoints.save(name, [fitting]))[0]

    def _prepare(
        self, side: str, labelled: LabelledRows, runs: list[range], keep: bool, basis: Handle | None
    ) -> list[Handle]:
        name, checkpoints = f"{self.tag}-{side}", self.context.checkpoints
        if (kept := checkpoints.load(name)) is not None:
            return kept
        blocks: list[Any] = []
        for span in runs:
            part = slice(span.start, span.stop)
            work = partial(_block, self.measure, labelled.labels[part], labelled.groups[part])
            source = labelled.rows.source(span)
            direct = isinstance(source, partial) and basis is None and not keep
            blocks.append(
                partial(work, source) if direct else task("map-rows", work, source, basis)
            )
        if not keep:
            return blocks
        stage = f"map the {side.replace('-', ' ')} to vectors for {self.measure.name}"
        return self.context.monitor.stage(stage, lambda: checkpoints.save(name, blocks))

    def bands(
        self, pair: BandPair, queries: list[Handle], reference: list[Handle]
    ) -> tuple[Band, Band | None]:
        """A task's share of these blocks. A band that is searched with itself is given once."""
        plan = self.plan
        own = Band.of(plan.query_bands[pair.query], queries, plan.query_blocks)
        other = Band.of(plan.reference_bands[pair.reference], reference, plan.reference_blocks)
        return own, None if pair.alone else other

    def rounds(self, *, few: bool = False) -> Rounds:
        seconds = self.plan.task_pairs * pair_seconds(self.measure, self.plan.width)
        return Rounds(self.tag, self.plan, self.context, seconds, few=few)

    def in_batches(self, step: str, count: int, make: Callable[[int], Delayed]) -> list[Handle]:
        """So many tasks' results. In storage they are saved in batches of about half a minute."""
        context, prefix = self.context, f"{self.tag}-{step}-from-"
        size = 0 if context.stored else count
        handles: list[Handle] = []
        while len(handles) < count:
            first, start = len(handles), monotonic()
            if (saved := context.checkpoints.load(f"{prefix}{first}")) is None:
                context.monitor.progress(first, count)
                size = max(size, 4 * Resources.awaited().threads)  # The cluster may have grown.
                tasks = list(map(make, spans(first, count, size)[0]))
                saved = context.checkpoints.save(f"{prefix}{first}", tasks)
                size *= 2 if monotonic() - start < _CHECKPOINT_SECONDS / 2 else 1
            handles += saved
        return handles

    def run(self, work: Callable[[], T]) -> T:
        """Do the search as one stage, and then let go of the vectors."""
        result = self.context.monitor.stage(f"search with {self.measure.name}", work)
        for part in ("reference", "whole-reference", "queries", "basis"):
            self.context.checkpoints.discard(f"{self.tag}-{part}")
        return result


def _basis(measure: Measure, plan: Plan, *sources: Any) -> Arrays:
    sample = measure.vectors(np.concatenate([read(source) for source in sources]))
    pairs_a_row = plan.pairs / (plan.queries or plan.reference)
    return fit(sample, plan.k, plan.reference, pairs_a_row)._asdict()


def _block(
    measure: Measure, labels: np.ndarray, groups: np.ndarray, source: Any, basis: Any = None
) -> Arrays:
    block = make_block(measure.vectors(read(source)), labels.copy(), groups.copy())
    if basis is not None:
        block = block._replace(sketch=sketch(block.vectors, Basis(**fetch(basis))))
    return block.arrays()
