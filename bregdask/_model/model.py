"""A fitted model, as `predict` and the scikit-learn estimators both use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import xarray as xr

from bregdask._metrics.measure import Measure, Whitening
from bregdask._model.heads import Head, Neighbors
from bregdask._model.target import Target, Votes
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._preprocess.transforms.transform import Transform, chain
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import LabelledRows

Work = Callable[[Any, Votes], Arrays]  # given a target, such as one of its own methods


@dataclass(frozen=True)
class Member:
    """One way to compare rows and weigh neighbours. The weights of a model's members sum to 1."""

    transform: Transform | None
    measure: Measure  # with its whitening, if it has one
    head: Head
    weight: float = 1
    whitening: Whitening | None = None

    def index(
        self, training: LabelledRows, saved: Mapping[Any, xr.Variable] | None = None
    ) -> Index:
        return Index(self.measure, training.transformed(self.transform), saved or {})


class Targets(Protocol):
    """A target, or a store from which that of some rows can be read."""

    def take(self, positions: np.ndarray | slice) -> Target: ...


@dataclass(frozen=True)
class Model:
    members: Sequence[Member]
    indexes: Sequence[Index]  # of the training rows, one for each member
    target: Targets

    def depths(self, least: int = 0, *, leave_one_out: bool = False) -> list[int]:
        """The neighbours that each member finds. The first finds `least` or more."""
        wanted = [member.head.depth for member in self.members]
        most = len(self.indexes[0].reference) - leave_one_out
        return [min(depth, most) for depth in (max(wanted[0], least), *wanted[1:])]

    def nearest(
        self, queries: LabelledRows | None, k: int, context: Context, member: int = 0
    ) -> Found:
        """None stands for the training rows, each among the others."""
        if queries is not None:
            own: Any = queries.rows.transform
            queries = queries.transformed(chain(own, self.members[member].transform))
        return self.indexes[member].query(queries, k, context, f"member-{member}")

    def vote(
        self, queries: LabelledRows | None, work: Work, context: Context, least: int = 0
    ) -> tuple[Arrays, Found]:
        """What `work` makes of the rows' votes, and their neighbours under the first member.

        The votes are counted where the neighbours were found, a chunk at a time.
        """
        depths = self.depths(least, leave_one_out=queries is None)
        found = [self.nearest(queries, k, context, number) for number, k in enumerate(depths)]
        if all(lists := [each.at_hand for each in found]):
            return self._at_hand(work, lists), found[0]
        rows, chunks = np.arange(found[0].chunks[-1].stop), found[0].chunks
        blocks = (
            each.blocks if each.chunks == chunks else each.take(rows, chunks).blocks
            for each in found
        )
        counting = partial(_counted, work, [(m.measure, m.head, m.weight) for m in self.members])
        target = shared(self.target.take(slice(None)))
        tasks = [task("vote", counting, target, *own) for own in zip(*blocks, strict=True)]
        return joined(context.monitor.stage("count the votes", partial(compute, *tasks))), found[0]

    def _at_hand(self, work: Work, lists: list[Any]) -> Arrays:
        """Only the neighbours' part of the target is read."""
        positions = np.concatenate([each["neighbor"].ravel() for each in lists])
        target, start, voters = self.target.take(np.maximum(positions, 0)), 0, []
        for member, found in zip(self.members, lists, strict=True):
            position = found["neighbor"]
            value = target.values[start : (start := start + position.size)].reshape(position.shape)
            distance = member.measure.distances(found["rdist"])
            nearest = Neighbors(position, distance, np.where(position < 0, -1, value))
            voters.append((member.head, member.weight, nearest))
        return work(target, Votes.of(voters))


def _counted(
    work: Work, members: list[tuple[Measure, Head, float]], target: Target, *blocks: Any
) -> Arrays:
    each = zip(members, map(fetch, blocks), strict=True)
    voters = [(head, w, Neighbors.of(measure, b, target.values)) for (measure, head, w), b in each]
    return work(target, Votes.of(voters))


def joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def mean_distance(nearest: Neighbors, k: int) -> np.ndarray:
    """To the first k neighbours; infinite for a row that has none."""
    distances, found = nearest.distance[:, :k], nearest.position[:, :k] >= 0
    with np.errstate(invalid="ignore"):
        means = np.where(found, distances, 0).cumsum(axis=1)[:, -1] / found.sum(axis=1)
    return np.where(found.any(axis=1), means, np.inf)
