"""Heads: how many neighbours a prediction needs, and what each weighs. Users call them votes."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from bregdask._errors import InputError, option
from bregdask._kernels.votes import EQUAL, NONE, Tally, Voters, tally
from bregdask._metrics.measure import Measure, Score
from bregdask._registry import HEADS


class Points(NamedTuple):
    """Where the neighbours lie, for a head that needs their distances from each other."""

    vectors: np.ndarray
    place: np.ndarray  # (row, rank): among those, or -1
    rdist: np.ndarray
    kernel: np.ndarray | None  # that the transform learned, for all the rows or for each
    weights: dict[int, np.ndarray]  # by k, once they have been solved for


class Neighbors(NamedTuple):
    """Some rows' neighbours as (row, rank), nearest first. Lists that run out are padded."""

    position: np.ndarray  # or NONE
    distance: np.ndarray  # or NaN
    voters: Voters  # the same rows and those that tie with the last, by their target's value
    mean: np.ndarray | None = None  # of a target of numbers, over each voter's tie
    variance: np.ndarray | float = 0.0  # likewise
    points: Points | None = None

    @property
    def value(self) -> np.ndarray:
        """Of each voter's target."""
        return self.voters.label if self.mean is None else self.mean


@dataclass(frozen=True)
class Head:
    """A subclass gives `weigh`, and overrides what else differs."""

    k: int
    temperature: float = 0.07

    needs_zero: ClassVar[bool] = False  # whether it needs distances that start at 0
    needs_points: ClassVar[bool] = False  # If so, it is a default on learned distances only.
    nested: ClassVar[bool] = False  # whether a neighbour's weight is the same for every k

    @property
    def depth(self) -> int:
        """The neighbours that it needs. It gets fewer only where there are no more rows."""
        return self.k

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        """The weights of the first k neighbours, up to a factor for each row."""
        raise NotImplementedError

    @classmethod
    def takes(cls, measure: Measure) -> bool:
        return not (cls.needs_zero and measure.score is Score.NEGATED)

    @classmethod
    def is_default(cls, measure: Measure) -> bool:
        """Whether `tune` tries it with this measure unasked."""
        return True

    @classmethod
    def default_ks(cls, ks: list[int]) -> list[int]:
        """Those of the ascending `ks` that `tune` tries unasked."""
        return ks

    def weights(self, neighbors: Neighbors) -> np.ndarray:
        """Of each voter. The rows that tie with the k-th neighbour share its place."""
        voters, each = neighbors.voters, self._of_places(neighbors)
        ranks = np.minimum(voters.rank, each.shape[1] - 1)
        return np.take_along_axis(each, ranks, axis=1) * voters.places(each.shape[1])

    def weights_by_rank(self, neighbors: Neighbors) -> np.ndarray:
        """Of the first k neighbours. Any further rows that tie with the k-th have the rest."""
        voters, each = neighbors.voters, self._of_places(neighbors)
        sizes, k = np.zeros(each.shape), each.shape[1]
        row, voter = np.nonzero((voters.label != NONE) & (voters.rank < k))
        sizes[row, voters.rank[row, voter]] = voters.size[row, voter]
        rank = np.maximum.accumulate((sizes > 0) * np.arange(k), axis=1)
        size, own = (np.take_along_axis(array, rank, axis=1) for array in (sizes, each))
        return own * np.minimum((k - rank) / np.maximum(size, 1), 1) * (each != 0)

    def _of_places(self, neighbors: Neighbors) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(neighbors.position[:, : self.k] < 0, 0.0, self.weigh(neighbors))

    def tally(self, neighbors: Neighbors, ks: np.ndarray, own: np.ndarray | None = None) -> Tally:
        """The vote among classes for each of the ascending `ks`, the last of which is its own."""
        if self.nested:
            return tally(neighbors.voters, self._of_places(neighbors), ks, own)
        each = (
            tally(neighbors.voters, replace(self, k=k)._of_places(neighbors), [k], own) for k in ks
        )
        return Tally(*map(np.hstack, zip(*each, strict=True)))

    def means(self, neighbors: Neighbors, ks: np.ndarray) -> np.ndarray:
        """The weighted mean of numbers for each of the ascending `ks`, as `tally` takes them."""
        nearest, columns = neighbors.value[:, :1], []
        for own in [ks] if self.nested else ks[:, None]:
            weights = replace(self, k=own[-1])._of_places(neighbors)
            last, values = np.minimum(own, weights.shape[1]) - 1, neighbors.value[:, : own[-1]]
            sums = (weights * (values - nearest)).cumsum(axis=1)
            with np.errstate(invalid="ignore"):  # A row may have no neighbour.
                columns.append(sums[:, last] / weights.cumsum(axis=1)[:, last])
        return nearest + np.hstack(columns)


class Uniform(Head):
    nested = True

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        return np.ones(neighbors.distance[:, : self.k].shape)


class Distance(Head):
    nested = needs_zero = True

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        distance, nearest = neighbors.distance[:, : self.k], neighbors.distance[:, :1]
        return np.where(distance == nearest, 1.0, nearest / distance)


class Softmax(Head):
    nested = True

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        return np.exp(-_beyond_nearest(neighbors, self.k) / self.temperature)

    @classmethod
    def is_default(cls, measure: Measure) -> bool:
        """A temperature has a unit, so only where scores have none."""
        return measure.higher_is_closer


class Linear(Head):
    """The weight falls from 1 at the nearest neighbour to 0 at neighbour k + 1."""

    needs_zero = True

    @property
    def depth(self) -> int:
        return self.k + 1

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        return 1 - _beyond_nearest(neighbors, self.k) / _spans(neighbors, np.array([self.k]))

    def tally(self, neighbors: Neighbors, ks: np.ndarray, own: np.ndarray | None = None) -> Tally:
        """In one pass, since the kernel can sum what the weights are made of."""
        amounts = _beyond_nearest(neighbors, self.k)
        return tally(neighbors.voters, amounts, ks, own, _spans(neighbors, ks))


def _beyond_nearest(neighbors: Neighbors, k: int) -> np.ndarray:
    return neighbors.distance[:, :k] - neighbors.distance[:, :1]


def _spans(neighbors: Neighbors, ks: np.ndarray) -> np.ndarray:
    """How much farther neighbour k + 1 is than the first; infinite where all weights are 1."""
    distance = neighbors.distance
    spans = distance[:, np.minimum(ks, distance.shape[1] - 1)] - distance[:, :1]
    sloped = (spans > EQUAL * np.abs(distance[:, :1])) & (ks < distance.shape[1])
    return np.where(sloped, spans, np.inf)


def head_named(vote: str, k: int, temperature: float, measure: Measure | None = None) -> Head:
    """A vote that does not suit the `measure` is refused."""
    kind = HEADS.load(vote)
    if measure is not None and not kind.takes(measure):
        others = (option("vote", name) for name in HEADS if HEADS.load(name).takes(measure))
        lacks = f"{measure.name} has no {'Euclidean ' * kind.needs_points}distance"
        raise InputError(f"{lacks} to weigh a {vote} vote by. Give {' or '.join(others)}.")
    return kind(k, temperature)
