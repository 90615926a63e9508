"""From a labelled feature set to a model."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._audit.copy_groups import find_copies, with_groups
from bregdask._audit.counters import counters
from bregdask._audit.quantities import refuse_quantity
from bregdask._data.alignment import aligned, widened
from bregdask._data.column_types import column_variables
from bregdask._data.features import locate
from bregdask._data.formats.stored import how_read
from bregdask._data.set_aside import without_columns
from bregdask._errors import InputError, either, option
from bregdask._metrics.catalogue import resolve
from bregdask._model.classes import Classes
from bregdask._model.evidence import evidence_variables
from bregdask._model.numbers import Numbers
from bregdask._model.stored import OF_COLUMNS, member_variables
from bregdask._model.target import Target
from bregdask._neighbors.filtered.parts import count_allowed
from bregdask._options import Invalid
from bregdask._preprocess.encoding import Encoding
from bregdask._preprocess.fitting import strata_of
from bregdask._protocols.folds import PAST, View, assign_folds, from_before_blocks, time_blocks
from bregdask._protocols.neighbors import ranked_scores, require_rows
from bregdask._protocols.prepare import TRANSFORMABLE, Prepared, checked, prepare
from bregdask._protocols.subset import Subset, require_labels, require_test_labels, skipped_rows
from bregdask._results.summaries.leakage import leakage
from bregdask._selection import budget
from bregdask._selection.candidates import Grid
from bregdask._selection.estimate import Estimate
from bregdask._selection.pipelines import Pipeline, fit_pipelines, title
from bregdask._selection.tuner import Tuner
from bregdask._store.schema import build
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, require_dense

log = logging.getLogger("bregdask")
_LARGEST = 1e100  # of a target, whose squares are summed
PAST_SHARE = 0.5  # of rows with times, which only serve the later ones
_FEWEST_SCORED = 3
_INTERPOLATED = "the row lies between two others of its class, as one that SMOTE made does"


class _Rows(NamedTuple):
    """The training rows, with their copies in their groups."""

    prepared: Prepared
    training: LabelledRows
    target: Target
    folds: np.ndarray
    order: np.ndarray  # by their content, so that nothing drawn from them depends on the file's
    variables: dict[str, Any]


def train(
    grid: Grid,
    features: xr.Dataset,
    test: xr.Dataset | None,
    *,
    score: str,
    group_copies: bool,
    seed: int,
    invalid: Invalid,
    context: Context,
) -> xr.Dataset:
    """A model without its index. `test` is only checked here, before the long work."""
    _require_truth(features, test)
    if sparse_rows(features.variables["features"]) is not None:
        grid = replace(grid, sparse=True)
        dense = [f"The transform {name}" for name in grid.transforms if name != "none"]
        for subject in dense + [m.name for m in grid.measures if m.sparse_map is None]:
            require_dense(subject, features.sizes["feature"])
    euclidean = resolve("euclidean")
    usable = replace(euclidean, rules=TRANSFORMABLE)
    prepared = prepare([usable], features, None, invalid, context)
    if test is not None:
        work = partial(
            checked, [Subset.of(aligned(test, widened(features, test)))], [usable], invalid
        )
        context.monitor.stage("check the test set", work)
    first = target_of(prepared, score)
    if isinstance(first, Classes) and not (how := how_read(features)).get("exact_labels"):
        refuse_quantity(first.names, first.sizes, how.get("label"))
    look = partial(counters, prepared.reference, first.values)
    if set_aside := context.monitor.stage("look for ids", look):
        features = without_columns(features, list(set_aside.values()))
        prepared = replace(prepared, reference=replace(prepared.reference, features=features))
    rows = _training_rows(prepared, grid, score, seed, group_copies, context)
    pipelines, left_out, untried = _pipelines(grid, rows, context)
    lost = {m.name: m for m in grid.measures}.keys() - {each.measure.name for each in pipelines}
    lost -= {name.split()[0] for name in untried}
    if lost or not pipelines:  # This says what is wrong with the rows, or skips them if allowed.
        pairings = grid.pairings(features.sizes["feature"])
        name, measure = next((p for p in pairings if p[1].name in lost), pairings[0])
        same = [m for t, m in pairings if t == name and (m.name in lost or m is measure)]
        sliced = features
        if "target" in features:  # A transform that compares classes takes slices of numbers.
            sliced = features.assign(label=("sample", strata_of(features["target"].values)))
        prepared = prepare(same, sliced, None, invalid, context, transform=name, fold_seed=seed)
        reference = replace(prepared.reference, features=features, transform=None)
        prepared = replace(prepared, reference=reference)
        rows = _training_rows(prepared, grid, score, seed, group_copies, context)
        pipelines, left_out, untried = _pipelines(grid, rows, context)
    if not pipelines:
        name, reason = next(iter(left_out.items()))
        raise InputError(f"{name} is undefined: {reason}. Use another measure or transform.")
    if left_out:
        log.info("Leaving out %s, undefined on this data.", ", ".join(left_out))

    prepared, training, target = rows[:3]
    scored, folds = rows.folds != PAST, rows.folds
    if not scored.all() and (prepared.grouped or not folds.max()):
        # Halving takes one fold, and must leave some rows and groups for the estimate.
        folds = np.where(scored, assign_folds(target.strata, training.groups, seed), PAST)
    tuner = Tuner(grid, pipelines, training, target, folds, rows.order, seed, context)
    variables = tuner.search() | rows.variables
    if variables["accuracy"] is not None:  # The past has no part in it.
        variables["accuracy"][variables["scored_rows"] == len(scored)] /= scored.mean()
    estimate, judged, member = tuner.estimate(), tuner.rows_under_winner(), tuner.members[0]
    if not prepared.reference.faults([euclidean], every=False)[0]:
        variables |= tuner.steps(Pipeline("none", View(None, euclidean), None))
        if variables["step_rows"] == len(scored):
            variables["step_rows"] = scored.sum()
    variables |= target.calibrate(judged, estimate.value) | evidence_variables(judged)
    if (calibrated := target.calibrated_score(judged, variables)) is not None:
        estimate = Estimate(*(max(end + calibrated - tuner.winners_score, 0) for end in estimate))
    if target.has_classes:
        right = judged["predicted"] == target.values
        variables |= leakage(variables["has_copy"][scored], right[scored])
    else:
        variables |= {"target": target.values, "copied_rows": variables["has_copy"].sum()}
    held = training.rows.untransformed()
    if isinstance(held, SparseArray) and not context.stored:
        held = SparseArray.of(held.tocsr())
    unnamed = isinstance(feature_names(features), range)
    fitted = replace(
        prepared, measures=[member.measure], fit=None, transform=None, left_out=left_out
    )
    variables |= fitted.variables() | member_variables(tuner.members, tuner.positions)
    if columns := column_variables(features, set_aside):
        used = tuner.importances(pd.factorize(np.array(Encoding.of(features).columns, object))[0])
        variables |= columns | {"importance": np.pad(used, (0, len(columns["column"]) - len(used)))}
    variables |= {
        "features": held,
        "feature": features.indexes["feature"] if unnamed else features["feature"].values,
        "estimate": estimate.value,
        "estimate_low": estimate.low,
        "estimate_high": estimate.high,
        "baseline": target.baseline,
        "label_quality": judged.get("label_quality"),
        "mean_distance": judged["mean_distance"],
        "neighbor": judged["neighbor"].astype(np.int64),
        "score": ranked_scores(member.measure, judged["rdist"]),
        "higher_is_closer": member.measure.higher_is_closer,
    }
    protocol = prepared.protocol if scored.all() else "blocks of time"
    attributes = replace(fitted, fit=member.whitening).attributes(protocol=protocol)
    attributes |= {key: features.attrs[key] for key in OF_COLUMNS if key in features.attrs}
    attributes |= {"reading": how_read(features)}
    if files := [each["name"] for each in features.attrs.get("files", [])][:1]:
        attributes["data"] = files
    if isinstance(target, Classes):
        attributes["classes"] = len(target.names)
    if untried:
        attributes["untried"] = untried
    if set_aside:
        attributes |= {"set_aside": [*set_aside], "set_aside_positions": [*set_aside.values()]}
    return build("model", variables, **attributes)


def _require_truth(features: xr.Dataset, test: xr.Dataset | None) -> None:
    if "target" not in features:
        numbers = either("target=", "--target")
        require_labels(features, f"The features have no labels, and no numbers from {numbers}")
        require_test_labels(test)
    elif test is not None and ("target" not in test or np.isnan(test["target"].values).all()):
        remedy = either("Give as_features(x, target=...)", "Give a file with the target's column")
        raise InputError(f"The test set has no target. {remedy}.")


def target_of(prepared: Prepared, score: str) -> Target:
    if (values := prepared.reference.column("target")) is None:
        names, (codes,) = prepared.codes("label")
        if len(names) == 1:
            raise InputError(
                f"Every row is of the class {names.tolist()[0]!r}, so there is nothing to tell "
                "apart. Give rows of two classes or more."
            )
        return Classes.of(names, codes, score)
    if len(bad := np.flatnonzero(~(np.abs(values) < _LARGEST))):
        raise InputError(
            f"{locate(prepared.reference.features, prepared.reference.positions[bad[0]])}: the "
            f"target is {values[bad[0]]:g}. Give a number below {_LARGEST:g}, or leave the row out."
        )
    if np.ptp(values) < 1 / _LARGEST:
        raise InputError(
            f"The target is {values[0]:g} in every row, so there is nothing to predict. Give rows "
            "whose targets differ."
        )
    return Numbers(np.array(values, np.float64), score)


def _training_rows(
    prepared: Prepared, grid: Grid, score: str, seed: int, group_copies: bool, context: Context
) -> _Rows:
    target: Any = target_of(prepared, score)
    codes = target.values
    require_rows(max(grid.ks, default=1), len(codes), leave_one_out=True)
    tag = f"copies-{len(codes)}"
    work = partial(
        find_copies, prepared.reference.rows, codes, context, wanted=group_copies, tag=tag
    )
    copies = context.monitor.stage("look for copies", work)
    if made := len(copies.interpolated):
        rest = prepared.reference.take(~np.isin(np.arange(len(codes)), copies.interpolated))
        skipped = prepared.reference.positions[copies.interpolated], _INTERPOLATED
        rest = replace(rest, skipped=(*rest.skipped, skipped))
        without = replace(prepared, reference=rest, skipped=skipped_rows([rest]))
        found = _training_rows(without, grid, score, seed, group_copies, context)
        made += found.variables["interpolated_rows"]
        return found._replace(variables=found.variables | {"interpolated_rows": made})
    training, _ = prepared.labelled_rows([target.strata])
    groups = with_groups(copies.group, training.groups)
    groups = groups if groups.any() else training.groups.copy()  # Copies may join them all.
    groups[copies.order] = pd.factorize(groups[copies.order])[0]
    folds = assign_folds(target.strata, groups, seed)
    if training.is_timed:
        folds = time_blocks(training.filters, PAST_SHARE)
        training = replace(training, filters=from_before_blocks(training.filters, folds))
    target = with_copies(target, copies.group, folds)
    if training.is_filtered:
        _require_scores(replace(training, groups=groups), target, folds != PAST)
    _, firsts = np.unique(copies.group, return_index=True)
    variables = {"copy_group": firsts[copies.group], "interpolated_rows": 0}
    variables["time_block"] = folds if training.is_timed else None
    variables["has_copy"] = has_copy(training, None, copies.first)
    return _Rows(prepared, replace(training, groups=groups), target, folds, copies.order, variables)


def with_copies(target: Any, groups: np.ndarray, folds: Any) -> Target:
    """A row's copies share its part in a score, and a row of the past has none."""
    sizes = np.where(folds == PAST, np.inf, np.bincount(groups)[groups])
    return replace(target, copies=sizes if sizes.max() > 1 else None)


