"""Users' kept columns in a table of ours, each beside the id that it belongs to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import kept_at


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


def reference_variable(result: xr.Dataset) -> str:
    """What holds the kept columns of the rows that a result's positions point to."""
    if "other" in result.dims:
        return "other_kept"
    return "gallery_kept" if "gallery" in result.dims else "kept"


def table_of(
    result: xr.Dataset, columns: Mapping[str, Any], **positions: np.ndarray
) -> pd.DataFrame:
    """`positions` has those of each column of ids: first the samples, then rows of the gallery."""
    variables = ["kept", *[reference_variable(result)] * (len(positions) - 1)]
    each = zip(positions.items(), variables, strict=True)
    kept = {name: kept_at(result, variable, rows) for (name, rows), variable in each}
    return pd.DataFrame(beside_ids(columns, **kept))
