"""The search for the best candidate: a transform, a measure, a vote and k."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bregdask._audit import quality
from bregdask._model.conformal import novelties
from bregdask._model.heads import Head, Linear, Neighbors, Uniform
from bregdask._model.model import Member, joined, mean_distance
from bregdask._model.target import Target, Votes
from bregdask._results.scores import SCORES
from bregdask._selection import halving, scores
from bregdask._selection.candidates import Grid
from bregdask._selection.estimate import Estimate, corrected
from bregdask._selection.lists import Lists, Request, Searcher
from bregdask._selection.pipelines import Pipeline
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows

KEPT_NEIGHBOURS = 5  # of each training row, as the evidence for a doubt about its label
_COMPARED_ROWS = 4000
_SPARE = 4  # neighbours past those that vote, within which most ties end


class Candidate(NamedTuple):
    pipeline: Pipeline
    vote: str
    k: int


class Harmonic(Head):
    """The wide vote of label quality, in which the r-th neighbour weighs 1 / (r + 1)."""

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        return 1 / np.arange(2, min(self.k, neighbors.distance.shape[1]) + 2)


class Tuner:
    """One training set's search. Its methods are called in the order in which they stand."""

    def __init__(
        self,
        grid: Grid,
        pipelines: list[Pipeline],
        training: LabelledRows,
        target: Target,
        folds: np.ndarray,
        order: np.ndarray,
        seed: int,
        context: Context,
    ) -> None:
        self._grid, self._pipelines, self._target = grid, pipelines, target
        self._rows = len(training)
        self._folds, self._seed, self._stage = folds, seed, context.monitor.stage
        self._shuffled = np.random.default_rng(seed).permutation(order)
        self._ks = grid.ks_up_to(self._rows - 1)
        self._rounds = halving.rounds(folds, training.groups, len(pipelines), self._shuffled)
        self._seen = np.concatenate([np.zeros(0, int), *self._rounds])  # by successive halving
        self._units = scores.assign_units(training.groups, self._seen, seed)
        self._searcher = Searcher(training, target, self._units, context)
        self._quality = Linear(quality.near_k(target.strata) if target.has_classes else 1)
        # By the number of a pipeline, its sums over the rows that it was scored on, and how many.
        self._sums: dict[int, Arrays] = {}
        self._scored: dict[int, int] = {}
        self._leader: Request  # the search of the best finalist so far

    @property
    def _is_share(self) -> bool:
        return SCORES[self._target.score].is_share

    def _weights(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The weight of these rows in each unit."""
        each = scores.row_weights(self._target, rows)
        return np.bincount(self._units[rows], each, minlength=self._units.max() + 1)

    def _candidates(self, number: int) -> list[Candidate]:
        pipeline = self._pipelines[number]
        rules = product(self._grid.votes_for(pipeline.measure), self._ks.tolist())
        return [Candidate(pipeline, vote, k) for vote, k in rules]

    def _request(
        self, tag: str, views: list[Any], heads: list[Head], ks: np.ndarray, least: int = 0
    ) -> Request:
        depth = int(
            min(max(least, ks[-1] + _SPARE, *(head.depth for head in heads)), self._rows - 1)
        )
        return Request(
            tag, views, depth, partial(scores.score, heads, ks), scores.added, int(ks[-1])
        )

    def _scoring(self, name: str, number: int, rows: np.ndarray | None) -> Request:
        """The lists of every row are long enough to judge it by too, should this pipeline win."""
        pipeline, grid, k = self._pipelines[number], self._grid, int(self._ks[-1])
        heads = [grid.head(vote, k) for vote in grid.votes_for(pipeline.measure)]
        least = (
            max(k + 1, self._quality.depth, self._target.evidence_depth) + 1 if rows is None else 0
        )
        return self._request(
            f"{name}-pipeline-{number}", pipeline.views(rows), heads, self._ks, least
        )

    def _answers(self, name: str, requests: Sequence[Request]) -> list[Arrays]:
        answers = []
        for request, answer in zip(requests, self._searcher.answers(name, requests), strict=True):
            self._searcher.forget(request)
            answers.append(answer)
        return answers

    def search(self) -> dict[str, Any]:
        """Score the candidates, and pick the `winner`. Returns the variables that describe them."""
        self._finalists = sorted(self._halve())
        self._stage("score every row", self._final)
        numbers = range(len(self._pipelines))
        candidates = [candidate for number in numbers for candidate in self._candidates(number)]
        scored = np.array([self._scored[n] for n in numbers for _ in self._candidates(n)])
        sums = {
            name: np.concatenate([self._sums[number][name].sum(axis=0) for number in numbers])
            for name in self._sums[0]
        }
        chosen = int(np.where(scored == self._rows, sums["loss"], np.inf).argmin())
        score = sums["score"] / sums["weight"] * self._target.unit
        self.winners_score = float(score[chosen])
        self.winner = candidates[chosen]
        return {
            "transform": np.array([each.pipeline.transform for each in candidates], object),
            "measure": np.array([each.pipeline.measure.name for each in candidates], object),
            "vote": np.array([each.vote for each in candidates], object),
            "k": np.array([each.k for each in candidates]),
            "accuracy": sums["right"] / scored if "right" in sums else None,
            "candidate_score": score,
            "brier": sums["loss"] / sums["weight"] if self._is_share else None,
            "scored_rows": scored,
            "chosen": chosen,
        }

    def _halve(self) -> list[int]:
        """The pipelines that are left after the rounds of successive halving."""
        running, self._seen = list(range(len(self._pipelines))), np.zeros(0, int)
        for count, rows in enumerate(self._rounds, 1):
            name, self._seen = f"round-{count}", np.concatenate([self._seen, rows])
            requests = [self._scoring(name, number, rows) for number in running]
            title = f"score {len(running)} transforms and measures on {len(self._seen):,} rows"
            answers = self._stage(title, partial(self._answers, name, requests))
            for number, sums in zip(running, answers, strict=True):
                self._sums[number] = scores.added([sums, *filter(None, [self._sums.get(number)])])
                self._scored[number] = len(self._seen)
            losses, last = [self._sums[n]["loss"] for n in running], count == len(self._rounds)
            going_on = halving.survivors(losses, self._weights(self._seen), last=last)
            if len(running := [running[each] for each in going_on]) == 1:
                break
        folded = [bool(pipeline.folds) for pipeline in self._pipelines]
        return halving.finalists(running, folded, self._rows) if self._rounds else running

    def _final(self) -> None:
        """Only the leader's lists are kept, since the winner's are needed once more."""
        requests = [self._scoring("final", number, None) for number in self._finalists]
        answers, least = self._searcher.answers("final", requests), np.inf
        for number, request, sums in zip(self._finalists, requests, answers, strict=True):
            self._sums[number], self._scored[number] = sums, self._rows
            if (loss := sums["loss"].sum(axis=0).min()) < least:
                if least < np.inf:
                    self._searcher.forget(self._leader)
                least, self._leader = loss, request
            else:
                self._searcher.forget(request)

    @property
    def member(self) -> Member:
        """The winner, as it is fitted to all the rows."""
        pipeline, vote, k = self.winner
        return Member(*pipeline.whole[:2], self._grid.head(vote, k), whitening=pipeline.whitening)

    def estimate(self) -> Estimate:
        loss, score = (
            np.hstack([self._sums[number][name] for number in self._finalists])
            for name in ("loss", "score")
        )
        judging = self._weights(self._seen) == 0
        # As many equally weighted rows as would give a mean as precise as the judging ones do.
        weights = scores.row_weights(self._target, judging[self._units])
        rows = float(weights.sum() ** 2 / (weights**2).sum())
        totals = np.bincount(self._units, scores.denominators(self._target))
        found = corrected(loss, score, totals, judging, rows, self._seed, is_share=self._is_share)
        ends = (0, np.inf) if not SCORES[self._target.score].higher_is_better else (-np.inf, 1)
        return Estimate(*np.clip(np.multiply(found, self._target.unit), *ends).tolist())

    def rows_under_winner(self) -> Arrays:
        """Each row's prediction, the evidence for it, its label quality and its nearest rows."""
        pipeline, _, k = self.winner
        places = max(k + 1, self._quality.k, self._target.evidence_depth)
        work = partial(_describe, self.member.head, self._quality)
        requests = [self._leader._replace(work=work, join=joined, places=places)]
        if pipeline.folds:  # New rows will be measured under the fit on all rows.
            depth = min(max(k, KEPT_NEIGHBOURS), self._rows - 1)
            work = partial(_spacing, k)
            requests.append(Request("whole", [pipeline.whole], depth, work, joined, 0))
        answers = self._stage("judge each row", partial(self._answers, "rows", requests))
        described: Arrays = {}
        for answer in answers:
            order = np.argsort(answer["rows"])
            described |= {name: values[order] for name, values in answer.items()}
        distances = described["mean_distance"]
        described["novelty"] = novelties(np.sort(distances), distances)
        if len(doubted := quality.doubted(support := described.get("label_quality", np.zeros(0)))):
            head = Harmonic(quality.wide_k(self._target.strata))
            depth, work = min(head.k + 1, self._rows - 1), partial(_support, head)
            request = Request("doubts", pipeline.views(doubted), depth, work, joined, head.k)
            title = "look further around doubtful labels"
            (wide,) = self._stage(title, partial(self._answers, "doubts", [request]))
            support[wide["rows"]] = wide["label_quality"]
        return described

    def steps(self, euclidean: Pipeline) -> dict[str, Any]:
        """The score as the winner's choices are made one by one, starting from Euclidean 1-NN."""
        pipeline, _, k = self.winner
        rows = None
        if self._rows >= halving.FEWEST_ROWS:
            unseen = (self._folds[self._shuffled] == 1) | (not self._rounds)
            rows = np.sort(self._shuffled[unseen][:_COMPARED_ROWS])
        with_euclidean = (
            view._replace(measure=euclidean.measure) for view in (pipeline.whole, *pipeline.folds)
        )
        transformed = replace(pipeline, whole=next(with_euclidean), folds=tuple(with_euclidean))
        one, heads = np.array([1]), [Uniform(k), self.member.head]
        requests = [
            self._request("step-none", euclidean.views(rows), [Uniform(1)], one),
            self._request("step-transform", transformed.views(rows), [Uniform(1)], one),
            self._request("step-measure", pipeline.views(rows), heads, np.array([1, k])),
        ]
        answers = self._stage("weigh each choice", partial(self._answers, "steps", requests))
        found = np.concatenate([a["score"].sum(axis=0) / a["weight"].sum(axis=0) for a in answers])
        return {
            "step": np.array(["none", "transform", "measure", "k", "vote"], object),
            "step_score": found[[0, 1, 2, 3, 5]] * self._target.unit,
            "step_rows": self._rows if rows is None else len(rows),
        }


def _describe(head: Head, near: Head, lists: Lists, target: Target, units: np.ndarray) -> Arrays:
    return (
        _spacing(head.k, lists, target, units)
        | (_support(near, lists, target, units) if target.has_classes else {})
        | target.judge(Votes.of([(head, 1, lists.nearest)]), lists.rows)
    )


def _support(head: Head, lists: Lists, target: Target, units: np.ndarray) -> Arrays:
    votes = lists.nearest.voters.label, head.weights(lists.nearest)
    return {"rows": lists.rows, "label_quality": quality.support(*votes, target.values[lists.rows])}


def _spacing(k: int, lists: Lists, target: Target, units: np.ndarray) -> Arrays:
    kept = {"neighbor": lists.nearest.position, "rdist": lists.rdist}
    found = {name: array[:, :KEPT_NEIGHBOURS] for name, array in kept.items()}
    return found | {"rows": lists.rows, "mean_distance": mean_distance(lists.nearest, k)}
