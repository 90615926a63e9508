"""Giving test, query and new rows the features of a reference set, and its encoding."""

import logging
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._data.data_warnings import refuse_respelt
from bregdask._data.formats.columns import find, fold, order_like
from bregdask._data.formats.notation import FRACTIONS
from bregdask._data.formats.sparse.anndata import matrices_called
from bregdask._data.formats.stored import how_read, is_exact
from bregdask._data.wording import some
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import (
    Encoder,
    Encoding,
    chunks_with_gaps,
    fitted,
    fitted_rows,
    is_encoded,
    medians_of,
)
from bregdask._preprocess.spellings import spelt_like
from bregdask._store.sparse import feature_names, numbered
from bregdask._store.sparse_array import sparse_rows

log = logging.getLogger("bregdask")
_UNNAMED = "The second set"
_WARNED_COLUMNS = 3  # with new categories, that get a warning of their own


def aligned(other: xr.Dataset, like: xr.Dataset, scale: float = 1) -> xr.Dataset:
    """A test or query set with the features of the reference set, `like`, and its spellings.

    Its numbers are multiplied by `scale`, before any that is missing takes the median of `like`.
    """
    names = source_name(other) or _UNNAMED, source_name(like) or "the reference set"
    _require_same_matrix(other, like, *names)
    if is_exact(like):
        refuse_respelt(other.attrs.get("respelt", {}), _within(names[0]))
    _require_same_units(other, like, *names)
    exact = is_exact(like) or is_exact(other)
    other = widened(_labelled_like(other, like, exact), like)
    if not is_encoded(other) and not is_encoded(like) and scale == 1:
        if (order := _order(other, like, *names)) is None:
            return other
        other = other.isel(feature=order)
        if other["features"].chunks:
            other["features"] = other["features"].chunk(feature=-1)
        return other

    own, wanted = Encoding.of(other), Encoding.of(like, fitted=True)
    if wanted.medians is None and "imputed" in other:
        wanted = wanted._replace(medians=medians_of(like))
    if (
        own.derived
        or wanted.derived
        or own.categorical
        or (wanted.categorical and len(own.columns) != len(wanted.columns))
    ):
        return replace(_encoder(own, wanted, *names, exact), scale=scale).encoded(other)
    source = np.array(_order(other, like, *names) or range(len(wanted.columns)))
    return Encoder(wanted, source, np.ones(len(source)), scale).encoded(other)


def _within(name: str) -> str:
    """As it reads inside a sentence."""
    return name.lower() if name == _UNNAMED else name


def _require_same_matrix(other: xr.Dataset, like: xr.Dataset, name: str, reference: str) -> None:
    """The layers of an AnnData have the same columns, so nothing else would show a mix-up."""
    wanted = how_read(like).get("features")
    if wanted and (found := matrices_called(other.attrs.get("other_matrices", []), wanted)):
        raise InputError(
            f"{name} was read from X, and {reference} from {wanted!r}. Read it with "
            f"{option('features', found[0])}, or with {option('features', 'X')} if that is meant."
        )


def _require_same_units(other: xr.Dataset, like: xr.Dataset, name: str, reference: str) -> None:
    """Plain numbers may stand for either, unless they are fractions where percentages are not."""
    units = [{fold(t): u for t, u in each.attrs.get("units", {}).items()} for each in (other, like)]
    for title in sorted(units[0].keys() | units[1].keys()):
        own, wanted = (each.get(title, "") for each in units)
        unlike = bool(own and wanted and own != wanted)
        of_excel = FRACTIONS in (own, wanted)
        if {own, wanted} in ({"%", ""}, {FRACTIONS, ""}):
            plain, marked = (_sizes(each, title) for each in (other, like)[:: 1 if wanted else -1])
            unlike = 0 < plain.max() < 1 < marked.max()
            if of_excel:
                unlike = np.median(plain) > max(1, marked.max())
        if unlike:
            mine, theirs = (u or ("%" if of_excel else FRACTIONS) for u in (own, wanted))
            raise InputError(
                f"{name}: column {title!r} is in {mine}, and in {reference} it is in "
                f"{theirs}. Write both alike."
                + " Excel holds a cell that shows 8.9% as 0.089."
                * of_excel
            )


def _sizes(features: xr.Dataset, title: str) -> np.ndarray:
    """Of a column's first values, leaving out medians and zeros unless there is no other."""
    found = find(Encoding.of(features).columns, title)
    sizes = np.abs(next(chunks_with_gaps(features))[1][:, found[:1]])
    return sizes[sizes > 0] if (sizes > 0).any() else np.zeros(1)


def _labelled_like(other: xr.Dataset, like: xr.Dataset, exact: bool) -> xr.Dataset:
    """With the reference set's spelling of each label. A model lists its classes."""
    if "label" not in other or "label" not in like:
        return other
    classes = distinct(like["known_class" if "known_class" in like else "label"])
    known, labels = {str(each): each for each in classes}, other.variables["label"]
    # Numbers in memory were never written, so 1.0 is 1 in any case.
    own = (str(each) for each in distinct(other["label"]) if not (exact and isinstance(each, str)))
    if not (respelt := spelt_like(own, known)):
        return other
    codes, names = pd.factorize(labels.values.astype(object))
    texts = [respelt.get(text, text) for text in map(str, names)]
    # Labels that are all classes take their type too. Any others are compared as text.
    typed = set(texts) <= known.keys() and like["label"].dtype.kind in "biuf"
    usual = np.array([known[text] for text in texts]) if typed else np.array(texts, object)
    return other.assign(label=(labels.dims, usual[codes], labels.attrs))


