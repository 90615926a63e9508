"""Every pair whose score reaches a threshold, round by round, with a checkpoint after each."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import Any

import dask
import dask.array as da
import numpy as np

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.blocks import Block
from bregdask._kernels.cells.cells import CellBlock
from bregdask._kernels.cells.tree import count_reaching, reaching
from bregdask._kernels.close import Pairs, pairs_in_cells, pairs_within
from bregdask._metrics.measure import Measure
from bregdask._neighbors.brute.rounds import Round, block_pairs
from bregdask._neighbors.plan import BandPair
from bregdask._neighbors.pruned.partition import Partition, tree_of
from bregdask._neighbors.search import LabelledRows, Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.rows import spans, task
from bregdask._tasks.shuffle import count_keys, joined, plan_shuffle, shuffle

_COLUMNS = {"left": np.int64, "right": np.int64, "score": np.float64}
_CHUNK = 2**20


# What was found and how much, for each run of left rows.
Parts = list[list[tuple[Handle, int]]]


class TooManyPairsError(InputError):
    """More pairs reach the threshold than there is room for."""


@dataclass
class _Wanted:
    """Which pairs to keep, and how many there may be. A task gets a copy."""

    measure: Measure
    threshold: float
    most: int
    found: int = 0

    @property
    def limit(self) -> float:
        return float(self.measure.limit(self.threshold))

    def count(self, more: int) -> None:
        self.found += more
        if self.found > self.most:
            raise TooManyPairsError(
                f"More than {self.most:,} pairs ({format_size(24 * self.most)}) reach the "
                f"threshold {self.threshold:g}. Tighten it, remove repeated rows, or raise "
                f"{option('max_pairs')}. To find copies, use duplicates."
            )

    def kept(self, batches: Iterator[Pairs], unordered: bool) -> Arrays:
        """The pairs that reach the threshold. If `unordered`, the lower row goes to the left."""
        room, found = copy(self), [{name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}]
        for i, j, rdists in batches:
            i, j = (np.minimum(i, j), np.maximum(i, j)) if unordered else (i, j)
            scores = self.measure.scores(rdists)
            close = self.measure.reaches(scores, self.threshold)
            found.append({"left": i[close], "right": j[close], "score": scores[close]})
            room.count(int(close.sum()))
        return _join(*found)


def find_pairs(
    measure: Measure,
    reference: LabelledRows,
    queries: LabelledRows | None,
    threshold: float,
    max_pairs: int,
    context: Context,
    tag: str = "pairs",
) -> dict[str, Any]:
    """Lazy `left`, `right` and `score`, ordered by left and then right."""
    search = Search(tag, measure, reference, queries, context)
    wanted, partition = _Wanted(measure, threshold, max_pairs), Partition.of(search)
    parts = _by_blocks(search, wanted) if partition is None else _by_cells(partition, wanted)
    runs = [
        (task("sort-pairs", _join, *(block for block, _ in part)), sum(n for _, n in part))
        for part in parts
        if part
    ]
    if not runs:
        return {name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}
    return {
        name: da.concatenate(
            [da.from_delayed(block[name], (count,), dtype) for block, count in runs]
        ).rechunk(_CHUNK, method="tasks")
        for name, dtype in _COLUMNS.items()
    }


def _by_blocks(search: Search, wanted: _Wanted) -> Parts:
    blocks = search.blocks()
    parts: Parts = [[] for _ in search.plan.query_bands]

    def searched(pair: BandPair) -> Any:
        a, b = search.bands(pair, *blocks)
        work = partial(_in_bands, copy(wanted), a.runs, (b or a).runs)
        return task("search", work, a.blocks, b and b.blocks)

    def advance(step: Round) -> None:
        pairs = [BandPair(min(p[:2]), max(p[:2]), True) if p.mutual else p for p in step.pairs]
        found = _saved(search, wanted, step.name, list(map(searched, pairs)))
        for pair, (block, count) in zip(pairs, found, strict=True):
            parts[pair.query] += [(block, count)] if count else []

    # A few tasks at a time, since each may find nearly all the pairs that there is room for.
    search.run(partial(search.rounds(few=True).run, advance))
    return parts


def _by_cells(partition: Partition, wanted: _Wanted) -> Parts:
    search, plan, (queries, reference) = partition.search, partition.plan, partition.blocks()
    starts = np.array([run.start for run in plan.query_blocks])

    def searched(number: int, others: list[int]) -> Any:
        leaves = [reference[other].leaf for other in others]
        blocks = (None if plan.mutual and o == number else reference[o].handle for o in others)
        work = partial(_in_cells, copy(wanted), plan.mutual, starts, leaves)
        return task("search", work, partition.tree, queries[number].handle, *blocks)

    def work() -> Parts:
        reach = partial(_reached, wanted.limit)
        needs = dask.compute(*(task("needs", reach, partition.tree, b.handle) for b in queries))
        steps = []
        for number, counts in enumerate(needs):
            later = range(number if plan.mutual else 0, len(reference))
            others = [other for other in later if counts[reference[other].leaf]]
            steps += [(number, group) for group in partition.in_groups(others) if group]
        found = []
        for run in spans(0, len(steps), 4 * plan.threads):
            search.context.monitor.progress(run.start, len(steps))
            tasks = [searched(*steps[step]) for step in run]
            saved = _saved(search, wanted, f"{search.tag}-round-{run.start}", tasks)
            found += [block for block, count in saved if count]
        if not found:
            return []
        by_run = np.array(
            dask.compute(*(task("count", partial(count_keys, len(starts)), b) for b in found))
        )
        passes, checkpoints = plan_shuffle(by_run, wanted.most), search.context.checkpoints
        name = f"{search.tag}-found"
        blocks = shuffle(name, lambda: found, passes, lambda part: joined, checkpoints)
        return [
            [(b, int(by_run[:, part.keys.start].sum()))]
            for b, part in zip(blocks, passes[-1], strict=True)
        ]

    return search.context.monitor.stage(f"search with {search.measure.name}", work)


def _saved(
    search: Search, wanted: _Wanted, name: str, tasks: list[Any]
) -> list[tuple[Handle, int]]:
    """The results of one round's tasks, with the pairs in each."""
    checkpoints = search.context.checkpoints
    found = checkpoints.load(name) or checkpoints.save(name, tasks)
    counts = dask.compute(*(task("count", _count, block) for block in found))
    wanted.count(sum(counts))
    return list(zip(found, counts, strict=True))


