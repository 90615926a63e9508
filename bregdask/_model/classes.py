"""Classes as a target."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.votes import NONE, Tally, Voters, tally_all
from bregdask._metrics.measure import Measure
from bregdask._model import calibration, conformal
from bregdask._model.heads import Head, Neighbors
from bregdask._model.target import WIDE, Fitted, Target, Votes, shares_of
from bregdask._neighbors.ties import Codes
from bregdask._results.labels import BLANK, is_right, matched
from bregdask._results.scores import UNLIKE
from bregdask._results.summaries.leakage import leakage
from bregdask._tasks.checkpoints import Arrays

log = logging.getLogger("bregdask")

MOST_CLASSES, LISTED = 64, 20  # Past the first, each row lists only so many classes.


@dataclass(frozen=True)
class Classes(Target):
    names: np.ndarray
    values: np.ndarray  # int32 codes into the names
    sizes: np.ndarray  # of the classes, among all the training rows
    score: str = "accuracy"
    copies: np.ndarray | None = None

    has_classes = True

    @classmethod
    def of(cls, names: np.ndarray, codes: np.ndarray, score: str = "accuracy") -> Self:
        return cls(names, codes.astype(np.int32, copy=False), np.bincount(codes), score)

    @property
    def balanced(self) -> bool:
        """Whether classes count equally, in a score and in a prediction."""
        return self.score == "balanced-accuracy"

    @cached_property
    def prior(self) -> np.ndarray:
        return self.sizes / self.sizes.sum()

    @property
    def codes(self) -> Codes:
        return Codes(self.values, self.values)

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
            each /= np.where(each, np.bincount(self.values, each)[self.values], 1)
        return each / each.mean() if self.balanced or self.copies is not None else each

    @property
    def baseline(self) -> float:
        shares = np.bincount(self.values, self.weights) / len(self.values)
        shares = shares[shares > 0]
        return float(-shares @ np.log(shares) if self.score == "log-loss" else shares.max())

    def _weighed(self, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For a balanced score, a neighbour counts for more the rarer its class is."""
        return weights / self.sizes[labels] if self.balanced else weights

    def _balanced(self, nearest: Neighbors) -> Neighbors:
        voters = nearest.voters
        return nearest._replace(voters=voters._replace(count=self._weighed(*voters[:2])))

    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        return self._scored(head.tally(self._balanced(nearest), ks, self.values[rows]), ks, rows)

    def scores_of(self, votes: Votes, rows: np.ndarray) -> Arrays:
        vote = tally_all(votes.value, self._weighed(votes.value, votes.weight), self.values[rows])
        return self._scored(Tally(*(each[:, None] for each in vote)), votes.head.k, rows)

    def _scored(self, votes: Tally, ks: Any, rows: np.ndarray) -> Arrays:
        """An accuracy is picked by the Brier score. For a log loss, the prior gets one vote."""
        own = self.values[rows]
        right = 1.0 * (self._or_largest(votes.winner) == own[:, None])
        right *= self.weights[rows, None] > 0
        if self.score != "log-loss":
            return {"loss": votes.brier, "score": right, "right": right}
        ks = ks * (votes.winner != NONE)
        loss = -np.log((ks * votes.own_share.clip(0, 1) + self.prior[own, None]) / (ks + 1))
        return {"loss": loss, "score": loss, "right": right}

    def _or_largest(self, winner: np.ndarray) -> np.ndarray:
        """A row with no neighbour gets the largest class."""
        return np.where(winner == NONE, self.sizes.argmax(), winner)

    def _chances(self, judged: Arrays, fitted: Fitted) -> np.ndarray:
        """Of the listed classes. For a row with no neighbour, they are their shares of the rows."""
        found = calibration.probabilities(judged, self.prior, fitted, self.balanced)
        return np.where(judged["predicted"][:, None] == NONE, self.prior[judged["classes"]], found)

    def _tally(self, votes: Votes) -> Tally:
        return tally_all(votes.value, self._weighed(votes.value, votes.weight))

    def predict(self, votes: Votes) -> np.ndarray:
        return self._tally(votes).winner

    def shares(self, votes: Votes) -> np.ndarray:
        """Each class's share of the vote, as (row, class). The winner of a tie gets a nudge."""
        shares, rows = np.zeros((len(votes.value), len(self.names))), np.arange(len(votes.value))
        np.add.at(shares, (rows[:, None], votes.value), self._clipped(votes))
        winner = tally_all(votes.value, votes.weight).winner
        behind = rows[shares.argmax(axis=1) != winner]
        shares[behind, winner[behind]] = shares[behind].max(axis=1) * (1 + 2.0**-40)
        return shares / shares.sum(axis=1, keepdims=True)

    def _clipped(self, votes: Votes) -> np.ndarray:
        """The weights, less those of any class whose total is negative."""
        if votes.weight.min() >= 0:
            return votes.weight
        keys = np.arange(len(votes.value))[:, None] * len(self.names) + np.maximum(votes.value, 0)
        if len(self.names) > MOST_CLASSES:
            keys = np.unique(keys, return_inverse=True)[1].reshape(keys.shape)
        return votes.weight * (np.bincount(keys.ravel(), votes.weight.ravel())[keys] > 0)

    def parts(self, votes: Votes) -> np.ndarray:
        if not self.balanced:
            return votes.parts()
        parts, whole = votes.parts(), self._weighed(votes.value, shares_of(votes.weight))
        own = self.values[
            np.hstack([each.position[:, : head.k] for head, _, each in votes.members])
        ]
        total = whole.sum(axis=1, keepdims=True)
        return self._weighed(own, parts) / np.where(total, total, 1)

    def judge(self, votes: Votes, rows: np.ndarray | None = None) -> Arrays:
        """The evidence is three signs that the class is right.

        They are its share of the vote, its share of a wide linear vote, and how much nearer its
        nearest member is than the nearest row of any other class. Each row also lists some
        `classes`, the predicted one first, with their share of both votes in `near`. A training
        row lists the predicted class, its strongest rival and its own.
        """
        vote, distance, voters = self._tally(votes), votes.nearest.distance, votes.nearest.voters
        wide = WIDE.tally(votes.nearest, np.array([WIDE.k]), vote.winner)
        near = voters.places(max(votes.head.k, WIDE.k) + 1) > 0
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
        listed = self._listed(votes, self._or_largest(vote.winner), rows)
        return {"predicted": vote.winner, "evidence": np.nan_to_num(signs)} | listed

    def _listed(self, votes: Votes, winner: np.ndarray, rows: np.ndarray | None) -> Arrays:
        voted = np.c_[votes.value, votes.nearest.voters.label]
        weights = self._clipped(votes), WIDE.weights(votes.nearest)
        amounts, count = np.hstack([shares_of(each) for each in weights]) / 2, len(self.names)
        row, voter = np.nonzero(amounts)
        keys, every = row * count + voted[row, voter], np.arange(len(winner))
        if count <= MOST_CLASSES:
            classes = np.tile(np.arange(count), (len(winner), 1))
            near = np.bincount(keys, amounts[row, voter], classes.size).reshape(classes.shape)
        else:  # The classes with a vote, and the largest of the others.
            largest = every[:, None] * count + np.argsort(-self.sizes, kind="stable")[:LISTED]
            cells, places = np.unique(np.r_[keys, largest.ravel()], return_inverse=True)
            totals = np.bincount(places[: len(keys)], amounts[row, voter], len(cells))
            of = cells // count
            column = np.arange(len(cells)) - np.searchsorted(of, of)
            classes = np.zeros((len(winner), column.max() + 1), int)
            near = np.full(classes.shape, -1.0)
            classes[of, column], near[of, column] = cells % count, totals
        near = np.where(near > -1, np.maximum(near, 0), near)  # but for rounding
        strength = self._weighed(classes, near) + 1e-15 * self.prior[classes]
        strength[(classes == winner[:, None]) & (near >= 0)] = np.inf
        most = 2 if rows is not None else count if count <= MOST_CLASSES else LISTED
        order = np.argsort(-strength, axis=1, kind="stable")[:, :most]
        classes, near = (np.take_along_axis(each, order, axis=1) for each in (classes, near))
        if rows is not None:
            own = self.values[rows]
            classes = np.c_[classes, own]
            near = np.c_[near, (amounts * (voted == own[:, None])).sum(axis=1).clip(0)]
        return {"classes": classes.astype(np.int32), "near": near}

    def calibrate(self, judged: Arrays, estimate: float) -> dict[str, Any]:
        right, voted = judged["predicted"] == self.values, judged["predicted"] != NONE
        accuracy = estimate if self.score == "accuracy" else right[voted].mean()
        if self.score == "accuracy" and not voted.all():  # The estimate covers the others too.
            hits = self._or_largest(judged["predicted"]) == self.values
            flattery = max(np.average(hits, weights=self.weights) - estimate, 0)
            accuracy = max(right[voted].mean() - flattery, 0)
        evidence = {name: each[voted] for name, each in judged.items()}
        fitted = calibration.fit(evidence, self.prior, self.values[voted], accuracy)
        confidence, own = self._left_out(judged, fitted)
        return fitted | {
            "conformal_score": conformal.kept(np.where(right, 0, 1 - own)[voted]),
            "known_class": self.names,
            "class_size": self.sizes,
            "predicted": class_names(judged["predicted"], self.names),
            "confidence": np.where(voted, confidence, np.nan),
        }

    def _left_out(self, judged: Arrays, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
        """The probability of each training row's predicted class, and that of its own."""
        right, classes, near = judged["predicted"] == self.values, judged["classes"], judged["near"]
        # Where a row's own class is the predicted one, it must not count as its own rival.
        last = np.where(right[:, None], [0, 1, 1], [0, 1, 2])
        listed = {
            n: np.take_along_axis(a, last, 1) for n, a in (("classes", classes), ("near", near))
        }
        found = self._chances(judged | listed, fitted)
        return found[:, 0], np.where(right, found[:, 0], found[:, 2])

    def calibrated_score(self, judged: Arrays, fitted: Fitted) -> float | None:
        if self.score != "log-loss":
            return None
        return np.average(-np.log(self._left_out(judged, fitted)[1]), weights=self.weights)

    def variables(self, judged: Arrays, fitted: Fitted, coverage: float) -> dict[str, Any]:
        """A set has the predicted class and all above a limit, unless the row is too novel.

        For a row with no neighbour, it has the largest classes.
        """
        chances, alone = self._chances(judged, fitted), judged["predicted"] == NONE
        scores, classes = np.asarray(fitted["conformal_score"]), judged["classes"]
        empty = min(1 - UNLIKE, (1 - coverage) / 2)  # the share of usual rows that get no class
        limit = conformal.limit(scores, 1 - coverage - max(empty, 1 / (len(scores) + 1)))
        plausible = (1 - chances <= limit) | (classes == classes[:, :1])
        plausible &= judged["novelty"][:, None] <= 1 - empty
        plausible[alone] = (chances.cumsum(axis=1) - chances)[alone] < coverage
        found = {
            "predicted": class_names(self._or_largest(judged["predicted"]), self.names),
            "confidence": chances[:, 0],
            "class": self.names,
        }
        if len(self.names) > MOST_CLASSES:
            ranks = np.c_[np.full(len(chances), -np.inf), -chances[:, 1:]]
            order = np.argsort(ranks, axis=1, kind="stable")
            listed = {"top_class": classes, "top_probability": chances, "top_plausible": plausible}
        else:
            order, listed = classes.argsort(), {"probability": chances, "plausible": plausible}
        return found | {name: np.take_along_axis(each, order, 1) for name, each in listed.items()}

    def probabilities(self, judged: Arrays, fitted: Fitted) -> np.ndarray:
        """Of every class, however many there are."""
        chances = self._chances(judged, fitted)
        every = self._unlisted(judged["classes"], chances)[:, None] * self.prior
        np.put_along_axis(every, judged["classes"], chances, axis=1)
        return every

    def _unlisted(self, classes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """Classes that a row does not list share the rest by size: this much times their prior."""
        sizes = self.sizes.sum() - self.sizes[classes].sum(axis=1)
        return np.maximum(1 - chances.sum(axis=1), 1e-300) * self.sizes.sum() / np.maximum(sizes, 1)

    def assessed(self, found: Mapping[str, Any]) -> dict[str, Any]:
        """Over the rows whose label is not blank. The log loss leaves out unknown classes too."""
        if found["label"] is None:
            return {}
        codes, unknown = matched(found["label"], self.names)
        if not (labelled := codes != BLANK).any():
            return {}
        if unknown:
            log.warning(
                "Some rows have a class that the model lacks, so they cannot be right: %s. Leave a "
                "label blank if it is not known.",
                ", ".join(map(repr, unknown[:5])) + ", ..." * (len(unknown) > 5),
            )
        hits = is_right(codes, found["predicted"], self.names)[labelled]
        sizes, right = np.bincount(codes[labelled]), np.bincount(codes[labelled], hits)
        top = "top_" * ("top_class" in found)
        classes, chances = (
            found.get("top_class", np.arange(len(self.names))[None]),
            found[f"{top}probability"],
        )
        own, known = classes == codes[:, None], labelled & (codes < len(self.names))
        unlisted = self._unlisted(classes, chances) * self.prior[codes * known]
        chance = np.where(own.any(axis=1), (chances * own).sum(axis=1), unlisted)[known]
        return {
            "accuracy": right.sum() / sizes.sum(),
            "balanced_accuracy": (right[sizes > 0] / sizes[sizes > 0]).mean(),
            "log_loss": -np.log(chance).mean() if known.any() else np.nan,
            "covered": (own & found[f"{top}plausible"]).any(axis=1)[labelled].mean(),
            "labelled_rows": sizes.sum(),
        } | (leakage(found["has_copy"][labelled], hits) if "has_copy" in found else {})


def class_names(codes: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """The classes for these codes. No prediction is empty text, or NaN among numbers."""
    if classes.dtype.kind in "OUT":
        return np.append(classes.astype(object), "")[codes]
    return (np.append(classes, np.nan) if (codes == NONE).any() else classes)[codes]
