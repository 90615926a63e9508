"""What a target is: the thing to predict, with its scores, its folds and its calibration."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from bregdask._metrics.measure import Measure
from bregdask._model.heads import Head, Linear, Neighbors, Points
from bregdask._neighbors.ties import Codes
from bregdask._tasks.checkpoints import Arrays

WIDE = Linear(16)  # a vote of so many tells a clear case from a close one even where k is 1
Fitted = Mapping[Any, Any]  # has the variables that `calibrate` made, as a model does


class Votes(NamedTuple):
    """For some rows, the training rows that a prediction is a weighted sum of."""

    value: np.ndarray  # (row, voter): the target's
    weight: np.ndarray  # (row, voter)
    members: Sequence[tuple[Head, float, Neighbors]]  # each with its weight in the model

    @classmethod
    def of(cls, members: Sequence[tuple[Head, float, Neighbors]]) -> "Votes":
        values = [neighbors.value for _, _, neighbors in members]
        weights = [head.weights(neighbors) for head, _, neighbors in members]
        if len(members) == 1:
            return cls(values[0], weights[0], members)
        for own, (_, share, _) in zip(weights, members, strict=True):
            own[:] = share * shares_of(own)
        order = np.argsort(np.hstack(weights) == 0, axis=1, kind="stable")  # Padding goes right.
        value, weight = (
            np.take_along_axis(np.hstack(each), order, 1) for each in (values, weights)
        )
        return cls(value, weight, members)

    @property
    def head(self) -> Head:
        """Of the first member."""
        return self.members[0][0]

    @property
    def nearest(self) -> Neighbors:
        """Under the first member, and perhaps more of them than vote."""
        return self.members[0][2]

    def parts(self) -> np.ndarray:
        """The share of the whole vote that each member's k neighbours have, member by member."""
        found = []
        for head, share, neighbors in self.members:
            total = head.weights(neighbors).sum(axis=1, keepdims=True)
            found.append(share * head.weights_by_rank(neighbors) / np.where(total, total, 1))
        return np.hstack(found)


def shares_of(weights: np.ndarray) -> np.ndarray:
    """Each row divided by its sum, unless that is 0."""
    total = weights.sum(axis=1, keepdims=True)
    return weights / np.where(total, total, 1)


class Target(ABC):
    """Of the training rows. It is small enough to send to every worker."""

    values: np.ndarray  # for each row, as heads and supervised transforms see it
    score: str  # by which candidates are judged, as users name it
    copies: np.ndarray | None  # for each row, how many share its part in a score

    has_classes: ClassVar[bool]
    evidence_depth: ClassVar[int] = WIDE.depth  # the neighbours that `judge` wants at least

    @abstractmethod
    def take(self, positions: np.ndarray | slice) -> Self:
        """The target of these rows."""

    @property
    @abstractmethod
    def codes(self) -> Codes:
        """What the rows of a tie are counted by."""

    @abstractmethod
    def neighbors(self, measure: Measure, found: Arrays, last: csr_array | None) -> Neighbors:
        """From the lists that a search found, and the rows that tie with their `last` entries."""

    def found_by(
        self, measure: Measure, kernel: np.ndarray | None, found: Arrays, last: csr_array | None
    ) -> Neighbors:
        """The `neighbors`, with their points if the lists have those."""
        nearest = self.neighbors(measure, found, last)
        if "vectors" not in found:
            return nearest
        points = Points(found["vectors"], found["place"], found["rdist"], kernel, {})
        return nearest._replace(points=points)

    @property
    @abstractmethod
    def strata(self) -> np.ndarray:
        """An int32 code for each row. Folds spread the rows of each code evenly."""

    @property
    @abstractmethod
    def weights(self) -> np.ndarray:
        """How much each row counts in a score, about 1 on average."""

    def denominators(self, rows: np.ndarray | slice) -> np.ndarray:
        """A score is the weighted sum of the rows' scores, over the weighted sum of these."""
        return np.ones(len(self.values[rows]))

    @property
    def unit(self) -> float:
        """What `scores` are in, so that they are about 1 whatever the target's own units."""
        return 1.0

    @property
    @abstractmethod
    def baseline(self) -> float:
        """The score of the best constant answer."""

    @abstractmethod
    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        """As (row, k): the `loss` that picks a winner, and the `score` that users are told.

        Among classes there is also `right`, which is 1 or 0.
        """

    @abstractmethod
    def scores_of(self, votes: Votes, rows: np.ndarray) -> Arrays:
        """The same for one vote of any members, as (row, 1)."""

    @abstractmethod
    def predict(self, votes: Votes) -> np.ndarray:
        """A value for each row."""

    def parts(self, votes: Votes) -> np.ndarray:
        """As (row, rank), each neighbour's part in the prediction."""
        return votes.parts()

    @abstractmethod
    def judge(self, votes: Votes, rows: np.ndarray | None = None) -> Arrays:
        """Each row's `predicted` value, and the evidence for how far it can be trusted.

        If they are these training `rows`, only what `calibrate` needs is kept.
        """

    @abstractmethod
    def calibrate(self, judged: Arrays, estimate: float) -> dict[str, Any]:
        """A model's variables, from what `judge` made of the training rows, and their `novelty`."""

    def calibrated_score(self, judged: Arrays, fitted: Fitted) -> float | None:
        """The score of the training rows after calibration, if that changes it."""
        return None

    @abstractmethod
    def variables(self, judged: Arrays, fitted: Fitted, coverage: float) -> dict[str, Any]:
        """What users are told of each prediction. `judged` has the rows' `novelty` too."""

    @abstractmethod
    def assessed(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """The scores of the predictions that came with their truth, given all their variables."""
