"""From a labelled feature set to a model."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._data.alignment import aligned, widened
from bregdask._data.formats.stored import how_read
from bregdask._errors import InputError
from bregdask._metrics.catalogue import resolve
from bregdask._model.classes import Classes, class_names
from bregdask._model.stored import OF_COLUMNS, member_variables
from bregdask._options import Invalid
from bregdask._protocols.folds import View, assign_folds
from bregdask._protocols.neighbors import ranked_scores, require_rows
from bregdask._protocols.prepare import TRANSFORMABLE, Prepared, checked, prepare
from bregdask._protocols.subset import Subset, require_labels, require_test_labels
from bregdask._results.summaries.leakage import leakage
from bregdask._selection.candidates import Grid
from bregdask._selection.pipelines import Pipeline, fit_pipelines
from bregdask._selection.tuner import Tuner
from bregdask._store.schema import build
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, require_dense

log = logging.getLogger("bregdask")
Fitted = tuple[LabelledRows, Classes, np.ndarray, list[Pipeline], dict[str, str]]


def train(
    grid: Grid,
    features: xr.Dataset,
    test: xr.Dataset | None,
    *,
    balanced: bool,
    seed: int,
    invalid: Invalid,
    context: Context,
) -> xr.Dataset:
    """A model without its index. `test` is only checked here, before the long work."""
    require_labels(features)
    if sparse_rows(features.variables["features"]) is not None:
        grid = replace(grid, sparse=True)
        dense = [f"The transform {name}" for name in grid.transforms if name != "none"]
        for subject in dense + [m.name for m in grid.measures if m.sparse_map is None]:
            require_dense(subject, features.sizes["feature"])
    euclidean = resolve("euclidean")
    usable = replace(euclidean, rules=TRANSFORMABLE)
    prepared = prepare([usable], features, None, invalid, context)
    require_test_labels(test)
    if test is not None:
        work = partial(
            checked, [Subset.of(aligned(test, widened(features, test)))], [usable], invalid
        )
        context.monitor.stage("check the test set", work)
    training, target, folds, pipelines, left_out = _fitted(grid, prepared, seed, context)
    lost = {m.name: m for m in grid.measures}.keys() - {each.measure.name for each in pipelines}
    if lost or not pipelines:  # This says what is wrong with the rows, or skips them if allowed.
        pairings = grid.pairings(features.sizes["feature"])
        name, measure = next((p for p in pairings if p[1].name in lost), pairings[0])
        same = [m for t, m in pairings if t == name and (m.name in lost or m is measure)]
        prepared = prepare(same, features, None, invalid, context, transform=name, fold_seed=seed)
        prepared = replace(prepared, reference=replace(prepared.reference, transform=None))
        training, target, folds, pipelines, left_out = _fitted(grid, prepared, seed, context)
    if not pipelines:
        title, reason = next(iter(left_out.items()))
        raise InputError(f"{title} is undefined: {reason}. Use another measure or transform.")
    if left_out:
        log.info("Leaving out %s, undefined on this data.", ", ".join(left_out))

    target = replace(target, balanced=balanced)
    tuner = Tuner(grid, pipelines, training, target, folds, seed, context)
    variables = tuner.search()
    estimate, rows, member = tuner.estimate(), tuner.rows_under_winner(), tuner.member
    if not prepared.reference.faults([euclidean], every=False)[0]:
        variables |= tuner.steps(Pipeline("none", View(None, euclidean), None))
    copied = context.monitor.stage("find the exact copies", partial(has_copy, training, None))
    variables |= {"has_copy": copied} | leakage(copied, rows["predicted"] == target.values)
    held = training.rows.untransformed()
    if isinstance(held, SparseArray) and not context.stored:
        held = SparseArray.of(held.tocsr())
    unnamed = isinstance(feature_names(features), range)
    fitted = replace(
        prepared, measures=[member.measure], fit=None, transform=None, left_out=left_out
    )
    variables |= fitted.variables() | member_variables([member], [variables["chosen"]])
    variables |= {
        "features": held,
        "feature": features.indexes["feature"] if unnamed else features["feature"].values,
        "estimate": estimate.value,
        "estimate_low": estimate.low,
        "estimate_high": estimate.high,
        "baseline": target.baseline,
        "known_class": target.names,
        "predicted": class_names(rows["predicted"], target.names),
        "label_quality": rows["label_quality"],
        "mean_distance": rows["mean_distance"],
        "neighbor": rows["neighbor"].astype(np.int64),
        "score": ranked_scores(member.measure, rows["rdist"]),
        "higher_is_closer": member.measure.higher_is_closer,
        "calibration": target.calibrate(rows, estimate.value),
    }
    attributes = replace(fitted, fit=member.whitening).attributes(protocol=prepared.protocol)
    attributes |= {key: features.attrs[key] for key in OF_COLUMNS if key in features.attrs}
    attributes |= {"reading": how_read(features), "classes": len(target.names)}
    return build("model", variables, **attributes)


def _fitted(grid: Grid, prepared: Prepared, seed: int, context: Context) -> Fitted:
    """The training rows, their target and folds, the pipelines, and why others were left out."""
    names, (codes,) = prepared.codes("label")
    if len(names) == 1:
        raise InputError(
            f"Every row is of the class {names.tolist()[0]!r}, so there is nothing to tell "
            "apart. Give rows of two classes or more."
        )
    require_rows(max(grid.ks, default=1), len(prepared.reference), leave_one_out=True)
    target = Classes(names, codes)
    training, _ = prepared.labelled_rows([target.strata])
    folds = assign_folds(target.strata, training.groups, seed)
    pairings = grid.pairings(training.rows.width)
    work = partial(fit_pipelines, pairings, prepared.reference, target.values, folds)
    return training, target, folds, *context.monitor.stage("fit the transforms", work)
