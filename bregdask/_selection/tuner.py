"""The search for the best candidate: a transform, a measure, a vote and k."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bregdask._audit import quality
from bregdask._model import calibration as confidence
from bregdask._neighbors.search import LabelledRows
from bregdask._selection import halving as race
from bregdask._selection import scores
from bregdask._selection.candidates import Grid
from bregdask._selection.estimate import Estimate, corrected
from bregdask._selection.lists import Lists, Request, Searcher
from bregdask._selection.pipelines import Pipeline
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context

_KEPT_NEIGHBOURS = 5  # of each gallery row, as the evidence for a doubt about its label
_COMPARED_ROWS = 4000


class Candidate(NamedTuple):
    pipeline: Pipeline
    vote: str
    k: int


class Tuner:
    """One gallery's search. Its methods are called in the order in which they stand."""

    def __init__(
        self,
        grid: Grid,
        pipelines: list[Pipeline],
        reference: LabelledRows,
        folds: np.ndarray,
        *,
        balanced: bool,
        seed: int,
        context: Context,
    ) -> None:
        self._grid, self._pipelines, self._reference = grid, pipelines, reference
        self._folds, self._seed, self._stage = folds, seed, context.monitor.stage
        self._ks = grid.ks_up_to(len(reference) - 1)
        self._heats = race.heats(folds, reference.groups, len(pipelines), seed)
        self._raced = np.concatenate([np.zeros(0, int), *self._heats])
        self._rows = scores.Rows.of(*self._codes, self._raced, balanced=balanced, seed=seed)
        self._searcher = Searcher(reference, self._rows, context)
        self._quality_k = quality.near_k(reference.labels)
        widest = max(self._ks[-1], self._quality_k, confidence.WIDE_K)
        self._depth = min(int(widest) + 1, len(reference) - 1)
        # By the number of a pipeline, its sums over the rows that it was scored on, and how many.
        self._sums: dict[int, Arrays] = {}
        self._scored: dict[int, int] = {}
        self._leader: Request  # the search of the best finalist so far

    @property
    def _codes(self) -> tuple[np.ndarray, np.ndarray]:
        return self._reference.labels, self._reference.groups

    def _candidates(self, number: int) -> list[Candidate]:
        pipeline = self._pipelines[number]
        rules = product(self._grid.votes_for(pipeline.measure), self._ks.tolist())
        return [Candidate(pipeline, vote, k) for vote, k in rules]

    def _scoring(self, name: str, number: int, rows: np.ndarray | None) -> Request:
        pipeline, grid = self._pipelines[number], self._grid
        work = partial(scores.score, grid.votes_for(pipeline.measure), self._ks, grid.temperature)
        depth = self._depth if rows is None else min(self._depth, int(self._ks[-1]) + 1)
        return Request(f"{name}-pipeline-{number}", pipeline.views(rows), depth, work, scores.added)

    def _answers(self, name: str, requests: Sequence[Request]) -> list[Arrays]:
        answers = []
        for request, answer in zip(requests, self._searcher.answers(name, requests), strict=True):
            self._searcher.forget(request)
            answers.append(answer)
        return answers

    def search(self) -> dict[str, Any]:
        """Score the candidates, and pick the `winner`. Returns the variables that describe them."""
        running, seen = list(range(len(self._pipelines))), np.zeros(0, int)
        for heat, rows in enumerate(self._heats, 1):
            requests = [self._scoring(f"heat-{heat}", number, rows) for number in running]
            seen = np.concatenate([seen, rows])
            title = f"race {len(running)} transforms and measures on {len(seen):,} rows"
            answers = self._stage(title, partial(self._answers, f"heat-{heat}", requests))
            for number, sums in zip(running, answers, strict=True):
                self._sums[number] = scores.added([sums, *filter(None, [self._sums.get(number)])])
                self._scored[number] = len(seen)
            briers = [self._sums[number]["brier"] for number in running]
            going_on = race.survivors(
                briers, self._rows.weights(seen), last=heat == len(self._heats)
            )
            if len(running := [running[each] for each in going_on]) == 1:
                break
        self._raced = seen
        if self._heats:
            folded = [bool(pipeline.folds) for pipeline in self._pipelines]
            running = race.finalists(running, folded, len(self._reference))
        self._finalists = sorted(running)
        self._stage("score every row", self._final)

        numbers = range(len(self._pipelines))
        candidates = [candidate for number in numbers for candidate in self._candidates(number)]
        scored = np.array([self._scored[n] for n in numbers for _ in self._candidates(n)])
        brier, right, correct = (
            np.concatenate([self._sums[number][name].sum(axis=0) for number in numbers])
            for name in ("brier", "right", "correct")
        )
        weight = np.concatenate([self._sums[n]["weight"].sum(axis=0) for n in numbers])
        chosen = int(np.where(scored == len(self._reference), brier, np.inf).argmin())
        self.winner = candidates[chosen]
        return {
            "transform": np.array([each.pipeline.transform for each in candidates], object),
            "measure": np.array([each.pipeline.measure.name for each in candidates], object),
            "vote": np.array([each.vote for each in candidates], object),
            "k": np.array([each.k for each in candidates]),
            "accuracy": correct / scored,
            "candidate_score": right / weight,
            "brier": brier / weight,
            "scored_rows": scored,
            "chosen": chosen,
        }

    def _final(self) -> None:
        """Only the leader's lists are kept, since the winner's are needed once more."""
        requests = [self._scoring("final", number, None) for number in self._finalists]
        answers, least = self._searcher.answers("final", requests), np.inf
        for number, request, sums in zip(self._finalists, requests, answers, strict=True):
            self._sums[number], self._scored[number] = sums, len(self._reference)
            if (brier := sums["brier"].sum(axis=0).min()) < least:
                if least < np.inf:
                    self._searcher.forget(self._leader)
                least, self._leader = brier, request
            else:
                self._searcher.forget(request)

    def estimate(self) -> Estimate:
        brier, right = (
            np.hstack([self._sums[number][name] for number in self._finalists])
            for name in ("brier", "right")
        )
        judging = self._rows.weights(self._raced) == 0
        rows = self._rows.effective_count(judging)
        return corrected(brier, right, self._rows.weights(), judging, rows, self._seed)

    def rows_under_winner(self) -> Arrays:
        """Each row's prediction, signs of confidence, label quality, nearest and mean distance."""
        pipeline, vote, k = self.winner
        work = partial(_describe, k, vote, self._grid.temperature, self._quality_k)
        requests = [self._leader._replace(work=work, join=_joined)]
        if pipeline.folds:  # New rows will be measured under the fit on all rows.
            requests.append(Request("whole", [pipeline.whole], k, partial(_spacing, k), _joined))
        answers = self._stage("judge each row", partial(self._answers, "rows", requests))
        described: Arrays = {}
        for answer in answers:
            order = np.argsort(answer["rows"])
            described |= {name: values[order] for name, values in answer.items()}
        if len(doubted := quality.doubted(support := described["label_quality"])):
            depth = quality.wide_k(self._reference.labels)
            request = Request("doubts", pipeline.views(doubted), depth, _wide_support, _joined)
            title = "look further around doubtful labels"
            (wide,) = self._stage(title, partial(self._answers, "doubts", [request]))
            support[wide["rows"]] = wide["support"]
        return described

    def steps(self, euclidean: Pipeline) -> dict[str, Any]:
        """The score as the winner's choices are made one by one, starting from Euclidean 1-NN."""
        pipeline, vote, k = self.winner
        rows = None
        if len(self._reference) >= race.FEWEST_ROWS:
            pool = np.flatnonzero(self._folds == 1) if self._heats else len(self._reference)
            rows = np.sort(np.random.default_rng(self._seed).permutation(pool)[:_COMPARED_ROWS])
        with_euclidean = (
            view._replace(measure=euclidean.measure) for view in (pipeline.whole, *pipeline.folds)
        )
        transformed = replace(pipeline, whole=next(with_euclidean), folds=tuple(with_euclidean))

        def request(name: str, each: Pipeline, votes: list[str], ks: list[int]) -> Request:
            work = partial(scores.score, votes, np.array(ks), self._grid.temperature)
            depth = min(ks[-1] + (ks[-1] > 1), len(self._reference) - 1)
            return Request(f"step-{name}", each.views(rows), depth, work, scores.added)

        requests = [
            request("none", euclidean, ["uniform"], [1]),
            request("transform", transformed, ["uniform"], [1]),
            request("measure", pipeline, ["uniform", vote], [1, k]),
        ]
        answers = self._stage("weigh each choice", partial(self._answers, "steps", requests))
        found = np.concatenate([a["right"].sum(axis=0) / a["weight"].sum(axis=0) for a in answers])
        return {
            "step": np.array(["none", "transform", "measure", "k", "vote"], object),
            "step_score": found[[0, 1, 2, 3, 5]],
            "step_rows": len(self._reference) if rows is None else len(rows),
        }


def _describe(
    k: int, vote: str, temperature: float, quality_k: int, lists: Lists, rows: scores.Rows
) -> Arrays:
    votes = lists.neighbor_labels, lists.distance
    predicted, signs = confidence.evidence(*votes, k, vote, temperature)
    support = quality.near_support(*votes, rows.labels[lists.rows], quality_k)
    nearest = {n: getattr(lists, n)[:, :_KEPT_NEIGHBOURS] for n in ("neighbor", "rdist")}
    judged = {"predicted": predicted, "signs": signs, "label_quality": support}
    return _spacing(k, lists, rows) | judged | nearest


def _wide_support(lists: Lists, rows: scores.Rows) -> Arrays:
    support = quality.wide_support(lists.neighbor_labels, rows.labels[lists.rows])
    return {"rows": lists.rows, "support": support}


def _spacing(k: int, lists: Lists, rows: scores.Rows) -> Arrays:
    return {"rows": lists.rows, "mean_distance": confidence.mean_distance(lists.distance, k)}


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
