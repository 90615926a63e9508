"""What a model knows of each of its rows, and its calibration, once its rows have changed.

A transform that read a row's label flatters that row. So such a row keeps the evidence that `tune`
found in its fold, unless that tells of a row which is gone. It then no longer counts as held out.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._audit.copy_groups import find_copies, with_groups
from bregdask._errors import InputError
from bregdask._model.classes import Classes
from bregdask._model.conformal import novelties
from bregdask._model.evidence import evidence_variables, judged_rows
from bregdask._model.stored import StoredModel
from bregdask._model.target import Target
from bregdask._protocols.prepare import Prepared
from bregdask._protocols.subset import Subset
from bregdask._results.labels import matched
from bregdask._results.scores import SCORES
from bregdask._results.summaries.leakage import leakage
from bregdask._selection.training import target_of
from bregdask._selection.update import lists
from bregdask._selection.update.change import Change
from bregdask._selection.update.judging import judged_again
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context

# Every row is judged again if there are so few, or once this share has changed since they all were.
_FEW_ROWS, _MOST_PENDING = 4096, 0.1
_FEWEST_HELD_OUT = 20  # to calibrate on
_OF_DISTANCES = ("neighbor", "score", "mean_distance")  # which no label has a part in
_ESTIMATE = ("estimate", "estimate_low", "estimate_high")


def renewed(change: Change, model: xr.Dataset, context: Context) -> dict[str, Any]:
    """The variables that change with the rows, which `model` already has."""
    old, stored, count = change.old, StoredModel(model), model.sizes["sample"]
    supervised = any(member.transform and member.transform.supervised for member in stored.members)
    if supervised and "evidence" not in old:
        raise InputError(
            "The model's transform has read its labels, and it does not hold the evidence that "
            "would be needed to calibrate it again. Run tune once more, and update that model."
        )
    prepared = _prepared(stored)
    target: Any = target_of(prepared, stored.parameters["score"])
    training, _ = prepared.labelled_rows()
    how = {"wanted": stored.parameters["copies"] == "group"}
    work = partial(find_copies, training.rows, target.values, context, **how)
    copies = context.monitor.stage("look for copies", work)
    training = replace(training, groups=_groups(copies.group, training.groups))
    voting = replace(stored.model(training), target=target)

    judged = {name: change.carried(each) for name, each in judged_rows(old).items()}
    if "label_quality" in old:
        judged["label_quality"] = model["label_quality"].values.copy()
    new_classes, outdated = _recoded(judged, change, target)
    staying, (own, lost) = len(change.staying), lists.renumbered(change)
    outdated[:staying] |= lost
    stale = outdated | (np.arange(count) >= staying)
    pending = int(old.get("pending_rows", 0)) + sum(change.counts.values())
    if (
        count <= _FEW_ROWS
        or pending > _MOST_PENDING * count
        or new_classes
        or "evidence" not in old
    ):
        stale[:], pending = True, 0
    else:
        own, doubtful = lists.extended(own, voting.indexes[0], context)
        stale[:staying] |= doubtful | _regrouped(change, training.groups)
        padding = (0, count - staying), (0, 0)
        judged |= {name: np.pad(each, padding) for name, each in own.items()}
        judged["mean_distance"] = model["mean_distance"].values.copy()

    tuned_on, held_out = (_flags(old, name) for name in ("tuned_on", "held_out"))
    tuned_on = np.append(
        tuned_on[change.staying], tuned_on[change.replaced] & (change.replaced >= 0)
    )
    held_out = change.carried(held_out)
    if len(rows := np.flatnonzero(stale)):
        fresh = judged_again(voting, target, rows, context)
        seen = supervised & np.isin(copies.group[rows], copies.group[tuned_on])
        # No fit has favoured a class that it never saw.
        seen &= ~np.isin(fresh["predicted"], new_classes)
        taken = ~seen | outdated[rows] | (rows >= staying)
        held_out[rows[taken]] = ~seen[taken]
        for name, values in fresh.items():
            chosen = taken | (name in _OF_DISTANCES)
            judged.setdefault(name, values)[rows[chosen]] = values[chosen]
    judged["novelty"] = novelties(np.sort(judged["mean_distance"]), judged["mean_distance"])

    _, firsts = np.unique(copies.group, return_index=True)
    found = {name: judged.get(name) for name in (*_OF_DISTANCES, "label_quality")}
    found |= {"copy_group": firsts[copies.group], "tuned_on": tuned_on, "held_out": held_out}
    found |= {"has_copy": has_copy(training, None, copies.first), "pending_rows": pending}
    found |= {"copied_rows": found["has_copy"].sum(), "searched_rows": len(rows)}
    if target.has_classes:
        found |= leakage(found["has_copy"], judged["predicted"] == target.values)
    target = _with_copies(target, copies.group)
    work = partial(_calibrated, old, target, judged, held_out)
    return found | evidence_variables(judged) | context.monitor.stage("calibrate", work)


def _prepared(stored: StoredModel) -> Prepared:
    return Prepared([], Subset.of(stored.training_set(grouped=True)), None)


def _groups(copies: np.ndarray, given: np.ndarray) -> np.ndarray:
    groups = with_groups(copies, given)
    return groups if groups.any() else given  # Copies may join them all.


def _flags(model: xr.Dataset, name: str) -> np.ndarray:
    """They hold for every row of a model that has had no update."""
    return model[name].values if name in model else np.ones(model.sizes["sample"], bool)


def _recoded(judged: Arrays, change: Change, target: Target) -> tuple[list[int], np.ndarray]:
    """Number the classes as the target does.

    Returns the new ones, and whether each row's evidence has a class or a number that no row has.
    """
    if not isinstance(target, Classes):
        lost = np.setdiff1d(change.old["target"].values[change.gone], target.values)
        return [], np.isin(judged["predicted"], lost)
    codes = np.append(matched(change.old["known_class"].values, target.names)[0], -1)
    for name in judged.keys() & {"predicted", "classes"}:
        judged[name] = codes[judged[name]].astype(np.int32)
    listed = judged.get("classes", judged["predicted"][:, None])
    new = np.setdiff1d(np.arange(len(target.names)), codes).tolist()
    return new, (listed >= len(target.names)).any(axis=1)


def _regrouped(change: Change, groups: np.ndarray) -> np.ndarray:
    """Whether each row that stays is now left out with other such rows than before."""
    given = _prepared(StoredModel(change.old)).labelled_rows()[0].groups
    before = _groups(change.old["copy_group"].values, given)[change.staying].astype(np.int64)
    after = groups[: len(before)]
    _, both, sizes = np.unique(before << 32 | after, return_inverse=True, return_counts=True)
    return sizes[both] < np.maximum(np.bincount(before)[before], np.bincount(after)[after])


def _with_copies(target: Any, groups: np.ndarray) -> Target:
    sizes = np.bincount(groups)[groups]
    return replace(target, copies=sizes if sizes.max() > 1 else None)


def _held_out(target: Any, judged: Arrays, chosen: np.ndarray) -> tuple[Target, Arrays]:
    if chosen.all() or chosen.sum() < _FEWEST_HELD_OUT:
        return target, judged
    copies = None if target.copies is None else target.copies[chosen]
    part = replace(target.take(np.flatnonzero(chosen)), copies=copies)
    return part, {name: each[chosen] for name, each in judged.items()}


def _score(target: Target, judged: Arrays, fitted: Any = None) -> float:
    if fitted is not None and (calibrated := target.calibrated_score(judged, fitted)) is not None:
        return calibrated
    mean = partial(np.average, weights=target.weights)
    if target.has_classes:
        return mean(judged["predicted"] == target.values)
    errors = judged["predicted"] - target.values
    if target.score == "mae":
        return mean(abs(errors))
    return 1 - mean(errors**2) / mean((target.values - mean(target.values)) ** 2)


def _calibrated(
    old: xr.Dataset, target: Target, judged: Arrays, held_out: np.ndarray
) -> dict[str, Any]:
    """The estimate moves as far as the score of the held-out rows has, so its correction stays."""
    earlier = _with_copies(StoredModel(old).take(slice(None)), old["copy_group"].values)
    before = _score(*_held_out(earlier, judged_rows(old), _flags(old, "held_out")), old.variables)
    own, evidence = _held_out(target, judged, held_out)
    scoring, ends = SCORES[target.score], np.array([float(old[name]) for name in _ESTIMATE])
    limits = -np.inf if target.score == "r2" else 0, 1 if scoring.higher_is_better else np.inf
    estimate = np.clip(ends[0] + _score(own, evidence) - before, *limits)
    fitted = own.calibrate(evidence, estimate)
    ends = np.clip(ends + _score(own, evidence, fitted) - before, *limits)
    if own is not target:  # Every row gets a confidence or an interval, of its own.
        every = target.calibrate(judged, estimate)
        fitted |= {name: every[name] for name in every if "sample" in old[name].dims}
    return fitted | dict(zip(_ESTIMATE, ends, strict=True)) | {"baseline": target.baseline}
