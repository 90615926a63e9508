"""What the report of a model holds."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import parameter, plain, winner_of
from bregdask._results.queries import errors
from bregdask._results.report import figures
from bregdask._results.report.scatter import map_of
from bregdask._results.summaries.models import LEADERS_SHOWN, best_of_each, candidates_of, of_model
from bregdask._results.wording import SUSPECTS

PAIRING = ["transform", "measure"]


def contents(model: xr.Dataset) -> dict[str, Any]:
    winner, candidates = winner_of(model), candidates_of(model)
    score = parameter(model, "score").replace("-", "_")
    pairing, best = (winner["transform"], winner["measure"]), best_of_each(candidates)
    own = candidates[(candidates[PAIRING] == list(pairing)).all(axis="columns")]
    by_k = own.pivot(index="k", columns="vote", values=score)
    mark = winner["k"], by_k[winner["vote"]][winner["k"]]
    cells = _cells(model, best, score)
    return {
        "summary": of_model(model).with_omissions(model),
        "images": {
            "grid": figures.grid_figure(cells, pairing),
            "by_k": figures.by_k_figure(dict(by_k.items()), mark) if len(by_k) > 1 else None,
        },
        "map": map_of(model),
        "leaders": best.head(LEADERS_SHOWN),
        "suspects": errors(model, limit=SUSPECTS),
        "score": score.replace("_", " "),
        "raced": cells["dropped"].any(),
        "step_rows": int(model.get("step_rows", 0)),
    }


def _cells(model: xr.Dataset, best: pd.DataFrame, score: str) -> pd.DataFrame:
    """Each transform and measure in the order tried, and then those that were left out."""
    tried = pd.DataFrame({name: plain(model[name].values) for name in PAIRING}).drop_duplicates()
    best = tried.merge(best, on=PAIRING)
    dropped = best["scored_rows"] < model.sizes["sample"]
    cells = list(zip(best["transform"], best["measure"], best[score], dropped, strict=True))
    for title in model.attrs.get("left_out", {}):
        measure, _, transform = title.partition(" after ")
        cells.append((transform or "none", measure, np.nan, False))
    return pd.DataFrame(cells, columns=[*PAIRING, "score", "dropped"])
