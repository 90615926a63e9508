"""What a search finds: each query's nearest rows, in chunks that stay where they were made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from bregdask._kernels.topk import TopK
from bregdask._tasks.checkpoints import Arrays, Handle, Stored, fetch
from bregdask._tasks.graphs import compute, task
from bregdask._tasks.rows import concatenated

# By the field of a `TopK`, its name and type in a store.
STORED = {
    "rdist": ("separation", np.float64),
    "neighbor": ("neighbor", np.int64),
    "ties": ("ties", np.int64),
    "ties_correct": ("ties_correct", np.int64),
}


@dataclass(frozen=True)
class Found:
    """For each chunk of queries, a block with the arrays of a `TopK`."""

    blocks: Sequence[Handle | Arrays]
    chunks: Sequence[range]
    k: int

    @classmethod
    def of(cls, best: TopK) -> "Found":
        """From a search in this process."""
        return cls([best._asdict()], [range(len(best.ties))], best.neighbor.shape[1])

    @property
    def at_hand(self) -> Arrays | None:
        """The lists, if this process has them and no Dask graph is needed."""
        return self.blocks[0] if isinstance(self.blocks[0], dict) else None

    def compute(self) -> Arrays:
        if (arrays := self.at_hand) is not None:
            return arrays
        return _joined(compute(*(task("neighbours", fetch, block) for block in self.blocks)))

    def map(self, name: str, work: Callable[..., Any], each: Sequence[tuple] = ()) -> list[Any]:
        """What `work` makes of the lists of each chunk, and of that chunk's further arguments."""
        each = each or [()] * len(self.chunks)
        if (arrays := self.at_hand) is not None:
            return [work(arrays, *each[0])]
        calls = (partial(_applied, work, own) for own in each)
        return list(compute(*map(partial(task, name), calls, self.blocks)))

    def variables(self) -> dict[str, da.Array]:
        """As lazy arrays, by their names in a store."""
        blocks: Sequence[Any] = self.blocks
        if not all(isinstance(block, Stored) for block in blocks):  # whose arrays are read singly
            blocks = [task("neighbours", fetch, block) for block in blocks]
        found = {}
        for field, (name, dtype) in STORED.items():
            columns = [task(name, partial(_column, field, dtype), block) for block in blocks]
            rest = () if field.startswith("ties") else (self.k,)
            found[name] = concatenated(columns, self.chunks, rest, dtype)
        return found

    def take(self, queries: np.ndarray, chunks: Sequence[range]) -> "Found":
        """The lists of the queries with these ascending numbers, cut into these chunks."""
        starts, blocks = np.array([chunk.start for chunk in self.chunks]), []
        for chunk in chunks:
            wanted = queries[chunk.start : chunk.stop]
            homes = np.searchsorted(starts, wanted, "right") - 1
            needed = np.unique(homes).tolist()
            work = partial(_taken, self.k, [wanted[homes == n] - starts[n] for n in needed])
            blocks.append(task("take", work, *(self.blocks[n] for n in needed)))
        return Found(blocks, chunks, self.k)


class Earlier(NamedTuple):
    """What the first queries found among the first `reference` rows, in a stored result."""

    found: xr.Dataset
    reference: int

    def start(self, chunk: range, k: int) -> Handle:
        """The lists from which a chunk of queries goes on."""
        if chunk.start >= self.found.sizes["sample"]:
            return partial(blank, len(chunk), k)
        stored = self.found.variables
        part = {
            f: stored[n][chunk.start : chunk.stop] for f, (n, _) in STORED.items() if n in stored
        }
        return partial(_restored, part)


def blank(rows: int, k: int) -> Arrays:
    return TopK.empty(rows, k)._asdict()


def in_source_order(chunks: list[Arrays]) -> Arrays:
    """After a shuffle, one block from the lists of some consecutive `positions`."""
    first = min(chunk["positions"].min() for chunk in chunks)
    rows, k = sum(len(chunk["key"]) for chunk in chunks), chunks[0]["neighbor"].shape[1]
    best = TopK(np.empty((rows, k)), np.empty((rows, k), np.int32), *np.empty((2, rows), np.int32))
    for chunk in chunks:
        places = chunk["positions"] - np.intp(first)
        for name, column in best._asdict().items():
            _as_items(column)[places] = _as_items(chunk[name])
    return best._asdict()


def _as_items(column: np.ndarray) -> np.ndarray:
    """A view with each row as one item, which NumPy moves in one step."""
    return column.reshape(len(column), -1).view(f"V{column[0].nbytes}")[:, 0]


def _restored(stored: dict[str, xr.Variable]) -> Arrays:
    arrays = {name: variable.values for name, variable in stored.items()}
    arrays.setdefault("ties_correct", np.zeros_like(arrays["ties"]))
    return {name: a.astype(np.int32) if a.dtype.kind == "i" else a for name, a in arrays.items()}


def _applied(work: Callable[..., Any], arguments: tuple, block: Any) -> Any:
    return work(fetch(block), *arguments)


def _column(name: str, dtype: type, block: Any) -> np.ndarray:
    return fetch(block, name)[name].astype(dtype, copy=False)


def _joined(blocks: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([block[name] for block in blocks]) for name in STORED}


def _taken(k: int, rows: list[np.ndarray], *blocks: Any) -> Arrays:
    each = zip(rows, map(fetch, blocks), strict=True)
    return _joined([blank(0, k), *({n: block[n][own] for n in STORED} for own, block in each)])
