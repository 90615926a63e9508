"""What the report of close pairs holds."""

from typing import Any

import xarray as xr

from bregdask._results.report import figures
from bregdask._results.report.duplicates import ROWS
from bregdask._results.summaries.pairs import of_pairs, outermost
from bregdask._results.summaries.summary import scored_by


def contents(result: xr.Dataset) -> dict[str, Any]:
    summary, scores = of_pairs(result).with_omissions(result), result["score"].values
    summary.verdict, summary.headline = summary.headline, ""
    tables, spread = {}, None
    if len(scores):
        spread = figures.histogram_figure(scores, f"Score {scored_by(result)}", "Pairs")
        tables["The closest pairs"] = outermost(result, ROWS, closest=True)
    if len(scores) > ROWS:
        tables["The farthest pairs"] = outermost(result, ROWS, closest=False)
    return {"summary": summary, "spread": spread, "tables": tables}
