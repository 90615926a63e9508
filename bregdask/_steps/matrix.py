"""The score of every pair of rows, as a lazy matrix."""

import dask.array as da
import numpy as np

from bregdask._search.context import Context
from bregdask._search.rows import concatenated, spans
from bregdask._steps.prepare import Prepared
from bregdask._steps.selection import Selection

_STORED_ROWS = 2048  # a block of scores is then a chunk of 34 MB
_MEMORY_ROWS = 4096  # larger blocks are quicker to join
_BLOCK_BYTES = 2**25  # of vectors


def score_matrix(prepared: Prepared, context: Context) -> da.Array:
    """Samples × gallery rows, under the one measure."""
    (measure,) = prepared.measures
    width = measure.width(prepared.gallery.rows.width)
    most = _STORED_ROWS if context.stored else _MEMORY_ROWS
    size = context.block_rows or max(1, min(most, _BLOCK_BYTES // (8 * width)))

    def vectors(side: Selection) -> da.Array:
        """One block of vectors for each run. Their width is not needed, and may be less."""
        runs = spans(0, len(side), size)
        blocks = side.rows.map("map-rows", measure.vectors, runs)
        return concatenated(blocks, runs, (width,), np.float64)

    gallery = vectors(prepared.gallery)
    queries = gallery if prepared.queries is None else vectors(prepared.queries)
    return da.blockwise(
        measure.dense,
        "ij",
        *(queries, "ic", gallery, "jc"),
        concatenate=True,
        align_arrays=False,
        name=f"scores-{queries.name}-{gallery.name}",
        meta=np.empty((0, 0)),
    )
