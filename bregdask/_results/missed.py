"""What a model gets wrong on its own rows, each left out in turn."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.labels import matched
from bregdask._results.lookup import plain

_FEWEST_ROWS = 10  # of a class whose share of misses means something


def codes_of(model: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class and its predicted one, as positions along `known_class`."""
    names = model["known_class"].values
    own, predicted = (matched(model[name].values, names)[0] for name in ("label", "predicted"))
    return own, predicted


def row_weights(model: xr.Dataset) -> np.ndarray:
    """Copies count once, as in the estimate."""
    groups = model["copy_group"].values
    return 1 / np.bincount(groups)[groups]


def by_class(model: xr.Dataset) -> pd.DataFrame:
    """Indexed by position along `known_class`. The classes that are missed most come first."""
    (own, predicted), each = codes_of(model), row_weights(model)
    count = model.sizes["known_class"]

    def total(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(codes + 1, weights, count + 1)[1 : count + 1]

    right = total(own, each * (own == predicted))
    with np.errstate(invalid="ignore"):
        shares = {"recall": right / total(own, each), "precision": right / total(predicted, each)}
    table = pd.DataFrame({"class": plain(model["known_class"].values), "rows": total(own, None)})
    table = table.assign(**shares)
    return table.iloc[np.lexsort((-table["rows"], table["recall"], table["rows"] < _FEWEST_ROWS))]


def by_width(model: xr.Dataset, parts: int = 5) -> pd.DataFrame:
    """The rows in parts of equal size, from the narrowest intervals to the widest."""
    truth, predicted, low, high = (model[n].values for n in ("target", "predicted", "low", "high"))
    rows = pd.DataFrame({"width": high - low, "mae": abs(predicted - truth)})
    rows["covered"] = (low <= truth) & (truth <= high)
    part = (rows["width"].rank(method="first") - 1) * parts // len(rows)
    return rows.groupby(part).mean().assign(rows=part.value_counts())[["rows", *rows]]
