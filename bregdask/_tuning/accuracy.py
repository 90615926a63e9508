"""How many predictions are right, where the rows came with labels."""

import logging
from typing import Any

import numpy as np
import pandas as pd

from bregdask._analysis.lookup import plain

log = logging.getLogger("bregdask")


def accuracies(
    labels: np.ndarray | None, predicted: np.ndarray, classes: np.ndarray
) -> dict[str, Any]:
    """Over the rows whose label is not blank. `classes` are the model's."""
    if labels is None:
        return {}
    given, names = pd.factorize(plain(labels))
    texts = pd.Series([str(name).strip() and str(name) for name in names.tolist()], dtype=object)
    if not (labelled := (texts != "").to_numpy()[given]).any():
        return {}
    known = _positions(texts, pd.Series(list(map(str, classes.tolist())), dtype=object))
    if unknown := texts[(known < 0) & (texts != "")].tolist():
        log.warning(
            "Some rows have a class that the model lacks, so they cannot be right: %s. Leave a "
            "label blank if it is not known.",
            ", ".join(map(repr, unknown[:5])) + ", ..." * (len(unknown) > 5),
        )
    found = pd.Index(plain(classes)).get_indexer(plain(predicted))
    hits = (known[given] == found) & (found >= 0)
    # Two spellings of one class count as that class.
    codes = np.where(known < 0, len(classes) + np.arange(len(known)), known)[given][labelled]
    sizes, right = np.bincount(codes), np.bincount(codes, hits[labelled])
    return {
        "accuracy": right.sum() / sizes.sum(),
        "balanced_accuracy": (right[sizes > 0] / sizes[sizes > 0]).mean(),
        "labelled_rows": sizes.sum(),
    }


def _positions(texts: pd.Series, classes: pd.Series) -> np.ndarray:
    """Each text's class, or -1. One blank makes pandas write 1 as 1.0, so equal numbers match."""
    positions = pd.Index(classes).get_indexer(texts)
    own, theirs = (pd.to_numeric(each, errors="coerce").astype(float) for each in (texts, classes))
    exact = theirs[theirs.abs() < 2**53].drop_duplicates(keep=False)
    alike = own.map(pd.Series(exact.index, index=exact.to_numpy())).fillna(-1).to_numpy(np.int64)
    return np.where(positions < 0, alike, positions)
