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
    if names.dtype.kind == "f" and classes.dtype.kind in "biu" and np.isin(names, classes).all():
        names = names.astype(classes.dtype)  # A NaN for no prediction has made floats of them.
    texts = pd.Series([str(name).strip() and str(name) for name in names.tolist()], dtype=object)
    known = pd.Index(list(map(str, classes.tolist())), dtype=object).get_indexer(texts)
    unknown = (known < 0) & (texts != "").to_numpy()
    return np.where(unknown, len(classes) - 1 + unknown.cumsum(), known)[given], [*texts[unknown]]


def is_right(codes: np.ndarray, predicted: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """`codes` are from `matched`."""
    return (codes == pd.Index(plain(classes)).get_indexer(plain(predicted))) & (codes != BLANK)
