"""The class that each rule of the nearest mean gives each row, and how often the rules agree."""

from functools import partial
from typing import Any

import dask
import numpy as np

from bregdask._kernels.dense import all_rdists
from bregdask._kernels.rowwise import project
from bregdask._kernels.topk import round_all
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure, Whitening
from bregdask._metrics.rules import defined_rows
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import Rows, chunked, read

RULES = ("mahalanobis", "whitened-cosine", "whitened-cosine-centered")
_CHUNK = 2**18  # reduced distances at a time


def whitened_norms(x: np.ndarray, fit: Whitening) -> np.ndarray:
    return np.linalg.norm(project(np.array(x, np.float64, order="C"), fit.matrix), axis=1)


def compare_rules(
    rows: Rows, codes: np.ndarray, means: np.ndarray, fit: Whitening
) -> dict[str, Any]:
    rules = task("rules", partial(_rules, means, fit))
    parts = rows.map_labelled("apply-rules", _tally, codes, rules)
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
        self._classes = defined_rows(self._measure.rules, means)
        self._means = measure.vectors(means[self._classes]) if len(self._classes) else means[:0]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        chosen = np.full(len(x), -1)
        if len(self._means):
            rows = defined_rows(self._measure.rules, x)
            for chunk in chunked(0, len(rows), max(1, _CHUNK // len(self._means))):
                part = rows[chunk.start : chunk.stop]
                vectors = self._measure.vectors(x[part])
                values = all_rdists(self._measure.metric, vectors, self._means)
                keys = round_all(values.flatten()).reshape(values.shape)
                chosen[part] = self._classes[keys.argmin(axis=1)]
        return chosen


def _rules(means: np.ndarray, fit: Whitening) -> tuple[list[_Rule], Whitening]:
    unfitted = map(resolve, RULES)
    return [_Rule(measure.fit(fit), means) for measure in unfitted if measure.fit], fit


def _tally(labels: np.ndarray, source: Any, model: tuple[list[_Rule], Whitening]) -> tuple:
    x, (rules, fit) = read(source), model
    chosen, norms = np.array([rule(x) for rule in rules]), whitened_norms(x, fit)
    agreed, correct = (chosen == chosen[0]).sum(axis=1), (chosen == labels).sum(axis=1)
    return agreed, correct, norms.min(), norms.sum(), norms.max()
