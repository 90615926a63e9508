"""How a model did on new rows before it saw them, and whether it should be tuned again."""

from typing import Any

import numpy as np
import xarray as xr

from bregdask._model.predictions import predictions
from bregdask._model.stored import StoredModel
from bregdask._results.labels import matched
from bregdask._results.missed import codes_of
from bregdask._selection.update.change import Change
from bregdask._tasks.context import Context

_MOST_CHANGED = 0.25  # of the rows that it was tuned on
# The new rows' errors count as larger if they are by this factor, and by so many standard errors.
_WORSE, _SURE, _FEWEST_ROWS = 1.1, 3, 10
_CHANGED = "the changes since come to over a quarter of the rows that it was tuned on"
_NEW_CLASSES = "it has classes that it was not tuned for"
_DOES_WORSE = "it did clearly worse on the new rows than on its own"


def tested(stored: StoredModel, change: Change, context: Context) -> tuple[dict[str, Any], bool]:
    """Its scores on the added rows, but for those of new classes; and whether they are worse."""
    old, rows = stored.dataset, change.rows and change.rows.take(change.replaced < 0)
    if rows and "known_class" in old:
        names = old["known_class"].values
        rows = rows.take(matched(rows.column("label"), names)[0] < len(names))
    if not rows:
        return {}, False
    found = predictions(stored, rows.features.isel(sample=rows.positions), "error", context)
    scores = stored.target.assessed(found)
    if "known_class" in old:
        own = np.not_equal(*codes_of(old))
        new = matched(found["predicted"], names)[0] != matched(found["label"], names)[0]
    else:
        own, new = (abs(np.asarray(each["predicted"] - each["target"])) for each in (old, found))
    own, new = own[~np.isnan(own)], new[~np.isnan(new)]
    worse = len(new) >= _FEWEST_ROWS and new.mean() > max(
        _WORSE * own.mean(),
        own.mean() + _SURE * np.sqrt(max(own.var(), new.var()) / len(new) + own.var() / len(own)),
    )
    return {f"new_{name.removeprefix('labelled_')}": v for name, v in scores.items()}, worse


def reasons(old: xr.Dataset, model: xr.Dataset, worse: bool) -> list[str]:
    """Why `model`, which was `old` before this update, is due to be tuned again."""
    new_classes = _NEW_CLASSES in old.attrs.get("tuning_due_since", []) or (
        "known_class" in old and matched(model["known_class"].values, old["known_class"].values)[1]
    )
    found = {
        _DOES_WORSE: worse,
        _NEW_CLASSES: new_classes,
        _CHANGED: model["changed_rows"] > _MOST_CHANGED * model["scored_rows"].max(),
    }
    return [reason for reason, holds in found.items() if holds]
