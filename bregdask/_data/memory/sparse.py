"""Sparse matrices that the user already holds."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import issparse

from bregdask._data.formats.rows import feature_dtype
from bregdask._data.memory.arrays import require_matrix
from bregdask._store.schema import build
from bregdask._store.sparse import numbered
from bregdask._store.sparse_array import SparseArray, canonical, check_sparse_width, sparse_rows


def is_sparse(x: Any) -> bool:
    """Whether this is a SciPy array or matrix, a Dask array of them, or a set's sparse features."""
    if isinstance(x, xr.DataArray):
        return sparse_rows(x.variable) is not None
    return issparse(x) or isinstance(x, SparseArray) or issparse(getattr(x, "_meta", None))


def from_sparse(x: Any) -> xr.Dataset:
    """A feature set that shares the memory of a CSR matrix in canonical form."""
    ids = names = None
    if isinstance(x, xr.DataArray):
        (ids, names), x = (x.indexes.get(dim) for dim in x.dims), x.data
    require_matrix(x)
    check_sparse_width(x.shape[1], "The matrix")
    if not isinstance(x, SparseArray):
        dtype = feature_dtype(x.dtype, "The matrix")
        x = SparseArray.of(canonical(x if issparse(x) else x.compute()).astype(dtype, copy=False))
    positions = np.arange(len(x))
    variables = {
        "features": x,
        "sample": positions if ids is None else np.asarray(ids),
        "feature": numbered(x.shape[1]) if names is None else pd.Index(names),
        "source_row": positions,
    }
    return build("features", variables)
