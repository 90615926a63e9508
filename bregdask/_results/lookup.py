"""Finding things in a result by the user's own names, reading only the chunks that hold them."""

from collections.abc import Sequence
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, suggest
from bregdask._store.migrations import migrated
from bregdask._store.store import Location, open_store

Result = Location | xr.Dataset
_MADE_BY = {"model": "tune", "predictions": "predict", "pairs": "pairwise with a threshold"}
SAMPLES = "sample", "label", "kept"


def opened(result: Result, *kinds: str) -> xr.Dataset:
    """A result, given as a dataset or a path, which must be of one of these kinds."""
    given = isinstance(result, xr.Dataset)
    if not isinstance(result, xr.Dataset | str | PathLike):
        raise InputError(
            f"This {type(result).__name__} is no {' or '.join(kinds)} result. Give a dataset that "
            "bregdask returned, or the path of a store."
        )
    dataset = migrated(result) if isinstance(result, xr.Dataset) else open_store(result)
    if dataset.attrs.get("kind") not in kinds:
        raise InputError(
            f"{'The dataset' if given else result} is of kind {dataset.attrs.get('kind')!r}. "
            f"Give a result of {' or '.join(_MADE_BY.get(kind, kind) for kind in kinds)}."
        )
    return dataset


def parameter(dataset: xr.Dataset, name: str) -> Any:
    """A parameter of the run that made a result, or None."""
    return dataset.attrs.get("parameters", {}).get(name)


def member_suffix(member: int) -> str:
    """Ends the names of what was fitted for a member of a model."""
    return f"_{member}" if member else ""


def candidate_of(model: xr.Dataset, position: int) -> dict[str, Any]:
    """Its transform, measure, vote and k."""
    names = ("transform", "measure", "vote", "k")
    return {name: model[name].values.tolist()[position] for name in names}


def members_of(model: xr.Dataset) -> list[dict[str, Any]]:
    """The candidates that vote, each with its weight."""
    each = zip(
        *(model[f"member_{n}"].values.tolist() for n in ("candidate", "weight")), strict=True
    )
    return [candidate_of(model, position) | {"weight": weight} for position, weight in each]


def winner_of(model: xr.Dataset) -> dict[str, Any]:
    return candidate_of(model, int(model["chosen"]))


def own_score(model: xr.Dataset) -> float:
    """The winner's on the rows that picked it."""
    return float(model.get("blend_score", model["candidate_score"][int(model["chosen"])]))


def measure_names(dataset: xr.Dataset) -> list[str]:
    """The measures that a result holds neighbours under, in stored order."""
    if "measure" in dataset.dims:
        return dataset["measure"].values.tolist()
    if "chosen" in dataset:
        return [winner_of(dataset)["measure"]]
    # A search for exact copies needs no measure, and still scores the nearest rows.
    return [parameter(dataset, "measure") or "euclidean"]


def one_measure(dataset: xr.Dataset, name: str | None) -> tuple[str, xr.Dataset]:
    """A measure's name and its part of the result. Without a name, the most accurate."""
    names = measure_names(dataset)
    if name is None:
        name = names[dataset["correct"].values.argmax()] if len(names) > 1 else names[0]
    elif name not in names:
        raise InputError(f"The result has no measure {name!r}. {suggest(name, names)}")
    return name, dataset.isel(measure=names.index(name), missing_dims="ignore")


def reference_of(dataset: xr.Dataset) -> tuple[str, str, str]:
    """The variables with the ids, labels and kept columns of the rows that positions point to."""
    if "other" in dataset.dims:
        return "other", "other_label", "other_kept"
    return ("gallery_id", "gallery_label", "gallery_kept") if "gallery" in dataset.dims else SAMPLES


def plain(values: np.ndarray) -> np.ndarray:
    """Stored text as objects, which is how pandas takes it."""
    return values.astype(object) if values.dtype.kind in "TU" else values


def take(array: xr.DataArray, positions: np.ndarray) -> np.ndarray:
    """The entries at these positions along the first dimension, and None at -1 (no neighbour)."""
    distinct, order = np.unique(np.maximum(positions, 0), return_inverse=True)
    values = plain(array.variable[distinct].values)[order.reshape(positions.shape)]
    if (missing := positions < 0).any():
        values = values.astype(object)
        values[missing] = None
    return values


def heaviest_first(weights: np.ndarray) -> np.ndarray:
    """Each row's ranks by the size of their weights, of either sign, and then nearest first."""
    return np.argsort(-np.abs(weights), axis=1, kind="stable")


def require_unique(ids: pd.Index) -> None:
    """The samples of predictions and neighbours have their frame's index, even if it repeats."""
    if not ids.is_unique:
        raise InputError(
            f"Several samples have the id {ids[ids.duplicated()].tolist()[0]!r}, as in their "
            "frame's index. Call reset_index() on the frame, and run it again."
        )


def locate(array: xr.DataArray, wanted: Sequence[Any]) -> np.ndarray:
    """The position of each wanted name, or -1. The text "7" finds the number 7, and back."""
    names = plain(array.values)
    keys: list[Any] = [str(name) for name in wanted]
    if names.dtype != object:
        for index, key in enumerate(keys):
            with suppress(ValueError, OverflowError):
                keys[index] = key == "True" if names.dtype == bool else names.dtype.type(key)
    hits = np.flatnonzero(pd.Index(names, dtype=names.dtype).isin(keys))
    if array.name == "sample":
        require_unique(pd.Index(names[hits]))
    position = dict(zip(names[hits], hits, strict=True))
    return np.array([position.get(key, -1) for key in keys], np.int64)


def listed(value: Any) -> list[Any]:
    """One name or several, as a list."""
    return list(value) if pd.api.types.is_list_like(value) else [value]
