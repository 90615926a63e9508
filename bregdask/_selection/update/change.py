"""The rows of an updated model: those that stay, and then those that come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._data.alignment import aligned, widened
from bregdask._data.features import locate
from bregdask._data.formats.stored import kept_texts
from bregdask._data.set_aside import like_model
from bregdask._errors import InputError, option
from bregdask._metrics.rules import FINITE
from bregdask._model.stored import StoredModel
from bregdask._options import Invalid
from bregdask._protocols.prepare import TRANSFORMABLE, checked
from bregdask._protocols.subset import Subset
from bregdask._results.labels import BLANK, matched
from bregdask._results.lookup import plain
from bregdask._selection.update import ids
from bregdask._store.schema import KINDS
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.context import Context
from bregdask._tasks.rows import Rows


@dataclass(frozen=True)
class Change:
    old: xr.Dataset  # the model
    staying: np.ndarray  # the ascending positions there of the rows that stay as they are
    rows: Subset | None  # that follow them
    replaced: np.ndarray  # for each of those, the position of the row that it replaces, or -1
    ids: np.ndarray  # of both

    @classmethod
    def of(cls, model: xr.Dataset, rows: Subset | None, remove: Sequence[str]) -> "Change":
        """A row that is given again as the model has it is no change."""
        names, stays = model["sample"].values, np.ones(model.sizes["sample"], bool)
        stays[ids.removed_rows(model, remove)] = False
        if rows is None:
            return cls(model, np.flatnonzero(stays), None, np.zeros(0, int), names[stays])
        model = widened(model, rows.features)
        known = Subset.of(model).rows
        names, replaced = ids.placed(model, known, rows)
        if len(both := replaced[(replaced >= 0) & ~stays[replaced]]):
            raise InputError(
                f"The id {names[both].tolist()[0]!r} is among the new rows, and also given to "
                f"{option('remove')}. A new row replaces the one with its id, so keep one of them."
            )
        same = ids.same_features(known, rows.rows, replaced)
        for name in _own(model) if same.any() else ():
            values = _column(model, rows, name, replaced).reshape(2, len(rows), -1)
            same &= ((values[0] == values[1]) | pd.isna(values).all(axis=0)).all(axis=1)
        stays[replaced[(replaced >= 0) & ~same]] = False
        coming = None if same.all() else rows.take(~same)
        return cls(
            model, np.flatnonzero(stays), coming, replaced[~same], names[np.r_[stays, ~same]]
        )

    @property
    def gone(self) -> np.ndarray:
        """The positions of the rows that are removed or replaced."""
        return np.delete(np.arange(self.old.sizes["sample"]), self.staying)

    @property
    def counts(self) -> dict[str, int]:
        replaced = int((self.replaced >= 0).sum())
        added, removed = len(self.replaced) - replaced, len(self.gone) - replaced
        return {"added_rows": added, "replaced_rows": replaced, "removed_rows": removed}

    def carried(self, values: np.ndarray) -> np.ndarray:
        """An array along the old model's rows, for the new one's. Those that come have a blank."""
        values = plain(values)[self.staying]
        blank = {"f": np.nan, "i": -1, "O": ""}.get(values.dtype.kind, 0)
        added = np.full((len(self.replaced), *values.shape[1:]), blank, values.dtype)
        return np.concatenate([values, added])

    def applied(self, *, lazy: bool) -> xr.Dataset:
        """The model with every variable along `sample` for the new rows."""
        old, found = self.old, {"sample": self.ids, "features": self._features(lazy)}
        for name in _own(old) if self.rows else ():
            assert self.rows is not None
            found[name] = _column(old, self.rows, name, self.staying)
        variables = {
            name: (v.dims, found[name] if name in found else self.carried(v.values), v.attrs)
            for name, v in old.variables.items()
            if "sample" in v.dims
        }
        return old.drop_vars(list(variables)).assign(variables)

    def _features(self, lazy: bool) -> Any:
        parts = [Subset.of(self.old).rows.take(self.staying), self.rows and self.rows.rows]
        first, *more = filter(None, parts)
        held = (first.followed_by(*more) if more else first).untransformed()
        if lazy:
            return held
        return SparseArray.of(held.tocsr()) if isinstance(held, SparseArray) else held.compute()


def _own(model: xr.Dataset) -> list[str]:
    """The variables that rows come with, but for their features and ids."""
    declared = (name for name, each in KINDS["features"].items() if "sample" in each.dims)
    return [name for name in declared if name in model and name not in ("features", "sample")]


def _column(model: xr.Dataset, rows: Subset, name: str, positions: np.ndarray) -> np.ndarray:
    """Its values at these positions of the model, and then those of the rows."""
    old = plain(model[name].values)[positions]
    if name != "kept":
        return ids.joined(old, rows.column(name))
    texts, blank = kept_texts(rows.features), np.full(rows.features.sizes["sample"], "", object)
    columns = [plain(texts.get(title, blank)) for title in model["kept_column"].values]
    return np.concatenate([old, np.stack(columns, axis=1)[rows.positions]])


def usable_rows(
    stored: StoredModel, features: xr.Dataset, scale: float, invalid: Invalid, context: Context
) -> Subset:
    """The rows as the model holds its own, if they have their truth and suit every member."""
    model, training = stored.dataset, stored.training_set()
    for name in _own(model):
        if name not in (*features.variables, "kept"):
            column = model.attrs["reading"].get(name)
            raise InputError(
                f"The new rows have no {name}, and the model's rows do. "
                + (f"Add the column {column!r}." if column else f"Give it as {option(name)} did.")
            )
    features, variable = like_model(features, model), features.variables["features"]
    sparse = sparse_rows(variable)
    if sparse is not None:
        features, scale = features.assign(features=(variable.dims, sparse.scaled(scale))), 1
    if stored.takes_any_width:
        training = widened(training, features)
    features = aligned(features, training, scale)
    if (sparse is None) == (sparse_rows(model.variables["features"]) is not None):
        features = _in_the_other_form(features)
    rows, first = _with_truth(Subset.of(features), invalid, model), stored.members[0].measure
    rules = TRANSFORMABLE if any(member.transform for member in stored.members) else (FINITE,)
    checks = [(None, replace(first, rules=rules))]
    for transform, measure in checks + [(m.transform, m.measure) for m in stored.members]:
        work = partial(checked, [replace(rows, transform=transform)], [measure], invalid)
        (rows,) = context.monitor.stage("check the rows", work)
    return replace(rows, transform=None)


def _in_the_other_form(features: xr.Dataset) -> xr.Dataset:
    """Dense if they were sparse, and sparse if they were dense."""
    rows = Subset.of(features).rows
    other = Rows.of(replace(rows, sparse=not rows.held_sparse).gather()).variable
    return features.assign(features=other)


def _with_truth(rows: Subset, invalid: Invalid, model: xr.Dataset) -> Subset:
    if (name := "target" if "target" in model else "label") == "target":
        blank = np.isnan(rows.column(name))
    else:
        blank = matched(rows.column(name), np.zeros(0))[0] == BLANK
    if not blank.any():
        return rows
    if invalid != "skip" or blank.all():
        skip = f", or leave such rows out with {option('invalid', 'skip')}" * (not blank.all())
        raise InputError(
            f"{locate(rows.features, blank.argmax())}: the {name} is missing. Fill it in{skip}."
        )
    return replace(rows.take(~blank), skipped=((np.flatnonzero(blank), f"the {name} is missing"),))
