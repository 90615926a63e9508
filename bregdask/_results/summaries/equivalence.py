"""Which measures of an evaluation cannot differ, because they found the same neighbours."""

import numpy as np
import xarray as xr

from bregdask._results.lookup import measure_names, parameter

BATCH_ENTRIES = 2**22
# These follow from the neighbours and their votes, and tell nearly all other measures apart.
FIGURES = ("correct", "hubness", "accuracy_at_k", "recall_at_k", "map_at_r", "r_precision")


def equivalent_measures(evaluation: xr.Dataset) -> list[list[str]]:
    """The measures in groups, in stored order. Lists are read only where every figure agrees.

    A weighted vote also depends on the distances, so then the predictions must agree as well.
    """
    figures = np.column_stack([evaluation[name].values for name in FIGURES if name in evaluation])
    weighted = parameter(evaluation, "vote") != "uniform"
    lists = [evaluation[name].variable for name in ["neighbor"] + ["predicted"] * weighted]

    def same(first: int, second: int) -> bool:
        return np.array_equal(figures[first], figures[second], equal_nan=True) and all(
            _equal(each[first], each[second]) for each in lists
        )

    groups: dict[int, list[str]] = {}
    for position, name in enumerate(measure_names(evaluation)):
        first = next((other for other in groups if same(other, position)), position)
        groups.setdefault(first, []).append(name)
    return list(groups.values())


def _equal(first: xr.Variable, second: xr.Variable) -> bool:
    step = max(1, BATCH_ENTRIES * len(first) // first.size)
    parts = (slice(start, start + step) for start in range(0, len(first), step))
    numbers = first.dtype.kind == "f"  # where NaN stands for no prediction
    return all(np.array_equal(first[p].values, second[p].values, numbers) for p in parts)
