"""A stored model that this process holds, with its vectors, to answer many small calls."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bregdask._data.features import as_features_like
from bregdask._data.formats.stored import how_read
from bregdask._data.memory.records import Records
from bregdask._metrics.rules import violations
from bregdask._model.conformal import novelties
from bregdask._model.model import Model, mean_distance
from bregdask._model.predictions import least_depth, predictions
from bregdask._model.stored import StoredModel
from bregdask._model.target import Target, Votes
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Encoding, numeric_columns
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, Rows


@dataclass(frozen=True)
class HeldModel(StoredModel):
    """Its dataset is in memory. Once it is `held`, threads may share it."""

    def held(self, context: Context) -> "HeldModel":
        model = self._model
        for index, k in zip(model.indexes, model.depths(least_depth(self.members[0])), strict=True):
            index.hold(k, context)
        _ = self._fitted, self._distances, self._whole.codes, self.target
        if self.records:  # A first call loads the kernels.
            self._judged(self.dataset.variables["features"][:1].values, context)
        return self

    @cached_property
    def _model(self) -> Model:
        return super().model()

    @cached_property
    def _whole(self) -> Target:
        return super().take(slice(None))

    @cached_property
    def _fitted(self) -> dict[Any, np.ndarray]:
        small = self.dataset.drop_dims(["sample", "feature"])
        return {name: each.values for name, each in small.variables.items()}

    @cached_property
    def _distances(self) -> np.ndarray:
        return np.sort(self.dataset["mean_distance"].values)

    @cached_property
    def records(self) -> Records | None:
        """None if its rows are sparse, or if not every one is a candidate for every new row."""
        filtered = {"same", "time"} & self.dataset.variables.keys()
        sparse = self._model.indexes[0].reference.rows.held_sparse
        return None if filtered or sparse else Records(self.training_set())

    @property
    def columns(self) -> Sequence[Name]:
        """Those that it reads."""
        if self._model.indexes[0].reference.rows.held_sparse:
            return numeric_columns(self.dataset)
        return list(dict.fromkeys(Encoding.of(self.dataset).columns))

    def model(self, training: LabelledRows | None = None) -> Model:
        return super().model(training) if self.records is None else self._model

    def take(self, positions: np.ndarray | slice) -> Target:
        whole = isinstance(positions, slice) and positions == slice(None)
        return self._whole if whole else self._whole.take(positions)

    def predictions(self, x: Any, context: Context, coverage: float) -> dict[str, Any]:
        """What the target tells of each row, as `predict` has it."""
        found = self.records and self.records.read(x)
        if not found or not self._is_defined_on(found[0]):
            reading = self.dataset.attrs["reading"]
            features = as_features_like(x, reading, numeric_columns(self.dataset))
            scale = 1 if "scale" in how_read(features) else reading.get("scale", 1)
            return predictions(self, features, None, context, scale=scale, coverage=coverage)
        judged = self._judged(found[0], context)
        novelty = np.where(found[1], 1, novelties(self._distances, judged["mean_distance"]))
        return self.target.variables(judged | {"novelty": novelty}, self._fitted, coverage)

    def _judged(self, x: np.ndarray, context: Context) -> Arrays:
        queries = LabelledRows.of(Rows.of(x), queries=True)
        return self._model.vote(queries, _evidence, context, least_depth(self.members[0]))[0]

    def _is_defined_on(self, x: np.ndarray) -> bool:
        each = ((m.measure.rules, m.transform.apply(x) if m.transform else x) for m in self.members)
        return not any(violations([rules], rows)[0] for rules, rows in each)


def _evidence(target: Target, votes: Votes) -> Arrays:
    return target.judge(votes) | {"mean_distance": mean_distance(votes.nearest, votes.head.k)}
