"""What predictions say of drift. Those of format 1 say nothing."""

import pandas as pd
import xarray as xr

from bregdask._results.lookup import plain
from bregdask._results.scores import DRIFT_ROWS
from bregdask._results.summaries.summary import Section, Summary
from bregdask._results.wording import count, printable

COLUMNS_SHOWN, _COLUMNS_NAMED = 10, 3


def columns_of(predictions: xr.Dataset) -> pd.DataFrame:
    """The columns that drifted, and then the others, each from the one that moved most."""
    names = {"column": "column", "column_drift": "column_drift", "how": "column_change"}
    found = {key: plain(predictions[n].values) for key, n in names.items() if n in predictions}
    table = pd.DataFrame(found, columns=list(names))
    table = table.sort_values("column_drift", ascending=False, kind="stable")
    return table.sort_values("how", key=lambda how: how == "", kind="stable", ignore_index=True)


def moved(predictions: xr.Dataset) -> pd.DataFrame:
    return (table := columns_of(predictions))[table["how"] != ""]


def finding(predictions: xr.Dataset) -> str | None:
    """What has drifted, if anything."""
    if not predictions.get("drift", False):
        return None
    said, columns = "The rows have drifted from the training rows", moved(predictions)
    if columns.empty:
        return f"{said}: they lie farther from their neighbours than those do."
    named = [f"{n!r} ({printable(how)})" for n, _, how in columns.head(_COLUMNS_NAMED).values]
    more = f", and {count(len(columns) - len(named), 'more column')}" * (len(columns) > len(named))
    return f"{said} in {', '.join(named)}{more}."


def tell_of_drift(summary: Summary, predictions: xr.Dataset) -> None:
    if "column" in predictions:
        summary.tables["drift"] = columns_of(predictions)
    if said := finding(predictions):
        summary.warnings.append(
            f"{said} The predictions may not hold. Correct the rows, or tune on some like them."
        )
        if len(columns := moved(predictions)) > _COLUMNS_NAMED:
            summary.sections.append(Section("Drift", columns.head(COLUMNS_SHOWN)))
    elif "drift" in predictions and predictions.sizes["sample"] >= DRIFT_ROWS:
        summary.notes.append("The rows show no drift from the training rows.")
