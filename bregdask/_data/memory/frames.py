"""Kept columns, categorical columns and missing values, for data that is already in memory."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bregdask._data.data_warnings import warn_about_levels
from bregdask._data.formats.stored import kept_texts
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name
from bregdask._preprocess.encoding import (
    Encoder,
    Encoding,
    is_encoded,
    learn,
    level_codes,
    medians_of,
)
from bregdask._store.schema import build


def with_gaps_as_nan(frame: pd.DataFrame, besides: Collection[str]) -> pd.DataFrame:
    """pandas takes a column of numbers for text if it has a ?, or nothing but None."""
    frame = frame.copy(deep=False)
    for at, dtype in enumerate(frame.dtypes):
        if pd.api.types.is_string_dtype(dtype) and frame.columns[at] not in besides:
            column = frame.iloc[:, at].astype(object)
            with suppress(TypeError, ValueError):
                gaps = column.isna() | column.isin(GAPS)
                frame.isetitem(at, column.mask(gaps, np.nan).astype(float))
    return frame


def with_kept(features: xr.Dataset, columns: Mapping[Any, Any]) -> xr.Dataset:
    """The set with these columns beside any that it keeps already."""
    rows, kept = features.sizes["sample"], kept_texts(features)
    kept |= {str(title): _texts(values, title, rows) for title, values in columns.items()}
    variables = {
        "kept": np.stack([column.astype(object) for column in kept.values()], axis=1),
        "kept_column": np.array(list(kept), object),
    }
    others = features.drop_vars(list(variables), errors="ignore")
    return others.assign(build("features", variables).variables)


def with_levels(features: xr.Dataset, columns: Mapping[Any, Any], missing: bool) -> xr.Dataset:
    """The set with a further feature for each level of these columns."""
    if is_encoded(features):
        raise InputError("This feature set has levels or medians already. Give the table.")
    rows, matrix = features.sizes["sample"], [features["features"].values]
    codes: dict[Name, dict[str, int]] = {str(title): {} for title in columns}
    for (title, known), values in zip(codes.items(), columns.values(), strict=True):
        texts = pa.array(_texts(values, title, rows), pa.string())
        matrix.append(level_codes(texts, known, title, missing))
        if "" in known:
            row = (matrix[-1] == known[""]).argmax()
            raise InputError(
                f"Row {row}, column {title!r}: the value is missing. "
                f"Fill it in, or make that a level with {option('missing', 'median')}."
            )
    warn_about_levels(codes)
    encoder = learn(features["feature"].values.tolist(), codes, None)
    raw = build("features", {"features": np.column_stack(matrix)})
    return encoder.encoded(features.drop_dims("feature").assign(raw.variables))


def with_medians(features: xr.Dataset) -> xr.Dataset:
    encoding = Encoding.of(features)._replace(medians=medians_of(features))
    width = len(encoding.columns)
    return Encoder(encoding, np.arange(width), np.ones(width)).encoded(features)


def _texts(values: Any, title: Any, rows: int) -> np.ndarray:
    """With the empty string for a missing one."""
    if not pd.api.types.is_list_like(values) or len(values) != rows:
        raise InputError(f"Column {title!r} needs one value for each of the {rows:,} samples.")
    column = pd.Series(list(values), dtype=object)
    return np.array(list(map(str, column.where(column.notna(), ""))), object)
