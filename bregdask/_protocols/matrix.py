"""The score of every pair of rows, as a lazy matrix.

Dask computes an array as separate blocks and then joins them, which takes twice its memory. So a
matrix that this process could hold is one of xarray's lazy arrays instead. Computed whole, its
tasks write into one array, and a symmetric one mirrors the blocks above its diagonal.
"""

from functools import partial
from itertools import accumulate, pairwise, product, starmap
from typing import Any

import dask.array as da
import dask.threaded
import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from bregdask._kernels.dense import transpose
from bregdask._metrics.measure import Measure
from bregdask._protocols.prepare import Prepared
from bregdask._protocols.subset import Subset
from bregdask._tasks.context import Context
from bregdask._tasks.resources import current_client, usable_memory
from bregdask._tasks.rows import chunked, concatenated

_BLOCK_ROWS = 2048  # a block of scores is then a chunk of 34 MB
_BLOCK_BYTES = 2**25  # of vectors


def score_matrix(prepared: Prepared, context: Context) -> Any:
    """Samples × reference rows, under the one measure. It is a Dask array if it is to be stored."""
    (measure,) = prepared.measures
    width = measure.width(prepared.reference.rows.width)
    size = context.block_rows or max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // (8 * width)))

    def vectors(side: Subset) -> da.Array:
        """One block of vectors for each chunk. Their width is not needed, and may be less."""
        chunks = chunked(0, len(side), size)
        blocks = side.rows.map("map-rows", measure.vectors, chunks)
        return concatenated(blocks, chunks, (width,), np.float64)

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
    if context.stored or current_client() or blocks.nbytes > usable_memory():
        return blocks
    lazy: Any = indexing.LazilyIndexedArray(_Scores(blocks, measure, queries, reference))
    return indexing.CopyOnWriteArray(lazy)


class _Scores(BackendArray):
    """Computes the part that is asked for, on this process's threads."""

    def __init__(
        self, blocks: da.Array, measure: Measure, queries: da.Array, reference: da.Array
    ) -> None:
        self.shape, self.dtype = blocks.shape, blocks.dtype
        self._blocks, self._measure, self._sides = blocks, measure, (queries.name, reference.name)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER_1VECTOR
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if (part := self._blocks[key]).name == self._blocks.name:
            return self._whole()
        return np.asarray(part.compute(scheduler="threads"))

    def _whole(self) -> np.ndarray:
        out, (queries, reference) = np.empty(self.shape), self._sides
        mirrored = queries == reference and self._measure.metric.symmetric

        def fill(rows: slice, columns: slice, a: np.ndarray, b: np.ndarray) -> None:
            self._measure.dense(a, b, out[rows, columns])
            if mirrored and rows != columns:
                transpose(out[rows, columns], out[columns, rows])

        edges = (pairwise(accumulate(each, initial=0)) for each in self._blocks.chunks)
        places = product(*(enumerate(starmap(slice, each)) for each in edges))
        tasks = {
            ("fill", i, j): (partial(fill, rows, columns), (queries, i, 0), (reference, j, 0))
            for (i, rows), (j, columns) in places
            if not (mirrored and i > j)
        }
        dask.threaded.get({**self._blocks.dask, **tasks}, list(tasks))
        return out
