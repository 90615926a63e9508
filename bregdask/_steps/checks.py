"""Checks of a labelled feature set, and warnings where its accuracy may mislead."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, either
from bregdask._steps.prepare import Prepared

log = logging.getLogger("bregdask")
_UNEVEN = 100  # times the range of the typical feature


def require_labels(features: xr.Dataset) -> None:
    if "label" not in features:
        remedy = either(
            "Give read_features(path, label=...) or as_features(x, labels)",
            "Name their column with --label, or give --labels for an array",
        )
        raise InputError(f"The features have no labels. {remedy}.")


def warn_about_test_set(
    prepared: Prepared, classes: np.ndarray, known: np.ndarray, tested: np.ndarray
) -> None:
    """Signs that an accuracy on these samples will be too low, or too high."""
    if len(unknown := np.setdiff1d(tested, known)):
        log.warning(
            "The test set has classes that the gallery lacks, so they cannot be right: %s.",
            ", ".join(map(repr, classes[unknown[:5]].tolist())) + ", ..." * (len(unknown) > 5),
        )
    ids = [side.column("sample") for side in (prepared.samples, prepared.gallery)]
    # Numbers may be no more than each set's row numbers.
    if all(each.dtype.kind in "OUT" for each in ids):
        shared = pd.Index(ids[0].astype(object)).intersection(ids[1].astype(object))
        if len(shared):
            log.warning(
                "%s of the test ids, such as %r, are in the gallery too. If they are the same "
                "samples, they flatter the accuracy.",
                f"{len(shared):,}",
                shared[0],
            )


def warn_about_units(prepared: Prepared) -> None:
    """Going by the first rows, whether one feature will decide all but the whitened measures."""
    if prepared.fit is not None:
        return
    rows = prepared.gallery.rows
    ranges = rows.map("ranges", _half_ranges, rows.pieces()[:1])[0].compute()
    ratio = float(ranges.max()) / float(np.median(ranges[ranges > 0])) if ranges.any() else 1
    if ratio > _UNEVEN:
        log.warning(
            "Feature %r varies %.3g times as much as the typical one, so it outweighs the rest "
            "under cosine and euclidean. If the units differ, standardise the features, or add "
            "the measure mahalanobis.",
            prepared.gallery.features["feature"].values.tolist()[ranges.argmax()],
            ratio,
        )


def _half_ranges(x: np.ndarray) -> np.ndarray:
    return x.max(axis=0).astype(np.float64) / 2 - x.min(axis=0).astype(np.float64) / 2
