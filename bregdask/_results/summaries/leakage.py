"""How far exact copies in the reference set flatter an accuracy."""

from typing import Any

import numpy as np
import xarray as xr

from bregdask._results.summaries.summary import Summary
from bregdask._results.wording import count, percent


def leakage(copied: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """The figures that a result stores. The last axis of `right` is that of `copied`."""
    with np.errstate(invalid="ignore"):
        accuracy = (right & ~copied).sum(axis=-1) / np.count_nonzero(~copied)
    return {"copied_rows": copied.sum(), "accuracy_without_copies": accuracy}


def tell_of_copies(summary: Summary, result: xr.Dataset, accuracy: float, *, test: bool) -> None:
    """`result` has one measure, which scores `accuracy`."""
    is_model = result.attrs["kind"] == "model"
    prefix = "test_" if test and is_model else ""
    copied = result[f"{prefix}copied_rows"].values.item()
    among = f"in the {'training' if is_model else 'reference'} set"
    noun, where = ("test row", among) if test else ("sample", "among the other rows")
    if not copied > 0:
        summary.notes += [f"No {noun} has an exact copy {where}."] * (test and copied == 0)
    elif np.isnan(without := float(result[f"{prefix}accuracy_without_copies"])):
        summary.warnings.append(f"Every {noun} has an exact copy {where}, so none is new.")
    else:
        summary.warnings.append(
            f"{count(copied, noun)} {'has' if copied == 1 else 'have'} an exact copy {where}. "
            f"The accuracy is {percent(accuracy)} with them, and {percent(without)} without."
        )
