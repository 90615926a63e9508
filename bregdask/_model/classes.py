"""Classes as a target."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from bregdask._kernels.votes import NONE, tally
from bregdask._model import calibration
from bregdask._model.heads import Head, Linear, Neighbors
from bregdask._model.target import Target, Votes
from bregdask._protocols.codes import encode
from bregdask._results.labels import BLANK, is_right, matched
from bregdask._results.summaries.leakage import leakage
from bregdask._tasks.checkpoints import Arrays

log = logging.getLogger("bregdask")

_WIDE = Linear(16)  # a vote of so many tells a clear case from a close one even where k is 1


@dataclass(frozen=True)
class Classes(Target):
    names: np.ndarray
    values: np.ndarray  # int32 codes into the names
    balanced: bool = False  # whether classes count equally in a score, and not rows

    evidence_depth = _WIDE.depth

    @classmethod
    def of(cls, labels: xr.Variable) -> Self:
        names, (codes,) = encode((labels, np.arange(len(labels))))
        return cls(names, codes)

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[positions])

    @property
    def strata(self) -> np.ndarray:
        return self.values

    @cached_property
    def weights(self) -> np.ndarray:
        if not self.balanced:
            return np.broadcast_to(1.0, len(self.values))
        return len(self.values) / len(self.names) / np.bincount(self.values)[self.values]

    @property
    def baseline(self) -> float:
        commonest = np.bincount(self.values).max() / len(self.values)
        return 1 / len(self.names) if self.balanced else commonest

    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        """The loss is the Brier score, and the score is 1 for the right class."""
        votes = head.tally(nearest, ks, own := self.values[rows])
        return {"loss": votes.brier, "score": 1.0 * (votes.winner == own[:, None])}

    def predict(self, votes: Votes) -> np.ndarray:
        return tally(votes.value, votes.weight, [votes.weight.shape[1]]).winner[:, 0]

    def shares(self, votes: Votes) -> np.ndarray:
        """Each class's share of the vote, as (row, class)."""
        shares = np.zeros((len(votes.value), len(self.names)))
        np.add.at(shares, (np.arange(len(shares))[:, None], votes.value), votes.weight)
        return shares / votes.weight.sum(axis=1, keepdims=True)

    def judge(self, votes: Votes) -> Arrays:
        """The evidence is three signs that the class is right.

        They are its share of the vote, its share of a wide linear vote, and how much nearer its
        nearest member is than the nearest row of any other class.
        """
        vote = tally(votes.value, votes.weight, [votes.weight.shape[1]])
        predicted = vote.winner[:, 0]
        nearest = votes.nearest.first(max(votes.weight.shape[1], _WIDE.k) + 1)
        wide = _WIDE.tally(nearest, np.array([_WIDE.k]), predicted)
        agrees, distances = nearest.value == predicted[:, None], nearest.distance
        own = np.fmin.reduce(np.where(agrees, distances, np.nan), axis=1)
        farthest = np.fmax.reduce(distances, axis=1, keepdims=True)
        other = np.fmin.reduce(np.where(agrees, farthest, distances), axis=1)
        with np.errstate(invalid="ignore"):
            # If every neighbour is at the distance 0, they either all agree or are a toss-up.
            lead = np.where(other == own, agrees.all(1), (other - own) / (abs(other) + abs(own)))
        signs = np.column_stack([vote.winner_share[:, 0], wide.own_share[:, 0], lead])
        return {"predicted": predicted, "evidence": np.nan_to_num(signs)}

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
