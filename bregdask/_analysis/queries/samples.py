"""Questions about single samples: who is near them, and whose label looks wrong."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._analysis.lookup import (
    Result,
    gallery_of,
    listed,
    locate,
    one_measure,
    opened,
    parameter,
    plain,
    take,
    take_or_none,
)
from bregdask._errors import InputError, suggest


def neighbors(result: Result, samples: Any, *, measure: str | None = None) -> pd.DataFrame:
    """The stored neighbours of one sample or several, given by id, nearest first.

    Parameters
    ----------
    result
        A result of `nearest_neighbors`, `evaluate`, `tune` or `predict`, or its path. A model holds
        the nearest few of each of its own rows, under its winner.
    samples
        One id, or a list of them.
    measure
        Whose neighbours to list. Default: the most accurate measure's.

    Returns
    -------
    A frame with the columns `measure`, `sample`, `label`, `rank` (from 1), `neighbor` (its id),
    `neighbor_label` and `score`, less the labels where the data has none.

    Examples
    --------
    >>> bd.neighbors(bd.nearest_neighbors(digits, k=3), 0)["neighbor"].tolist()
    [877, 464, 1365]
    """
    name, dataset = one_measure(opened(result, "knn", "evaluate", "model", "predictions"), measure)
    wanted = listed(samples)
    rows = locate(dataset["sample"], wanted)
    if (rows < 0).any():
        first, last = take(dataset["sample"], np.array([0, dataset.sizes["sample"] - 1]))
        raise InputError(
            f"The result has no sample {str(wanted[rows.argmin()])!r}. Give one of its "
            f"{dataset.sizes['sample']:,} ids, such as {str(first)!r} or {str(last)!r}."
        )
    positions = take(dataset["neighbor"], rows)
    which, rank = np.nonzero(positions >= 0)
    found = positions[which, rank]
    ids, labels = gallery_of(dataset)
    columns = {
        "measure": name,
        "sample": take(dataset["sample"], rows[which]),
        "label": _labels(dataset.get("label"), rows[which]),
        "rank": rank + 1,
        "neighbor": take(ids, found),
        "neighbor_label": _labels(labels, found),
        "score": take(dataset["score"], rows)[which, rank],
    }
    return pd.DataFrame({key: column for key, column in columns.items() if column is not None})


def _labels(labels: xr.DataArray | None, positions: np.ndarray) -> np.ndarray | None:
    return None if labels is None else take(labels, positions)


def errors(
    result: Result, *, measure: str | None = None, classes: Any = None, limit: int | None = None
) -> pd.DataFrame:
    """The misclassified samples of an evaluation or a model, the most likely mislabelled first.

    Parameters
    ----------
    result
        A result of `evaluate` or `tune`, or its path.
    measure
        Whose errors to list. Default: the most accurate measure's.
    classes
        Keep only the samples that are labelled with this class, or with one of these.
    limit
        The most rows to return. ``attrs["total"]`` is the number before this limit.

    Returns
    -------
    A frame with the columns `measure`, `sample`, `label`, `predicted`, `suspicion` (0 to 1) and
    `nearest` (an id). For a model, `label_quality` stands in place of `suspicion`, lowest first.

    Examples
    --------
    >>> len(bd.errors(bd.evaluate(digits, "cosine")))
    20
    """
    if limit is not None and limit < 0:
        raise InputError(f"limit is {limit}. Give 0 or more, or None for every row.")
    name, dataset = one_measure(opened(result, "evaluate", "model"), measure)
    if dataset.attrs["kind"] == "model":
        doubt, known, wrong = "label_quality", "label", _by_label_quality(dataset)
    else:
        doubt, known, wrong = "suspicion", "true_class", _by_suspicion(dataset)
    if classes is not None:
        labels = pd.Index(take(dataset["label"], wrong))
        wrong = wrong[labels.isin(_known_classes(dataset[known], listed(classes)))]
    rows = wrong[:limit]
    nearest = take(dataset["neighbor"].isel(rank=0), rows)
    frame = pd.DataFrame(
        {
            "measure": name,
            "sample": take(dataset["sample"], rows),
            "label": take(dataset["label"], rows),
            "predicted": take_or_none(dataset["predicted"], np.where(nearest < 0, -1, rows)),
            doubt: take(dataset[doubt], rows).astype(float).round(6),
            "nearest": take_or_none(gallery_of(dataset)[0], nearest),
        }
    )
    frame.attrs["total"] = len(wrong)
    return frame


def _by_suspicion(evaluation: xr.Dataset) -> np.ndarray:
    suspicion = evaluation["suspicion"].values
    wrong = np.flatnonzero(~np.isnan(suspicion))
    if evaluation.sizes["rank"] == 1 or parameter(evaluation, "classifier") == "nearest-mean":
        # One vote says little, so the sample closest to a row of another class goes first.
        wrong = wrong[np.argsort(take(evaluation["separation"], wrong)[:, 0], kind="stable")]
    return wrong[np.argsort(-suspicion[wrong], kind="stable")]


def _by_label_quality(model: xr.Dataset) -> np.ndarray:
    labels, predicted = (plain(model[name].values) for name in ("label", "predicted"))
    if predicted.dtype == object:  # Among labels that are text, a number was compared as text.
        labels = np.array(list(map(str, labels)), object)
    wrong = np.flatnonzero(labels != predicted)
    return wrong[np.argsort(model["label_quality"].values[wrong], kind="stable")]


def _known_classes(classes: xr.DataArray, wanted: list[Any]) -> np.ndarray:
    known, found = plain(classes.values), locate(classes, wanted)
    if (found < 0).any():
        name = str(wanted[found.argmin()])
        raise InputError(f"The result has no class {name!r}. {suggest(name, map(str, known))}")
    return known[found]
