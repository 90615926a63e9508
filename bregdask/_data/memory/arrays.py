"""Dense and sparse arrays, tensors, data frames and AnnData that the user already holds."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from os import PathLike
from typing import Any
from uuid import UUID

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
import zarr
from scipy.sparse import issparse

from bregdask._data.formats.arrays.source import absent_chunks
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.lists import is_list, split_lists, usual_length
from bregdask._data.formats.rows import feature_dtype
from bregdask._data.formats.sparse.anndata import chosen_matrix, other_matrices
from bregdask._data.formats.tabular.columnar import texts_of
from bregdask._data.formats.text.parsing import parse_lists
from bregdask._data.wording import some
from bregdask._errors import InputError
from bregdask._store.schema import build
from bregdask._store.sparse import numbered
from bregdask._store.sparse_array import SparseArray, canonical, check_sparse_width

log = logging.getLogger("bregdask")


def is_frame(x: Any) -> bool:
    """Whether it is a data frame of pandas or Dask."""
    return isinstance(x, pd.DataFrame) or (hasattr(x, "to_dask_array") and x.ndim == 2)


def as_frame(x: Any, *, lazy: bool = True) -> Any:
    """A frame of Polars or a table of Arrow as one of pandas, and one of Dask too unless `lazy`.

    So are records: a list of dictionaries, one for each row, or a single one of plain values.
    """
    is_record = isinstance(x, dict) and not hasattr(x, "shape")  # SciPy's DOK is a dictionary too
    if is_record and x and all(map(pd.api.types.is_scalar, x.values())):
        x = [x]
    if isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x):
        return pd.DataFrame(list(x))
    if is_frame(x):
        return x if lazy or isinstance(x, pd.DataFrame) else x.compute().reset_index(drop=True)
    if hasattr(type(x), "collect_schema") and hasattr(x, "collect"):
        x = x.collect()
    if not (hasattr(type(x), "__arrow_c_stream__") and hasattr(x, "columns")):
        return x
    # Decimals would become Python objects, and no longer count as numbers.
    return pa.table(x).to_pandas(
        types_mapper=lambda kind: pd.ArrowDtype(kind) if pa.types.is_decimal(kind) else None
    )


def from_array(x: Any) -> xr.Dataset:
    """A feature set that shares the array's memory, with the names it has for rows and columns."""
    index = names = None
    if isinstance(x, xr.DataArray) and x.ndim == 2:
        x = x.T if x.dims[1] == "sample" else x
        index, names = (x.indexes.get(dim) for dim in x.dims)
        x = x.data
    elif is_frame(x := as_frame(x)):
        x = as_frame(x, lazy=all(map(is_plain, x.dtypes)))
        if not isinstance(x, pd.DataFrame):
            names = x.columns
        elif (lists := _list_column(x)) is not None:
            index, x = x.index, _from_lists(lists)
        else:
            index, names, x = x.index, x.columns, _frame_values(x)
    elif isinstance(x, pd.Series) and _holds_lists(x):
        index, x = x.index, _from_lists(x)
    values = _matrix(x)
    rows, width = values.shape
    positions, attributes = np.arange(rows), {}
    if isinstance(values, SparseArray):
        titles = numbered(width) if names is None else pd.Index(names)
    else:
        titled = names is not None and names.inferred_type == "string"
        titles = np.asarray(names) if titled else np.arange(1, width + 1)
        # Whole numbers may be no more than positions, so they count only against another frame's.
        if names is not None and names.inferred_type == "integer" and names.is_unique:
            attributes["column_numbers"] = list(map(int, names))
    variables = {
        "features": values,
        "sample": positions,
        "feature": titles,
        "source_row": positions,
    }
    if index is not None and index.nlevels == 1 and not index.hasnans:
        variables["sample" if index.is_unique else "index"] = _without_uuids(np.asarray(index))
    features = build("features", variables, **attributes)
    if index is not None and index.name not in (None, "sample"):  # Its numbers are no row numbers.
        features["sample"].attrs["named"] = True
    return features


