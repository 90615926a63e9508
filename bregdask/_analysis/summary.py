"""What a store holds, as sentences and small tables, for the terminal and the report alike."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._analysis.diagnosis import explain
from bregdask._analysis.lookup import measure_names, one_measure, parameter, plain, take
from bregdask._analysis.verdict import cautions, verdict
from bregdask._analysis.wording import count, percent, series

RANKED = [
    "measure",
    "accuracy",
    "correct",
    "accuracy_low",
    "accuracy_high",
    "p_value",
    "p_holm",
    "accuracy_worst",
    "accuracy_expected",
    "accuracy_best",
    "balanced_accuracy",
    "mean_reciprocal_rank",
    "hubness",
]
OTHER_STATISTICS = ["balanced_accuracy", "recall_at_k", "mean_reciprocal_rank", "hubness"]
PREVIEW_ROWS = 10


@dataclass
class Summary:
    """`tables` holds plain values, and its first entry is the main one."""

    headline: str
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    verdict: str | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def summarise(dataset: xr.Dataset, measure: str | None = None) -> Summary:
    """The summary of a store of any kind. `measure` picks whose classes an evaluation lists."""
    kind = dataset.attrs["kind"]
    summary = _evaluation(dataset, measure) if kind == "evaluate" else SUMMARIES[kind](dataset)
    left_out = dataset.attrs.get("left_out", {})
    for reason in dict.fromkeys(left_out.values()):
        names = series([name for name in left_out if left_out[name] == reason])
        summary.notes.append(f"Left out {names}: {reason}.")
    if skipped := dataset.sizes.get("skipped"):
        first = dataset.isel(skipped=slice(PREVIEW_ROWS))
        summary.tables["skipped"] = pd.DataFrame(
            {name: plain(first[f"skipped_{name}"].values) for name in ("source", "row", "reason")}
        )
        summary.notes.append(
            f"Skipped {count(skipped, 'invalid row')}; the skipped_* variables list each one."
        )
    return summary


def ranking(dataset: xr.Dataset) -> pd.DataFrame:
    """One row for each measure of an evaluation, the most accurate first."""
    frame = pd.DataFrame({name: plain(dataset[name].values) for name in RANKED})
    frame["recall_at_k"] = dataset["recall_at_k"].values[:, -1]
    return frame.sort_values("correct", ascending=False, kind="stable", ignore_index=True)


def ranking_for_reading(frame: pd.DataFrame, samples: int) -> pd.DataFrame:
    """The main columns of `ranking`, with each range in one cell."""
    ends = zip(frame["accuracy_low"], frame["accuracy_high"], strict=True)
    ties = zip(frame["accuracy_worst"] * samples, frame["accuracy_best"] * samples, strict=True)
    table = frame[["measure", "accuracy", "correct"]].copy()
    table["95% interval"] = [f"{percent(low)[:-1]}-{percent(high)}" for low, high in ends]
    table["p_holm"] = frame["p_holm"]
    table["1-NN tie range"] = [f"{a:,.0f}-{b:,.0f}" if a < b else "none" for a, b in ties]
    return table.drop(columns="p_holm") if len(frame) == 1 else table


def provenance(dataset: xr.Dataset) -> dict[str, Any]:
    """How a store was made: its attributes, less those that are for the program alone."""
    hidden = ("software", "finished", "basis")
    return {name: value for name, value in dataset.attrs.items() if name not in hidden}


def _evaluation(dataset: xr.Dataset, measure: str | None) -> Summary:
    samples, k = dataset.sizes["sample"], dataset.sizes["rank"]
    ranked = ranking(dataset)
    rule = "nearest mean" if parameter(dataset, "classifier") == "nearest-mean" else f"{k}-NN"
    method = ", ".join(filter(None, [parameter(dataset, "protocol"), rule]))
    classes = count(dataset.sizes["true_class"], "class", "classes")
    return Summary(
        f"{count(samples, 'sample')} in {classes}; {method}. "
        f"The commonest class alone scores {percent(float(dataset['baseline']))}.",
        {"measures": ranked, "by_k": _by_k(dataset), "classes": _by_class(dataset, measure)},
        verdict(ranked, samples),
        cautions(dataset, ranked),
    )


def _by_k(dataset: xr.Dataset) -> pd.DataFrame:
    names, k = measure_names(dataset), dataset.sizes["rank"]
    return pd.DataFrame(
        {
            "measure": np.repeat(names, k),
            "k": np.tile(np.arange(1, k + 1), len(names)),
            "accuracy": dataset["accuracy_at_k"].values.ravel(),
            "recall_at_k": dataset["recall_at_k"].values.ravel(),
        }
    )


def _by_class(dataset: xr.Dataset, measure: str | None) -> pd.DataFrame:
    """One measure's classes, the lowest recall first."""
    name, one = one_measure(dataset, measure)
    columns = {"measure": name, "class": plain(one["true_class"].values)}
    frame = pd.DataFrame(columns | {key: one[key].values for key in ("precision", "recall")})
    return frame.sort_values("recall", kind="stable", ignore_index=True)


