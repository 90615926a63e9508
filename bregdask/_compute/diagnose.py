"""How far a labelled feature set is from the four assumptions that Loog examines."""

from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from bregdask._compute.class_shapes import class_shapes
from bregdask._compute.study import study
from bregdask._errors import InputError
from bregdask._io.schema import build
from bregdask._kernels.dense import all_separations
from bregdask._kernels.rowwise import project
from bregdask._kernels.topk import round_all
from bregdask._measures.catalogue import resolve
from bregdask._measures.measure import Measure
from bregdask._measures.rules import breaches
from bregdask._measures.whitening import Whitening
from bregdask._options import Invalid
from bregdask._search.context import Context
from bregdask._search.means import sums_by
from bregdask._search.rows import Rows, read, spans, task

RULES = ("mahalanobis", "whitened-cosine", "whitened-cosine-centered")
MAX_MEAN_VALUES = 2**25  # classes × features
_STRIP = 2**18  # separations at a time


def diagnose(features: xr.Dataset, *, invalid: Invalid = "error", context: Context) -> xr.Dataset:
    if "label" not in features:
        raise InputError(
            "A diagnosis compares classes, and the features have no labels. Give --label, or "
            "--labels for an array (in Python, label= or labels=)."
        )
    settled = study([resolve(RULES[0])], features, None, invalid, context)
    classes, (codes,) = settled.codes("label")
    rows, fit, stage = settled.gallery.rows, settled.fit, context.monitor.stage
    assert fit is not None
    _check(classes, rows.width)
    sums = stage("average the classes", lambda: sums_by(rows, codes))
    means, priors = sums.totals / sums.counts[:, None], sums.counts / len(rows)
    # One task holds these, so that they travel to a worker once.
    centres = task("class-means", partial(tuple, (means, fit.matrix)))
    rank = fit.matrix.shape[1]
    shapes = stage("measure each class", lambda: class_shapes(rows, codes, centres, rank))
    compared = stage("compare the rules", lambda: _compare(rows, codes, means, fit))
    variables = {
        "class_label": classes,
        "class_size": sums.counts,
        "prior": priors,
        "class_mean": means,
        "mean_norm": _norms(means, fit),
        "within_trace": priors @ shapes.pop("trace"),
        "between_trace": priors @ _norms(means - fit.mean, fit) ** 2,
        "between_bound": len(classes) * (len(classes) - 1) / 2,
        "whitening_mean": fit.mean,
        "whitening_matrix": fit.matrix,
    }
    return build(
        "diagnose", variables | shapes | compared | settled.skipped, **settled.attributes()
    )


def _check(classes: np.ndarray, width: int) -> None:
    if len(classes) == 1:
        raise InputError(
            f"Every row has the label {classes.tolist()[0]!r}, and a diagnosis compares classes. "
            "Give two or more."
        )
    if len(classes) * width > MAX_MEAN_VALUES:
        raise InputError(
            f"There are {len(classes):,} classes of {width:,} features, and a diagnosis takes up "
            f"to {MAX_MEAN_VALUES // width:,} such classes. Check --label, or choose --classes."
        )


def _norms(x: np.ndarray, fit: Whitening) -> np.ndarray:
    return np.linalg.norm(project(np.array(x, np.float64, order="C"), fit.matrix), axis=1)


def _compare(rows: Rows, codes: np.ndarray, means: np.ndarray, fit: Whitening) -> dict[str, Any]:
    rules = task("rules", partial(_rules, means, fit))
    parts = [
        task("apply-rules", partial(_tally, codes[run.start : run.stop]), rows.source(run), rules)
        for run in rows.pieces()
    ]
    agreed, correct, least, total, most = zip(*dask.compute(*parts), strict=True)
    return {
        "rule": np.array(RULES, object),
        "agreement": sum(agreed) / len(rows),
        "rule_accuracy": sum(correct) / len(rows),
        "sample_norm_min": min(least),
        "sample_norm_mean": sum(total) / len(rows),
        "sample_norm_max": max(most),
    }


class _Rule:
    """The class whose mean is nearest under a measure, or −1 for a row that has no direction."""

    def __init__(self, measure: Measure, means: np.ndarray) -> None:
        self._measure = measure
        self._classes = self._defined(means)
        self._means = measure.vectors(means[self._classes]) if len(self._classes) else means[:0]

    def _defined(self, x: np.ndarray) -> np.ndarray:
        defined = np.ones(len(x), bool)
        for breach in breaches([self._measure.rules], x)[0]:
            defined[breach.rows] = False
        return np.flatnonzero(defined)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        chosen = np.full(len(x), -1)
        if len(self._means):
            rows = self._defined(x)
            for span in spans(0, len(rows), max(1, _STRIP // len(self._means))):
                part = rows[span.start : span.stop]
                vectors = self._measure.vectors(x[part])
                values = all_separations(self._measure.metric, vectors, self._means)
                keys = round_all(values.flatten()).reshape(values.shape)
                chosen[part] = self._classes[keys.argmin(axis=1)]
        return chosen


def _rules(means: np.ndarray, fit: Whitening) -> tuple[list[_Rule], Whitening]:
    unfitted = map(resolve, RULES)
    return [_Rule(measure.fit(fit), means) for measure in unfitted if measure.fit], fit


def _tally(labels: np.ndarray, source: Any, model: tuple[list[_Rule], Whitening]) -> tuple:
    x, (rules, fit) = read(source), model
    chosen, norms = np.array([rule(x) for rule in rules]), _norms(x, fit)
    agreed, correct = (chosen == chosen[0]).sum(axis=1), (chosen == labels).sum(axis=1)
    return agreed, correct, norms.min(), norms.sum(), norms.max()
