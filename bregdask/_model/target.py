"""What a target is: the thing to predict, with its scores, its folds and its calibration."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from bregdask._metrics.measure import Measure
from bregdask._model.heads import Head, Neighbors
from bregdask._tasks.checkpoints import Arrays


class Votes(NamedTuple):
    """For some rows, the training rows that a prediction is a weighted sum of."""

    value: np.ndarray  # (row, voter): the target's
    weight: np.ndarray  # (row, voter)
    nearest: Neighbors  # under the first member, and perhaps more of them than vote
    k: int  # of all the members

    @classmethod
    def of(cls, members: Sequence[tuple[Head, float, Neighbors]]) -> "Votes":
        """From each member's head, its weight in the model, and the neighbours that it found."""
        values = [neighbors.voters.label for _, _, neighbors in members]
        weights = [head.weights(neighbors) for head, _, neighbors in members]
        rest = members[0][2], sum(head.k for head, _, _ in members)
        if len(members) == 1:
            return cls(values[0], weights[0], *rest)
        for own, (_, share, _) in zip(weights, members, strict=True):
            total = own.sum(axis=1, keepdims=True)
            own *= share / np.where(total, total, 1)
        order = np.argsort(np.hstack(weights) == 0, axis=1, kind="stable")  # Padding goes right.
        value, weight = (
            np.take_along_axis(np.hstack(each), order, 1) for each in (values, weights)
        )
        return cls(value, weight, *rest)


class Target(ABC):
    """Of the training rows. It is small enough to send to every worker."""

    values: np.ndarray  # for each row, as heads and supervised transforms see it
    evidence_depth: int  # the neighbours that `judge` wants, if the heads need fewer

    @abstractmethod
    def take(self, positions: np.ndarray | slice) -> Self:
        """The target of these rows."""

    @abstractmethod
    def neighbors(self, measure: Measure, found: Arrays, last: csr_array | None) -> Neighbors:
        """From the lists that a search found, and the rows that tie with their `last` entries."""

    @property
    @abstractmethod
    def strata(self) -> np.ndarray:
        """An int32 code for each row. Folds spread the rows of each code evenly."""

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """How much each row counts in a score, about 1 on average."""

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The score of the best constant answer."""

    @abstractmethod
    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        """As (row, k): the `loss` that picks a winner, and the `score` that users are told."""

    @abstractmethod
    def predict(self, votes: Votes) -> np.ndarray:
        """A value for each row."""

    @abstractmethod
    def judge(self, votes: Votes) -> Arrays:
        """Each row's `predicted` value, and the `evidence` for how far it can be trusted."""

    @abstractmethod
    def calibrate(self, judged: Arrays, estimate: float) -> np.ndarray:
        """From what `judge` made of the training rows when each was left out."""

    @abstractmethod
    def variables(self, judged: Arrays, fitted: np.ndarray) -> dict[str, Any]:
        """What users are told of each prediction, given what `calibrate` has `fitted`."""