def _variables(dataset: xr.Dataset) -> dict[str, pd.DataFrame]:
    rows = [
        (name, ", ".join(f"{d}: {n:,}" for d, n in v.sizes.items()), v.attrs.get("long_name"))
        for name, v in sorted(dataset.variables.items(), key=lambda item: str(item[0]))
    ]
    return {"variables": pd.DataFrame(rows, columns=["variable", "shape", "meaning"])}


def _scored_by(dataset: xr.Dataset) -> str:
    sense = "higher" if dataset["higher_is_closer"].values else "lower"
    return f"under {measure_names(dataset)[0]} ({sense} is closer)"


def _features(dataset: xr.Dataset) -> Summary:
    parts = [count(dataset.sizes["feature"], "feature")]
    for name, nouns in (("label", ("class", "classes")), ("group", ("group",))):
        if name in dataset:
            parts.append(count(len(pd.unique(plain(dataset[name].values))), *nouns))
    samples = count(dataset.sizes["sample"], "sample")
    return Summary(f"{samples} with {series(parts)}.", _variables(dataset))


def _normals(dataset: xr.Dataset) -> Summary:
    samples, cost = count(dataset.sizes["sample"], "sample"), parameter(dataset, "cost")
    return Summary(f"Unit normals of {samples} under the cost {cost}.", _variables(dataset))


def _pairwise(dataset: xr.Dataset) -> Summary:
    shape = f"{dataset.sizes['sample']:,} × {dataset.sizes['other']:,}"
    return Summary(f"Scores of {shape} pairs {_scored_by(dataset)}.", _variables(dataset))


def _pairs(dataset: xr.Dataset) -> Summary:
    score = dataset["score"].values
    farness = pd.Series(-score if dataset["higher_is_closer"].values else score)
    closest = farness.nsmallest(PREVIEW_ROWS).index.to_numpy()
    table = {
        "sample": take(dataset["sample"], take(dataset["left"], closest)),
        "other": take(dataset["other"], take(dataset["right"], closest)),
        "score": score[closest],
    }
    return Summary(
        f"{count(len(score), 'pair')} at least as close as {parameter(dataset, 'threshold')} "
        f"{_scored_by(dataset)}, among {count(dataset.sizes['sample'], 'sample')}.",
        {"closest_pairs": pd.DataFrame(table)},
    )


def _knn(dataset: xr.Dataset) -> Summary:
    sizes = dataset.sizes
    summary = Summary(
        f"{count(sizes['rank'], 'nearest neighbour')} for each of "
        f"{count(sizes['sample'], 'sample')}, among {count(sizes['gallery'], 'row')}, "
        f"{_scored_by(dataset)}.",
        _variables(dataset),
    )
    if tied := int((dataset["ties"].values > 1).sum()):
        summary.notes.append(
            f"Several rows tie for nearest to {count(tied, 'sample')}; the earliest comes first."
        )
    return summary


def _diagnosis(dataset: xr.Dataset) -> Summary:
    by_class = {
        name: plain(variable.values)
        for name, variable in dataset.variables.items()
        if variable.dims == ("class_label",)
    }
    classes = pd.DataFrame({"class": by_class.pop("class_label")} | by_class)
    headline = "How far the data is from the assumptions behind whitened cosine."
    return Summary(headline, {"classes": classes} | _variables(dataset), notes=explain(dataset))


SUMMARIES = {
    "features": _features,
    "normals": _normals,
    "pairwise": _pairwise,
    "pairs": _pairs,
    "knn": _knn,
    "diagnose": _diagnosis,
}
