"""Kept columns, categorical columns and missing values, for data that is already in memory."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bregdask._data.data_warnings import warn_about_categories
from bregdask._data.formats.stored import kept_texts
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS
from bregdask._preprocess.encoding import Encoder, Encoding, Learner, is_encoded, medians_of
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


def with_encoding(features: xr.Dataset, columns: Mapping[Any, Any], missing: bool) -> xr.Dataset:
    """The set with a feature for each category of these columns, and with medians if `missing`."""
    if not columns:  # A lazy set stays so, and one that has categories keeps them.
        encoding = Encoding.of(features)._replace(medians=medians_of(features))
        width = len(encoding.columns)
        return Encoder(encoding, np.arange(width), np.ones(width)).encoded(features)
    if is_encoded(features):
        raise InputError("This feature set has categories or medians already. Give the table.")
    rows, titles = features.sizes["sample"], {f"categorical:{t}": str(t) for t in columns}
    texts = {
        f"categorical:{title}": pa.array(_texts(values, str(title), rows), pa.string())
        for title, values in columns.items()
    }
    learner = Learner(features["feature"].values.tolist(), titles, missing)
    if gaps := learner.gaps(texts):
        raise InputError(
            f"Row {min(gaps)}, column {gaps[min(gaps)]!r}: the value is missing. "
            f"Fill it in, or make that a category with {option('missing', 'median')}."
        )
    x = learner.add(features["features"].values, texts)
    warn_about_categories(learner)
    raw = features.drop_dims("feature").assign(build("features", {"features": x}).variables)
    return learner.finish([x], rows).encoded(raw)


def _texts(values: Any, title: Any, rows: int) -> np.ndarray:
    """With the empty string for a missing one."""
    if not pd.api.types.is_list_like(values) or len(values) != rows:
        raise InputError(f"Column {title!r} needs one value for each of the {rows:,} samples.")
    column = pd.Series(list(values), dtype=object)
    return np.array(list(map(str, column.where(column.notna(), ""))), object)
