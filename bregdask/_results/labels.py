"""Matching the labels of new rows with the classes that a model predicts."""

import numpy as np
import pandas as pd

from bregdask._results.lookup import plain

BLANK = -1


def matched(labels: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Each label's position among the classes, or `BLANK`; and the labels that are no class.

    Those are numbered after the classes.
    """
    given, names = pd.factorize(plain(labels))
    texts = pd.Series([str(name).strip() and str(name) for name in names.tolist()], dtype=object)
    known = _positions(texts, pd.Series(list(map(str, classes.tolist())), dtype=object))
    unknown = (known < 0) & (texts != "").to_numpy()
    return np.where(unknown, len(classes) - 1 + unknown.cumsum(), known)[given], [*texts[unknown]]


def is_right(codes: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`codes` are from `matched`."""
    return (codes == pd.Index(plain(classes)).get_indexer(plain(predicted))) & (codes != BLANK)


def _positions(texts: pd.Series, classes: pd.Series) -> np.ndarray:
    """Each text's class, or -1. One blank makes pandas write 1 as 1.0, so equal numbers match."""
    positions = pd.Index(classes).get_indexer(texts)
    own, theirs = (pd.to_numeric(each, errors="coerce").astype(float) for each in (texts, classes))
    exact = theirs[theirs.abs() < 2**53].drop_duplicates(keep=False)
    alike = own.map(pd.Series(exact.index, index=exact.to_numpy())).fillna(-1).to_numpy(np.int64)
    return np.where(texts == "", BLANK, np.where(positions < 0, alike, positions))
