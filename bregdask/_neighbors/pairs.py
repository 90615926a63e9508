"""What the strategies share that find every pair whose score reaches a threshold."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from bregdask._errors import InputError, format_size, option
from bregdask._kernels.close import Pairs
from bregdask._metrics.measure import Measure
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.shuffle import count_keys, counts_of, joined, plan_shuffle, shuffle

_COLUMNS = {"left": np.int64, "right": np.int64, "score": np.float64}
_CHUNK = 2**20


# What was found and how much, for each chunk of left rows.
Parts = list[list[tuple[Handle, int]]]


class TooManyPairsError(InputError):
    """More pairs reach the threshold than there is room for."""


@dataclass
class Wanted:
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
        return _in_order(*found)


def in_order(parts: Parts) -> dict[str, Any]:
    """Lazy `left`, `right` and `score`, ordered by left and then right."""
    chunks = [
        (task("sort-pairs", _in_order, *(block for block, _ in part)), sum(n for _, n in part))
        for part in parts
        if part
    ]
    if not chunks:
        return {name: np.zeros(0, dtype) for name, dtype in _COLUMNS.items()}
    return {
        name: da.concatenate(
            [da.from_delayed(block[name], (count,), dtype) for block, count in chunks]
        ).rechunk(_CHUNK, method="tasks")
        for name, dtype in _COLUMNS.items()
    }


def saved_round(
    search: Search, wanted: Wanted, name: str, tasks: list[Any]
) -> list[tuple[Handle, int]]:
    """The results of one round's tasks, with the pairs in each."""
    checkpoints = search.context.checkpoints
    found = checkpoints.load(name) or checkpoints.save(name, tasks)
    counts = compute(*(task("count", _count, block) for block in found))
    wanted.count(sum(counts))
    return list(zip(found, counts, strict=True))


def by_left_row(search: Search, wanted: Wanted, found: list[Handle]) -> Parts:
    """From blocks that are split by the chunk of each pair's left row."""
    if not found:
        return []
    counts = counts_of(found)
    if not counts.any():
        return []
    passes, checkpoints = plan_shuffle(counts, wanted.most), search.context.checkpoints
    blocks = shuffle(f"{search.tag}-found", lambda: found, passes, lambda _: joined, checkpoints)
    each = zip(blocks, passes[-1], strict=True)
    return [[(block, int(counts[:, part.keys.start].sum()))] for block, part in each]


def _count(block: Any) -> int:
    """Of the pairs in a block, which may be split."""
    whole = fetch(block, "score")
    return len(whole["score"]) if whole else int(count_keys(block).sum())


def _in_order(*blocks: Any) -> Arrays:
    parts = list(map(fetch, blocks))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in _COLUMNS}
    order = np.argsort(columns["left"] << 32 | columns["right"])
    return {name: column[order] for name, column in columns.items()}