def is_anndata(x: Any) -> bool:
    """It is known by its parts, without the anndata package."""
    return all(hasattr(x, part) for part in ("obs_names", "var_names", "obsm"))


def from_anndata(data: Any, wanted: str | None) -> xr.Dataset:
    """Its matrix X or the one `wanted`, with obs_names as ids unless they repeat."""
    tables = {"X": data, "raw/X": data.raw}
    keys = [key for key, table in tables.items() if table is not None and table.X is not None]
    keys += [f"{part}/{key}" for part in ("layers", "obsm") for key in getattr(data, part) if key]
    key = chosen_matrix(keys, wanted, "The AnnData")
    part, _, name = key.partition("/")
    x = tables[key].X if key in tables else getattr(data, part)[name]
    x = x.to_memory() if hasattr(x, "to_memory") else x  # if it is backed by its file
    features = from_array(x)
    names = {"sample" if data.obs_names.is_unique else "index": data.obs_names}
    if part != "obsm":
        names["feature"] = tables.get(key, data).var_names
    named = build("features", {dim: np.asarray(each, object) for dim, each in names.items()})
    if others := other_matrices(keys, wanted):
        features.attrs["other_matrices"] = others
    return features.drop_vars("index", errors="ignore").assign(named.variables)


def is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _holds_lists(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column.dtype) or not column.notna().any():
        return False
    cell = _from_tensor(column.iloc[column.notna().argmax()])
    if isinstance(cell, str):
        return is_list(cell)
    return pd.api.types.is_list_like(cell) and not any(isinstance(item, str) for item in cell)


def has_lists(frame: pd.DataFrame) -> bool:
    unusual = (at for at, dtype in enumerate(frame.dtypes) if not is_plain(dtype))
    return any(_holds_lists(frame.iloc[:, at]) for at in unusual)


def _list_column(frame: pd.DataFrame) -> pd.Series | None:
    """The column whose cells each hold a row's features, if there is one."""
    unusual = [at for at, dtype in enumerate(frame.dtypes) if not is_plain(dtype)]
    found = [at for at in unusual if _holds_lists(frame.iloc[:, at])]
    if not found:
        return None
    title, *others = frame.columns[found]
    if others:
        raise InputError(
            f"The columns {title!r} and {others[0]!r} both hold lists, and only one can hold the "
            "features. Drop the other."
        )
    if unused := frame.columns.delete(found).tolist():
        log.warning(f"The features are the lists in {title!r}; left out {some(unused, 8)}.")
    return frame.iloc[:, found[0]]


def _from_lists(column: pd.Series) -> np.ndarray:
    faults: dict[int, Fault] = {}
    title = str(column.name)
    if pd.api.types.infer_dtype(column) == "string":
        texts = pa.array(column.to_numpy(object, na_value=""), pa.large_string())
        width = usual_length([split_lists(texts[:200]), split_lists(texts[-200:])], title, "x")
        values = parse_lists(texts, title, width, faults)
    else:
        cells = map(_from_tensor, column)
        rows = [np.ravel(cell if pd.api.types.is_list_like(cell) else []) for cell in cells]
        ((width, _),) = Counter(len(row) for row in rows if len(row)).most_common(1) or [(0, 0)]
        for at in (at for at, row in enumerate(rows) if len(row) != width):
            faults[at] = Fault(f"the list has {len(rows[at])} values, not {width}")
        values = np.empty(0) if faults else np.stack(rows)
    for at in sorted(faults)[:1]:
        raise InputError(
            f"Row {at}, column {title!r}: {faults[at].problem}. Correct the row, or leave it out."
        )
    return values


