"""Classes as a target."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.votes import NONE, Tally, Voters, tally_all
from bregdask._metrics.measure import Measure
from bregdask._model import calibration
from bregdask._model.heads import Head, Linear, Neighbors
from bregdask._model.target import Target, Votes
from bregdask._results.labels import BLANK, is_right, matched
from bregdask._results.summaries.leakage import leakage
from bregdask._tasks.checkpoints import Arrays

log = logging.getLogger("bregdask")

_WIDE = Linear(16)  # a vote of so many tells a clear case from a close one even where k is 1


@dataclass(frozen=True)
class Classes(Target):
    names: np.ndarray
    values: np.ndarray  # int32 codes into the names
    sizes: np.ndarray  # of the classes, among all the training rows
    balanced: bool = False  # whether classes count equally, in a score and in a prediction
    copies: np.ndarray | None = None  # for each row, how many share its part in a score

    evidence_depth = _WIDE.depth

    @classmethod
    def of(cls, names: np.ndarray, codes: np.ndarray, *, balanced: bool = False) -> Self:
        return cls(names, codes.astype(np.int32, copy=False), np.bincount(codes), balanced)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[positions], copies=None)

    def neighbors(self, measure: Measure, found: Arrays, last: csr_array | None) -> Neighbors:
        """Of classes that tie in every other way, the largest comes first."""
        position = found["neighbor"]
        labels = np.where(position < 0, NONE, self.values[position])
        precedence = np.arange(len(self.sizes)) - self.sizes * len(self.sizes)
        voters = Voters.sharing(labels, found["rdist"], precedence, last)
        return Neighbors(position, measure.distances(found["rdist"]), voters)

    @property
    def strata(self) -> np.ndarray:
        return self.values

    @cached_property
    def weights(self) -> np.ndarray:
        each = np.ones(len(self.values)) if self.copies is None else 1 / self.copies
        if self.balanced:
            each /= np.bincount(self.values, each)[self.values]
        return each / each.mean() if self.balanced or self.copies is not None else each

    @property
    def baseline(self) -> float:
        return np.bincount(self.values, self.weights).max() / len(self.values)

    def _weighed(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For a balanced score, a neighbour counts for more the rarer its class is."""
        return weights / self.sizes[labels] if self.balanced else weights

    def _balanced(self, nearest: Neighbors) -> Neighbors:
        voters = nearest.voters
        return nearest._replace(voters=voters._replace(count=self._weighed(*voters[:2])))

    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        """The loss is the Brier score, and the score is 1 for the right class."""
        votes = head.tally(self._balanced(nearest), ks, own := self.values[rows])
        return {"loss": votes.brier, "score": 1.0 * (votes.winner == own[:, None])}

    def _tally(self, votes: Votes) -> Tally:
        return tally_all(votes.value, self._weighed(votes.value, votes.weight))

    def predict(self, votes: Votes) -> np.ndarray:
        return self._tally(votes).winner

    def shares(self, votes: Votes) -> np.ndarray:
        """Each class's share of the vote, as (row, class). The winner of a tie gets a nudge."""
        shares, rows = np.zeros((len(votes.value), len(self.names))), np.arange(len(votes.value))
        np.add.at(shares, (rows[:, None], votes.value), votes.weight)
        winner = tally_all(votes.value, votes.weight).winner
        behind = rows[shares.argmax(axis=1) != winner]
        shares[behind, winner[behind]] = shares[behind].max(axis=1) * (1 + 2.0**-40)
        return shares / shares.sum(axis=1, keepdims=True)

    def judge(self, votes: Votes) -> Arrays:
        """The evidence is three signs that the class is right.

        They are its share of the vote, its share of a wide linear vote, and how much nearer its
        nearest member is than the nearest row of any other class.
        """
        vote, (_, distance, voters) = self._tally(votes), votes.nearest
        wide = _WIDE.tally(votes.nearest, np.array([_WIDE.k]), vote.winner)
        near = voters.places(max(votes.k, _WIDE.k) + 1) > 0
        distances = np.where(near, np.take_along_axis(distance, voters.rank, axis=1), np.nan)
        agrees = voters.label == vote.winner[:, None]
        own = np.fmin.reduce(np.where(agrees, distances, np.nan), axis=1)
        farthest = np.fmax.reduce(distances, axis=1, keepdims=True)
        other = np.fmin.reduce(np.where(agrees, farthest, distances), axis=1)
        # If every neighbour is at one distance, they either all agree or are a toss-up.
        unanimous = (agrees | ~near).all(axis=1)
        with np.errstate(invalid="ignore"):
            lead = np.where(other == own, unanimous, (other - own) / (abs(other) + abs(own)))
        signs = np.column_stack([vote.winner_share, wide.own_share[:, 0], lead])
        return {"predicted": vote.winner, "evidence": np.nan_to_num(signs)}

    def calibrate(self, judged: Arrays, estimate: float) -> np.ndarray:
        right = judged["predicted"] == self.values
        return calibration.fit(
            judged["evidence"], right, right.mean() if self.balanced else estimate
        )

    def variables(self, judged: Arrays, fitted: np.ndarray) -> dict[str, Any]:
        chance = calibration.chance(judged["evidence"], fitted) * (judged["predicted"] != NONE)
        return {"predicted": class_names(judged["predicted"], self.names), "confidence": chance}


def class_names(codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The classes for these codes. No prediction is empty text, or NaN among numbers."""
    if classes.dtype.kind in "OUT":
        return np.append(classes.astype(object), "")[codes]
    return (np.append(classes, np.nan) if (codes == NONE).any() else classes)[codes]


def accuracies(
    labels: np.ndarray | None,
    predicted: np.ndarray,
    classes: np.ndarray,
    copied: np.ndarray | None = None,
) -> dict[str, Any]:
    """Over the rows whose label is not blank. `classes` are the model's.

    `copied` marks the rows that have a copy among the training rows, if that was looked for.
    """
    if labels is None:
        return {}
    codes, unknown = matched(labels, classes)
    if not (labelled := codes != BLANK).any():
        return {}
    if unknown:
        log.warning(
            "Some rows have a class that the model lacks, so they cannot be right: %s. Leave a "
            "label blank if it is not known.",
            ", ".join(map(repr, unknown[:5])) + ", ..." * (len(unknown) > 5),
        )
    hits = is_right(codes, predicted, classes)[labelled]
    sizes, right = np.bincount(codes[labelled]), np.bincount(codes[labelled], hits)
    return {
        "accuracy": right.sum() / sizes.sum(),
        "balanced_accuracy": (right[sizes > 0] / sizes[sizes > 0]).mean(),
        "labelled_rows": sizes.sum(),
    } | ({} if copied is None else leakage(copied[labelled], hits))
