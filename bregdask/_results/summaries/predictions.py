"""Predictions as a summary."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import plain
from bregdask._results.statistics import wilson
from bregdask._results.summaries.models import in_words
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.wording import count, percent

CLASSES_SHOWN = 12
NOVEL = 0.99
_UNEVEN = 0.01


def of_predictions(dataset: xr.Dataset) -> Summary:
    rows = pd.DataFrame(
        {n: plain(dataset[n].values) for n in ("predicted", "confidence", "novelty")}
    )
    classes = rows.groupby("predicted").agg(
        rows=("confidence", "size"), confidence=("confidence", "mean"), novelty=("novelty", "mean")
    )
    classes = classes.sort_values("rows", ascending=False, kind="stable").reset_index()
    title = f"The {CLASSES_SHOWN} commonest classes" * (len(classes) > CLASSES_SHOWN)
    summary = Summary(
        f"{count(len(rows), 'row')} classified by {in_words(dataset.attrs['parameters'])}.",
        {"classes": classes},
        [Section(title, classes.head(CLASSES_SHOWN))],
        f"The mean confidence is {percent(rows['confidence'].mean())}.",
    )
    if "accuracy" in dataset:
        accuracy, labelled = float(dataset["accuracy"]), int(dataset["labelled_rows"])
        low, high = map(float, wilson(np.array(round(accuracy * labelled)), labelled))
        summary.verdict = (
            f"The accuracy is {percent(accuracy)} on {count(labelled, 'labelled row')} "
            f"(95% interval {percent(low)} to {percent(high)}). {summary.verdict}"
        )
        if abs((balanced := float(dataset["balanced_accuracy"])) - accuracy) > _UNEVEN:
            summary.notes.append(
                f"With the classes weighted equally, the accuracy is {percent(balanced)}."
            )
    novel = int((rows["novelty"] > NOVEL).sum())
    # A training set of n rows has about one row in n + 1 beyond all its own.
    usual = 1 - NOVEL + 1 / (dataset.sizes["gallery"] + 1)
    if wilson(np.array(novel), len(rows))[0] > 3 * usual:
        summary.warnings.append(
            f"Novelty is above {NOVEL} for {count(novel, 'row')}. Such a row may be of a kind "
            "that the training set lacks, and then its confidence does not hold."
        )
    return summary
