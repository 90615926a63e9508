"""A model as the variables of a dataset, and back."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._audit.copy_groups import with_groups
from bregdask._data.formats.columns import FILTERS
from bregdask._errors import InputError
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Whitening
from bregdask._model.classes import Classes
from bregdask._model.drift import sample_of
from bregdask._model.heads import head_named
from bregdask._model.model import Member, Model
from bregdask._model.numbers import Numbers
from bregdask._model.target import Target
from bregdask._neighbors.staleness import is_current, noting_sources
from bregdask._protocols.codes import encode
from bregdask._protocols.filters import Filters
from bregdask._protocols.subset import Subset
from bregdask._registry import TRANSFORMS
from bregdask._results.labels import matched
from bregdask._results.lookup import candidate_of, member_suffix, plain, take
from bregdask._store.schema import ENCODING, INDEX, WHITENING, build
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows

OF_COLUMNS = (
    "column_numbers",
    "index_range",
    "units",
)  # attributes by which new columns are matched


def member_variables(members: Sequence[Member], candidates: Sequence[int]) -> dict[str, Any]:
    """What was fitted for each member. The names of all but the first one's get its number."""
    found: dict[str, Any] = {
        "member_candidate": np.array(candidates),
        "member_weight": np.array([member.weight for member in members], float),
    }
    for number, member in enumerate(members):
        own = {} if member.transform is None else member.transform.variables()
        for (name, declared), array in zip(WHITENING.items(), member.whitening or (), strict=False):
            own[name] = list(declared.dims), array, {"long_name": declared.meaning}
        for name, (dims, *rest) in own.items():
            dims = [dim if dim == "feature" else dim + member_suffix(number) for dim in dims]
            found[name + member_suffix(number)] = dims, *rest
    return found


@dataclass(frozen=True)
class StoredModel:
    """Nothing along `sample` is read until it is needed."""

    dataset: xr.Dataset

    @cached_property
    def members(self) -> list[Member]:
        candidates = self.dataset["member_candidate"].values.tolist()
        if candidates[0] != int(self.dataset["chosen"]):
            raise InputError(
                f"The model was fitted for candidate {candidates[0]}, and chosen has been changed. "
                "Run tune with that other candidate's transform, measure, vote and k."
            )
        return [self._member(number, candidate) for number, candidate in enumerate(candidates)]

    @property
    def voters(self) -> int:
        return sum(member.head.k for member in self.members)

    @property
    def is_supervised(self) -> bool:
        return any(member.transform and member.transform.supervised for member in self.members)

    @property
    def takes_any_width(self) -> bool:
        """A transform or a whitening is fitted to one."""
        return not any(member.transform or member.measure.varies for member in self.members)

    def _member(self, number: int, position: int) -> Member:
        dataset, suffix = self.dataset, member_suffix(number)
        named = candidate_of(dataset, position)
        own = {
            str(name).removesuffix(suffix): variable
            for name, variable in dataset.variables.items()
            if str(name).endswith(suffix)
        }
        measure, transform, whitening = (
            resolve(named["measure"], dataset.attrs.get("taps")),
            None,
            None,
        )
        if named["transform"] != "none":
            transform = TRANSFORMS.load(named["transform"]).from_variables(own)
        if measure.fit:
            whitening = Whitening(*(np.array(own[name], order="C") for name in WHITENING))
            measure = measure.fit(whitening)
        head = head_named(named["vote"], named["k"], self.parameters["temperature"])
        return Member(transform, measure, head, float(dataset["member_weight"][number]), whitening)

    def training_set(self, *, grouped: bool = False) -> xr.Dataset:
        """As a feature set."""
        names = ["features", "feature", "sample", "label", "target", "known_class", *ENCODING]
        names += [*FILTERS, *["group"] * grouped]
        found = self.dataset.drop_vars(set(self.dataset.variables) - set(names))
        found.attrs = build("features", {}).attrs | {"files": [{"name": "the model", "start": 0}]}
        found.attrs |= {key: v for key, v in self.dataset.attrs.items() if key in OF_COLUMNS}
        found.attrs["reading"] = self.dataset.attrs["reading"]
        return found

    def model(self, training: LabelledRows | None = None) -> Model:
        """`training` is its own rows, where they have groups or have been widened."""
        if training is None:
            rows = Subset.of(self.training_set())
            training = replace(LabelledRows.of(rows.rows), filters=self.filters.own)
        first, *others = self.members
        indexes = [first.index(training, self.index), *(each.index(training) for each in others)]
        return Model(self.members, indexes, self)

    @cached_property
    def filters(self) -> Filters:
        """What gives new rows their `LabelledRows.filters`."""
        return Filters(Subset.of(self.training_set()))

    def take(self, positions: np.ndarray | slice) -> Target:
        """The target of these training rows."""
        dataset, score = self.dataset, self.parameters["score"]
        column = dataset["target" if "target" in dataset else "label"]
        if isinstance(positions, slice):
            own, positions = column.variable, np.arange(len(column))[positions]
        else:
            own, positions = xr.Variable("row", take(column, positions)), np.arange(len(positions))
        if "target" in dataset:
            return Numbers(own.values[positions], score)
        names, codes = self._classes[0], np.zeros(0, np.int32)
        if len(positions):
            found, (codes,) = encode((own, positions))
            places, unknown = matched(found, names)
            if unknown or places.min() < 0:
                raise InputError(
                    f"The model's labels have been changed, and {[*unknown, ''][0]!r} is not one "
                    "of the classes that it was calibrated for. Run tune again."
                )
            codes = places.astype(np.int32)[codes]
        return Classes(names, codes, self._classes[1], score)

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        return plain(self.dataset["known_class"].values), self.dataset["class_size"].values

    @cached_property
    def target(self) -> Target:
        """With no rows: enough to turn votes that have been judged into predictions."""
        return self.take(np.zeros(0, int))

    @property
    def parameters(self) -> dict[str, Any]:
        return self.dataset.attrs["parameters"]

    @cached_property
    def index(self) -> dict[str, xr.Variable]:
        """The first member's, which is of no use once the model has been cut or edited."""
        variables, sizes = self.dataset.variables, self.dataset.sizes
        whole = INDEX.keys() <= variables.keys() and sizes["index_row"] == sizes["sample"]
        return (
            {name: variables[name] for name in INDEX} if whole and is_current(self.dataset) else {}
        )

    def groups(self) -> np.ndarray:
        """For each training row a code, which it shares with its copies and its given group."""
        copies = np.unique(self.dataset["copy_group"], return_inverse=True)[1]
        if "group" not in self.dataset:
            return copies
        return with_groups(copies, pd.factorize(self.dataset["group"].values)[0])

    @cached_property
    def sample(self) -> np.ndarray:
        """Some training rows, to compare new ones with. An index spares a pass over them all."""
        with suppress(KeyError, InputError):  # There is no index, or it is damaged.
            return self.index["index_sample"].values
        return sample_of(Subset.of(self.dataset).rows)

    def with_index(self, context: Context) -> xr.Dataset:
        """The dataset, with a new index if it has none and is large enough to gain from one."""
        if self.index:
            return self.dataset
        dataset, (first, *_) = self.dataset.drop_vars(INDEX, errors="ignore"), self.members
        # A user's cost may change, and then the stored cells would no longer hold for its vectors.
        if first.measure.varies and first.whitening is None:
            return dataset
        if not (saved := self.model().indexes[0].save(context)):
            return dataset
        saved["index_distance"] = np.sort(dataset["mean_distance"].values)
        saved["index_sample"] = self.sample
        return noting_sources(dataset.assign(build("model", saved).variables))
