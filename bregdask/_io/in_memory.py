"""Arrays and data frames that the user already holds."""

from os import PathLike
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import issparse

from bregdask._errors import InputError
from bregdask._io.schema import build
from bregdask._io.sources.rows import feature_dtype


def from_array(x: Any) -> xr.Dataset:
    """A feature set that shares the array's memory, with the names it has for rows and columns."""
    index = names = None
    if isinstance(x, xr.DataArray) and x.ndim == 2:
        x = x.transpose("sample", ...) if "sample" in x.dims else x
        index, names = (x.indexes.get(dim) for dim in x.dims)
        x = x.data
    elif isinstance(x, pd.DataFrame):
        index, names, x = x.index, x.columns, _frame_values(x)
    values = _matrix(x)
    rows, width = values.shape
    positions = np.arange(rows)
    keyed = index is not None and index.nlevels == 1 and index.is_unique and not index.hasnans
    titled = names is not None and names.inferred_type == "string"
    # Whole numbers may be no more than positions, so they count only against another frame's.
    numbered = names is not None and names.inferred_type == "integer" and names.is_unique
    return build(
        "features",
        {
            "features": values,
            "sample": np.asarray(index) if keyed else positions,
            "feature": np.asarray(names) if titled else np.arange(1, width + 1),
            "source_row": positions,
        },
        **({"column_numbers": list(map(int, names))} if numbered and names is not None else {}),
    )


def _frame_values(frame: pd.DataFrame) -> np.ndarray:
    for title, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype):
            raise InputError(
                f"Column {title!r} holds {dtype}, and features must be numbers. Drop it, or give "
                "it as labels, ids or groups."
            )
    plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
    if plain and (values := frame.to_numpy()).dtype != object:
        return values
    return frame.to_numpy(np.float64, na_value=np.nan)


def _matrix(x: Any) -> Any:
    if issparse(x):
        raise InputError("The features are a sparse matrix. Give x.toarray() instead.")
    if isinstance(x, str | PathLike):
        raise InputError("The features are a path, not an array. Open it with read_features.")
    if hasattr(x, "to_dask_array"):
        x = x.to_dask_array(lengths=True)
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(np.float64), np.nan)
    if not isinstance(x, da.Array):
        try:
            x = np.asarray(x)
            x = x.astype(np.float64) if x.dtype == object else x
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The features must be equally long rows of numbers: {error}"
            ) from None
    if x.ndim != 2 or 0 in x.shape:
        raise InputError(
            f"The features have shape {x.shape}, and must be samples × features, with at least "
            "one of each. For a single sample, give x.reshape(1, -1)."
        )
    if np.isnan(x.shape).any():
        raise InputError("The Dask array's shape is unknown. Call x.compute_chunk_sizes() first.")
    dtype = feature_dtype(x.dtype, "The array")
    x = x if dtype == x.dtype else x.astype(dtype)
    return x.rechunk({1: -1}) if isinstance(x, da.Array) else x


def as_vector(values: Any, variable: str, rows: int) -> np.ndarray:
    """The ids, labels or groups of so many rows, in the type they were given."""
    noun = "id" if variable == "sample" else variable
    vector = np.asarray(values)
    if vector.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"The {noun}s have shape {vector.shape}. Give one for each of the {rows:,} samples."
        )
    # NumPy spells the NaN in a list of strings 'nan', so a list is looked at as it was given.
    missing = pd.isna(np.asarray(values, object) if isinstance(values, list | tuple) else vector)
    if missing.any():
        raise InputError(
            f"The {noun} of row {missing.argmax()} is missing. Fill it in, or leave the row out."
        )
    return vector.ravel()