def _in_bands(
    wanted: _Wanted,
    query_runs: list[range],
    reference_runs: list[range],
    queries: list[Any],
    reference: list[Any] | None,
) -> Arrays:
    query = lru_cache(1)(lambda q: Block.from_arrays(fetch(queries[q])))

    def batches(q: int, g: int) -> Iterator[Pairs]:
        b = Block.from_arrays(fetch((reference or queries)[g])) if reference or q != g else None
        for i, j, values in pairs_within(wanted.measure.metric, query(q), b, wanted.limit):
            yield i + query_runs[q].start, j + reference_runs[g].start, values

    each = block_pairs(len(queries), len(reference) if reference else None)
    return wanted.kept(chain.from_iterable(starmap(batches, each)), reference is None)


def _reached(limit: float, tree: Any, query: Any) -> np.ndarray:
    cells = CellBlock.from_arrays(fetch(query)).cells
    return count_reaching(tree_of(tree), cells, np.full(len(cells.vectors), limit))


def _in_cells(
    wanted: _Wanted,
    mutual: bool,
    starts: np.ndarray,
    leaves: list[int],
    tree: Any,
    query: Any,
    *reference: Any,
) -> Arrays:
    a, planes = CellBlock.from_arrays(fetch(query)), tree_of(tree)

    def batches(leaf: int, block: Any) -> Iterator[Pairs]:
        thresholds = reaching(planes, leaf, a.cells, np.full(len(a.cells.vectors), wanted.limit))
        return pairs_in_cells(
            a, None if block is None else CellBlock.from_arrays(fetch(block)), thresholds
        )

    found = wanted.kept(chain.from_iterable(map(batches, leaves, reference)), mutual)
    return found | {"key": np.searchsorted(starts, found["left"], "right") - 1}


def _count(block: Any) -> int:
    return len(fetch(block)["score"])


def _join(*blocks: Any) -> Arrays:
    parts = list(map(fetch, blocks))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in _COLUMNS}
    order = np.argsort(columns["left"] << 32 | columns["right"])
    return {name: column[order] for name, column in columns.items()}