def _require_scores(training: LabelledRows, target: Target, scored: np.ndarray) -> None:
    alike = [np.zeros(len(training), int)] * 2
    if np.count_nonzero(count_allowed(training, training, alike)) < _FEWEST_SCORED:
        earlier = f" from before its block of {option('time')}" * training.is_timed
        raise InputError(
            f"Fewer than {_FEWEST_SCORED} rows have another that may be their neighbour{earlier}, "
            f"so nothing can be scored. Give more rows, or a coarser column to {option('same')}."
        )
    if not target.has_classes and not np.ptp(values := target.values[scored]):
        raise InputError(
            f"The target is {values[0]:g} in all the later rows, on which models are scored. Give "
            f"rows whose targets differ there, or leave out {option('time')}."
        )


def _pipelines(
    grid: Grid, rows: _Rows, context: Context
) -> tuple[list[Pipeline], dict[str, str], list[str]]:
    """And why each one that is undefined is so, and those for which there is no time."""
    pairings, own = grid.pairings(rows.training.rows.width), rows.prepared.reference
    late = []
    if grid.time_limit is not None:
        tried = budget.within(grid.time_limit, pairings, rows.training, context)
        late = [title(*each) for n, each in enumerate(pairings) if n not in tried]
        pairings = [pairings[number] for number in tried]
    work = partial(fit_pipelines, pairings, own, rows.target.values, rows.folds)
    pipelines, left_out = context.monitor.stage("fit the transforms", work)
    return pipelines, left_out, late
