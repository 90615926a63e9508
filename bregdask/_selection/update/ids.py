"""Which of a model's rows an update removes or replaces, and the ids of the rows that it brings."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._audit.copies import first_copies
from bregdask._data.features import locate
from bregdask._data.wording import some
from bregdask._errors import InputError, either, option
from bregdask._preprocess.spellings import canonical
from bregdask._protocols.subset import Subset
from bregdask._results import lookup
from bregdask._tasks.rows import Rows


def joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Ids, labels or groups in the old ones' type if that holds the new ones, or else as text."""
    old, new = lookup.plain(old), lookup.plain(new)
    if old.dtype == new.dtype:
        return np.concatenate([old, new])
    if old.dtype.kind in "biuf":
        values = [canonical(each) if isinstance(each, str) else each for each in new.tolist()]
        if (numbers := np.array(values)).dtype.kind in "biuf":
            with np.errstate(invalid="ignore"):
                cast = numbers.astype(old.dtype)
            return np.concatenate([old, cast if (cast == numbers).all() else numbers])
    elif old.dtype.kind == "M" and (times := pd.to_datetime(new, "coerce")).notna().all():
        return np.concatenate([old, times.to_numpy(old.dtype)])
    return np.array([*map(str, old), *map(str, new)], object)


def removed_rows(model: xr.Dataset, ids: Sequence[str]) -> np.ndarray:
    found = lookup.locate(model["sample"], ids)
    if absent := [name for name, position in zip(ids, found, strict=True) if position < 0]:
        raise InputError(
            f"The model has no row with the id {some(absent)}, so nothing was changed. Its ids are "
            f"like {some(model['sample'][:3].values.tolist())}. Correct {option('remove')}."
        )
    return np.unique(found)


def next_id(model: xr.Dataset) -> int:
    """No row has had this number or a higher one, not even a row that was removed."""
    if model["sample"].dtype.kind not in "iu":
        return 0
    return max(int(model.get("next_id", 0)), int(model["sample"].values.max()) + 1)


def placed(model: xr.Dataset, known: Rows, rows: Subset) -> tuple[np.ndarray, np.ndarray]:
    """The ids of the model's rows and then of these, and the row that each replaces, or -1."""
    old, own = model["sample"].values, rows.column("sample")
    named = own.dtype.kind not in "iu" or rows.features["sample"].attrs.get("named")
    if not named and (old.dtype.kind not in "iu" or "id" in model.attrs["reading"]):
        column = model.attrs["reading"].get("id")
        remedy = either("Give as_features(x, ids=...)", "Give --id or --ids")
        raise InputError(
            "The model's rows have ids, and the new rows have none. "
            + (f"Add the column {column!r}." if column else f"{remedy}.")
        )
    ids = joined(old, own)
    before, after = pd.Index(ids[: len(old)]), pd.Index(ids[len(old) :])
    if named and not after.is_unique:
        at = after.duplicated().argmax()
        raise InputError(
            f"{locate(rows.features, rows.positions[at])}: the id {after.tolist()[at]!r} occurs "
            "more than once. Give each row its own."
        )
    hits = np.flatnonzero(before.isin(after))
    if named:
        lookup.require_unique(before[hits])
    if before[hits].is_unique and after.is_unique:
        replaced = np.append(hits, -1)[before[hits].get_indexer(after)]
        if named or _are_the_same_rows(known, rows, replaced, next_id(model)):
            return ids, replaced
    return np.append(old, next_id(model) + np.arange(len(rows))), np.full(len(rows), -1)


def _are_the_same_rows(known: Rows, rows: Subset, replaced: np.ndarray, unused: int) -> bool:
    """Every file numbers its rows from 0, so a number is an id only where the features agree."""
    if not len(clashing := np.flatnonzero(replaced >= 0)):
        return bool(rows.column("sample").min() >= unused)
    same = same_features(known, rows.rows, replaced)[clashing]
    if same.mean() > 0.5 and not same.all():
        raise InputError(
            "Most of these rows are in the model already, under the same row numbers, but "
            f"{locate(rows.features, rows.positions[clashing[same.argmin()]])} differs. Give only "
            f"the new rows, or to replace rows, name a column of their numbers with {option('id')}."
        )
    return bool(same.all())


def same_features(known: Rows, rows: Rows, replaced: np.ndarray) -> np.ndarray:
    """Whether each row has those of the one that it replaces."""
    same, own = np.zeros(len(rows), bool), np.flatnonzero(replaced >= 0)
    if len(own):
        old = np.sort(replaced[own])
        first = first_copies([known.take(old), rows.take(own)])
        same[own] = first[len(own) :] == first[np.searchsorted(old, replaced[own])]
    return same
