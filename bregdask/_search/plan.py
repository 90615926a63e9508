"""How a search is cut into blocks and rounds. Integer arithmetic; no data is touched.

One task searches a block of the gallery for a block of queries. A round is one small Dask graph of
such tasks. In round r, block i is paired with block (i + r) mod B, so a graph grows with B and not
with its square, and each round starts with the thresholds that the one before it reached.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.sketch import WIDTHS
from bregdask._search.resources import Resources
from bregdask._search.rows import spans

MAX_ROWS = 2**31 - 2  # positions are int32
RESERVED_BYTES = 350 * 2**20  # of a worker: Python, its libraries and the compiled kernels
_USABLE = 0.8  # Dask pauses a worker at this share of its memory
_FEWEST_ROWS = 2048
_USUAL_ROWS = 2**15  # reading and packing two blocks then take about a twentieth of a task
_LARGE_ROWS = 2**17  # for a GPU or cells, which would spend longer on a small block's way there
_MOST_BLOCKS = 1024  # past this many, blocks grow instead, to spare the scheduler
_BLOCK_BYTES = 2**28


class BlockPair(NamedTuple):
    query: int
    gallery: int
    mutual: bool  # the gallery block's rows are queries too, and the task searches both ways

    @property
    def alone(self) -> bool:
        """Whether this is one block with itself, where each pair of rows is taken once."""
        return self.mutual and self.query == self.gallery


@dataclass(frozen=True)
class Plan:
    """`queries` is None where the gallery is searched with itself.

    Pairs of one of the first `old_queries` with one of the first `old_gallery` are already done.
    """

    gallery: int
    queries: int | None
    width: int
    k: int
    symmetric: bool
    block_rows: int
    threads: int
    old_gallery: int = 0
    old_queries: int = 0

    @cached_property
    def gallery_blocks(self) -> list[range]:
        return self._cut(self.old_gallery, self.gallery)

    @cached_property
    def query_blocks(self) -> list[range]:
        return self._cut(self.old_queries, self.queries or self.gallery)

    def _cut(self, old: int, rows: int) -> list[range]:
        return spans(0, old, self.block_rows) + spans(old, rows, self.block_rows)

    @property
    def mutual(self) -> bool:
        return self.symmetric and self.queries is None

    def rounds(self) -> Iterator[list[BlockPair]]:
        queries, gallery = range(len(self.query_blocks)), range(len(self.gallery_blocks))
        old_queries = _ceil(self.old_queries, self.block_rows)
        old_gallery = _ceil(self.old_gallery, self.block_rows)
        if self.mutual:
            yield from self._triangle(gallery[old_gallery:])
            yield from self._rectangle(queries[old_queries:], gallery[:old_gallery])
        else:
            yield from self._rectangle(queries[old_queries:], gallery)
            yield from self._rectangle(queries[:old_queries], gallery[old_gallery:])

    def _triangle(self, blocks: range) -> Iterator[list[BlockPair]]:
        count = len(blocks)
        for offset in range(count // 2 + bool(count)):
            # Half way round, (i, j) and (j, i) would both come up.
            starters = range(offset if 2 * offset == count else count)
            yield [BlockPair(blocks[i], blocks[(i + offset) % count], True) for i in starters]

    def _rectangle(self, queries: range, gallery: range) -> Iterator[list[BlockPair]]:
        """If there are few query blocks, each takes several gallery blocks in a round.

        The first round has no thresholds to start from, so it has only one task for each thread.
        """
        done, tasks = 0, self.threads
        while queries and done < len(gallery):
            offsets = range(done, min(done + _ceil(tasks, len(queries)), len(gallery)))
            yield [
                BlockPair(query, gallery[(i + offset) % len(gallery)], self.mutual)
                for i, query in enumerate(queries)
                for offset in offsets
            ]
            done, tasks = offsets.stop, max(4 * self.threads, len(self.query_blocks))

    def pairs_in(self, pair: BlockPair) -> int:
        rows = len(self.query_blocks[pair.query]) * len(self.gallery_blocks[pair.gallery])
        return rows // 2 if pair.alone else rows

    @property
    def pairs(self) -> int:
        """The pairs of rows that are screened."""
        pairs = (self.queries or self.gallery) * self.gallery - self.old_queries * self.old_gallery
        return pairs // 2 if self.mutual else pairs

    @property
    def block_pairs(self) -> int:
        queries, gallery = len(self.query_blocks), len(self.gallery_blocks)
        old = _ceil(self.old_queries, self.block_rows), _ceil(self.old_gallery, self.block_rows)
        count = queries * gallery - old[0] * old[1]
        return (count + gallery - old[1]) // 2 if self.mutual else count

    @property
    def bytes_read(self) -> int:
        """Of vectors, by all tasks."""
        rows = sum(min(self.block_rows, n) for n in (self.queries or self.gallery, self.gallery))
        return self.block_pairs * rows * 8 * self.width

    def peak_bytes(self, worker_threads: int) -> int:
        """The most memory that a worker with this many threads needs."""
        rows = min(self.block_rows, max(self.gallery, self.queries or 0))
        return RESERVED_BYTES + worker_threads * (
            _THREAD_BYTES + rows * _row_bytes(self.width, self.k)
        )


_THREAD_BYTES = 32 * 2**20


def _row_bytes(width: int, k: int) -> int:
    """For each row of a block, in one task.

    Two blocks of float64 vectors, with sketches of half the width if they are wide; their int8
    and float32 words, in both layouts; both blocks' neighbours as they were, as searched and
    as merged, with those that wait to be merged.
    """
    sketches = 8 + 2 if width in WIDTHS else 0
    return width * (2 * 8 + sketches + 3 * 5 + 3) + k * 12 * 10 + 400


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def plan_search(
    *,
    gallery: int,
    queries: int | None,
    width: int,
    k: int,
    symmetric: bool,
    resources: Resources,
    block_rows: int | None = None,
    large: bool = False,
    gpu: bool = False,
) -> Plan:
    """The plan for vectors of `width` values. One that the workers cannot hold is refused."""
    rows = max(gallery, queries or 0)
    if rows > MAX_ROWS:
        raise InputError(f"There are {rows:,} rows, and the limit is {MAX_ROWS:,}. Split the set.")
    usable = int(resources.worker_memory * _USABLE)
    if block_rows is None:
        room = (usable - RESERVED_BYTES) // resources.worker_threads - _THREAD_BYTES
        most = min(room // _row_bytes(width, k), _BLOCK_BYTES // (8 * width))
        # Each worker has one GPU, which two tasks keep busy.
        tasks = 2 * resources.threads // resources.worker_threads if gpu else resources.threads
        block_rows = _balanced(rows, _LARGE_ROWS if large else _USUAL_ROWS, max(most, 64), tasks)
    plan = Plan(gallery, queries, width, k, symmetric, block_rows, resources.threads)
    if (need := plan.peak_bytes(resources.worker_threads)) > usable:
        raise InputError(
            f"Blocks of {min(block_rows, rows):,} rows need {format_size(need)} on a worker with "
            f"{resources.worker_threads} threads, and its limit of "
            f"{format_size(resources.worker_memory)} leaves {format_size(usable)}. Lower "
            f"{option('block_rows')} or {option('k')}, or give the workers more memory or fewer "
            f"threads."
        )
    return plan


def _balanced(rows: int, usual: int, most: int, threads: int) -> int:
    """A block size that gives every thread the same number of tasks in each round."""
    wanted = min(_ceil(rows, usual), max(1, _MOST_BLOCKS // threads) * threads)
    blocks = max(wanted, _ceil(rows, most))
    # The last round is half as large, which matters only while there are few.
    multiple = 2 * threads if blocks < 16 else threads
    even = _ceil(rows, _ceil(blocks, multiple) * multiple)
    return min(most, max(even, _FEWEST_ROWS))
