"""From a labelled feature set to the variables of a model."""

import logging
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._data.alignment import aligned, widened
from bregdask._data.formats.stored import how_read
from bregdask._errors import InputError
from bregdask._metrics.catalogue import resolve
from bregdask._model.calibration import calibrate
from bregdask._model.cells import cell_variables
from bregdask._model.model import OF_COLUMNS
from bregdask._neighbors.search import LabelledRows
from bregdask._options import Invalid
from bregdask._protocols.folds import View, assign_folds
from bregdask._protocols.neighbors import ranked_scores, require_rows
from bregdask._protocols.prepare import TRANSFORMABLE, Prepared, checked, prepare
from bregdask._protocols.subset import Subset, require_labels, require_test_labels
from bregdask._results.summaries.leakage import leakage
from bregdask._selection.candidates import Grid
from bregdask._selection.evaluation import class_names
from bregdask._selection.pipelines import Pipeline, fit_pipelines
from bregdask._selection.tuner import Tuner
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.context import Context
from bregdask._tasks.rows import Rows, concatenated, require_dense

log = logging.getLogger("bregdask")
Fitted = tuple[LabelledRows, np.ndarray, list[Pipeline], dict[str, str]]


def train(
    grid: Grid,
    features: xr.Dataset,
    test: xr.Dataset | None,
    *,
    balanced: bool,
    seed: int,
    invalid: Invalid,
    context: Context,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A model's variables and attributes. `test` is only checked here, before the long work."""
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
    reference, folds, pipelines, left_out = _fitted(grid, prepared, seed, context)
    lost = {m.name: m for m in grid.measures}.keys() - {each.measure.name for each in pipelines}
    if lost or not pipelines:  # This says what is wrong with the rows, or skips them if allowed.
        pairings = grid.pairings(features.sizes["feature"])
        name, measure = next((p for p in pairings if p[1].name in lost), pairings[0])
        same = [m for t, m in pairings if t == name and (m.name in lost or m is measure)]
        prepared = prepare(same, features, None, invalid, context, transform=name, fold_seed=seed)
        prepared = replace(prepared, reference=replace(prepared.reference, transform=None))
        reference, folds, pipelines, left_out = _fitted(grid, prepared, seed, context)
    if not pipelines:
        title, reason = next(iter(left_out.items()))
        raise InputError(f"{title} is undefined: {reason}. Use another measure or transform.")
    if left_out:
        log.info("Leaving out %s, undefined on this data.", ", ".join(left_out))

    tuner = Tuner(grid, pipelines, reference, folds, balanced=balanced, seed=seed, context=context)
    variables = tuner.search()
    estimate, rows, pipeline = tuner.estimate(), tuner.rows_under_winner(), tuner.winner.pipeline
    if not prepared.reference.faults([euclidean], every=False)[0]:
        variables |= tuner.steps(Pipeline("none", View(None, euclidean), None))
    right = rows["predicted"] == reference.labels
    copied = context.monitor.stage("find the exact copies", partial(has_copy, reference, None))
    variables |= {"has_copy": copied} | leakage(copied, right)
    accuracy = right.mean() if balanced else estimate.value
    classes, unnamed = prepared.codes("label")[0], isinstance(feature_names(features), range)
    fitted = replace(
        prepared,
        measures=[pipeline.measure],
        fit=pipeline.whitening,
        transform=pipeline.whole.transform,
        left_out=left_out,
    )
    variables |= fitted.variables() | {
        "features": _features(reference.rows, context),
        "feature": features.indexes["feature"] if unnamed else features["feature"].values,
        "estimate": estimate.value,
        "estimate_low": estimate.low,
        "estimate_high": estimate.high,
        "baseline": 1 / len(classes)
        if balanced
        else np.bincount(reference.labels).max() / len(right),
        "known_class": classes,
        "predicted": class_names(rows["predicted"], classes),
        "label_quality": rows["label_quality"],
        "mean_distance": rows["mean_distance"],
        "neighbor": rows["neighbor"].astype(np.int64),
        "score": ranked_scores(pipeline.measure, rows["rdist"]),
        "higher_is_closer": pipeline.measure.higher_is_closer,
        "calibration": calibrate(rows["signs"], right, accuracy),
    }
    # A user's cost may change, and then the stored cells would no longer hold for its vectors.
    if pipeline.whitening is not None or not pipeline.measure.varies:
        known = reference.transformed(fitted.transform).rows
        build = partial(cell_variables, pipeline.measure, known, rows["rdist"][:, -1], context)
        if cells := context.monitor.stage("sort the model into cells", build):
            variables |= cells | {"sorted_distance": np.sort(rows["mean_distance"])}
    attributes = fitted.attributes(protocol=prepared.protocol)
    attributes["parameters"].pop("transform", None)
    attributes |= {key: features.attrs[key] for key in OF_COLUMNS if key in features.attrs}
    return variables, attributes | {"reading": how_read(features), "classes": len(classes)}


def _features(rows: Rows, context: Context) -> Any:
    """The gallery as a model holds it. It is read when the model is stored or computed."""
    if (sparse := sparse_rows(rows.variable)) is not None:
        sparse = sparse[rows.positions]
        return sparse if context.stored else SparseArray.of(sparse.tocsr())
    values = rows.map("read-rows", np.asarray, pieces := rows.pieces())
    return concatenated(values, pieces, (rows.width,), rows.variable.dtype)


def _fitted(grid: Grid, prepared: Prepared, seed: int, context: Context) -> Fitted:
    """The gallery, its folds, the pipelines, and why others were left out."""
    classes, labels = prepared.codes("label")
    if len(classes) == 1:
        raise InputError(
            f"Every row is of the class {classes.tolist()[0]!r}, so there is nothing to tell "
            "apart. Give rows of two classes or more."
        )
    require_rows(max(grid.ks, default=1), len(prepared.reference), leave_one_out=True)
    reference, _ = prepared.labelled_rows(labels)
    folds = assign_folds(reference.labels, reference.groups, seed)
    work = partial(
        fit_pipelines, grid.pairings(reference.rows.width), prepared.reference, reference, folds
    )
    return reference, folds, *context.monitor.stage("fit the transforms", work)
