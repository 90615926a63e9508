"""What the report of an evaluation holds."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import locate, one_measure
from bregdask._results.queries import errors
from bregdask._results.report import figures
from bregdask._results.report.scatter import map_of
from bregdask._results.summaries.ranking import (
    OTHER_STATISTICS,
    distinct_ranking,
    ranking_for_reading,
    summary_of,
)
from bregdask._results.wording import SUSPECTS

CURVES = 5
MATRICES = 4
CLASSES = 12


def contents(dataset: xr.Dataset) -> dict[str, Any]:
    ranking = distinct_ranking(dataset)
    summary = summary_of(dataset, ranking).with_omissions(dataset)
    titles, wrong = ranking["measure"], errors(dataset)
    shown = _confused_classes(dataset, wrong)
    names = dataset["true_class"].values[shown].tolist()
    matrices = dataset["confusion"].isel(
        measure=locate(dataset["measure"], titles.index[:MATRICES]),
        true_class=shown,
        predicted_class=shown,
    )
    by_k = summary.tables["by_k"].pivot(index="k", columns="measure", values="accuracy")
    curves = {title: by_k[name] for name, title in titles.head(CURVES).items()}
    confusion = figures.confusion_figures(matrices.values, names)
    return {
        "summary": summary,
        "images": {
            "ranking": figures.ranking_figure(ranking),
            "by_k": figures.by_k_figure(curves) if len(by_k) > 1 else None,
            "confusion": dict(zip(titles, confusion, strict=False)),
        },
        "tables": {
            "ranking": ranking_for_reading(ranking, dataset.sizes["sample"]),
            "others": ranking[["measure", *OTHER_STATISTICS]],
            "classes": summary.tables["classes"].drop(columns="measure").head(CLASSES),
            "suspects": wrong.drop(columns="measure").head(SUSPECTS),
        },
        "map": map_of(one_measure(dataset, None)[1]),
        "best": titles.iloc[0],
        "classes_shown": len(shown),
        "curves": CURVES,
        "errors": len(wrong),
    }


def _confused_classes(dataset: xr.Dataset, wrong: pd.DataFrame) -> np.ndarray:
    """Positions of every class or, among many, of those in the commonest mistakes."""
    every = np.arange(dataset.sizes["true_class"])
    mistakes = wrong.value_counts(["label", "predicted"]).index[: CLASSES**2]
    involved = locate(dataset["true_class"], [name for pair in mistakes for name in pair])
    return np.sort(pd.unique(np.append(involved[involved >= 0], every))[:CLASSES])
