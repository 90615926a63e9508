"""Which samples are misclassified, and whose label looks wrong."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, either, option, suggest
from bregdask._results.kept import table_of
from bregdask._results.labels import BLANK, is_right, matched
from bregdask._results.lookup import (
    Result,
    listed,
    locate,
    one_measure,
    opened,
    parameter,
    plain,
    take,
)
from bregdask._results.wording import amount

_DOUBT = {"evaluate": "suspicion", "model": "label_quality", "predictions": "confidence"}


def errors(
    result: Result,
    *,
    measure: str | None = None,
    classes: Any = None,
    limit: int | None = None,
    every: bool = False,
) -> pd.DataFrame:
    """The misclassified samples of a result, the most likely mislabelled first.

    Parameters
    ----------
    result
        A result of `evaluate` or `tune`, or of `predict` on labelled rows; or its path.
    measure
        Whose errors to list. Default: the most accurate measure's.
    classes
        Keep only the samples that are labelled with this class, or with one of these.
    limit
        The most rows to return. ``attrs["total"]`` is the number before this limit.
    every
        List all of a model's samples by `label_quality`, and not only the misclassified ones.

    Returns
    -------
    A frame with the columns `measure`, `sample`, `label`, `predicted` (the likely label),
    `suspicion` (0 to 1) and `nearest` (an id), and any kept columns beside the ids. For a model,
    `label_quality` stands in place of `suspicion`, lowest first, and `neighbors` names the nearest
    few with their labels. For predictions it is `confidence`, highest first.

    For a target, they are the rows outside their interval, the farthest first relative to its
    width, with `target`, `predicted`, `error` (predicted minus target), `low` and `high`.

    Examples
    --------
    >>> len(bd.errors(bd.evaluate(digits, "cosine")))
    20
    """
    if limit is not None and limit < 0:
        raise InputError(f"limit is {limit}. Give 0 or more, or None for every row.")
    name, dataset = one_measure(opened(result, *_DOUBT), measure)
    kind = dataset.attrs["kind"]
    if every and kind != "model":
        raise InputError(
            f"{option('every', True)} ranks by label_quality, which only a model has. Give a "
            "result of tune, or leave it out."
        )
    wrong = suspects(dataset, every=every)
    if "low" in dataset:
        return _of_numbers(dataset, name, wrong, classes, limit)
    if classes is not None:
        known = dataset["true_class" if kind == "evaluate" else "label"]
        labels = pd.Index(take(dataset["label"], wrong))
        wrong = wrong[labels.isin(_known_classes(known, listed(classes)))]
    rows, doubt = wrong[:limit], _DOUBT[kind]
    nearest = take(dataset["neighbor"].isel(rank=0), rows)
    given = {
        "measure": name,
        "predicted": take(dataset["predicted"], np.where(nearest < 0, -1, rows)),
        doubt: take(dataset[doubt], rows).astype(float).round(6),
        "neighbors": _neighbours_in_words(dataset, rows) if kind == "model" else None,
    }
    names = ["measure", "sample", "label", "predicted", doubt, "nearest", "neighbors"]
    frame = table_of(dataset, names, given, sample=rows, nearest=nearest)
    frame.attrs["total"] = len(wrong)
    return frame


def _of_numbers(
    dataset: xr.Dataset, measure: str, wrong: np.ndarray, classes: Any, limit: int | None
) -> pd.DataFrame:
    if classes is not None:
        flag = either("classes=", "--class")
        raise InputError(f"This result predicts a number, and has no classes. Leave out {flag}.")
    rows, is_model = wrong[:limit], dataset.attrs["kind"] == "model"
    given = {
        "measure": measure,
        "error": take(dataset["predicted"], rows) - take(dataset["target"], rows),
        "neighbors": _neighbours_in_words(dataset, rows) if is_model else None,
    }
    names = ["measure", "sample", "target", "predicted", "error", "low", "high", "nearest"]
    nearest = take(dataset["neighbor"].isel(rank=0), rows)
    frame = table_of(dataset, [*names, "neighbors"], given, sample=rows, nearest=nearest)
    frame.attrs["total"] = len(wrong)
    return frame


def _outside(dataset: xr.Dataset, every: bool) -> np.ndarray:
    if dataset.attrs["kind"] == "predictions" and "labelled_rows" not in dataset:
        raise InputError(
            "These predictions came without targets, so none is known to be wrong. Predict rows "
            "that have their target's column."
        )
    truth, value, low, high = (dataset[n].values for n in ("target", "predicted", "low", "high"))
    rows = np.flatnonzero((truth < low) | (truth > high) | every)
    sizes = np.abs(value - truth)[rows]
    with np.errstate(divide="ignore", invalid="ignore"):
        return rows[np.lexsort((-sizes, -sizes / (high - value)[rows]))]


def suspects(dataset: xr.Dataset, *, every: bool = False) -> np.ndarray:
    """The positions of the rows that `errors` lists, given one measure's part of a result."""
    if "low" in dataset:
        return _outside(dataset, every)
    kind = dataset.attrs["kind"]
    doubt = dataset[_DOUBT[kind]].values
    if kind == "evaluate":
        wrong = np.flatnonzero(~np.isnan(doubt))
        if dataset.sizes["rank"] == 1 or parameter(dataset, "classifier") == "nearest-mean":
            # One vote says little, so the sample closest to a row of another class goes first.
            wrong = wrong[np.argsort(take(dataset["separation"], wrong)[:, 0], kind="stable")]
    elif kind == "model":
        labels, predicted = (plain(dataset[name].values) for name in ("label", "predicted"))
        if predicted.dtype == object:  # Among labels that are text, a number was compared as text.
            labels = np.array(list(map(str, labels)), object)
        wrong = np.flatnonzero(
            ((labels != predicted) & (dataset["neighbor"][:, 0].values >= 0)) | every
        )
    else:
        wrong = _wrong_predictions(dataset)
    return wrong[np.argsort(doubt[wrong] if kind == "model" else -doubt[wrong], kind="stable")]


def _wrong_predictions(predictions: xr.Dataset) -> np.ndarray:
    if "accuracy" not in predictions:
        raise InputError(
            "These predictions came without labels, so none is known to be wrong. Predict rows "
            "that have their label column, or export them and sort by confidence."
        )
    predicted = predictions["predicted"].values
    classes = pd.unique(plain(predictions["gallery_label"].values).astype(plain(predicted).dtype))
    codes = matched(predictions["label"].values, classes)[0]
    return np.flatnonzero(~is_right(codes, predicted, classes) & (codes != BLANK))


def _neighbours_in_words(model: xr.Dataset, rows: np.ndarray) -> np.ndarray:
    """Such as '12 (cat), 40 (cat), 7 (dog)'."""
    positions = take(model["neighbor"], rows)
    ids, own = take(model["sample"], positions), "target" if "target" in model else "label"
    labels, text = take(model[own], positions), amount if own == "target" else str
    lists = (zip(*pair, strict=True) for pair in zip(ids, labels, strict=True))
    texts = [", ".join(f"{i} ({text(v)})" for i, v in each if i is not None) for each in lists]
    return np.array(texts, object)


def _known_classes(classes: xr.DataArray, wanted: list[Any]) -> np.ndarray:
    known, found = plain(classes.values), locate(classes, wanted)
    if (found < 0).any():
        name = str(wanted[found.argmin()])
        raise InputError(f"The result has no class {name!r}. {suggest(name, map(str, known))}")
    return known[found]
