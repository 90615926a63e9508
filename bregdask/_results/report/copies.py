"""The values of some rows that repeat others, and where they differ. No store holds these."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_array

from bregdask._errors import InputError
from bregdask._results.lookup import locate, take
from bregdask._tasks.rows import Rows

_VALUES, _DIFFERENCES = 6, 3


class Sources(NamedTuple):
    """The feature sets in which duplicates were sought."""

    rows: xr.Dataset
    against: xr.Dataset


def with_values(repeats: pd.DataFrame, sources: Sources) -> pd.DataFrame:
    """A table of `sample` and `duplicate_of`, with the first's values and the largest gaps."""
    x, y = _rows(sources.rows, repeats["sample"]), _rows(sources.against, repeats["duplicate_of"])
    width, values, differences = x.shape[1], [], []

    def listed(columns: np.ndarray, texts: Iterable[str], count: int) -> str:
        named = "feature" in sources.rows.variables
        names = take(sources.rows["feature"], columns) if named else [f"#{n + 1}" for n in columns]
        pairs = [f"{name}: {text}" for name, text in zip(names, texts, strict=True)]
        return "; ".join(pairs + ["…"] * (count > len(pairs)))

    for n in range(len(repeats)):
        own, gaps = x[[n]], x[[n]] - y[[n]]
        first = own.indices[:_VALUES] if 2 * own.nnz < width else np.arange(min(width, _VALUES))
        count = own.nnz if 2 * own.nnz < width else width
        values.append(listed(first, (f"{x[n, c]:.6g}" for c in first), count))
        largest = gaps.indices[np.argsort(-np.abs(gaps.data), kind="stable")[:_DIFFERENCES]]
        apart = listed(largest, (_told_apart(x[n, c], y[n, c]) for c in largest), gaps.nnz)
        differences.append(f"{gaps.nnz:,} of {width:,}. {apart}" if gaps.nnz else "none")
    return repeats.assign(its_values=values, columns_that_differ=differences)


def _told_apart(a: float, b: float) -> str:
    digits = next(n for n in range(6, 18) if f"{a:.{n}g}" != f"{b:.{n}g}")
    return f"{a:.{digits}g} for {b:.{digits}g}"


def _rows(features: xr.Dataset, ids: pd.Series) -> csr_array:
    if (found := locate(features["sample"], ids.tolist())).min() < 0:
        raise InputError(
            f"The rows have no sample {ids.tolist()[found.argmin()]!r}, which the result names. "
            "Give those in which the duplicates were sought."
        )
    distinct, order = np.unique(found, return_inverse=True)
    x = Rows(features["features"].variable, distinct, sparse=True).gather()
    return csr_array(x, dtype=np.float64)[order]