def distinct(variable: xr.DataArray) -> list[Any]:
    """Sorted, and read a chunk at a time."""
    found = set()
    for start in range(0, len(variable), 2**20):
        found.update(variable.variable[start : start + 2**20].values.tolist())
    return sorted(found, key=str)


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


def _encoder(own: Encoding, wanted: Encoding, name: str, reference: str, exact: bool) -> Encoder:
    """From one set's features to another's. Columns are matched first, then categories."""
    if len(own.categorical) != len(wanted.categorical):
        mine, theirs = (", ".join(map(repr, each.categorical)) or "none" for each in (own, wanted))
        raise InputError(
            f"The categorical columns of {reference} are {theirs}, and {_within(name)} has {mine}. "
            f"Both need the same ones, read with {option('categorical')}."
        )
    cells = _derived_order(own, wanted, name, reference)
    numbers = np.flatnonzero(~own.is_category)
    order = order_like(own.numeric, wanted.numeric, name, reference)
    source, match = np.zeros(len(wanted.columns), int), np.full(len(wanted.columns), np.nan)
    source[~wanted.is_category] = numbers if order is None else numbers[order]

    columns = own.categorical
    order = order_like(columns, wanted.categorical, name, reference) or list(range(len(columns)))
    same = {theirs: columns[at] for theirs, at in zip(wanted.categorical, order, strict=True)}
    unused = {pair: at for at, pair in enumerate(own.pairs()) if pair[1] and pair[0] in columns}
    for known_as, column in () if exact else same.items():
        known = (category for title, category in wanted.pairs() if title == known_as and category)
        for text, usual in spelt_like([c for t, c in unused if t == column], known).items():
            if (column, usual) not in unused:
                unused[column, usual] = unused.pop((column, text))
    for at, (column, category) in enumerate(wanted.pairs()):
        if column in same and (same[column], category) in unused:
            source[at], match[at] = unused.pop((same[column], category)), 1
    unknown: dict[Name, list[str]] = defaultdict(list)
    for column, category in unused:
        unknown[column].append(category)
    for column, categories in [*unknown.items()][:_WARNED_COLUMNS]:
        log.warning(
            f"{name}: column {column!r} has categories that {reference} lacks "
            f"({len(categories):,}): {some(categories)}. Their rows have 0 for every category."
        )
    if others := [str(column) for column in unknown][_WARNED_COLUMNS:]:
        log.warning(f"{name}: so have further columns ({len(others):,}): {some(others)}.")
    return Encoder(wanted, source, match, order=cells)


def _derived_order(own: Encoding, wanted: Encoding, name: str, reference: str) -> list[int] | None:
    """Where the columns of text and dates are among a set's own."""
    types, order = list(own.derived.values()), None
    if len(own.derived) == len(wanted.derived):
        order = order_like(list(own.derived), list(wanted.derived), name, reference)
    if [types[at] for at in order or range(len(types))] != list(wanted.derived.values()):
        mine, theirs = (
            ", ".join(f"{title!r} ({kind})" for title, kind in each.derived.items()) or "none"
            for each in (own, wanted)
        )
        raise InputError(
            f"The columns of text and dates of {reference} are {theirs}, and {_within(name)} has "
            f"{mine}. Both need the same ones, read with {option('text')} and {option('date')}."
        )
    return order


def learnt_from(features: xr.Dataset, positions: np.ndarray) -> xr.Dataset:
    """The whole set, with only the categories, the medians and the words of these rows."""
    own, chosen = Encoding.of(features), np.zeros(features.sizes["sample"], bool)
    chosen[positions] = True
    present = ~own.is_category
    for chunk, values in chunks_with_gaps(features) if own.categorical else ():
        present |= values[chosen[chunk]].any(axis=0)
    fits = {}
    if own.derived:
        sample = np.sort(positions)[fitted_rows(len(positions))]
        fits = fitted(own.derived, features.variables["cells"][sample].values)
        parts = {(title, part) for title, fit in fits.items() for part in fit.parts}
        present &= [title not in fits for title in own.columns]
        present |= [pair in parts for pair in own.pairs()]
    kept = np.flatnonzero(present).tolist()
    medians = None if own.medians is None else medians_of(features, chosen)[kept]
    columns, categories = [own.columns[at] for at in kept], [own.categories[at] for at in kept]
    wanted = Encoding(columns, categories, medians, own.derived, fits)
    return _encoder(own, wanted, "The hold-out", "the reference set", True).encoded(features)


def require_medians(reference: xr.Dataset) -> None:
    if "feature_median" in reference and (empty := Encoding.of(reference).without_values()):
        raise InputError(
            f"Column {empty[0]!r} of {source_name(reference) or 'the reference set'} has no value, "
            f"and so no median. Leave it out with {option('drop')}."
        )


def source_name(features: xr.Dataset) -> str:
    first, *others = [file["name"] for file in features.attrs.get("files", [])] or [""]
    return f"{first} and {len(others):,} more" if others else first
