"""The score of every pair of rows, as a lazy matrix.

Dask computes an array as separate blocks and then joins them, which takes twice its memory. So when
the whole matrix is computed at once, its tasks write into one array instead, and a symmetric one
takes the blocks below its diagonal from those above.
"""

import threading
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise, product, starmap
from typing import Any

import dask.array as da
import numpy as np

from bregdask._kernels.dense import transpose
from bregdask._metrics.measure import Measure
from bregdask._protocols.prepare import Prepared
from bregdask._protocols.subset import Subset
from bregdask._tasks.context import Context
from bregdask._tasks.rows import concatenated, spans

_BLOCK_ROWS = 2048  # a block of scores is then a chunk of 34 MB
_BLOCK_BYTES = 2**25  # of vectors


def score_matrix(prepared: Prepared, context: Context) -> da.Array:
    """Samples × gallery rows, under the one measure."""
    (measure,) = prepared.measures
    width = measure.width(prepared.reference.rows.width)
    size = context.block_rows or max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // (8 * width)))

    def vectors(side: Subset) -> da.Array:
        """One block of vectors for each run. Their width is not needed, and may be less."""
        runs = spans(0, len(side), size)
        blocks = side.rows.map("map-rows", measure.vectors, runs)
        return concatenated(blocks, runs, (width,), np.float64)

    reference = vectors(prepared.reference)
    queries = reference if prepared.queries is None else vectors(prepared.queries)
    blocks = da.blockwise(
        measure.dense,
        "ij",
        *(queries, "ic", reference, "jc"),
        concatenate=True,
        align_arrays=False,
        name=f"scores-{queries.name}-{reference.name}",
        meta=np.empty((0, 0)),
    )
    if context.stored:
        return blocks
    matrix = _Matrix(blocks.dask, blocks.name, blocks.chunks, meta=np.empty((0, 0)))
    matrix.in_place = partial(
        _in_place, measure, blocks.name, blocks.chunks, queries.name, reference.name
    )
    return matrix


class _Matrix(da.Array):
    """An array with a graph of its own for being computed whole. Its slices are plain arrays."""

    in_place: Any

    @property
    def __dask_optimize__(self) -> Any:
        # Assigning to an element gives an array another name, and other values.
        unchanged = self.name == self.in_place.args[1]
        return self.in_place if unchanged else da.Array.__dask_optimize__

    def __dask_postcompute__(self) -> tuple[Any, tuple[Any, ...]]:
        return _joined, ()


class _Output:
    """The array that the tasks of one computation share. Sent to another process, it is gone."""

    def __init__(self, shape: tuple[int, int] | None) -> None:
        self._shape, self._lock = shape, threading.Lock()
        self._array: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Output, (None,)

    def block(self, rows: slice, columns: slice) -> np.ndarray:
        if self._shape is None:
            return np.empty((rows.stop - rows.start, columns.stop - columns.start))
        with self._lock:
            if self._array is None:
                self._array = np.empty(self._shape)
        return self._array[rows, columns]


def _in_place(
    measure: Measure,
    name: str,
    chunks: tuple[tuple[int, ...], tuple[int, ...]],
    queries: str,
    reference: str,
    graph: Mapping[Any, Any],
    keys: Sequence[Any],
    **options: Any,
) -> Mapping[Any, Any]:
    """The graph, with the tasks of the matrix replaced by ones that share their output."""
    output = _Output((sum(chunks[0]), sum(chunks[1])))
    mirrored = queries == reference and measure.metric.symmetric
    tasks = dict(graph)
    runs = (enumerate(starmap(slice, pairwise(accumulate(each, initial=0)))) for each in chunks)
    for (i, rows), (j, columns) in product(*runs):
        place = rows, columns
        if mirrored and i > j:
            tasks[name, i, j] = (partial(_mirror, output, place), (name, j, i))
        else:
            work = partial(_score, measure, output, place)
            tasks[name, i, j] = (work, (queries, i, 0), (reference, j, 0))
    return tasks


def _score(
    measure: Measure, output: _Output, place: tuple[slice, slice], a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    return measure.dense(a, b, output.block(*place))


def _mirror(output: _Output, place: tuple[slice, slice], block: np.ndarray) -> np.ndarray:
    transpose(block, out := output.block(*place))
    return out


def _joined(blocks: list[list[np.ndarray]]) -> np.ndarray:
    """The array that the blocks are views of, or a new one if they were made elsewhere."""
    whole = blocks[0][0].base
    shape = sum(len(row[0]) for row in blocks), sum(block.shape[1] for block in blocks[0])
    shared = all(block.base is whole for row in blocks for block in row)
    if shared and isinstance(whole, np.ndarray) and whole.shape == shape and whole.flags.writeable:
        return whole
    return np.block(blocks)
