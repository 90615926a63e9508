"""Giving test, query and new rows the features of a reference set, and its encoding."""

import logging
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._data.formats.columns import order_like
from bregdask._data.wording import some
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import (
    Encoder,
    Encoding,
    chunks_with_gaps,
    is_encoded,
    medians_of,
)
from bregdask._store.sparse import feature_names, numbered
from bregdask._store.sparse_array import sparse_rows

log = logging.getLogger("bregdask")


def aligned(other: xr.Dataset, like: xr.Dataset, scale: float = 1) -> xr.Dataset:
    """A test or query set with the features of the reference set, `like`.

    Its numbers are multiplied by `scale`, before any that is missing takes the median of `like`.
    """
    names = source_name(other) or "The second set", source_name(like) or "the reference set"
    other = widened(other, like)
    if not is_encoded(other) and not is_encoded(like) and scale == 1:
        if (order := _order(other, like, *names)) is None:
            return other
        other = other.isel(feature=order)
        if other["features"].chunks:
            other["features"] = other["features"].chunk(feature=-1)
        return other

    own, wanted = Encoding.of(other), Encoding.of(like)
    if wanted.medians is None and "imputed" in other:
        wanted = wanted._replace(medians=medians_of(like))
    if own.categorical or (wanted.categorical and len(own.columns) != len(wanted.columns)):
        return replace(_encoder(own, wanted, *names), scale=scale).encoded(other)
    source = np.array(_order(other, like, *names) or range(len(wanted.columns)))
    return Encoder(wanted, source, np.ones(len(source)), scale).encoded(other)


def widened(features: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """A set from files that give no width, with empty columns for the other set's further ones."""
    rows = sparse_rows(features.variables["features"])
    if rows is None or "index_range" not in features.attrs:
        return features
    first, last = features.attrs["index_range"]
    if rows.shape[1] != last - first + 1:  # Columns were chosen since.
        return features
    low, high = other.attrs.get("index_range", (first, first + other.sizes["feature"] - 1))
    low, high = min(low, first), max(high, last)
    wider = features.variables["features"].dims, rows.padded(first - low, high - last)
    kept = features.drop_dims("feature").assign_coords(feature=numbered(high - low + 1))
    return kept.assign(features=wider).assign_attrs(index_range=[low, high])


def _order(other: xr.Dataset, like: xr.Dataset, name: str, reference: str) -> list[int] | None:
    features = (feature_names(each) for each in (other, like))
    order = order_like(next(features), next(features), name, reference)
    own, wanted = (each.attrs.get("column_numbers", []) for each in (other, like))
    if order is None and own != wanted and sorted(own) == sorted(wanted):
        return list(pd.Index(own).get_indexer(wanted))
    return order


def _encoder(own: Encoding, wanted: Encoding, name: str, reference: str) -> Encoder:
    """From one set's features to another's. Columns are matched first, then categories."""
    if len(own.categorical) != len(wanted.categorical):
        mine, theirs = (", ".join(map(repr, each.categorical)) or "none" for each in (own, wanted))
        raise InputError(
            f"The categorical columns of {reference} are {theirs}, and {name} has {mine}. "
            f"Both need the same ones, read with {option('categorical')}."
        )
    numbers = np.flatnonzero(~own.is_category)
    order = order_like(own.numeric, wanted.numeric, name, reference)
    source, match = np.zeros(len(wanted.columns), int), np.full(len(wanted.columns), np.nan)
    source[~wanted.is_category] = numbers if order is None else numbers[order]

    columns = own.categorical
    order = order_like(columns, wanted.categorical, name, reference) or list(range(len(columns)))
    same = {theirs: columns[at] for theirs, at in zip(wanted.categorical, order, strict=True)}
    unused = {pair: at for at, pair in enumerate(own.pairs()) if pair[1]}
    for at, (column, category) in enumerate(wanted.pairs()):
        if category and (same[column], category) in unused:
            source[at], match[at] = unused.pop((same[column], category)), 1
    unknown: dict[Name, list[str]] = defaultdict(list)
    for column, category in unused:
        unknown[column].append(category)
    for column, categories in unknown.items():
        log.warning(
            f"{name}: column {column!r} has categories that {reference} lacks "
            f"({len(categories):,}): {some(categories)}. Their rows have 0 for every category."
        )
    return Encoder(wanted, source, match)


def learnt_from(features: xr.Dataset, positions: np.ndarray) -> xr.Dataset:
    """The whole set, with only the categories and the medians of these rows."""
    own, chosen = Encoding.of(features), np.zeros(features.sizes["sample"], bool)
    chosen[positions] = True
    present = ~own.is_category
    for chunk, values in chunks_with_gaps(features) if own.categorical else ():
        present |= values[chosen[chunk]].any(axis=0)
    kept = np.flatnonzero(present).tolist()
    medians = None if own.medians is None else medians_of(features, chosen)[kept]
    columns, categories = [own.columns[at] for at in kept], [own.categories[at] for at in kept]
    wanted = Encoding(columns, categories, medians)
    return _encoder(own, wanted, "The hold-out", "the reference set").encoded(features)


def require_medians(reference: xr.Dataset) -> None:
    if "feature_median" in reference and (empty := Encoding.of(reference).without_values()):
        raise InputError(
            f"Column {empty[0]!r} of {source_name(reference) or 'the reference set'} has no value, "
            f"and so no median. Leave it out with {option('drop')}."
        )


def source_name(features: xr.Dataset) -> str:
    first, *others = [file["name"] for file in features.attrs.get("files", [])] or [""]
    return f"{first} and {len(others):,} more" if others else first
