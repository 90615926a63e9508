"""The groups of a `duplicates` result, as the groups of the rows that it was made from."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, option


def duplicate_groups(result: xr.Dataset, rows: int, name: str) -> np.ndarray:
    """One for each of so many rows, named after the id of its first row.

    A row that the search skipped is a group of its own. It has no id, so row numbers then serve,
    as they do where ids repeat.
    """
    if result.attrs.get("kind") != "duplicates":
        raise InputError(
            f"{name} is of kind {result.attrs.get('kind')!r}, and gives no groups. Give a result "
            "of duplicates, or one group for each row."
        )
    if "duplicate_group" not in result:
        raise InputError(
            f"{name} looked its rows up in another set, so it has no groups. Find the duplicates "
            f"without {option('against')}."
        )
    groups, read = result["duplicate_group"].values, result["source_row"].values
    if len(groups) == rows:
        ids = pd.Index(result["sample"].values)
        return result["sample"].values[groups] if ids.is_unique else groups
    if len(groups) + result.sizes.get("skipped", 0) != rows or read.max() >= rows:
        raise InputError(
            f"{name} covers {len(groups):,} rows, and there are {rows:,} here. Find the duplicates "
            f"of these same sources, without {option('classes')}."
        )
    every = np.arange(rows)
    every[read] = read[groups]
    return every
