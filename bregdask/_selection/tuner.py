"""The search for the best candidate, a transform, a measure, a vote and k, or a blend of two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._audit import quality
from bregdask._model.conformal import novelties
from bregdask._model.heads import Head, Linear, Uniform
from bregdask._model.model import Member, joined
from bregdask._model.target import Target
from bregdask._preprocess.transforms.transform import kernel_of
from bregdask._results.scores import SCORES
from bregdask._selection import halving, judging, scores
from bregdask._selection.candidates import BLENDS, Grid, Rule
from bregdask._selection.estimate import Estimate, corrected
from bregdask._selection.importance import importances
from bregdask._selection.lists import Request, Searcher
from bregdask._selection.pipelines import Pipeline
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows

_COMPARED_ROWS = 4000
_SPARE = 4  # neighbours past those that vote, within which most ties end
_BLENDS = -1  # stands beside the numbers of pipelines


class Candidate(NamedTuple):
    pipeline: int
    vote: str
    k: int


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
        self._training, self._rows, self._context = training, len(training), context
        self._folds, self._seed, self._stage = folds, seed, context.monitor.stage
        self._shuffled = np.random.default_rng(seed).permutation(order)
        self._rules = [grid.rules(p.measure, p.transform, self._rows - 1) for p in pipelines]
        # Which are blended is settled before any is scored, so the estimate need only allow for
        # the choice among the blends.
        blended = [
            number
            for number, each in enumerate(pipelines)
            if kernel_of(*each.whole[:2]) is not None and "kriging" in self._rules[number]
        ]
        self._blended = blended if len(blended) == len(BLENDS[0]) else []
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
        rules = self._rules[number].items()
        return [Candidate(number, vote, k) for vote, rule in rules for k in rule.ks.tolist()]

    def _request(
        self, views: dict[str, Any], rules: list[list[Rule]], blends: Sequence = (), least: int = 0
    ) -> Request:
        """For the scores of each member's rules, and then of the blends."""
        heads = [rule.head for own in rules for rule in own]
        heads += [head for blend in blends for head, _ in blend]
        k, points = max(head.k for head in heads), any(head.needs_points for head in heads)
        depth = min(max(least, k + _SPARE, *(head.depth for head in heads)), self._rows - 1)
        return Request(views, depth, partial(scores.score, rules, blends), scores.added, k, points)

    def _views(self, name: str, numbers: Sequence[int], rows: Any = None) -> dict[str, Any]:
        return {f"{name}-pipeline-{n}": self._pipelines[n].views(rows) for n in numbers}

    def _scoring(self, name: str, numbers: list[int], rows: np.ndarray | None) -> Request:
        """The lists of every row are long enough to judge it by too, should these pipelines win."""
        least = max(self._quality.depth, self._target.evidence_depth) + 1 if rows is None else 0
        blends = [
            [
                (self._rules[n]["kriging"].head, share)
                for n, share in zip(numbers, shares, strict=True)
            ]
            for shares in BLENDS * (len(numbers) > 1)
        ]
        rules = [list(self._rules[number].values()) for number in numbers]
        return self._request(self._views(name, numbers, rows), rules, blends, least)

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
        options = [[(candidate, 1.0)] for candidate in candidates]
        scored = [self._scored[candidate.pipeline] for candidate in candidates]
        if blending := _BLENDS in self._sums:
            own = [Candidate(n, "kriging", self._rules[n]["kriging"].head.k) for n in self._blended]
            options += [list(zip(own, shares, strict=True)) for shares in BLENDS]
            scored += [self._rows] * len(BLENDS)
        each = [self._sums[number] for number in [*numbers, *[_BLENDS] * blending]]
        each = [{"handicapped": own["loss"] + np.inf} | own for own in each]  # if it dropped out
        sums = {name: np.concatenate([own[name].sum(axis=0) for own in each]) for name in each[0]}
        best = int(sums["handicapped"].argmin())
        self.winner = sorted(options[best], key=lambda member: -member[1])
        self.positions = [candidates.index(candidate) for candidate, _ in self.winner]
        score, single = sums["score"] / sums["weight"] * self._target.unit, slice(len(candidates))
        self.winners_score = float(score[best])
        self._last_steps = [score[self.positions[0]], score[best]][: len(self.winner)]
        pipelines = [self._pipelines[candidate.pipeline] for candidate in candidates]
        return {
            "transform": np.array([each.transform for each in pipelines], object),
            "measure": np.array([each.measure.name for each in pipelines], object),
            "vote": np.array([each.vote for each in candidates], object),
            "k": np.array([each.k for each in candidates]),
            "accuracy": (sums["right"] / scored)[single] if "right" in sums else None,
            "candidate_score": score[single],
            "brier": (sums["loss"] / sums["weight"])[single] if self._is_share else None,
            "scored_rows": np.array(scored)[single],
            "chosen": self.positions[0],
            "blend_score": self.winners_score if len(self.winner) > 1 else None,
        }

    def _halve(self) -> list[int]:
        """The pipelines that are left after the rounds of successive halving."""
        running, self._seen = list(range(len(self._pipelines))), np.zeros(0, int)
        for count, rows in enumerate(self._rounds, 1):
            name, self._seen = f"round-{count}", np.concatenate([self._seen, rows])
            requests = [self._scoring(name, [number], rows) for number in running]
            title = f"score {len(running)} transforms and measures on {len(self._seen):,} rows"
            answers = self._stage(title, partial(self._answers, name, requests))
            for number, sums in zip(running, answers, strict=True):
                self._sums[number] = scores.added([sums, *filter(None, [self._sums.get(number)])])
                self._scored[number] = len(self._seen)
            losses, last = [self._sums[n]["loss"] for n in running], count == len(self._rounds)
            going_on = halving.survivors(losses, self._weights(self._seen), last=last)
            if len(running := [running[each] for each in going_on]) == 1:
                break
        if not self._rounds:
            return running
        folded = [bool(pipeline.folds) for pipeline in self._pipelines]
        return halving.finalists(running, folded, self._rows, self._blended)

    def _final(self) -> None:
        """Only the leader's lists are kept, since the winner's are needed once more.

        Of hundreds of other candidates some beat the learned ones by luck, so they get a handicap.
        """
        pair = self._blended if set(self._blended) <= set(self._finalists) else []
        teams = [pair] * bool(pair) + [[n] for n in self._finalists if n not in pair]
        requests, least = [self._scoring("final", team, None) for team in teams], np.inf
        answers = self._searcher.answers("final", requests)
        for team, request, sums in zip(teams, requests, answers, strict=True):
            sums = sums | {"handicapped": sums["loss"]}
            if team is pair:
                favourite = sums["loss"][:, sums["loss"].sum(axis=0).argmin()]
            elif pair:
                sums["handicapped"] = halving.handicapped(sums["loss"], favourite, self._weights())
            ends = np.cumsum([0, *(len(self._candidates(number)) for number in team), len(BLENDS)])
            for at, number in enumerate([*team, *[_BLENDS] * (team is pair)]):
                self._sums[number] = {n: a[:, ends[at] : ends[at + 1]] for n, a in sums.items()}
                self._scored[number] = self._rows
            if (loss := sums["handicapped"].sum(axis=0).min()) < least:
                if least < np.inf:
                    self._searcher.forget(self._leader)
                least, self._leader = loss, request
            else:
                self._searcher.forget(request)

    @property
    def _numbers(self) -> list[int]:
        return [candidate.pipeline for candidate, _ in self.winner]

    @property
    def _blend(self) -> list[tuple[Head, float]]:
        return [(self._grid.head(vote, k), share) for (_, vote, k), share in self.winner]

    @property
    def members(self) -> list[Member]:
        """Those of the winner, as they are fitted to all the rows."""
        each = zip((self._pipelines[n] for n in self._numbers), self._blend, strict=True)
        return [Member(*pipeline.whole[:2], *own, pipeline.whitening) for pipeline, own in each]

    def estimate(self) -> Estimate:
        finalists = [self._sums[n] for n in [*self._finalists, _BLENDS] if n in self._sums]
        loss, score = (
            np.hstack([sums[name] for sums in finalists]) for name in ("handicapped", "score")
        )
        judges = self._weights(self._seen) == 0
        # As many equally weighted rows as would give a mean as precise as the judging ones do.
        weights = scores.row_weights(self._target, judges[self._units])
        rows = float(weights.sum() ** 2 / (weights**2).sum())
        totals = np.bincount(self._units, scores.denominators(self._target))
        found = corrected(loss, score, totals, judges, rows, self._seed, is_share=self._is_share)
        ends = (0, np.inf) if not SCORES[self._target.score].higher_is_better else (-np.inf, 1)
        return Estimate(*np.clip(np.multiply(found, self._target.unit), *ends).tolist())

    def rows_under_winner(self) -> Arrays:
        """Each row's prediction, the evidence for it, its label quality and its nearest rows."""
        pipeline, (head, _) = self._pipelines[self._numbers[0]], self._blend[0]
        places = max(head.k + 1, self._quality.k, self._target.evidence_depth)
        work = partial(judging.described, self._blend, self._quality)
        views = self._views("final", self._numbers)
        requests = [Request(views, self._leader.depth, work, joined, places, head.needs_points)]
        if pipeline.folds:  # New rows will be measured under the fit on all rows.
            depth = min(max(head.k, judging.KEPT_NEIGHBOURS), self._rows - 1)
            work = partial(judging.spacing, head.k)
            requests.append(Request({"whole": [pipeline.whole]}, depth, work, joined, 0))
        described: Arrays = {}
        for answer in self._stage("judge each row", partial(self._answers, "rows", requests)):
            order = np.argsort(answer["rows"])
            described |= {name: values[order] for name, values in answer.items()}
        self._searcher.forget(self._leader)
        distances = described["mean_distance"]
        described["novelty"] = novelties(np.sort(distances), distances)
        if len(doubted := quality.doubted(support := described.get("label_quality", np.zeros(0)))):
            head = judging.Harmonic(quality.wide_k(self._target.strata))
            depth, work = min(head.k + 1, self._rows - 1), partial(judging.support, head)
            request = Request({"doubts": pipeline.views(doubted)}, depth, work, joined, head.k)
            title = "look further around doubtful labels"
            (wide,) = self._stage(title, partial(self._answers, "doubts", [request]))
            support[wide["rows"]] = wide["label_quality"]
        return described

    def steps(self, euclidean: Pipeline) -> dict[str, Any]:
        """The score as the winner's choices are made one by one, starting from Euclidean 1-NN."""
        pipeline, (head, _) = self._pipelines[self._numbers[0]], self._blend[0]
        rows = None
        if self._rows >= halving.FEWEST_ROWS:
            unseen = (self._folds[self._shuffled] == 1) | (not self._rounds)
            rows = np.sort(self._shuffled[unseen][:_COMPARED_ROWS])
        with_euclidean = (
            view._replace(measure=euclidean.measure) for view in (pipeline.whole, *pipeline.folds)
        )
        transformed = replace(pipeline, whole=next(with_euclidean), folds=tuple(with_euclidean))
        nearest, others = [[Rule(Uniform(1), np.array([1]))]], self._numbers[1:]
        own = [Rule(Uniform(head.k), np.array([1, head.k])), Rule(head, np.array([head.k]))]
        known = self._last_steps if rows is None else []
        if known:
            own, others = own[:1], []
        views = self._views("step", [self._numbers[0], *others], rows)
        rules = [own, *([] for _ in others)]
        requests = [
            self._request({"step-none": euclidean.views(rows)}, nearest),
            self._request({"step-transform": transformed.views(rows)}, nearest),
            self._request(views, rules, [self._blend] * bool(others)),
        ]
        answers = self._stage("weigh each choice", partial(self._answers, "steps", requests))
        found = np.concatenate([a["score"].sum(axis=0) / a["weight"].sum(axis=0) for a in answers])
        found = np.r_[found * self._target.unit, known]
        names = ["none", "transform", "measure", "k", "vote", "blend"]
        return {
            "step": np.array(names[: len(found)], object),
            "step_score": found,
            "step_rows": self._rows if rows is None else len(rows),
        }

    def importances(self, column: np.ndarray) -> np.ndarray:
        """Of each column, given that of each feature."""
        folds, views = [], self._views("", self._numbers).values()
        for own in zip(*views, strict=True):
            each = zip(own, self._blend, strict=True)
            members = [Member(v.transform, v.measure, head, share) for v, (head, share) in each]
            scored = self._shuffled if own[0].scored is None else own[0].scored
            folds.append((members, self._shuffled[np.isin(self._shuffled, scored)]))
        work = partial(importances, folds, self._training, self._target, column, self._context)
        return self._stage("weigh each column", work)
