"""How a search is cut into blocks, bands and rounds. Arithmetic only; no data is touched.

A band is some consecutive blocks, and one task searches a band of reference rows for a band of
queries. A round is one small Dask graph of such tasks. In round r, band i is paired with band
(i + r) mod B, so a graph grows with B and not with its square, and each round starts with the
thresholds that the one before it reached.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.sketch import WIDTHS
from bregdask._options import MAX_ROWS
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import chunked

RESERVED_BYTES = 350 * 2**20  # of a worker: Python, its libraries and the compiled kernels
_USABLE = 0.8  # Dask pauses a worker at this share of its memory
_FEWEST_ROWS = 2048
_USUAL_ROWS = 2**15  # reading and packing two blocks then take about a twentieth of a task
_LARGE_ROWS = 2**17  # for cells, which would spend longer on a small block's way there
_MOST_BLOCKS = 1024  # past this many, blocks grow instead, to spare the scheduler
_BLOCK_BYTES = 2**28
ROUND_SECONDS = 60  # between checkpoints
_SECONDS_A_THREAD = 0.1  # of a task; the scheduler needs a few milliseconds to keep a thread busy
_LONGEST_TASK = 1.75 * ROUND_SECONDS
_FEWEST_TASKS = 16  # for each thread, so that the last ones leave few threads idle


class BandPair(NamedTuple):
    query: int
    reference: int
    mutual: bool  # the reference band's rows are queries too, and the task searches both ways

    @property
    def alone(self) -> bool:
        """Whether this is one band with itself, where each pair of rows is taken once."""
        return self.mutual and self.query == self.reference


@dataclass(frozen=True)
class Plan:
    """`queries` is None where the reference set is searched with itself.

    Pairs of one of the first `old_queries` with one of the first `old_reference` are already done.
    """

    reference: int
    queries: int | None
    width: int
    k: int
    symmetric: bool
    block_rows: int
    threads: int
    old_reference: int = 0
    old_queries: int = 0
    band_blocks: int = 1

    @cached_property
    def reference_blocks(self) -> list[range]:
        return _cut(self.old_reference, self.reference, self.block_rows)

    @cached_property
    def query_blocks(self) -> list[range]:
        return _cut(self.old_queries, self.queries or self.reference, self.block_rows)

    @property
    def band_rows(self) -> int:
        return self.band_blocks * self.block_rows

    @cached_property
    def reference_bands(self) -> list[range]:
        return _cut(self.old_reference, self.reference, self.band_rows)

    @cached_property
    def query_bands(self) -> list[range]:
        return _cut(self.old_queries, self.queries or self.reference, self.band_rows)

    @property
    def rows(self) -> int:
        return self.reference + (self.queries or 0)

    @property
    def new_queries(self) -> float:
        """An old one counts in part, since it searches only the new share of the reference set."""
        old = self.old_queries * self.old_reference / self.reference
        return (self.queries or self.reference) - old

    @property
    def mutual(self) -> bool:
        return self.symmetric and self.queries is None

    def rounds(self) -> Iterator[list[BandPair]]:
        queries, reference = range(len(self.query_bands)), range(len(self.reference_bands))
        old_queries = _ceil(self.old_queries, self.band_rows)
        old_reference = _ceil(self.old_reference, self.band_rows)
        if self.mutual:
            yield from self._triangle(reference[old_reference:])
            yield from self._rectangle(queries[old_queries:], reference[:old_reference])
        else:
            yield from self._rectangle(queries[old_queries:], reference)
            yield from self._rectangle(queries[:old_queries], reference[old_reference:])

    def _triangle(self, bands: range) -> Iterator[list[BandPair]]:
        count = len(bands)
        for offset in range(count // 2 + bool(count)):
            # Half way round, (i, j) and (j, i) would both come up.
            starters = range(offset if 2 * offset == count else count)
            yield [BandPair(bands[i], bands[(i + offset) % count], True) for i in starters]

    def _rectangle(self, queries: range, reference: range) -> Iterator[list[BandPair]]:
        """If there are few query bands, each takes several reference bands in a round.

        The first round has no thresholds to start from, so it has only one task for each thread.
        """
        done, tasks = 0, self.threads
        while queries and done < len(reference):
            offsets = range(done, min(done + _ceil(tasks, len(queries)), len(reference)))
            yield [
                BandPair(query, reference[(i + offset) % len(reference)], self.mutual)
                for i, query in enumerate(queries)
                for offset in offsets
            ]
            done, tasks = offsets.stop, max(4 * self.threads, len(self.query_bands))

    def pairs_in(self, pair: BandPair) -> int:
        rows = len(self.query_bands[pair.query]) * len(self.reference_bands[pair.reference])
        return rows // 2 if pair.alone else rows

    @property
    def pairs(self) -> int:
        """The pairs of rows that are screened."""
        pairs = (
            self.queries or self.reference
        ) * self.reference - self.old_queries * self.old_reference
        return pairs // 2 if self.mutual else pairs

    @property
    def tasks(self) -> int:
        """The pairs of bands."""
        return self._pairs_of(self.band_rows)

    @property
    def block_pairs(self) -> int:
        return self._pairs_of(self.block_rows)

    def _pairs_of(self, rows: int) -> int:
        old = _ceil(self.old_queries, rows), _ceil(self.old_reference, rows)
        queries = old[0] + _ceil((self.queries or self.reference) - self.old_queries, rows)
        reference = old[1] + _ceil(self.reference - self.old_reference, rows)
        count = queries * reference - old[0] * old[1]
        return (count + reference - old[1]) // 2 if self.mutual else count

    @property
    def task_pairs(self) -> int:
        """The pairs of rows in the largest task."""
        queries = self.queries or self.reference
        return min(self.band_rows, queries) * min(self.band_rows, self.reference)

    @property
    def bytes_read(self) -> int:
        """Of vectors, by all tasks. A block of queries is read once for each reference band."""
        queries = min(self.block_rows, self.queries or self.reference) // self.band_blocks
        return self.block_pairs * (queries + min(self.block_rows, self.reference)) * 8 * self.width

    @property
    def task_bytes(self) -> int:
        """The most memory that one task needs."""
        rows = min(self.block_rows, max(self.reference, self.queries or 0))
        # A band's further blocks add only their neighbours, in use or waiting to be merged.
        further = (self.band_blocks - 1) * 14 * state_bytes(self.k)
        return _THREAD_BYTES + rows * (_row_bytes(self.width, self.k) + further)

    def bytes_with_reference(self, queries: int) -> int:
        """Those of a task that has the whole reference set, and the lists of so many queries."""
        vectors = (self.reference + queries) * _row_bytes(self.width, 0) // 2
        return _THREAD_BYTES + vectors + 4 * queries * state_bytes(self.k)

    def peak_bytes(self, worker_threads: int) -> int:
        """The most memory that a worker with this many threads needs."""
        return RESERVED_BYTES + worker_threads * self.task_bytes


def state_bytes(k: int) -> int:
    """Of one row's nearest so far."""
    return 12 * k + 8


