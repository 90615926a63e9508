"""What the report of predictions holds."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.kept import table_of
from bregdask._results.lookup import take, take_or_none
from bregdask._results.queries import errors
from bregdask._results.report import figures
from bregdask._results.summaries.predictions import CLASSES_SHOWN, of_predictions
from bregdask._results.wording import SUSPECTS


def contents(result: xr.Dataset) -> dict[str, Any]:
    summary = of_predictions(result).with_omissions(result)
    confidence, novelty = result["confidence"].values, result["novelty"].values
    return {
        "summary": summary,
        "images": {
            "confidence": figures.histogram_figure(confidence, "Confidence", "Rows"),
            "novelty": figures.histogram_figure(novelty, "Novelty", "Rows"),
        },
        "classes": summary.tables["classes"].head(CLASSES_SHOWN),
        "wrong": errors(result, limit=SUSPECTS) if "accuracy" in result else None,
        "unsure": _lowest(result, confidence),
        "novel": _lowest(result, -novelty),
    }


def _lowest(result: xr.Dataset, values: np.ndarray) -> pd.DataFrame:
    rows = pd.Series(values).nsmallest(SUSPECTS // 2).index.to_numpy()
    nearest = take(result["neighbor"].isel(rank=0), rows)
    names = ("sample", "predicted", "confidence", "novelty")
    columns = {name: take(result[name], rows) for name in names}
    columns["nearest"] = take_or_none(result["gallery_id"], nearest)
    return table_of(result, columns, sample=rows, nearest=nearest)
