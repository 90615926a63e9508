"""Taking the values of rows that are gone out of what was fitted, with no distance changing."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._model.stored import StoredModel, member_variables
from bregdask._preprocess.encoding import Encoding
from bregdask._preprocess.transforms.scalers import Rank
from bregdask._protocols.subset import Subset
from bregdask._store.schema import build
from bregdask._tasks.graphs import compute, reduce_in_order, shared, task
from bregdask._tasks.rows import Rows, read


def forgotten(model: xr.Dataset) -> xr.Dataset:
    """A model that has lost rows, with no value or category that none of its rows has."""
    rows, members = Subset.of(model).rows, StoredModel(model).members
    if any(isinstance(member.transform, Rank) for member in members):
        members = [
            replace(m, transform=_of_rows(m.transform, rows)) if type(m.transform) is Rank else m
            for m in members
        ]
        fitted = member_variables(members, model["member_candidate"].values.tolist())
        model = model.assign(build("model", fitted).variables)
    if left_out := model.attrs.get("left_out"):  # The reasons quote rows.
        model = model.assign_attrs(left_out=dict.fromkeys(left_out, "undefined on some rows"))
    return _without_unused_categories(model, rows) if "feature_level" in model else model


def _of_rows(rank: Rank, rows: Rows) -> Rank:
    """A value that no row has moves to just above the next lower one, so no row's rank changes."""
    values = shared(rank.values)
    parts = [task("floors", _floors, values, rows.source(chunk)) for chunk in rows.chunks()]
    (floors,) = compute(reduce_in_order("pool-floors", np.maximum, parts))
    floors, lowest = floors[:, :-1], -floors[:, -1:]
    moved = np.where(floors < lowest, np.nextafter(lowest, -np.inf), np.nextafter(floors, np.inf))
    return replace(rank, values=np.where(floors == rank.values, floors, moved))


def _floors(values: np.ndarray, source: Any) -> np.ndarray:
    """By feature, the rows' highest value up to each of these; and last, minus their lowest."""
    columns = np.sort(np.asarray(read(source), np.float64).T)
    found = [
        np.append(-np.inf, column)[np.searchsorted(column, own, "right")]
        for column, own in zip(columns, values, strict=True)
    ]
    return np.c_[found, -columns[:, 0]]


def _without_unused_categories(model: xr.Dataset, rows: Rows) -> xr.Dataset:
    """Each keeps its feature, which the members were fitted with, under a name that is no cell."""
    encoding = Encoding.of(model, fitted=True)
    if not (categorical := set(encoding.categorical)):
        return model
    used = np.any(compute(*rows.map("categories", partial(np.any, axis=0), rows.chunks())), axis=0)
    categories = [
        f"(removed category {at + 1})" if column in categorical and not used[at] else category
        for at, (column, category) in enumerate(encoding.pairs())
    ]
    named = encoding._replace(categories=categories).arrays()
    return model.assign(
        build("model", {n: named[n] for n in ("feature", "feature_level")}).variables
    )
