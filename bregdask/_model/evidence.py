"""What `Target.judge` made of each training row, as a model keeps it to be calibrated again."""

import numpy as np
import xarray as xr

from bregdask._model.conformal import novelties
from bregdask._results.labels import matched
from bregdask._tasks.checkpoints import Arrays

_NAMES = {"evidence": "evidence", "classes": "evidence_class", "near": "evidence_vote"}


def evidence_variables(judged: Arrays) -> Arrays:
    return {name: judged[key] for key, name in _NAMES.items() if key in judged}


def judged_rows(model: xr.Dataset) -> Arrays:
    """The way back. Of a model that kept no evidence, there is only what it predicted."""
    predicted, distances = model["predicted"].values, model["mean_distance"].values
    if "known_class" in model:
        predicted = matched(predicted, model["known_class"].values)[0]
    found = {key: model[name].values for key, name in _NAMES.items() if name in model}
    return found | {"predicted": predicted, "novelty": novelties(np.sort(distances), distances)}
