"""What the last update did to a model, as part of its summary."""

import numpy as np
import xarray as xr

from bregdask._results.lookup import parameter
from bregdask._results.scores import SCORES
from bregdask._results.statistics import wilson
from bregdask._results.summaries.summary import Summary
from bregdask._results.wording import count, percent, series


def tell_of_update(summary: Summary, model: xr.Dataset) -> None:
    done = {verb: int(model[f"{verb}_rows"]) for verb in ("added", "replaced", "removed")}
    told = [f"{verb} {count(rows, 'row')}" for verb, rows in done.items() if rows]
    notes = [f"The update {series(told or ['changed no row'])}."]
    if "new_rows" in model:
        notes.append(_before(model, done["added"]))
    if reasons := model.attrs["tuning_due_since"]:
        summary.warnings.append(f"Run tune again: {series(reasons)}.")
    else:
        changed, tuned = int(model["changed_rows"]), int(model["scored_rows"].max())
        notes.append(
            f"Tuning again is not yet due, after {count(changed, 'change')} to {tuned:,} rows."
        )
    summary.notes[:0] = notes


def _before(model: xr.Dataset, added: int) -> str:
    scoring, rows = SCORES[parameter(model, "score")], int(model["new_rows"])
    if np.isnan(model[f"new_{scoring.variable}"]):  # Targets that are all equal have no R².
        scoring = SCORES["mae"]
    score = float(model[f"new_{scoring.variable}"])
    text = f"{scoring.article} {scoring.title} of {scoring.text(score)}"
    if scoring.name == "accuracy":
        low, high = map(float, wilson(np.array(round(score * rows)), rows))
        text += f" (95% interval {percent(low)} to {percent(high)})"
    known = " of classes that it knew" * (rows < added)
    return f"Before the update, the model had {text} on the {count(rows, 'added row')}{known}."
