"""Predictions as a summary."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import plain
from bregdask._results.statistics import wilson
from bregdask._results.summaries.drift import tell_of_drift
from bregdask._results.summaries.models import model_in_words
from bregdask._results.summaries.summary import Section, Summary, without_neighbours
from bregdask._results.wording import amount, count, percent

CLASSES_SHOWN = 12
NOVEL = 0.99
_UNEVEN = 0.01


def of_predictions(dataset: xr.Dataset) -> Summary:
    summary = _of_classes(dataset) if "confidence" in dataset else _of_numbers(dataset)
    tell_of_drift(summary, dataset)
    novel, rows = int((dataset["novelty"].values > NOVEL).sum()), dataset.sizes["sample"]
    novel -= without_neighbours(dataset)
    # A training set of n rows has about one row in n + 1 beyond all its own.
    usual = 1 - NOVEL + 1 / (dataset.sizes["gallery"] + 1)
    if wilson(np.array(novel), rows)[0] > 3 * usual:
        summary.warnings.append(
            f"Novelty is above {NOVEL} for {count(novel, 'row')}. Such a row may be of a kind "
            "that the training set lacks, and then its prediction does not hold."
        )
    return summary


def _promise(dataset: xr.Dataset, noun: str, size: str) -> str:
    held = (
        f", and hold the truth for {float(dataset['covered']):.1%}" if "covered" in dataset else ""
    )
    return f"The {100 * float(dataset['coverage']):.6g}% {noun} {size} on average{held}."


def _of_numbers(dataset: xr.Dataset) -> Summary:
    rows = pd.DataFrame({name: dataset[name].values for name in ("predicted", "novelty")})
    rows.insert(1, "width", (dataset["high"] - dataset["low"]).values)
    fifth = (rows["predicted"].rank(method="first") - 1) * 5 // len(rows)
    fifths = rows.groupby(fifth).mean().assign(rows=fifth.value_counts())[["rows", *rows]]
    summary = Summary(
        f"{count(len(rows), 'row')} predicted by {model_in_words(dataset)}.",
        {"fifths": fifths},
        [Section("Means, from the lowest predictions to the highest", fifths)],
        f"The mean prediction is {amount(rows['predicted'].mean())}.",
    )
    if "mae" in dataset:
        also = "" if np.isnan(r2 := float(dataset["r2"])) else f" and R² is {r2:.3f}"
        summary.verdict = (
            f"On {count(int(dataset['labelled_rows']), 'row')} with a target, the mean absolute "
            f"error is {amount(float(dataset['mae']))}{also}."
        )
    if np.isinf(width := rows["width"].mean()):
        summary.warnings.append(
            "The model has too few rows to bound an interval at this coverage. Ask for a lower "
            "one, or tune it on more rows."
        )
    else:
        summary.notes.append(_promise(dataset, "intervals", f"are {amount(width)} wide"))
    return summary


def _tell_of_sets(summary: Summary, dataset: xr.Dataset) -> None:
    sets = dataset["plausible" if "plausible" in dataset else "top_plausible"]
    sizes, listed = sets.sum(sets.dims[1:]).values, sets.shape[1]
    summary.notes.append(_promise(dataset, "sets", f"have {sizes.mean():.2f} classes"))
    if empty := int((sizes == 0).sum()):
        summary.notes.append(
            f"Unlike the training rows, so with an empty set: {count(empty, 'row')}."
        )
    if listed < dataset.sizes["class"] and (full := int((sizes == listed).sum())):
        summary.warnings.append(
            f"For {count(full, 'row')}, all {listed} listed classes are plausible, and others may "
            "be too. Ask for a lower coverage to get whole sets."
        )


def _of_classes(dataset: xr.Dataset) -> Summary:
    rows = pd.DataFrame(
        {n: plain(dataset[n].values) for n in ("predicted", "confidence", "novelty")}
    )
    classes = rows.groupby("predicted").agg(
        rows=("confidence", "size"), confidence=("confidence", "mean"), novelty=("novelty", "mean")
    )
    classes = classes.sort_values("rows", ascending=False, kind="stable").reset_index()
    title = f"The {CLASSES_SHOWN} commonest classes" * (len(classes) > CLASSES_SHOWN)
    summary = Summary(
        f"{count(len(rows), 'row')} classified by {model_in_words(dataset)}.",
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
    if "coverage" in dataset:
        _tell_of_sets(summary, dataset)
    return summary
