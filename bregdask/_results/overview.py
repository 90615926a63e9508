"""A sample of a result's rows as the points of the map that its report draws."""

from dataclasses import replace
from functools import partial

import dask
import numpy as np
import xarray as xr
from pandas.util import hash_array
from scipy.sparse import coo_array

from bregdask._kernels.blocks import Matrix
from bregdask._layout import layout
from bregdask._metrics.measure import Measure
from bregdask._results.queries.mistakes import suspects
from bregdask._results.wording import SUSPECTS
from bregdask._tasks.rows import Rows, chunked

POINTS, WIDTH = 1000, 128


def map_variables(result: xr.Dataset, rows: Rows, measure: Measure) -> dict[str, np.ndarray]:
    """`result` is that measure's part, and `rows` are its samples. The first suspects are drawn."""
    marked = suspects(result)[:SUSPECTS]
    drawn = np.random.default_rng(0).choice(len(rows), min(len(rows), POINTS), replace=False)
    chosen = np.sort(np.append(marked, drawn[~np.isin(drawn, marked)])[:POINTS])
    sample = replace(rows, positions=rows.positions[chosen]).under(measure)
    chunks = chunked(0, len(sample), min(128, len(sample.chunks()[0])))
    vectors = np.concatenate(dask.compute(*sample.map("map", partial(_short, measure), chunks)))
    vectors -= np.median(vectors, axis=0)
    vectors /= np.abs(vectors).max() or 1
    return {"map_position": chosen, "map_point": layout(vectors.astype(np.float32))}


def _short(measure: Measure, x: Matrix) -> np.ndarray:
    """Wide vectors are summed with random signs into `WIDTH` values, which keeps distances."""
    entries = coo_array(measure.vectors(x))
    if entries.shape[1] <= WIDTH:
        return entries.toarray()
    hashes = hash_array(entries.col.astype(np.int64))
    signed = np.where(hashes >> 63, -entries.data, entries.data)
    return coo_array((signed, (entries.row, hashes % WIDTH)), (x.shape[0], WIDTH)).toarray()
