"""Sparse `features` in a store: the three arrays of a CSR matrix, and its width as an attribute."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._store.schema import KINDS, SPARSE
from bregdask._store.sparse_array import CHUNK_VALUES, SparseArray, chunks_of, sparse_rows

WIDTH = "sparse_columns"


def numbered(width: int) -> pd.RangeIndex:
    """The names of columns that have none. They take no memory, however many there are."""
    return pd.RangeIndex(1, width + 1)


def feature_names(features: xr.Dataset) -> Sequence[str | int]:
    index = features.indexes.get("feature")
    if isinstance(index, pd.RangeIndex):
        return range(index.start, index.stop, index.step)
    return features["feature"].values.tolist()


def encoded(dataset: xr.Dataset) -> xr.Dataset:
    """As it is stored. The values are read chunk by chunk as they are written."""
    rows = sparse_rows(dataset.variables["features"]) if "features" in dataset else None
    if rows is None:
        return dataset
    # Dask takes a third of a second to import, and commands that only read have no use for it.
    import dask
    import dask.array as da

    chunks = [rows[each.start : each.stop] for each in chunks_of(rows.counts)]
    counts = dask.compute(*(dask.delayed(partial(_counts, chunk))() for chunk in chunks))
    loaded = [dask.delayed(chunk.tocsr)() for chunk in chunks]

    def joined(name: str, dtype: np.dtype) -> da.Array:
        parts = (
            da.from_delayed(getattr(x, name).astype(dtype), (int(own.sum()),), dtype)
            for x, own in zip(loaded, counts, strict=True)
        )
        return da.concatenate(list(parts)).rechunk(CHUNK_VALUES, method="tasks")

    arrays = {
        "features_indptr": np.concatenate([[0], *counts]).cumsum(),
        "features_indices": joined("indices", np.dtype(np.int32)),
        "features_data": joined("data", rows.dtype),
    }
    unnamed = ["feature"] * (feature_names(dataset) == range(1, rows.shape[1] + 1))
    stored = dataset.drop_vars(["features", *unnamed]).assign_attrs({WIDTH: rows.shape[1]})
    return stored.assign(
        {n: (SPARSE[n].dims, a, {"long_name": SPARSE[n].meaning}) for n, a in arrays.items()}
    )


def _counts(chunk: SparseArray) -> np.ndarray:
    return np.diff(chunk.tocsr().indptr)


def decoded(stored: xr.Dataset, lazy: xr.Dataset) -> xr.Dataset:
    """With `features` again. `lazy` is the same store without Dask, for tasks to read from."""
    indptr, indices, values = (lazy.variables[name] for name in SPARSE)
    offsets, declared = indptr.values, KINDS["features"]
    dataset = stored.drop_vars(SPARSE)
    dataset.attrs = dict(stored.attrs)
    rows = SparseArray(offsets[:-1], offsets[1:], indices, values, dataset.attrs.pop(WIDTH))
    if "feature" not in dataset.variables:
        dataset = dataset.assign_coords(feature=numbered(rows.width))
    own = declared["features"]
    return dataset.assign(features=(own.dims, rows, {"long_name": own.meaning}))
