"""What a model gets wrong on its own rows, each left out in turn, if it had a neighbour."""

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.labels import BLANK, matched
from bregdask._results.lookup import plain

_FEWEST_ROWS = 10  # of a class whose share of misses means something


def codes_of(model: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class and its predicted one, as positions along `known_class`."""
    names = model["known_class"].values
    own, predicted = (matched(model[name].values, names)[0] for name in ("label", "predicted"))
    return own, predicted


def by_class(model: xr.Dataset) -> pd.DataFrame:
    """Indexed by position along `known_class`. The classes that are missed most come first."""
    (own, predicted), count = codes_of(model), model.sizes["known_class"]
    own, predicted = own[predicted != BLANK], predicted[predicted != BLANK]
    rows, chosen, right = (
        np.bincount(codes + 1, minlength=count + 1)[1 : count + 1]
        for codes in (own, predicted, own[own == predicted])
    )
    names = pd.Series(plain(model["known_class"].values), dtype=object)  # A row would make 2 a 2.0.
    table = pd.DataFrame({"class": names, "rows": rows})
    table = table.assign(recall=right / table["rows"], precision=pd.Series(right) / chosen)
    return table.iloc[np.lexsort((-table["rows"], table["recall"], table["rows"] < _FEWEST_ROWS))]


def by_width(model: xr.Dataset, parts: int = 5) -> pd.DataFrame:
    """The rows in parts of equal size, from the narrowest intervals to the widest."""
    truth, predicted, low, high = (model[n].values for n in ("target", "predicted", "low", "high"))
    rows = pd.DataFrame({"width": high - low, "mae": abs(predicted - truth)})
    rows["covered"] = (low <= truth) & (truth <= high)
    rows = rows[~np.isnan(predicted)]
    part = (rows["width"].rank(method="first") - 1) * parts // len(rows)
    return rows.groupby(part).mean().assign(rows=part.value_counts())[["rows", *rows]]