def _cut(old: int, rows: int, size: int) -> list[range]:
    return chunked(0, old, size) + chunked(old, rows, size)


_THREAD_BYTES = 32 * 2**20


def _row_bytes(width: int, k: int) -> int:
    """For each row of a block, in one task.

    Two blocks of float64 vectors, with sketches of half the width and bytes if they are wide; their
    int8 and float32 words, in both layouts; both blocks' neighbours as they were, as searched and
    as merged, with those that wait to be merged.
    """
    sketches = 8 + 2 + 3 if width in WIDTHS else 0
    return width * (2 * 8 + sketches + 3 * 5 + 3) + k * 12 * 10 + 400


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def plan_search(
    *,
    reference: int,
    queries: int | None,
    width: int,
    k: int,
    symmetric: bool,
    resources: Resources,
    block_rows: int | None = None,
    large: bool = False,
    band_blocks: int = 1,
) -> Plan:
    """The plan for vectors of `width` values. One that the workers cannot hold is refused."""
    rows = max(reference, queries or 0)
    if rows > MAX_ROWS:
        raise InputError(f"There are {rows:,} rows, and the limit is {MAX_ROWS:,}. Split the set.")
    usable = int(resources.worker_memory * _USABLE)
    if block_rows is None:
        room = (usable - RESERVED_BYTES) // resources.worker_threads - _THREAD_BYTES
        most = min(room // _row_bytes(width, k), _BLOCK_BYTES // (8 * width))
        block_rows = _balanced(rows, large, max(most, 64), resources.threads)
    plan = Plan(reference, queries, width, k, symmetric, block_rows, resources.threads)
    plan = replace(plan, band_blocks=band_blocks)
    if (need := plan.peak_bytes(resources.worker_threads)) > usable:
        raise InputError(
            f"Blocks of {min(block_rows, rows):,} rows need {format_size(need)} on a worker with "
            f"{resources.worker_threads} threads, and its limit of "
            f"{format_size(resources.worker_memory)} leaves {format_size(usable)}. Lower "
            f"{option('block_rows')} or {option('k')}, or give the workers more memory or fewer "
            f"threads."
        )
    return plan


def with_bands(plan: Plan, resources: Resources, pair_seconds: float) -> Plan:
    """The plan with tasks long enough that the scheduler keeps up, as far as there is room.

    `pair_seconds` is the rough time of one pair of rows. The blocks must be in storage, from where
    a task reads one at a time.
    """
    new_queries = (plan.queries or plan.reference) - plan.old_queries
    if min(new_queries, plan.reference) <= plan.block_rows:
        return plan  # The other side's blocks are used once, and so are not stored.
    while plan.task_pairs * pair_seconds < _SECONDS_A_THREAD * plan.threads:
        wider = replace(plan, band_blocks=plan.band_blocks + 1)
        if (
            wider.task_pairs * pair_seconds > _LONGEST_TASK
            or wider.tasks < _FEWEST_TASKS * plan.threads
            or wider.peak_bytes(resources.worker_threads) > _USABLE * resources.worker_memory
        ):
            break
        plan = wider
    return plan


def _balanced(rows: int, large: bool, most: int, threads: int) -> int:
    """A block size that gives every thread the same number of tasks in each round."""
    usual = _LARGE_ROWS if large else _USUAL_ROWS
    wanted = min(_ceil(rows, usual), max(1, _MOST_BLOCKS // threads) * threads)
    blocks = max(wanted, _ceil(rows, most))
    # The last round is half as large, which matters only while there are few. Cells have none.
    multiple = 2 * threads if blocks < 16 and not large else threads
    even = _ceil(rows, _ceil(blocks, multiple) * multiple)
    return min(most, max(even, _FEWEST_ROWS))
