"""Stores of earlier formats, as today's. Nothing else knows that they differ.

A store is migrated in memory as it is opened, and its files are never changed.
"""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._store.schema import FORMAT_VERSION, INDEX

# Options that some jobs of format 1 did not have, with the values that say what they did.
# These are facts about those jobs, and stay as they are when a default changes.
_READING: dict[str, Any] = {
    "target": None,
    "same": None,
    "time": None,
    "ids": None,
    "keep": [],
    "categorical": [],
    "text": [],
    "date": [],
    "numeric": [],
    "infer": False,
    "day_first": None,
    "missing": None,
    "exact_labels": False,  # It made no difference where each label has one spelling.
    "multiline": None,
    "features": None,
}
_SEARCH = {"transform": "none"}
_EXACT = {"recall": 1, "seed": 0}
_OPTIONS: dict[str, dict[str, Any]] = {
    "knn": _SEARCH | _EXACT,
    "duplicates": _EXACT,
    "model": _EXACT | {"copies": "count"},
    "predictions": {"coverage": 0.9},  # It made no difference, since there were no sets.
    "pairs": _SEARCH,
    "pairwise": _SEARCH,
    "evaluate": _SEARCH | _EXACT | {"vote": "uniform", "temperature": 0.07, "retrieval": False},
}
_UNSET: dict[str, Any] = {"drop": [], "scale": 1} | dict.fromkeys(
    ["id", "label", "group", "header", "separator", "decimal", "encoding"]
)
_INDEX = {
    "split_origin": "index_origins",
    "split_direction": "index_directions",
    "split_cut": "index_cuts",
    "split_cell": "index_splits",
    "cell_size": "index_size",
    "member_position": "index_position",
    "member_features": "index_features",
    "sorted_distance": "index_distance",
}


def migrated_attributes(attributes: dict[str, Any]) -> dict[str, Any]:
    """With every option that shaped the result. The version is left for `migrated` to raise."""
    if attributes.get("format_version") != 1:
        return attributes
    if attributes["kind"] == "features" and "reading" not in attributes:
        attributes = attributes | {"reading": _reading(attributes)}
    if "parameters" not in attributes:
        return attributes
    given = attributes["parameters"]
    implied = _OPTIONS.get(attributes["kind"], {}) | (_READING if "sources" in given else {})
    return attributes | {"parameters": implied | given}


def has_fingerprint(attributes: dict[str, Any], fingerprint: str) -> bool:
    """Format 1 recorded the digest of the input's values, and not the details that follow it."""
    whole = attributes["format_version"] != 1
    return bool(attributes["fingerprint"] == (fingerprint if whole else fingerprint.split("-")[0]))


def _reading(attributes: dict[str, Any]) -> dict[str, Any]:
    """From the job's parameters, or for a set that Python saved, from the columns that it chose."""
    titles = attributes.get("columns", {})
    given = {role: name if isinstance(name, str) else f"#{name}" for role, name in titles.items()}
    given |= {"drop": attributes.get("dropped", [])} | attributes.get("parameters", {})
    return {name: given[name] for name, unset in _UNSET.items() if given.get(name, unset) != unset}


def migrated(dataset: xr.Dataset) -> xr.Dataset:
    if dataset.attrs.get("format_version") != 1:
        return dataset
    attributes = migrated_attributes(dataset.attrs) | {"format_version": FORMAT_VERSION}
    if attributes["kind"] == "model":
        dataset = _model(dataset)
    elif attributes["kind"] == "evaluate":  # It grouped no copies, and may not have looked for any.
        dataset = dataset.assign(grouped_copies=0, copied_rows=dataset.get("copied_rows", np.nan))
    if "map_vector" in dataset:
        dataset = dataset.assign(map_point=_map_points(dataset.variables["map_vector"]))
    return dataset.assign_attrs(attributes)


def _map_points(vectors: xr.Variable) -> xr.Variable:
    """It kept the vectors, and its report laid them out. That still waits until they are drawn."""
    import dask.array as da

    from bregdask._layout import layout

    shape, whole = (len(vectors), 2), vectors.chunk(-1).data
    points = da.map_blocks(layout, whole, chunks=shape, meta=np.empty((0, 0), np.float32))
    return xr.Variable(("point", "map_coordinate"), points)


def _model(dataset: xr.Dataset) -> xr.Dataset:
    """It has one member, its cells are its index, and it left each row out alone."""
    cells = {
        new: dataset.variables[old].copy(deep=False)
        for old, new in _INDEX.items()
        if old in dataset
    }
    for name, variable in cells.items():
        variable.dims = INDEX[name].dims
    member = {"member_candidate": [int(dataset["chosen"])], "member_weight": [1.0]}
    members = {name: ("member", values) for name, values in member.items()}
    alone = {"copy_group": ("sample", np.arange(dataset.sizes["sample"])), "interpolated_rows": 0}
    return dataset.drop_vars(_INDEX, errors="ignore").assign(
        cells | members | alone | _calibration(dataset)
    )


def _calibration(model: xr.Dataset) -> dict[str, Any]:
    """It was fitted for the predicted class alone. With no scores, no class can be ruled out."""
    import dask.array as da

    classes, labels = model["known_class"].values, model.variables["label"].chunk(-1).data
    how: dict[str, Any] = {"chunks": (len(classes),), "meta": np.zeros(0, int)}
    return {
        "class_size": ("known_class", da.map_blocks(partial(_sizes, classes), labels, **how)),
        "odds_calibration": ("odds_term", np.zeros(4)),
        "prior_weight": 0.1,
        "conformal_score": ("quantile", np.zeros(0)),
    }


def _sizes(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    counts = Counter(map(str, labels.tolist()))
    return np.array([max(counts[str(name)], 1) for name in classes.tolist()])
