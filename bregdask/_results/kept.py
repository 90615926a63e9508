"""Users' kept columns in a table of ours, each beside the id that it belongs to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import SAMPLES, reference_of, take


def beside_ids(columns: Mapping[str, Any], **kept: Mapping[str, Any]) -> dict[str, Any]:
    """The columns that are not None, with the kept ones after the column of ids that names them.

    Those of the first ids keep their names, and the others get a prefix, as in `neighbor_text`. A
    name that is taken gets the prefix `kept_`.
    """
    present = {name: values for name, values in columns.items() if values is not None}
    table = {}
    for name, values in present.items():
        table[name] = values
        for own, text in kept.get(name, {}).items():
            title = own if name == next(iter(kept)) else f"{name}_{own}"
            table[unused(title, "kept", present, table)] = text
    return table


def unused(title: str, prefix: str, *tables: Mapping[str, Any]) -> str:
    while any(title in table for table in tables):
        title = f"{prefix}_{title}"
    return title


def table_of(
    result: xr.Dataset, names: Sequence[str], given: Mapping[str, Any], **positions: np.ndarray
) -> pd.DataFrame:
    """These columns, each either `given` or looked up, less those that the result lacks.

    `positions` has those of each column of ids: first the samples, then any reference rows.
    """
    sources, kept = {name: (name, next(iter(positions.values()))) for name in names}, {}
    sides = zip(positions.items(), (SAMPLES, reference_of(result)), strict=False)
    for (name, rows), (ids, labels, texts) in sides:
        sources |= {name: (ids, rows), f"{name}_label": (labels, rows)}
        sources[f"{name}_target"] = labels.replace("label", "target"), rows
        if texts in result:
            headers = result[f"{texts}_column"].values.tolist()
            kept[name] = dict(zip(headers, take(result[texts], rows).T, strict=True))
    found = {
        name: take(result[variable], rows)
        for name, (variable, rows) in sources.items()
        if name in names and name not in given and variable in result
    }
    columns = {name: given.get(name, found.get(name)) for name in names}
    return pd.DataFrame(beside_ids(columns, **{name: kept.get(name, {}) for name in positions}))
