"""The summary of a model: its winner, its estimate, and what each choice gained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results import missed
from bregdask._results.lookup import members_of, parameter, plain, winner_of
from bregdask._results.scores import SCORES
from bregdask._results.summaries.leakage import tell_of_copies
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.summaries.updates import tell_of_update
from bregdask._results.wording import amount, classifier, count

LEADERS_SHOWN, NUMBERS_SHOWN, MAIN_SHOWN = 10, 20, 5
_LEAST_IMPORTANCE = 0.02  # of the largest
_FEWEST_ROWS = 30
PAIRING = ["transform", "measure"]


def _in_words(winner: Mapping[str, Any]) -> str:
    rule = f"{winner['k']}-NN under {winner['measure']}"
    return classifier(rule, winner["transform"], winner["vote"] if winner["k"] > 1 else None)


def model_in_words(dataset: xr.Dataset) -> str:
    """Of a model, or of the one that made some predictions."""
    named = dataset.attrs.get("members", [dataset.attrs["parameters"]])
    members = members_of(dataset) if "member_candidate" in dataset else named
    if len(members) == 1:
        return _in_words(members[0])
    return "a blend: " + ", and ".join(f"{m['weight']:.0%} {_in_words(m)}" for m in members)


def candidates_of(model: xr.Dataset) -> pd.DataFrame:
    """Every candidate, those that went furthest in successive halving first, and then the best."""
    names = ["transform", "measure", "vote", "k", "accuracy", "candidate_score", "brier"]
    scoring = SCORES[parameter(model, "score")]
    columns = {name: plain(model[name].values) for name in [*names, "scored_rows"] if name in model}
    frame = pd.DataFrame(
        {scoring.variable if name == "candidate_score" else name: v for name, v in columns.items()}
    )
    by = "brier" if scoring.is_share else scoring.variable
    ascending = [False, scoring.is_share or not scoring.higher_is_better]
    return frame.sort_values(["scored_rows", by], ascending=ascending, ignore_index=True)


def constant_answer(model: xr.Dataset) -> str:
    """The one that scores the `baseline`."""
    if (score := parameter(model, "score")) == "accuracy":
        groups = model["copy_group"].values  # Copies count once, as in the baseline.
        own, predicted = missed.codes_of(model)
        scored = predicted >= 0 if "time" in model else 1
        sizes = np.bincount(own + 1, scored / np.bincount(groups)[groups])[1:]
        names = model["known_class"].values.tolist()
        return f"always answering {str(names[sizes[: len(names)].argmax()])!r}"
    answers = {"log-loss": "the shares of the classes", "r2": "the mean", "mae": "the median"}
    return f"always answering {answers.get(score, 'one class')}"


def _beats_baseline(model: xr.Dataset) -> bool:
    if SCORES[parameter(model, "score")].higher_is_better:
        return not model["estimate_low"] <= model["baseline"]
    return not model["estimate_high"] >= model["baseline"]


def main_columns(model: xr.Dataset) -> pd.Series:
    """Their importances, largest first. Those of a model that has learnt nothing are noise."""
    if "importance" not in model or not _beats_baseline(model):
        return pd.Series([], dtype=float)
    every = pd.Series(model["importance"].values, plain(model["column"].values))
    main = every[every > _LEAST_IMPORTANCE * max(every.max(), 0)]
    return main.sort_values(ascending=False, kind="stable")


def _what_is_missed(model: xr.Dataset) -> str:
    if "target" in model:
        sizes = np.abs(model["predicted"].values - model["target"].values)
        half, most = map(amount, np.nanquantile(sizes, [0.5, 0.9]))
        return f" Half of the errors are within {half}, and nine in ten within {most}."
    worst = missed.by_class(model).iloc[0]
    if not worst["recall"] < 0.995:
        return ""
    return f" It misses {1 - worst['recall']:.0%} of the rows of {str(worst['class'])!r}."


def of_model(model: xr.Dataset) -> Summary:
    winner, candidates = winner_of(model), candidates_of(model)
    scoring, baseline = SCORES[parameter(model, "score")], float(model["baseline"])
    estimate, low, high = (float(model[f"estimate{end}"]) for end in ("", "_low", "_high"))
    text, of = scoring.text, " with a number to predict"
    if scoring.of_classes:
        of = f" in {count(model.attrs['classes'], 'class', 'classes')}"
    constant = constant_answer(model)
    summary = Summary(
        f"{count(model.sizes['sample'], 'sample')}{of}; "
        f"{count(len(candidates), 'candidate')}, {parameter(model, 'protocol')}. "
        f"The {'winner' if len(candidates) > 1 else 'model'} is {model_in_words(model)}.",
        verdict=f"On {'later' if 'time' in model else 'new'} rows, expect "
        f"{scoring.article} {scoring.title} of {text(estimate)} "
        f"(95% interval {text(low)} to {text(high)}), where {constant} gives {text(baseline)}."
        + _what_is_missed(model),
    )
    if "step" in model.variables:
        summary.tables["choices"] = steps = _steps(model, winner)
        title = f"What each choice gained, on {count(int(model['step_rows']), 'sample')}"
        summary.sections.append(Section(title, steps))
    summary.tables["candidates"] = candidates
    _tell_of_columns(summary, model)
    leaders = candidates.drop_duplicates(PAIRING).head(LEADERS_SHOWN)
    summary.sections.append(Section("The best transforms and measures", leaders, detail=True))
    if len(main := main_columns(model).head(MAIN_SHOWN)):
        named = ", ".join(f"{name} ({text(value)})" for name, value in main.items())
        summary.notes.append(
            f"Main columns, by what shuffling each costs in {scoring.title}: {named}."
        )
    _tell_of_safeguards(summary, model)
    if "tuning_due" in model:
        tell_of_update(summary, model)
    if untried := model.attrs.get("untried"):
        left = count(len(untried), "pair")
        summary.notes.append(f"The time limit left out {left} of a transform and a measure.")
    if "test_rows" in model:
        tested = text(float(model[f"test_{scoring.variable}"]))
        rows = count(int(model["test_rows"]), "row")
        summary.notes.append(f"On the test set of {rows}, its {scoring.title} is {tested}.")
        _tell_of_copies(summary, model, test=True)
    if model.sizes["sample"] < _FEWEST_ROWS:
        summary.warnings.append(
            f"With under {_FEWEST_ROWS} rows, the estimate and the intervals of predictions are "
            "themselves rough, and may be far off."
        )
    if not _beats_baseline(model):
        summary.warnings.append(f"The model does not clearly beat {constant} ({text(baseline)}).")
    return summary


def _tell_of_copies(summary: Summary, model: xr.Dataset, *, test: bool) -> None:
    if "accuracy" in model:
        own = model["test_accuracy"] if test else model["accuracy"][int(model["chosen"])]
        tell_of_copies(summary, model, float(own), test=test)
    elif copied := int(model["test_copied_rows" if test else "copied_rows"]):
        summary.warnings.append(
            f"{count(copied, 'test row' if test else 'sample')} {'has' if copied == 1 else 'have'} "
            "an exact copy in the training set, which flatters the score."
        )


def _tell_of_columns(summary: Summary, model: xr.Dataset) -> None:
    """What each column became, unless all but the label are plain numbers."""
    if "column_type" not in model:
        return
    names = {"column": "column", "type": "column_type", "note": "column_note"}
    columns = pd.DataFrame({title: plain(model[name].values) for title, name in names.items()})
    if (columns["note"] != "").sum() > 1:
        summary.tables["columns"] = columns
        if (plain_numbers := columns["note"] == "").sum() > NUMBERS_SHOWN:
            others = [count(int(plain_numbers.sum()), "other column"), "number", ""]
            columns = pd.concat([columns[~plain_numbers], pd.DataFrame([others], columns=[*names])])
        summary.sections.append(Section("What each column became", columns))


def _tell_of_safeguards(summary: Summary, model: xr.Dataset) -> None:
    """What `tune` did so that its estimate holds."""
    tell, by = summary.notes.append, "target" if "target" in model else "label"
    for name in model.attrs.get("set_aside", []):
        tell(f"Column {name!r} is set aside: it numbers the rows, which were sorted by {by}.")
    if made := int(model["interpolated_rows"]):
        tell(
            f"{count(made, 'row')} lay between two others of the same class, as those that SMOTE "
            "makes do, and the model leaves them out. To favour rare classes, use a balanced score."
        )
    groups = model["copy_group"].values
    if copies := int((groups != np.arange(len(groups))).sum()):
        tell(
            f"Found {count(copies, 'copy or near copy', 'copies or near copies')} of earlier rows. "
            "A row's copies were left out with it, and they count once in the estimate."
        )
    elif parameter(model, "copies") == "count":
        _tell_of_copies(summary, model, test=False)
    elif repeats := int(model["copied_rows"]):
        tell(f"{count(repeats, 'row')} have an exact copy, as new rows will by chance. They count.")


def _steps(model: xr.Dataset, winner: Mapping[str, Any]) -> pd.DataFrame:
    scores, later = model["step_score"].values, model["step"].values.tolist()[1:]
    scoring = SCORES[parameter(model, "score")]
    last = members_of(model)[-1]
    winner = {**winner, "blend": f"with {last['transform']}"}
    return pd.DataFrame(
        {
            "choice": ["euclidean 1-NN", *(f"{step} {winner[step]}" for step in later)],
            scoring.variable: scores,
            "gain" if scoring.is_share else "change": np.diff(scores, prepend=np.nan),
        }
    )
