"""A fitted model, as `predict` and the scikit-learn estimators both use it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import xarray as xr

from bregdask._kernels.ties import round_all
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure, Whitening
from bregdask._model.heads import Head, Linear, Neighbors
from bregdask._model.target import Target, Votes
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._neighbors.ties import last_ties
from bregdask._neighbors.together import together
from bregdask._preprocess.transforms.scalers import Clip
from bregdask._preprocess.transforms.transform import Transform, chain, kernel_of
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import LabelledRows

Work = Callable[..., Arrays]  # given a target and votes, such as one of its own methods
Answer = Callable[["Model", LabelledRows], dict[str, Any]]  # arrays along the rows, maybe lazy


@dataclass(frozen=True)
class Member:
    """One way to compare rows and weigh neighbours. The weights of a model's members sum to 1."""

    transform: Transform | None
    measure: Measure  # with its whitening, if it has one
    head: Head
    weight: float = 1
    whitening: Whitening | None = None

    @property
    def kernel(self) -> np.ndarray | None:
        return kernel_of(self.transform, self.measure)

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
    tag: str = "member"  # starts the names of its checkpoints

    def depths(self, least: int = 0, *, leave_one_out: bool = False) -> list[int]:
        """The neighbours that each member finds: one past its voters, or for the first `least`."""
        wanted = [max(member.head.depth, member.head.k + 1) for member in self.members]
        most = len(self.indexes[0].reference) - leave_one_out
        return [min(depth, most) for depth in (max(wanted[0], least), *wanted[1:])]

    def nearest(
        self, queries: LabelledRows | None, k: int, context: Context, member: int = 0
    ) -> Found:
        """None stands for the training rows, each among the others."""
        asked = self._asked(queries, member)
        return self.indexes[member].query(asked, k, context, f"{self.tag}-{member}")

    def _asked(self, queries: LabelledRows | None, member: int) -> LabelledRows | None:
        own: Any = queries and queries.rows.transform
        return queries and queries.transformed(chain(own, self.members[member].transform))

    def vote(
        self,
        queries: LabelledRows | None,
        work: Work,
        context: Context,
        least: int = 0,
        rows: np.ndarray | None = None,
    ) -> tuple[Arrays, list[Found]]:
        """What `work` makes of the rows' votes, and their neighbours under each member.

        The votes are counted where the neighbours were found, a chunk at a time. If the queries
        are these training `rows`, `work` gets their numbers too.
        """
        depths = self.depths(least, leave_one_out=queries is None)
        found = [self.nearest(queries, k, context, number) for number, k in enumerate(depths)]
        members = [(m.measure, m.kernel, m.head, m.weight) for m in self.members]

        def counting(own: slice = slice(None)) -> Callable[..., Arrays]:
            return partial(
                _counted, work if rows is None else partial(work, rows=rows[own]), members
            )

        pointed = zip(self.members, self.indexes, strict=True)
        cut = together(found, [index if m.head.needs_points else None for m, index in pointed])
        lists: list[Any] = [each.at_hand for each in cut]
        if rows is None and all(lists) and not any(map(_has_ties, lists)):
            return counting()(*self._only_neighbours(lists)), found
        target = self.target.take(slice(None))
        ties = []
        for n, (index, own) in enumerate(zip(self.indexes, found, strict=True)):
            search = index, self._asked(queries, n), own
            ties.append(last_ties(*search, own.k - 1, target.codes, context, f"{self.tag}-{n}"))
        if all(lists):
            return counting()(ties, target, *lists), found
        tasks, node = [], shared(target)
        for chunk, *blocks in zip(cut[0].chunks, *(each.blocks for each in cut), strict=True):
            part = slice(chunk.start, chunk.stop)
            last = [None if each is None else each[part] for each in ties]
            tasks.append(task("vote", partial(counting(part), last), node, *blocks))
        return joined(context.monitor.stage("count the votes", partial(compute, *tasks))), found

    def answer_all(
        self, queries: LabelledRows, defined: np.ndarray, answer: Answer
    ) -> dict[str, Any]:
        """Its `answer` for the rows on which it is `defined`, and a stand-in's for the others.

        The stand-in measures Manhattan distances, which every finite row has.
        """
        if defined.all():
            return answer(self, queries)
        first, training = self.members[0], self.indexes[0].reference.transformed(None)
        transform = chain(first.transform, None if training.rows.held_sparse else Clip())
        manhattan, k = resolve("manhattan"), first.head.k
        member = Member(
            transform, manhattan, first.head if first.head.takes(manhattan) else Linear(k)
        )
        other = Model([member], [member.index(training)], self.target, "fallback")
        sides = (other, np.flatnonzero(~defined)), (self, np.flatnonzero(defined))
        parts = compute(*(answer(model, queries.take(rows)) for model, rows in sides if len(rows)))
        order = np.argsort(np.argsort(defined, kind="stable"))
        return {name: array[order] for name, array in joined(parts).items()}

    def _only_neighbours(self, lists: list[Arrays]) -> tuple[Any, ...]:
        """No ties, the target of just the neighbours, and the lists with positions among those."""
        positions = np.concatenate([each["neighbor"].ravel() for each in lists])
        places = np.where(positions < 0, -1, np.arange(len(positions)))
        ends = np.cumsum([each["neighbor"].size for each in lists[:-1]], dtype=int)
        own = zip(lists, np.split(places, ends), strict=True)
        renumbered = [each | {"neighbor": new.reshape(each["neighbor"].shape)} for each, new in own]
        return [None] * len(lists), self.target.take(np.maximum(positions, 0)), *renumbered


def _has_ties(lists: Arrays) -> bool:
    keys = round_all(lists["rdist"].flatten()).reshape(lists["rdist"].shape)
    return bool(((keys[:, 1:] == keys[:, :-1]) & (lists["neighbor"][:, 1:] >= 0)).any())


def _counted(
    work: Work,
    members: list[tuple[Measure, Any, Head, float]],
    ties: list[Any],
    target: Target,
    *blocks: Any,
) -> Arrays:
    each = zip(members, map(fetch, blocks), ties, strict=True)
    voters = [
        (head, share, target.found_by(m, kernel, *own)) for (m, kernel, head, share), *own in each
    ]
    return work(target, Votes.of(voters))


def joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def mean_distance(nearest: Neighbors, k: int) -> np.ndarray:
    """To the first k neighbours; infinite for a row that has none."""
    distances, found = nearest.distance[:, :k], nearest.position[:, :k] >= 0
    with np.errstate(invalid="ignore"):
        means = np.where(found, distances, 0).cumsum(axis=1)[:, -1] / found.sum(axis=1)
    return np.where(found.any(axis=1), means, np.inf)
