"""The summary of an evaluation: its measures in order, and their tables by k and by class."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import measure_names, one_measure, parameter, plain
from bregdask._results.statistics import holm
from bregdask._results.summaries.equivalence import equivalent_measures
from bregdask._results.summaries.leakage import tell_of_copies
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.summaries.verdict import cautions, verdict
from bregdask._results.wording import classifier, count, interval, percent, series

INTERVAL = ["accuracy_low", "accuracy_high"]
TIE_RULES = ["accuracy_worst", "accuracy_expected", "accuracy_best"]
RANKED = ["measure", "accuracy", "correct", *INTERVAL, "p_value", "p_holm", *TIE_RULES]
OTHER_STATISTICS = ["balanced_accuracy", "recall_at_k", "mean_reciprocal_rank", "hubness"]
RETRIEVAL = ["map_at_r", "r_precision"]
CLASSES_SHOWN = 12
RANKS_SHOWN = 7
_FLATTERED = 0.005  # a smaller gain from copies is not worth leading with
_TESTED = ("test set", "hold-out")


def of_evaluation(dataset: xr.Dataset, measure: str | None = None) -> Summary:
    """`measure` picks whose classes are listed."""
    return summary_of(dataset, distinct_ranking(dataset), measure)


def summary_of(dataset: xr.Dataset, shown: pd.DataFrame, measure: str | None = None) -> Summary:
    """What is printed follows `shown`, from `distinct_ranking`. The tables hold every measure."""
    samples, k = dataset.sizes["sample"], dataset.sizes["rank"]
    by_k, by_class = _by_k(dataset), _by_class(dataset, measure)
    rule = "nearest mean" if parameter(dataset, "classifier") == "nearest-mean" else f"{k}-NN"
    vote = parameter(dataset, "vote")
    rule = classifier(rule, parameter(dataset, "transform"), None if vote == "uniform" else vote)
    method = ", ".join(filter(None, [parameter(dataset, "protocol"), rule]))
    classes = count(dataset.sizes["true_class"], "class", "classes")
    summary = Summary(
        f"{count(samples, 'sample')} in {classes}; {method}. "
        f"The commonest class alone scores {percent(float(dataset['baseline']))}.",
        {"measures": ranking(dataset), "by_k": by_k, "classes": by_class},
        [Section("", ranking_for_reading(shown, samples)), *_details(shown, by_k, by_class)],
        verdict(shown, samples),
        cautions(dataset, shown),
        [
            f"{series(names)} find the same neighbours, so they count as one."
            for names in shown["members"]
            if len(names) > 1
        ],
    )
    best, tested = one_measure(dataset, None)[1], parameter(dataset, "protocol") in _TESTED
    tell_of_copies(summary, best, float(best["accuracy"]), test=tested)
    apart = dataset["grouped_accuracy"].values if int(dataset["grouped_copies"]) else np.ones(1)
    if apart.max() > float(best["accuracy"]) - _FLATTERED:
        return summary
    copied, name = int(dataset["grouped_copies"]), measure_names(dataset)[apart.argmax()]
    lead = (
        f"With copies kept apart, the best accuracy is {percent(apart.max())}. "
        f"The other figures are flattered by the copies of {count(copied, 'sample')}."
    )
    summary.headline = f"{lead} {summary.headline}"
    summary.notes.insert(0, f"Where copies count: {summary.verdict}")
    summary.verdict = f"Without the help of copies, {name} scores {percent(apart.max())}" + (
        ", and no measure scores more." if len(shown) > 1 else "."
    )
    return summary


def ranking(dataset: xr.Dataset) -> pd.DataFrame:
    """One row for each measure of an evaluation, the most accurate first."""
    names = [*RANKED, *(name for name in OTHER_STATISTICS if name != "recall_at_k")]
    frame = pd.DataFrame({name: plain(dataset[name].values) for name in names})
    frame["recall_at_k"] = dataset["recall_at_k"].values[:, -1]
    frame = frame.assign(**{name: dataset[name].values for name in RETRIEVAL if name in dataset})
    if int(dataset["grouped_copies"]):
        frame["grouped_accuracy"] = dataset["grouped_accuracy"].values
    elif dataset["copied_rows"].values > 0:
        frame["accuracy_without_copies"] = dataset["accuracy_without_copies"].values
    return frame.sort_values("correct", ascending=False, kind="stable", ignore_index=True)


def distinct_ranking(dataset: xr.Dataset) -> pd.DataFrame:
    """`ranking`, in which equivalent measures share one row and one test.

    The index is the first of a row's `members`, and `measure` names them all.
    """
    every = ranking(dataset).set_index("measure")
    members = {names[0]: names for names in equivalent_measures(dataset)}
    frame = every[every.index.isin(members)].rename_axis(None)
    groups = [members[name] for name in frame.index]
    return frame.assign(
        measure=list(map(" = ".join, groups)),
        members=groups,
        p_holm=np.append(np.nan, holm(frame["p_value"].to_numpy()[1:])),
        accuracy_worst=[every["accuracy_worst"][names].min() for names in groups],
        accuracy_best=[every["accuracy_best"][names].max() for names in groups],
    )


def ranking_for_reading(frame: pd.DataFrame, samples: int) -> pd.DataFrame:
    """The main columns of `ranking`, with each range in one cell."""
    ties = zip(frame["accuracy_worst"] * samples, frame["accuracy_best"] * samples, strict=True)
    table = frame[["measure", "accuracy", "correct"]].copy()
    table["95% interval"] = [interval(*ends) for ends in frame[INTERVAL].values]
    table["p_holm"] = frame["p_holm"]
    table["1-NN tie range"] = [f"{a:,.0f}-{b:,.0f}" if a < b else "none" for a, b in ties]
    table = table.join(frame.filter([*RETRIEVAL, "grouped_accuracy", "accuracy_without_copies"]))
    return table.drop(columns="p_holm") if len(frame) == 1 else table


def _by_k(dataset: xr.Dataset) -> pd.DataFrame:
    figures = {"accuracy": dataset["accuracy_at_k"], "recall_at_k": dataset["recall_at_k"]}
    ks = range(1, dataset.sizes["rank"] + 1)
    index = pd.MultiIndex.from_product([measure_names(dataset), ks], names=["measure", "k"])
    return pd.DataFrame(
        {n: each.values.ravel() for n, each in figures.items()}, index
    ).reset_index()


def _by_class(dataset: xr.Dataset, measure: str | None) -> pd.DataFrame:
    """One measure's classes, the lowest recall first."""
    name, one = one_measure(dataset, measure)
    columns = {"measure": name, "class": plain(one["true_class"].values)}
    frame = pd.DataFrame(columns | {key: one[key].values for key in ("precision", "recall")})
    return frame.sort_values("recall", kind="stable", ignore_index=True)


def _details(ranked: pd.DataFrame, by_k: pd.DataFrame, classes: pd.DataFrame) -> list[Section]:
    k = by_k["k"].max()
    tables = {f"Other statistics, at k = {k}": ranked[["measure", *OTHER_STATISTICS]]}
    if k > 1:
        ranks = range(1, k + 1) if k <= RANKS_SHOWN else np.geomspace(1, k, RANKS_SHOWN).round()
        wide = by_k[by_k["k"].isin(ranks)].pivot(index="measure", columns="k", values="accuracy")
        tables["Accuracy by k"] = ranked[["measure"]].join(wide.add_prefix("k="))
    which = "Classes" if len(classes) <= CLASSES_SHOWN else f"The {CLASSES_SHOWN} weakest classes"
    title = f"{which} under {classes['measure'].iloc[0]}"
    tables[title] = classes.drop(columns="measure").head(CLASSES_SHOWN)
    return [Section(title, table, detail=True) for title, table in tables.items()]
