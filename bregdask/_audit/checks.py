"""Warnings where the accuracy on a labelled feature set may mislead."""

import logging

import numpy as np
import pandas as pd

from bregdask._protocols.prepare import Prepared

log = logging.getLogger("bregdask")
_UNEVEN = 100  # times the range of the typical feature
_FEWEST_BINS = 16  # among fewer features, ranges may fall off gradually by chance
_GRADUAL = 10  # times: the most that a count's range exceeds the next smaller one
_ROUNDED = 0.05  # of the largest range: how far rounded bins may move a histogram's total


def warn_about_test_set(
    prepared: Prepared, classes: np.ndarray, known: np.ndarray, tested: np.ndarray
) -> None:
    """Signs that an accuracy on these samples will be too low, or too high."""
    if len(unknown := np.setdiff1d(tested, known)):
        log.warning(
            "The test set has classes that the reference set lacks, so they cannot be right: %s.",
            ", ".join(map(repr, classes[unknown[:5]].tolist())) + ", ..." * (len(unknown) > 5),
        )
    ids = [side.column("sample") for side in (prepared.samples, prepared.reference)]
    # Numbers may be no more than each set's row numbers.
    if all(each.dtype.kind in "OUT" for each in ids):
        shared = pd.Index(ids[0].astype(object)).intersection(ids[1].astype(object))
        if len(shared):
            log.warning(
                "%s of the test ids, such as %r, are in the reference set too. If they are the "
                "same samples, they flatter the accuracy.",
                f"{len(shared):,}",
                shared[0],
            )


def warnings_about_units(prepared: Prepared) -> list[str]:
    """Going by the first rows, whether one feature will decide all but the whitened measures."""
    rows = prepared.reference.rows
    if prepared.fit is not None or prepared.transform is not None or rows.held_sparse:
        return []
    ranges = rows.map("ranges", _half_ranges, rows.chunks()[:1])[0].compute()
    ratio = float(ranges.max()) / float(np.median(ranges[ranges > 0])) if ranges.any() else 1
    if ratio <= _UNEVEN:
        return []
    name = prepared.reference.features["feature"].values.tolist()[ranges.argmax()]
    warning = (
        f"Feature {name!r} varies {ratio:.3g} times as much as the typical one, so it outweighs "
        "the rest under most measures. If the units differ, let tune choose a transform."
    )
    log.warning("%s", warning)
    return [warning]


def _half_ranges(x: np.ndarray) -> np.ndarray:
    """All 0 for histograms, whose bins share one unit however unevenly they are filled."""
    x = x.astype(np.float64)
    halves = x.max(axis=0) / 2 - x.min(axis=0) / 2
    return np.zeros_like(halves) if _are_histograms(x, halves) else halves


def _are_histograms(x: np.ndarray, halves: np.ndarray) -> bool:
    """Whether the rows are fractions, share one total as percentages do, or look like counts.

    Counts with any totals fall off gradually from the fullest bin, as those of words do. Whole
    numbers in different units, such as an income among ages, leave a gap.
    """
    if x.min() < 0:
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        one_total = np.ptp(x.sum(axis=1)) / 2 <= _ROUNDED * halves.max()
    if x.max() <= 1 or one_total:
        return True
    steps = np.sort(halves[halves > 0])
    gradual = (steps[1:] / _GRADUAL <= steps[:-1]).all()
    return bool(len(steps) >= _FEWEST_BINS and gradual and (x == np.round(x)).all())
