"""Some of a model's training rows, each judged by the others under the fitted members."""

from dataclasses import replace
from functools import partial

import numpy as np

from bregdask._audit import quality
from bregdask._model.heads import Head, Linear
from bregdask._model.model import Model, mean_distance
from bregdask._model.predictions import least_depth
from bregdask._model.target import Target, Votes
from bregdask._protocols.neighbors import ranked_scores
from bregdask._selection.judging import KEPT_NEIGHBOURS, Harmonic
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context


def judged_again(model: Model, target: Target, rows: np.ndarray, context: Context) -> Arrays:
    """The evidence for these ascending rows, their label quality and their nearest rows."""
    first, training = model.members[0], model.indexes[0].reference.transformed(None)
    near = Linear(quality.near_k(target.strata) if target.has_classes else 1)
    least = max(least_depth(first), near.depth + 1)
    queries = None if len(rows) == len(training) else training.take(rows)
    model = replace(model, tag="left-out")
    judged, (found, *_) = model.vote(queries, partial(_judged, near), context, least, rows)
    lists = found.map("nearest", _nearest)
    judged["neighbor"] = np.concatenate([each["neighbor"] for each in lists], dtype=np.int64)
    judged["score"] = ranked_scores(first.measure, np.vstack([each["rdist"] for each in lists]))
    if len(doubted := quality.doubted(judged.get("label_quality", np.zeros(0)))):
        head = Harmonic(quality.wide_k(target.strata))
        wide = Model([replace(first, head=head)], model.indexes[:1], model.target, "doubts")
        asked, work = training.take(rows[doubted]), partial(_support, head)
        support, _ = wide.vote(asked, work, context, rows=rows[doubted])
        judged["label_quality"][doubted] = support["label_quality"]
    return judged


def _judged(near: Head, target: Target, votes: Votes, rows: np.ndarray) -> Arrays:
    judged = target.judge(votes, rows)
    judged["mean_distance"] = mean_distance(votes.nearest, votes.head.k)
    return judged | (_support(near, target, votes, rows) if target.has_classes else {})


def _support(head: Head, target: Target, votes: Votes, rows: np.ndarray) -> Arrays:
    weighed = votes.nearest.voters.label, head.weights(votes.nearest)
    return {"label_quality": quality.support(*weighed, target.values[rows])}


def _nearest(lists: Arrays) -> Arrays:
    return {name: lists[name][:, :KEPT_NEIGHBOURS].copy() for name in ("neighbor", "rdist")}
