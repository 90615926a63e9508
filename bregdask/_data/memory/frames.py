"""What reading does to a table's columns and labels, for data that is already in memory."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bregdask._data.data_warnings import named_like_labels, note_categories, note_spellings
from bregdask._data.formats.arrays.source import sliced
from bregdask._data.formats.dates import read_dates
from bregdask._data.formats.notation import Notation
from bregdask._data.formats.rows import batch_rows
from bregdask._data.formats.stored import how_read, kept_texts
from bregdask._data.formats.times import read_times
from bregdask._data.inference import Survey
from bregdask._data.ingest.row_checks import targets_of
from bregdask._data.memory.types import refuse, texts_of
from bregdask._data.totals import Chunk, find_totals, named_rows, sum_and_tail
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import option_of
from bregdask._preprocess.encoding import (
    Encoder,
    Encoding,
    Learner,
    fitted_rows,
    is_encoded,
    medians_of,
)
from bregdask._preprocess.spellings import commonest
from bregdask._store.schema import build


def as_targets(values: np.ndarray, optional: bool = False) -> np.ndarray:
    """In float64. Text is read as a file's is."""
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(np.float64, copy=False)
    texts = texts_of(values, "target", len(values))
    notation = Notation.of({"target": texts[:200].to_pylist()}, None, "The targets")
    targets, faults = targets_of(texts, "target", notation, optional)
    for at, fault in sorted(faults.items()):
        raise InputError(f"Row {at}: {fault.problem}. {fault.remedy}, or leave the row out.")
    return targets


def without_rows(features: xr.Dataset, chosen: np.ndarray, reason: str) -> xr.Dataset:
    """The set less the rows of this mask, which it records as skipped."""
    rows = np.flatnonzero(chosen)
    skipped = {"skipped_row": rows, "skipped_source": np.full(len(rows), "", object)}
    skipped["skipped_reason"] = np.full(len(rows), reason, object)
    return features.isel(sample=~chosen).assign(build("features", skipped).variables)


def with_times(
    features: xr.Dataset, title: str, day_first: bool | None, decimal: str | None
) -> xr.Dataset:
    """Numbers stay as they are, and other times are read as a file's are."""
    values = features["time"].values
    if values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    elif values.dtype.kind == "M":
        values = np.asarray(pa.array(values.astype("M8[us]")).cast(pa.string()))
    elif values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        texts, survey = texts_of(values, title, len(values)), Survey()
        survey.add({"time": texts}, {"time": title})
        if (day_first := survey.outcome(day_first, "The frame")["day_first"]) is not None:
            features = features.assign_attrs(reading=how_read(features) | {"day_first": day_first})
        texts, faults = read_times(texts, title, day_first, Notation(decimal or ".", bool(decimal)))
        refuse(faults)
        values = np.asarray(texts)
    return features.assign(build("features", {"time": values}).variables)


def with_kept(features: xr.Dataset, columns: Mapping[Any, Any]) -> xr.Dataset:
    """The set with these columns beside any that it keeps already."""
    rows, kept = features.sizes["sample"], kept_texts(features)
    kept |= {
        str(title): texts_of(values, title, rows).to_numpy(zero_copy_only=False)
        for title, values in columns.items()
    }
    variables = {
        "kept": np.stack([column.astype(object) for column in kept.values()], axis=1),
        "kept_column": np.array(list(kept), object),
    }
    others = features.drop_vars(list(variables), errors="ignore")
    return others.assign(build("features", variables).variables)


def with_encoding(
    features: xr.Dataset,
    columns: Mapping[Any, Any],
    missing: bool,
    exact: bool,
    day_first: bool | None,
) -> xr.Dataset:
    """The set with the features of these columns, by role, and with medians if `missing`."""
    if not columns:  # A lazy set stays so, and one that has categories keeps them.
        encoding = Encoding.of(features, fitted=True)._replace(medians=medians_of(features))
        width = len(encoding.columns)
        return Encoder(encoding, np.arange(width), np.ones(width)).encoded(features)
    if is_encoded(features):
        raise InputError("This feature set has categories or medians already. Give the table.")
    rows, titles = features.sizes["sample"], {role: role.partition(":")[2] for role in columns}
    for title, count in Counter(titles.values()).items():
        if count > 1:
            raise InputError(f"Column {title!r} is given two types. Keep one of them.")
    texts = {role: texts_of(values, titles[role], rows) for role, values in columns.items()}
    for role in (role for role in texts if option_of(role) == "date"):
        texts[role], faults = read_dates(texts[role], titles[role], day_first)
        refuse(faults)
    learner = Learner(features["feature"].values.tolist(), titles, missing, exact)
    if gaps := learner.gaps(texts):
        raise InputError(
            f"Row {min(gaps)}, column {gaps[min(gaps)]!r}: the value is missing. "
            f"Fill it in, or make that a category with {option('missing', 'median')}."
        )
    x = learner.add(features["features"].values, texts)
    features = _noted(features, note_categories(learner))
    cells = learner.cells(texts)
    raw = build("features", {"features": x, "cells": cells})
    encoder = learner.finish([x], rows, None if cells is None else cells[fitted_rows(rows)])
    return encoder.encoded(features.drop_dims("feature").assign(raw.variables))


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


def refuse_second_label(frame: Any, labels: Any, settled: list[Any]) -> None:
    """Such as the class's number beside its name, which would flatter every score."""
    titles = {title for title in settled if isinstance(title, str | int)}
    others = [title for title in frame.columns if title not in titles]
    found = named_like_labels(others) if isinstance(labels, str) else []
    fault = "is named like a label"
    own = isinstance(labels, pd.Series) and labels.name in others
    if own and labels.equals(frame[labels.name]):
        found, fault = [labels.name], "holds the labels"
    for title in found:
        raise InputError(
            f"Column {title!r} {fault}, and would be a feature. Drop it from the frame, or if it "
            f"is a feature, add {option('numeric', title)}."
        )