def _from_tensor(x: Any) -> Any:
    """A PyTorch tensor as an array. NumPy has no bfloat16, but float32 holds all its values."""
    if isinstance(x, list | tuple) and x and hasattr(x[0], "detach"):
        return list(map(_from_tensor, x))
    if not hasattr(type(x), "detach"):
        return x
    x = x.detach().cpu()
    try:
        return (x.float() if re.search("bfloat|float8", str(x.dtype)) else x).numpy()
    except (TypeError, RuntimeError) as error:
        raise InputError(f"The tensor cannot be read as an array: {error}") from None


def _without_uuids(values: np.ndarray) -> np.ndarray:
    """Ids with any UUIDs as text. pandas reads those of Parquet as objects or as 16 bytes."""
    if values.dtype == object and len(values):
        if isinstance(values[0], UUID):
            return np.array(list(map(str, values)), object)
        if all(isinstance(value, bytes) and len(value) == 16 for value in values):
            return texts_of(pa.array(values, pa.binary(16)), "x").to_numpy(zero_copy_only=False)
    return values


def _frame_values(frame: pd.DataFrame) -> np.ndarray:
    for title, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype):
            raise InputError(
                f"Column {title!r} holds {dtype}, and features must be numbers. Drop it, or give "
                "it to as_features as categorical, keep, labels, ids or groups."
            )
    plain = all(isinstance(dtype, np.dtype) for dtype in frame.dtypes)
    if plain and (values := frame.to_numpy()).dtype != object:
        return values
    return frame.to_numpy(np.float64, na_value=np.nan)


def _matrix(x: Any) -> Any:
    if isinstance(x, str | PathLike):
        raise InputError("The features are a path, not an array. Open it with read_features.")
    if isinstance(x, SparseArray):
        return _require_matrix(x)
    if issparse(x) or issparse(getattr(x, "_meta", None)):  # or a Dask array of them
        check_sparse_width(_require_matrix(x).shape[1], "The matrix")
        dtype = feature_dtype(x.dtype, "The matrix")
        return SparseArray.of(
            canonical(x if issparse(x) else x.compute()).astype(dtype, copy=False)
        )
    if hasattr(x, "to_dask_array"):
        x = x.to_dask_array(lengths=True)
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(np.float64), np.nan)
    if not isinstance(x, da.Array):
        x = _from_tensor(_whole(x))
        try:
            x = np.asarray(x)
            x = x.astype(np.float64) if x.dtype == object else x
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The features must be equally long rows of numbers: {error}"
            ) from None
    if np.isnan(_require_matrix(x).shape).any():
        raise InputError("The Dask array's shape is unknown. Call x.compute_chunk_sizes() first.")
    # JAX and TensorFlow give their bfloat16 to NumPy as a type of its own.
    dtype = feature_dtype(np.dtype("f4") if x.dtype.name == "bfloat16" else x.dtype, "The array")
    x = x if dtype == x.dtype else x.astype(dtype)
    return x.rechunk({1: -1}) if isinstance(x, da.Array) else x


def _whole(x: Any) -> Any:
    """A chunk that a stored Zarr array has lost looks just like one of fill values."""
    stored = isinstance(x, zarr.Array) and not isinstance(x.store, zarr.storage.MemoryStore)
    if stored and (problem := absent_chunks(x.nchunks_initialized, x.nchunks, x.fill_value)):
        raise InputError(
            f"In the Zarr array, {problem}. If they do hold only that value, give array[:], or "
            "its path to read_features with absent_chunks='fill'. Otherwise write it again."
        )
    return x


def _require_matrix(x: Any) -> Any:
    if x.ndim != 2 or 0 in x.shape:
        raise InputError(
            f"The features have shape {x.shape}, and must be samples × features, with at least "
            "one of each. For a single sample, give x.reshape(1, -1)."
        )
    return x


def as_vector(values: Any, variable: str, rows: int) -> np.ndarray:
    """The ids, labels or groups of so many rows, in the type they were given."""
    noun = {"sample": "id", "same": "same= value"}.get(variable, variable)
    vector = np.asarray(values := _from_tensor(_whole(values)))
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
    return _without_uuids(vector.ravel())
