"""What the report of each kind of result holds."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.kept import table_of
from bregdask._results.lookup import locate, one_measure, parameter, take
from bregdask._results.queries.mistakes import errors
from bregdask._results.report import figures
from bregdask._results.report.copies import Sources, with_values
from bregdask._results.report.model import of_model
from bregdask._results.report.neighbors import of_neighbors
from bregdask._results.report.scatter import map_of
from bregdask._results.summaries import drift, duplicates, pairs, predictions, ranking
from bregdask._results.summaries.summary import scored_by
from bregdask._results.summaries.verdict import finding, verdict
from bregdask._results.wording import SUSPECTS

CURVES = 5
MATRICES = 4
CLASSES = 12
ROWS = 20


def _of_evaluation(dataset: xr.Dataset) -> dict[str, Any]:
    ranked = ranking.distinct_ranking(dataset)
    summary = ranking.summary_of(dataset, ranked)
    titles, wrong = ranked["measure"], errors(dataset)
    if summary.verdict == verdict(ranked, dataset.sizes["sample"]):  # Else copies come first.
        summary.headline = f"{summary.verdict} {summary.headline}"
        summary.verdict = finding(ranked, float(dataset["baseline"]))
    shown = _confused_classes(dataset, wrong)
    first = locate(dataset["measure"], titles.index[:MATRICES])
    matrices = dataset["confusion"].isel(measure=first, true_class=shown, predicted_class=shown)
    by_k = summary.tables["by_k"].pivot(index="k", columns="measure", values="accuracy")
    curves = {title: by_k[name] for name, title in titles.head(CURVES).items()}
    confusion = figures.confusion_figures(matrices.values, matrices["true_class"].values.tolist())
    return {
        "summary": summary,
        "accuracies": figures.ranking_figure(ranked),
        "by_k": figures.by_k_figure(curves) if len(by_k) > 1 else None,
        "confusion": dict(zip(titles, confusion, strict=False)),
        "ranking": ranking.ranking_for_reading(ranked, dataset.sizes["sample"]),
        "others": ranked[["measure", *ranking.OTHER_STATISTICS]],
        "classes": summary.tables["classes"].drop(columns="measure").head(CLASSES),
        "suspects": wrong.head(SUSPECTS),
        "map": map_of(one_measure(dataset, None)[1]),
        "best": titles.iloc[0],
        "curves": CURVES,
    }


def _confused_classes(dataset: xr.Dataset, wrong: pd.DataFrame) -> np.ndarray:
    """Positions of every class or, among many, of those in the commonest mistakes."""
    every = np.arange(dataset.sizes["true_class"])
    mistakes = wrong.value_counts(["label", "predicted"]).index[: CLASSES**2]
    involved = locate(dataset["true_class"], [name for pair in mistakes for name in pair])
    return np.sort(pd.unique(np.append(involved[involved >= 0], every))[:CLASSES])


def _of_predictions(result: xr.Dataset) -> dict[str, Any]:
    summary = predictions.of_predictions(result)
    novelty, of_classes = result["novelty"].values, "confidence" in result
    if of_classes:
        sureness = result["confidence"].values
        values = {"Confidence": sureness}
    else:
        sureness = (result["low"] - result["high"]).values
        values = {"Predicted": result["predicted"].values, "Width of the interval": -sureness}
    finite = {name: v[np.isfinite(v)] for name, v in (values | {"Novelty": novelty}).items()}
    return {
        "summary": summary,
        "of_classes": of_classes,
        "images": {n: figures.histogram_figure(v, n, "Rows") for n, v in finite.items() if len(v)},
        "main": next(iter(summary.tables.values())).head(predictions.CLASSES_SHOWN),
        "suspects": errors(result, limit=SUSPECTS) if "labelled_rows" in result else None,
        "unsure": _lowest(result, sureness),
        "novel": _lowest(result, -novelty),
        "moved": drift.moved(result).head(drift.COLUMNS_SHOWN),
    }


def _lowest(result: xr.Dataset, values: np.ndarray) -> pd.DataFrame:
    rows = pd.Series(values).nsmallest(SUSPECTS // 2).index.to_numpy()
    nearest = take(result["neighbor"].isel(rank=0), rows)
    names = ("sample", "predicted", "confidence", "low", "high", "novelty", "nearest")
    return table_of(result, names, {}, sample=rows, nearest=nearest)


def _of_duplicates(result: xr.Dataset, sources: Sources | None = None) -> dict[str, Any]:
    threshold, spread, tables = parameter(result, "threshold"), None, {}
    if "nearest_score" in result:
        scores, name = result["nearest_score"].values, f"Score {scored_by(result)}"
        spread = figures.histogram_figure(scores, name, "Rows", threshold)
    if "duplicate_group" in result:
        groups = duplicates.groups_of(result)
        for which, some in (("", groups), (" whose labels disagree", groups[groups["conflict"]])):
            if len(some):
                tables[f"The largest groups{which}"] = duplicates.described(result, some.head(ROWS))
    repeats = duplicates.repeats_of(result, ROWS)
    return {
        "summary": duplicates.of_duplicates(result),
        "spread": spread,
        "repeats": with_values(repeats, sources) if sources and len(repeats) else repeats,
        "valued": sources is not None,
        "exact": threshold is None,
        "tables": tables,
    }


def _of_pairs(result: xr.Dataset) -> dict[str, Any]:
    summary, scores = pairs.of_pairs(result), result["score"].values
    summary.verdict, summary.headline = summary.headline, ""
    tables, spread = {}, None
    if len(scores):
        spread = figures.histogram_figure(scores, f"Score {scored_by(result)}", "Pairs")
        tables["The closest pairs"] = pairs.outermost(result, ROWS, closest=True)
    if len(scores) > ROWS:
        tables["The farthest pairs"] = pairs.outermost(result, ROWS, closest=False)
    return {"summary": summary, "spread": spread, "tables": tables}


# By kind of store, what its template is filled with.
CONTENTS: dict[str, Callable[..., dict[str, Any]]] = {
    "knn": of_neighbors,
    "evaluate": _of_evaluation,
    "model": of_model,
    "predictions": _of_predictions,
    "duplicates": _of_duplicates,
    "pairs": _of_pairs,
}
