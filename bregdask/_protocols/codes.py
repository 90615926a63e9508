"""Labels and groups as small integers."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._preprocess.spellings import canonical

_CHUNK = 2**18


def encode(*columns: tuple[xr.Variable, np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The sorted distinct values at these positions of these variables, and int32 codes into them.

    Where some values are text and others are not, all are compared as text.
    """
    numbers: dict[object, int] = {}
    codes = []
    for variable, positions in columns:
        column = np.empty(len(variable), np.int32)
        for start in range(0, len(variable), _CHUNK):
            values = variable[start : start + _CHUNK].values
            local, distinct = pd.factorize(
                values.astype(object) if values.dtype.kind in "TU" else values
            )
            known = [numbers.setdefault(value, len(numbers)) for value in distinct.tolist()]
            column[start : start + _CHUNK] = np.array(known, np.int32)[local]
        codes.append(column[positions])
    text = any(isinstance(value, str) for value in numbers)
    names = np.array(list(map(str, numbers)), object) if text else np.array(list(numbers))
    used = np.flatnonzero(sum(np.bincount(column, minlength=len(names)) for column in codes))
    classes, renumbered = np.unique(names[used], return_inverse=True)
    final = np.zeros(len(names), np.int32)
    final[used] = renumbered
    return classes, [final[column] for column in codes]


def by_spelling(names: np.ndarray, codes: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """What `encode` gave, with the names that differ only in their spelling as one."""
    if names.dtype != object:
        return names, codes
    numbers: dict[str | float, int] = {}
    merged = np.array(
        [numbers.setdefault(canonical(str(n)), len(numbers)) for n in names], np.int32
    )
    return names[np.unique(merged, return_index=True)[1]], [merged[column] for column in codes]
