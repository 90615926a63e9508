"""One search: which rows are looked up among which, and the plan that cuts it into blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from time import monotonic
from typing import Any, TypeVar

import xarray as xr
from dask.delayed import Delayed

from bregdask._metrics.measure import Measure
from bregdask._neighbors.costs import HERTZ, pair_cycles
from bregdask._neighbors.found import Earlier
from bregdask._neighbors.plan import Plan, plan_search, with_bands
from bregdask._tasks.checkpoints import Handle
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import LabelledRows, chunked

_CHECKPOINT_SECONDS = 30
T = TypeVar("T")


@dataclass
class Search:
    """Without `queries`, the reference set is searched with itself."""

    measure: Measure
    reference: LabelledRows
    queries: LabelledRows | None
    k: int
    context: Context
    tag: str = "search"  # starts the names of its checkpoints
    earlier: Earlier | None = None
    threshold: float | None = None  # with one, it asks for the pairs that reach it, not k nearest
    saved: Mapping[Any, xr.Variable] = field(default_factory=dict)  # from `Index.save`
    cache: dict[type, Any] = field(default_factory=dict)  # what each strategy keeps in the index
    one_of_many: bool = False  # whether the caller would run it inside a task, beside others
    is_part: bool = False  # of a filtered search, and so not to be cut again
    # The numbers of reference rows and of queries, where the rows given only stand for them.
    shape: tuple[int, int | None] = (0, None)
    layout: list[int] | None = None  # that of the plan with which an interrupted run began

    def __post_init__(self) -> None:
        if not self.shape[0]:
            self.shape = len(self.reference), None if self.queries is None else len(self.queries)

    @property
    def for_pairs(self) -> bool:
        return self.threshold is not None

    @property
    def is_filtered(self) -> bool:
        return (self.queries or self.reference).is_filtered

    @property
    def goes_by_parts(self) -> bool:
        """Whether to cut it by its filters, unless a strategy is named."""
        return self.is_filtered and not self.is_part and self.earlier is None

    @property
    def asked(self) -> int:
        """The number of queries."""
        return self.shape[1] or self.shape[0]

    @cached_property
    def sparse(self) -> bool:
        """Whether its blocks are."""
        return self.reference.rows.under(self.measure).sparse

    @cached_property
    def sides(self) -> tuple[LabelledRows, LabelledRows | None]:
        """The reference set and the queries, to be read in the form of its blocks."""
        return self.reference.in_form(self.sparse), self.queries and self.queries.in_form(
            self.sparse
        )

    @cached_property
    def width(self) -> int:
        return max(side.rows.vector_width(self.measure) for side in self.sides if side)

    @cached_property
    def pair_cycles(self) -> float:
        return pair_cycles(self.measure.metric, self.width)

    @cached_property
    def resources(self) -> Resources:
        return Resources.current() if self.context.dry else Resources.awaited()

    def planned(self, *, large: bool = False) -> Plan:
        """Blocks for brute force, or the `large` ones that suit cells."""
        planned = partial(
            plan_search,
            reference=self.shape[0],
            queries=self.shape[1],
            width=self.width,
            k=self.k,
            symmetric=self.measure.metric.symmetric,
            resources=self.resources,
            large=large,
        )
        old: dict[str, Any] = {}
        if self.earlier is not None:
            old["old_queries"] = self.earlier.found.sizes["sample"]
            old["old_reference"] = self.earlier.reference
        if self.layout:  # The checkpoints have this shape, so today's workers must hold it.
            block_rows, threads, band = self.layout
            return replace(planned(block_rows=block_rows, band_blocks=band), threads=threads, **old)
        plan = replace(planned(block_rows=self.context.block_rows), **old)
        if self.context.stored and not large:
            return with_bands(plan, self.resources, self.pair_cycles / HERTZ)
        return plan

    def has_room(self, vectors: int) -> bool:
        """Whether the checkpoints can keep so many vectors."""
        threads, worker_memory, worker_threads = self.resources
        room = worker_memory // worker_threads * threads // 3
        # Sparse rows that are made dense would fill a disk, and are soon made again.
        stored = self.context.stored and (self.sparse or not self.reference.rows.held_sparse)
        return stored or 8 * vectors * self.width < room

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
                tasks = list(map(make, chunked(first, count, size)[0]))
                saved = context.checkpoints.save(f"{prefix}{first}", tasks)
                size *= 2 if monotonic() - start < _CHECKPOINT_SECONDS / 2 else 1
            handles += saved
        return handles

    def run(self, work: Callable[[], T]) -> T:
        """Do the search proper as one stage, and then let go of the vectors."""
        result = self.context.monitor.stage(f"search with {self.measure.name}", work)
        for part in ("reference", "whole-reference", "queries", "basis"):
            self.context.checkpoints.discard(f"{self.tag}-{part}")
        return result
