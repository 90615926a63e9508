"""What reading does to a table's columns and labels, for data that is already in memory."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bregdask._data.data_warnings import named_like_labels, note_categories, note_spellings
from bregdask._data.formats.arrays.source import sliced
from bregdask._data.formats.rows import batch_rows
from bregdask._data.formats.stored import kept_texts
from bregdask._data.ingest.row_checks import targets_of
from bregdask._data.totals import Chunk, find_totals, named_rows, sum_and_tail
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS
from bregdask._preprocess.encoding import Encoder, Encoding, Learner, is_encoded, medians_of
from bregdask._preprocess.spellings import commonest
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


def as_targets(values: np.ndarray, optional: bool = False) -> np.ndarray:
    """In float64. Text is read as a file's is."""
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(np.float64, copy=False)
    texts = pa.array(_texts(values, "target", len(values)), pa.string())
    targets, faults = targets_of(texts, "target", ".", optional)
    for at, fault in faults.items():
        raise InputError(f"Row {at}: {fault.problem}. Correct it, or leave the row out.")
    return targets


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


def with_encoding(
    features: xr.Dataset, columns: Mapping[Any, Any], missing: bool, exact: bool
) -> xr.Dataset:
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
    learner = Learner(features["feature"].values.tolist(), titles, missing, exact)
    if gaps := learner.gaps(texts):
        raise InputError(
            f"Row {min(gaps)}, column {gaps[min(gaps)]!r}: the value is missing. "
            f"Fill it in, or make that a category with {option('missing', 'median')}."
        )
    x = learner.add(features["features"].values, texts)
    features = _noted(features, note_categories(learner))
    raw = features.drop_dims("feature").assign(build("features", {"features": x}).variables)
    return learner.finish([x], rows).encoded(raw)


def with_one_spelling(features: xr.Dataset) -> xr.Dataset:
    """The set with the commonest spelling of each label."""
    labels = features.variables["label"]
    if labels.dtype.kind not in "OUT":
        return features
    codes, names = pd.factorize(labels.values.astype(object))
    texts, counts = list(map(str, names)), Counter[str]()
    for text, count in zip(texts, np.bincount(codes).tolist(), strict=True):
        counts[text] += count
    if not (respelt := commonest(counts)):
        return features
    usual = np.array([respelt.get(text, text) for text in texts], labels.dtype)[codes]
    features = features.assign(label=labels.copy(data=usual))
    return _noted(features, note_spellings(respelt, "the labels"))


def _noted(features: xr.Dataset, respelt: dict[str, str]) -> xr.Dataset:
    respelt = features.attrs.get("respelt", {}) | respelt
    return features.assign_attrs(respelt=respelt) if respelt else features


def refuse_totals(features: xr.Dataset, exact: bool) -> None:
    """A frame's rows are never left out, since results are to line up with them."""
    values, columns = features["features"].values, list(kept_texts(features).values())
    columns += [features[name].values for name in ("sample", "label") if name in features]
    if "feature_level" in features:
        values = values[:, ~Encoding.of(features).is_category]
    texts = (pd.Series(each, dtype=object) for each in columns if each.dtype.kind in "OUT")
    names = named_rows(pa.array(each.astype(str), pa.string()) for each in texts)
    if not names and not sum_and_tail(values, 0)[1]:
        return
    step = batch_rows(values.shape[1])
    by_chunk: dict[int, dict[int, str]] = defaultdict(dict)
    for row, name in names.items():
        by_chunk[row // step][row % step] = name
    chunks = (Chunk(rows, by_chunk[number]) for number, rows in enumerate(sliced(values, step)))
    sure, doubtful = find_totals(chunks, values.shape[1])
    if found := sure or ({} if exact else doubtful):
        row = min(found)
        where = f"Row {row}" + f" ({found[row]!r})" * bool(found[row])
        raise InputError(
            f"{where} sums up other rows, and is no sample. Drop it from the frame."
            if sure
            else f"{where} may sum up other rows. Drop it from the frame, or if it is a sample, "
            f"add {option('exact_labels', True)}."
        )


def refuse_second_label(frame: pd.DataFrame, settled: list[Any]) -> None:
    """Such as the class's number beside its name, which would flatter every score."""
    titles = {title for title in settled if isinstance(title, str)}
    for title in named_like_labels(title for title in frame if title not in titles):
        raise InputError(
            f"Column {title!r} is named like a label, and would be a feature. Drop it from the "
            f"frame, or if it is a feature, add {option('numeric', title)}."
        )


def _texts(values: Any, title: Any, rows: int) -> np.ndarray:
    """With the empty string for a missing one."""
    if not pd.api.types.is_list_like(values) or len(values) != rows:
        raise InputError(f"Column {title!r} needs one value for each of the {rows:,} samples.")
    column = pd.Series(list(values), dtype=object)
    return np.array(list(map(str, column.where(column.notna(), ""))), object)
