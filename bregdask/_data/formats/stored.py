"""A feature store as a source."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bregdask._data.formats.columns import (
    ANSWERS,
    FILTERS,
    LISTED,
    Columns,
    Request,
    assign,
    find,
    fold,
    is_position,
)
from bregdask._data.formats.notation import Notation
from bregdask._data.formats.rows import Batch, Source, as_text
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name, option_of
from bregdask._preprocess.encoding import (
    DERIVED,
    Encoding,
    chunks_with_gaps,
    is_encoded,
    numeric_columns,
)
from bregdask._store.paths import public_name
from bregdask._store.sparse_array import chunks_of, sparse_rows
from bregdask._store.store import open_store

log = logging.getLogger("bregdask")


def how_read(features: xr.Dataset) -> dict[str, Any]:
    """The options that a feature set was read with, as far as they hold for other files too."""
    return dict(features.attrs.get("reading", {}))


def is_exact(features: xr.Dataset) -> bool:
    """Whether its labels and categories are compared as written."""
    return how_read(features).get("exact_labels", False)


def kept_texts(features: xr.Dataset) -> dict[str, np.ndarray]:
    if "kept" not in features:
        return {}
    return dict(zip(features["kept_column"].values, features["kept"].values.T, strict=True))


def open_feature_store(url: str, request: Request) -> Source:
    """Options that were applied when the store was made, such as its label, are ignored.

    Its categories are read as text again, and its medians as gaps, to be learnt from chosen rows.
    """
    name, features = public_name(url), open_store(url)
    if features.attrs["kind"] != "features":
        raise InputError(
            f"{name} holds a result ({features.attrs['kind']}), not features. "
            "Give the source that it was made from."
        )
    names, titles = numeric_columns(features), features.attrs.get("columns", {})
    encoding = Encoding.of(features) if is_encoded(features) else Encoding([], [])
    sparse = sparse_rows(features.variables["features"]) is not None
    stored = {role: role for role in (*ANSWERS, "group", *FILTERS) if role in features}
    for own, other in (ANSWERS, ANSWERS[::-1]):  # Its labels may be wanted as numbers, or so.
        wanted = getattr(request.reading, other) or (other == "label" and request.reading.labels)
        if wanted and stored.pop(own, None) and fold(wanted) in (own, fold(titles.get(own, own))):
            stored[other], titles = own, titles | {other: titles.get(own, own)}
    if features["sample"].dtype.kind not in "iu":
        stored["id"] = "sample"
    for role, spec in request.specs():
        if role in stored and not is_position(spec):
            if find(names, spec):
                del stored[role]
            elif fold(spec) not in (role, fold(titles.get(role, role))):
                if isinstance(titles.get(role), str) and request.for_reference:
                    raise InputError(
                        f"{name} has no column {spec!r}. Its {role}s are from {titles[role]!r}. "
                        f"Leave out {option(role, spec)} to use those, or ingest the source again."
                    )
                log.warning(f"{name} has no column {spec!r}, and its own {role}s were used.")
    dropped = features.attrs.get("dropped", ())
    done = [spec for spec in dropped if request.optional or not is_position(spec)]
    kept = features["kept_column"].values.tolist() if "kept" in features else []
    held: dict[str, list[Name]] = {"keep": kept, "categorical": encoding.categorical}
    held |= {name: [t for t, kind in encoding.derived.items() if kind == name] for name in DERIVED}
    listed, request = _listed(held, request.without(*stored, drop=done))
    columns = assign(names, request, name, sparse=sparse) if names else Columns([], [], {}, {})
    columns.titles |= {role: titles.get(role, role) for role in stored} | listed
    columns.dropped += [t for each in held.values() for t in each if t not in listed.values()]
    named = set(map(str, features.attrs.get("numeric", ())))
    columns.numeric += [title for title in names if str(title) in named] if named else []
    count = features.sizes["sample"]

    def batches() -> Iterator[Batch]:
        for chunk, values, texts in _chunks(features, columns, listed):
            part = features.isel(sample=chunk)
            texts |= {role: part[variable].values for role, variable in stored.items()}
            kept = kept_texts(part)
            texts |= {r: kept[str(title)] for r, title in listed.items() if option_of(r) == "keep"}
            texts = {role: as_text(text, name) for role, text in texts.items()}
            rows = np.asarray(part["source_row"]) if "source_row" in part else None
            yield Batch(values, texts, (chunk.start + len(values)) / count, rows=rows)

    return Source(
        name,
        columns,
        features["features"].dtype,
        count,
        batches,
        reading={k: v for k, v in how_read(features).items() if k not in {*ANSWERS} - {*stored}},
        sparse=sparse,
        other_matrices=features.attrs.get("other_matrices", []),
        notation=Notation(units=dict(features.attrs.get("units", {}))),
        inferred=features.attrs.get("inferred", {}),
        respelt=features.attrs.get("respelt", {}),
        index_range=features.attrs.get("index_range") if names == columns.features else None,
    )


def _listed(held: dict[str, list[Name]], request: Request) -> tuple[dict[str, Name], Request]:
    """The roles of a store's kept and categorical columns, and the request for the rest."""
    roles = {(name, title): f"{name}:{title}" for name, titles in held.items() for title in titles}
    done, dropped = [], []
    for role, spec in request.specs():
        name = option_of(role)
        if name in LISTED and held[name] and is_position(spec):  # in the file that it was made from
            done.append(role)
            continue
        for kind, titles in held.items() if name == "drop" else [(name, held.get(name, []))]:
            parts = [spec] if find(titles, spec) else spec.split(",")
            found = {titles[at]: part for part in parts for at in find(titles, part)}
            if len(found) < len(parts) or (is_position(spec) and spec not in titles):
                continue
            if name == "drop":
                dropped.append(spec)
                roles = {key: own for key, own in roles.items() if key[1] not in found}
            else:  # A file that is joined to the store has the role as the user spelled it.
                done.append(role)
                roles |= {(kind, title): f"{kind}:{part}" for title, part in found.items()}
    return {role: title for (_, title), role in roles.items()}, request.without(*done, drop=dropped)


def _chunks(
    features: xr.Dataset, columns: Columns, listed: dict[str, Name]
) -> Iterator[tuple[slice, Any, dict[str, Any]]]:
    """Chunks of rows, each with its features and with the columns that are read as text."""
    if (rows := sparse_rows(features.variables["features"])) is not None:
        for chunk in (slice(each.start, each.stop) for each in chunks_of(rows.counts)):
            yield chunk, *columns.split(rows[chunk].tocsr())
        return
    encoding = Encoding.of(features)
    categories = np.array(encoding.categories, object)
    for chunk, values in chunks_with_gaps(features):
        numbers, texts = columns.split(values[:, ~encoding.is_category])
        for role, title in listed.items():
            if option_of(role) == "categorical":
                own = encoding.is_category & [column == title for column in encoding.columns]
                texts[role] = categories[own][values[:, own].argmax(axis=1)]
            elif option_of(role) in DERIVED:
                at = list(encoding.derived).index(title)
                texts[role] = features.variables["cells"][chunk, at].values
        yield chunk, numbers, texts
