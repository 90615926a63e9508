"""Numbers as a target."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.ties import round_all
from bregdask._kernels.votes import EQUAL, NONE, Voters
from bregdask._metrics.measure import Measure
from bregdask._model import intervals
from bregdask._model.heads import Head, Neighbors
from bregdask._model.target import WIDE, Fitted, Target, Votes, shares_of
from bregdask._neighbors.ties import Codes
from bregdask._preprocess.fitting import strata_of
from bregdask._results.scores import COVERAGE
from bregdask._tasks.checkpoints import Arrays

_MOST_COUNTS, _FEWEST_BINS = 2**26, 64  # of the rows that tie in masses, by query and by value


@dataclass(frozen=True)
class Numbers(Target):
    """A prediction is the weighted mean of the neighbours' values, or for `mae` their median."""

    values: np.ndarray  # float64
    score: str = "r2"
    copies: np.ndarray | None = None

    has_classes = False

    def take(self, positions: np.ndarray | slice) -> Self:
        return replace(self, values=self.values[positions], copies=None)

    @cached_property
    def _coded(self) -> tuple[np.ndarray, Codes]:
        """The value of each code. Among many values, the coarse codes are narrow bins of them."""
        distinct, codes, counts = np.unique(self.values, return_inverse=True, return_counts=True)
        codes, most = codes.astype(np.int32), max(_MOST_COUNTS // len(codes), _FEWEST_BINS)
        if len(distinct) <= most:
            return distinct, Codes(codes, codes)
        even = np.linspace(distinct[0], distinct[-1], most // 2)
        edges = np.union1d(even, np.quantile(self.values, np.linspace(0, 1, most // 2)))
        bins = np.unique(np.searchsorted(edges, distinct), return_inverse=True)[1]
        means = np.bincount(bins, distinct * counts) / np.bincount(bins, counts)
        return np.r_[distinct, means], Codes(codes, (len(distinct) + bins[codes]).astype(np.int32))

    @property
    def codes(self) -> Codes:
        return self._coded[1]

    def neighbors(self, measure: Measure, found: Arrays, last: csr_array | None) -> Neighbors:
        """Each row of a tie stands for the whole tie, with its mean and its variance."""
        position, shape = found["neighbor"], found["neighbor"].shape
        keys, starts = round_all(found["rdist"].flatten()).reshape(shape), np.ones(shape, bool)
        starts[:, 1:] = keys[:, 1:] != keys[:, :-1]
        tie = starts.cumsum().reshape(shape) - 1
        listed = np.bincount(tie.ravel())
        own = np.where(position < 0, 0, self.values[position]).ravel()
        size, mean, variance = _moments(tie.ravel(), own, np.ones(len(own)))
        if last is not None and last.nnz:
            rows, which = np.unique((entries := last.tocoo()).row, return_inverse=True)
            ends = _moments(which, self._coded[0][entries.col], entries.data)
            size[tie[rows, -1]], mean[tie[rows, -1]], variance[tie[rows, -1]] = ends
        rank = np.maximum.accumulate(starts * np.arange(shape[1]), axis=1)
        voters = Voters(np.where(position < 0, NONE, 0), (size / listed)[tie], rank, size[tie])
        distance = measure.distances(found["rdist"])
        return Neighbors(position, distance, voters, mean[tie], variance[tie])

    @cached_property
    def strata(self) -> np.ndarray:
        return strata_of(self.values)

    @cached_property
    def weights(self) -> np.ndarray:
        each = np.ones(len(self.values)) if self.copies is None else 1 / self.copies
        return each / each.mean()

    @cached_property
    def _constant(self) -> tuple[float, float]:
        """The best constant answer, and its mean loss."""
        order = np.lexsort((self.weights, self.values))
        values, weights = self.values[order], self.weights[order]
        best = np.average(values, weights=weights)
        if self.score == "mae":
            best = values[np.searchsorted(weights.cumsum(), weights.sum() / 2)]
        return best, np.average(self._loss(values - best), weights=weights)

    @cached_property
    def _mean(self) -> float:
        """The answer for a row with no neighbour. The order of the rows has no say."""
        return float(np.sort(self.values).mean())

    def _loss(self, errors: np.ndarray) -> np.ndarray:
        return np.abs(errors) if self.score == "mae" else errors**2

    @property
    def baseline(self) -> float:
        return self._constant[1] if self.score == "mae" else 0.0

    @property
    def unit(self) -> float:
        return self._constant[1] if self.score == "mae" else 1.0

    def denominators(self, rows: np.ndarray | slice) -> np.ndarray:
        if self.score == "mae":
            return super().denominators(rows)
        return self._loss(self.values[rows] - self._constant[0]) / self._constant[1]

    def scores(self, head: Head, ks: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        if not self._takes_median(head):
            return self._scored(head.means(nearest, ks), rows, nearest)
        each = (replace(head, k=k).weights(nearest) for k in ks)
        return self._scored(_medians(nearest.value, each), rows, nearest)

    def _takes_median(self, head: Head) -> bool:
        """Kriging's weights may be negative, and so have none."""
        return self.score == "mae" and not head.needs_points

    def scores_of(self, votes: Votes, rows: np.ndarray) -> Arrays:
        return self._scored(self.predict(votes)[:, None], rows, votes.nearest)

    def _scored(self, means: np.ndarray, rows: np.ndarray, nearest: Neighbors) -> Arrays:
        """The loss is that of each row as a share of the constant answer's mean loss."""
        errors = np.where(nearest.position[:, :1] < 0, self._mean, means) - self.values[rows, None]
        loss = self._loss(errors) / self._constant[1]
        gain = self.denominators(rows)[:, None] - loss
        return {"loss": loss, "score": loss if self.score == "mae" else gain}

    def predict(self, votes: Votes) -> np.ndarray:
        """NaN for a row with no neighbour."""
        if all(self._takes_median(head) for head, _, _ in votes.members):
            found = _medians(votes.value, [votes.weight])[:, 0]
        else:
            nearest = votes.value[:, :1]  # About this, equal values have an exact mean.
            offsets = shares_of(votes.weight) * (votes.value - nearest)
            found = nearest[:, 0] + offsets.cumsum(axis=1)[:, -1]
        return np.where(votes.weight.any(axis=1), found, np.nan)

    def judge(self, votes: Votes, rows: np.ndarray | None = None) -> Arrays:
        """The evidence is how far the voters' values lie from it, and those of a wide vote."""
        predicted, nearest = self.predict(votes), votes.nearest
        squares = (nearest.value - predicted[:, None]) ** 2 + nearest.variance
        each = (shares_of(abs(head.weights(nearest))) * squares for head in (votes.head, WIDE))
        spreads = np.sqrt(np.column_stack([own.cumsum(axis=1)[:, -1] for own in each]))
        return {"predicted": predicted, "evidence": spreads}

    def calibrate(self, judged: Arrays, estimate: float) -> dict[str, Any]:
        alone = np.isnan(judged["predicted"])
        fitted = intervals.fit({n: each[~alone] for n, each in judged.items()}, self.values[~alone])
        fitted["conformal_score"] *= self._optimism(judged["predicted"], estimate)
        fitted["target_mean"] = self._mean
        own = self.variables(judged, fitted, COVERAGE)
        return fitted | {name: np.where(alone, np.nan, each) for name, each in own.items()}

    def _optimism(self, predicted: np.ndarray, estimate: float) -> float:
        """How many times larger new rows' errors will be than these, which picked the winner."""
        errors = np.nan_to_num(predicted, nan=self._mean) - self.values
        if not (loss := np.average(self._loss(errors), weights=self.weights)):
            return 1
        if self.score == "mae":
            return max(estimate / loss, 1)
        return np.sqrt(max((1 - estimate) * self._constant[1] / loss, 1))

    def variables(self, judged: Arrays, fitted: Fitted, coverage: float) -> dict[str, Any]:
        if (alone := np.isnan(judged["predicted"])).any():
            mean = np.where(alone, float(fitted["target_mean"]), judged["predicted"])
            judged = judged | {"predicted": mean, "evidence": np.nan_to_num(judged["evidence"])}
        low, high = intervals.ends(judged, fitted, coverage)
        return {"predicted": judged["predicted"], "low": low, "high": high}

    def assessed(self, found: Mapping[str, Any]) -> dict[str, Any]:
        if found["target"] is None or not (known := ~np.isnan(found["target"])).any():
            return {}
        truth, predicted, low, high = (
            found[name][known] for name in ("target", "predicted", "low", "high")
        )
        varies = truth.min() < truth.max()
        return {
            "r2": 1 - np.mean((predicted - truth) ** 2) / truth.var() if varies else np.nan,
            "mae": np.abs(predicted - truth).mean(),
            "covered": np.mean((low <= truth) & (truth <= high)),
            "labelled_rows": known.sum(),
        }


def _medians(values: np.ndarray, weights: Iterable[np.ndarray]) -> np.ndarray:
    """As (row, set of weights). Where exactly half lies on each side, it is midway."""
    order, rows, found = np.argsort(values, axis=1), np.arange(len(values)), []
    for own in weights:
        below = shares_of(np.take_along_axis(own, order, axis=1)).cumsum(axis=1)
        ends = (order[rows, (below > 0.5 + side).argmax(axis=1)] for side in (-EQUAL, EQUAL))
        found.append(sum(values[rows, end] for end in ends) / 2)
    return np.column_stack(found)


def _moments(which: np.ndarray, values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """The size, mean and variance of each tie. `which` ascends, and gives each value's."""
    first = values[np.diff(which, prepend=-1) > 0]
    size, offsets = np.bincount(which, counts), values - first[which]
    mean = np.bincount(which, counts * offsets) / size
    return size, first + mean, np.bincount(which, counts * (offsets - mean[which]) ** 2) / size
