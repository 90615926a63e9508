"""What the report of a search for duplicates holds."""

from typing import Any

import xarray as xr

from bregdask._results.lookup import parameter
from bregdask._results.report import figures
from bregdask._results.summaries.duplicates import described, groups_of, of_duplicates, repeats_of
from bregdask._results.summaries.summary import scored_by

ROWS = 20


def contents(result: xr.Dataset) -> dict[str, Any]:
    threshold, spread = parameter(result, "threshold"), None
    if "nearest_score" in result:
        scores, name = result["nearest_score"].values, f"Score {scored_by(result)}"
        spread = figures.histogram_figure(scores, name, "Rows", threshold)
    tables = {}
    if "duplicate_group" in result and len(groups := groups_of(result)):
        tables["The largest groups"] = described(result, groups.head(ROWS))
        if len(conflicts := groups[groups["conflict"]]):
            tables["The largest groups whose labels disagree"] = described(
                result, conflicts.head(ROWS)
            )
    return {
        "summary": of_duplicates(result).with_omissions(result),
        "spread": spread,
        "repeats": repeats_of(result, ROWS),
        "exact": threshold is None,
        "groups": tables,
    }
