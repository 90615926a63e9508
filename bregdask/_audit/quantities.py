"""Labels that are amounts, such as prices, and no classes."""

import numpy as np
import pandas as pd

from bregdask._errors import InputError, option

_FEWEST, _MOST_GRADES = 10, 20
_LONELY = 0.25  # of the classes have one row, where values hardly repeat


def refuse_quantity(names: np.ndarray, sizes: np.ndarray, column: object = None) -> None:
    """Classes that are numbered in a row pass, however many they are."""
    if len(names) < _FEWEST:
        return
    texts = pd.Series(names).astype(str)
    values = pd.to_numeric(texts.str.replace(r"[\s,%$€£¥]", "", regex=True), errors="coerce")
    if not np.isfinite(values).all() or texts.str.match(r"0\d").any():
        return
    lonely = (sizes == 1).mean() > _LONELY
    if (values % 1 != 0).any():
        is_quantity = lonely or len(names) > _MOST_GRADES
    else:
        is_quantity = lonely and values.max() - values.min() > 2 * len(names)
    if is_quantity:
        raise InputError(
            f"The labels look like a quantity: {len(names):,} different numbers from "
            f"{values.min():,.10g} to {values.max():,.10g}. To predict a number, give "
            f"{option('target', column) if column else option('target')} in place of the label. "
            f"If they are classes, add {option('exact_labels', True)}."
        )
