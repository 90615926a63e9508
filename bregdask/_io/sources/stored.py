"""A feature store as a source."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._errors import InputError
from bregdask._io.paths import public_name
from bregdask._io.sources.columns import ROLES, Columns, Request, assign, find, fold, is_position
from bregdask._io.sources.rows import Batch, Source, as_text
from bregdask._io.store import chunk_rows, open_store
from bregdask._options import Reading

REPEATABLE = {*ROLES, "drop", "scale", "header", "separator", "decimal", "encoding"}

log = logging.getLogger("bregdask")


def how_read(features: xr.Dataset) -> dict[str, Any]:
    """The options that a feature set was read with, as far as they hold for other files too."""
    if "reading" in features.attrs:
        return dict(features.attrs["reading"])
    # Version 0.1 recorded them as a job's parameters, or else only the columns that they chose.
    titles = features.attrs.get("columns", {})
    given: dict[str, Any] = {
        role: name if isinstance(name, str) else f"#{name}" for role, name in titles.items()
    }
    given |= {"drop": features.attrs.get("dropped", [])} | features.attrs.get("parameters", {})
    reading = Reading.model_construct(**{name: given[name] for name in REPEATABLE & set(given)})
    return reading.model_dump(exclude_defaults=True)


def open_features(url: str) -> xr.Dataset:
    features = open_store(url)
    if features.attrs["kind"] != "features":
        raise InputError(
            f"{public_name(url)} holds a result ({features.attrs['kind']}), not features. "
            "Give the source that it was made from."
        )
    return features


def open_feature_store(url: str, request: Request) -> Source:
    """Options that were applied when the store was made, such as its label, are ignored."""
    name, features = public_name(url), open_features(url)
    names, titles = features["feature"].values.tolist(), features.attrs.get("columns", {})
    stored = {role: role for role in ("label", "group") if role in features}
    if features["sample"].dtype.kind not in "iu":
        stored["id"] = "sample"
    for role, spec in request.specs():
        if role in stored and not is_position(spec):
            if find(names, spec):
                del stored[role]
            elif fold(spec) not in (role, fold(titles.get(role, role))):
                log.warning(f"{name} has no column {spec!r}, and its own {role}s were used.")
    dropped = features.attrs.get("dropped", ())
    done = [spec for spec in dropped if request.optional or not is_position(spec)]
    request = request.without(*stored, drop=done)
    columns = assign(names, request, name)
    columns.titles |= {role: titles.get(role, role) for role in stored}
    batches = partial(_batches, features, columns, stored, name)
    return Source(
        name,
        columns,
        features["features"].dtype,
        features.sizes["sample"],
        batches,
        reading=how_read(features),
    )


def _batches(
    features: xr.Dataset, columns: Columns, stored: dict[str, str], name: str
) -> Iterator[Batch]:
    rows, width = features["features"].shape
    step = chunk_rows(width * features["features"].dtype.itemsize)
    for start in range(0, rows, step):
        part = features.isel(sample=slice(start, start + step))
        values = part["features"].values
        texts = {role: values[:, at] for role, at in columns.roles.items()}
        texts |= {role: part[variable].values for role, variable in stored.items()}
        yield Batch(
            values[:, columns.positions],
            {role: as_text(text, name) for role, text in texts.items()},
            (start + len(values)) / rows,
            rows=np.asarray(part["source_row"]) if "source_row" in part else None,
        )
