"""The summary of a model: its winner, its estimate, and what each choice gained."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import parameter, plain, winner_of
from bregdask._results.summaries.leakage import tell_of_copies
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.wording import classifier, count, percent

LEADERS_SHOWN, NUMBERS_SHOWN = 10, 20
PAIRING = ["transform", "measure"]


def in_words(winner: Mapping[str, Any]) -> str:
    rule = f"{winner['k']}-NN under {winner['measure']}"
    return classifier(rule, winner["transform"], winner["vote"] if winner["k"] > 1 else None)


def candidates_of(model: xr.Dataset) -> pd.DataFrame:
    """Every candidate, those that went furthest in successive halving first, and then the best."""
    names = ["transform", "measure", "vote", "k", "accuracy", "brier", "scored_rows"]
    frame = pd.DataFrame({name: plain(model[name].values) for name in names})
    if parameter(model, "score") != "accuracy":
        frame.insert(5, "balanced_accuracy", model["candidate_score"].values)
    return frame.sort_values(["scored_rows", "brier"], ascending=[False, True], ignore_index=True)


def of_model(model: xr.Dataset) -> Summary:
    winner, candidates = winner_of(model), candidates_of(model)
    score = parameter(model, "score").replace("-", " ")
    estimate, low, high = (float(model[f"estimate{end}"]) for end in ("", "_low", "_high"))
    summary = Summary(
        f"{count(model.sizes['sample'], 'sample')} in "
        f"{count(model.attrs['classes'], 'class', 'classes')}; "
        f"{count(len(candidates), 'candidate')}, {parameter(model, 'protocol')}. "
        f"The {'winner' if len(candidates) > 1 else 'model'} is {in_words(winner)}.",
        verdict=f"On new rows, expect {'an' if score == 'accuracy' else 'a'} {score} of "
        f"{percent(estimate)} (95% interval {percent(low)} to {percent(high)}).",
    )
    if "step" in model.variables:
        summary.tables["choices"] = steps = _steps(model, winner)
        title = f"What each choice gained, on {count(int(model['step_rows']), 'sample')}"
        summary.sections.append(Section(title, steps))
    summary.tables["candidates"] = candidates
    _tell_of_columns(summary, model)
    leaders = candidates.drop_duplicates(PAIRING).head(LEADERS_SHOWN)
    summary.sections.append(Section("The best transforms and measures", leaders, detail=True))
    _tell_of_safeguards(summary, model)
    if "test_rows" in model:
        tested = float(model[f"test_{score.replace(' ', '_')}"])
        rows = count(int(model["test_rows"]), "row")
        summary.notes.append(f"On the test set of {rows}, its {score} is {percent(tested)}.")
        tell_of_copies(summary, model, float(model["test_accuracy"]), test=True)
    if low <= (baseline := float(model["baseline"])):
        summary.warnings.append(
            f"The model does not clearly beat always answering one class ({percent(baseline)})."
        )
    return summary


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
    tell = summary.notes.append
    for name in model.attrs.get("set_aside", []):
        tell(f"Column {name!r} is set aside: it numbers the rows, which were sorted by label.")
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
        tell_of_copies(summary, model, model["accuracy"].values[int(model["chosen"])], test=False)
    elif repeats := int(model["copied_rows"]):
        tell(f"{count(repeats, 'row')} have an exact copy, as new rows will by chance. They count.")


def _steps(model: xr.Dataset, winner: Mapping[str, Any]) -> pd.DataFrame:
    scores, later = model["step_score"].values, model["step"].values.tolist()[1:]
    return pd.DataFrame(
        {
            "choice": ["euclidean 1-NN", *(f"{step} {winner[step]}" for step in later)],
            parameter(model, "score").replace("-", "_"): scores,
            "gain": np.diff(scores, prepend=np.nan),
        }
    )
