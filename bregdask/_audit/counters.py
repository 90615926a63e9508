"""Row numbers, ids and timestamps that give the label away, since the rows were sorted by it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Encoding
from bregdask._preprocess.fitting import strata_of
from bregdask._protocols.subset import Subset

_FEWEST_ROWS = 50  # among fewer, a counter cannot be told from a feature
_SAMPLED_ROWS, _SAMPLED_VALUES = 2**14, 2**22
_DISTINCT = 0.95  # of its values
# How far rows that are next to each other in the column share a label: 0 by chance, and 1 always.
_TELLING, _PERFECT = 0.5, 0.9
_SORTED = 0.85  # among slices of a number, which a real feature often follows closely


def counters(rows: Subset, labels: np.ndarray, *, spare: bool = True) -> dict[Name, int]:
    """The columns to set aside, with their positions. The labels are codes, or else numbers.

    One that may be a feature stops the run, and so does any if the caller can `spare` none.
    Then only a column that counts, or is in order through the file, is doubted.
    """
    if rows.rows.held_sparse or len(rows) < _FEWEST_ROWS:
        return {}
    least, labels = _SORTED if labels.dtype.kind == "f" else _TELLING, strata_of(labels)
    random, width = np.random.default_rng(0), rows.rows.width
    count = min(len(rows), _SAMPLED_ROWS, max(_SAMPLED_VALUES // width, 256))
    chosen = np.sort(random.choice(len(rows), count, replace=False))
    raw = replace(rows.rows, transform=None)
    x, labels = raw.take(chosen).gather().astype(np.float64), labels[chosen]
    low, high, whole = x.min(axis=0), x.max(axis=0), (x == x.round()).all(axis=0)
    far = (low >= 1e4) & (low > high - low)  # from 0, as dates and times are
    if not len(suspects := np.flatnonzero(far | (whole & (high - low >= _FEWEST_ROWS - 1)))):
        return {}
    once = (
        ~pd.Series(pd.util.hash_pandas_object(pd.DataFrame(x), index=False)).duplicated().to_numpy()
    )
    x, labels, encoding = x[once], labels[once], Encoding.of(rows.features)
    names = encoding.columns
    found: dict[Name, int] = {}
    chance = ((np.bincount(labels) / len(labels)) ** 2).sum()
    shuffled, declared = random.permutation(len(x)), rows.features.attrs.get("numeric", [])
    for at in suspects if len(x) >= _FEWEST_ROWS and chance < 1 else ():
        values = np.unique(column := x[:, at])
        distinct = len(values) >= _DISTINCT * len(x)
        if names[at] in declared or not (distinct or (far[at] and len(values) >= 20)):
            continue
        ordered = labels[shuffled][np.argsort(column[shuffled], kind="stable")]
        telling = ((ordered[1:] == ordered[:-1]).mean() - chance) / (1 - chance)
        step = (
            np.gcd.reduce(np.diff(values).astype(np.int64)) if high[at] < 2**53 and whole[at] else 0
        )
        counts = distinct and high[at] - low[at] < 2 * step * len(rows)
        in_order = len(np.unique(np.sign(np.diff(column)))) == 1
        if not (spare or counts or in_order):
            continue
        kind = encoding.derived.get(names[at], "numeric")
        if spare and counts and kind == "numeric" and telling > least and len(found) + 1 < width:
            found[names[at]] = int(at)
        elif telling > (least if distinct and (counts or in_order or far[at]) else _PERFECT):
            raise InputError(
                f"Column {names[at]!r} looks like an id or a timestamp, and gives the label away, "
                "as it does where rows were sorted by label. That would not hold for new rows. "
                f"Leave it out with {option('drop', names[at])}, or if it is a real feature, say "
                f"so with {option(kind, names[at])}."
            )
    return found
