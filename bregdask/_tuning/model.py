"""A stored model as a classifier, and its predictions for new rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from bregdask._analysis.lookup import winner_of
from bregdask._analysis.scoring import class_names
from bregdask._io.features import aligned
from bregdask._io.schema import build
from bregdask._kernels.votes import NONE
from bregdask._measures.catalogue import resolve
from bregdask._measures.measure import Measure
from bregdask._measures.rules import FINITE
from bregdask._measures.whitening import Whitening
from bregdask._options import Invalid
from bregdask._search.context import Context
from bregdask._search.neighbors import Found, find_neighbours
from bregdask._search.rows import shared, task
from bregdask._steps.codes import encode
from bregdask._steps.neighbors import variables_of
from bregdask._steps.prepare import Prepared, checked
from bregdask._steps.selection import Selection, skipped_rows
from bregdask._transforms.transform import Transform
from bregdask._tuning import confidence


@dataclass(frozen=True)
class Model:
    dataset: xr.Dataset
    transform: Transform | None
    measure: Measure
    vote: str
    k: int
    temperature: float

    @classmethod
    def of(cls, dataset: xr.Dataset) -> "Model":
        winner, parameters = winner_of(dataset), dataset.attrs["parameters"]
        name, measure = winner["transform"], resolve(winner["measure"], dataset.attrs.get("taps"))
        if measure.fit:
            stored = (dataset[f"whitening_{part}"].values for part in Whitening._fields)
            measure = measure.fit(Whitening(*(np.array(each, order="C") for each in stored)))
        transform = None if name == "none" else Transform.from_variables(name, dataset)
        return cls(
            dataset, transform, measure, winner["vote"], winner["k"], parameters["temperature"]
        )

    def gallery(self, *, grouped: bool) -> xr.Dataset:
        names = ["features", "feature", "sample", "label"] + ["group"] * grouped
        gallery = self.dataset.drop_vars(set(self.dataset.variables) - set(names))
        gallery.attrs = build("features", {}).attrs | {"files": [{"name": "the model", "start": 0}]}
        return gallery

    def predictions(
        self,
        features: xr.Dataset,
        invalid: Invalid,
        context: Context,
        *,
        scale: float = 1,
        grouped: bool = False,
    ) -> dict[str, Any]:
        """The variables of these rows' predictions. The neighbour lists stay lazy.

        The rows are first multiplied by `scale`. With `grouped`, none has a neighbour in its group.
        """
        stage, gallery = context.monitor.stage, self.gallery(grouped=grouped)
        rows, finite = (
            Selection.of(aligned(features, gallery)),
            replace(self.measure, rules=(FINITE,)),
        )
        if self.transform is not None or scale != 1:
            (rows,) = stage("check the values", partial(checked, [rows], [finite], invalid))
            rows = replace(rows, transform=partial(_scaled, scale, self.transform))
        (rows,) = stage("check the rows", partial(checked, [rows], [self.measure], invalid))
        known = replace(Selection.of(gallery), transform=self.transform)
        prepared = Prepared([self.measure], known, rows, None, {}, skipped_rows([rows]))
        depth = min(max(self.k, confidence.WIDE_K) + 1, len(known))
        found = find_neighbours("predict", self.measure, *prepared.labelled_rows(), depth, context)

        classes, (labels,) = encode((gallery.variables["label"], known.positions))
        predicted, chance, distance = stage("count the votes", partial(self._votes, found, labels))
        spacing = np.sort(self.dataset["mean_distance"].values)
        lists = variables_of(self.measure, found)
        return (
            prepared.variables()
            | prepared.gallery_variables()
            | {
                "predicted": class_names(predicted, classes),
                "confidence": chance,
                "novelty": np.searchsorted(spacing, distance) / len(spacing),
                "higher_is_closer": self.measure.higher_is_closer,
            }
            | {name: lists[name][:, : self.k] for name in ("neighbor", "score", "separation")}
        )

    def _votes(self, found: Found, labels: np.ndarray) -> list[np.ndarray]:
        rule, calibration = (
            (self.k, self.vote, self.temperature),
            self.dataset["calibration"].values,
        )
        work, node = partial(_vote, self.measure, rule, calibration), shared(labels)
        blocks = (array.to_delayed(optimize_graph=False)[:, 0] for array in found[:2])
        parts = dask.compute(
            *(task("vote", work, *each, node) for each in zip(*blocks, strict=True))
        )
        return list(map(np.concatenate, zip(*parts, strict=True)))


def _scaled(scale: float, transform: Transform | None, x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        x = np.multiply(x, scale, dtype=np.float64)
    return x if transform is None else transform(x)


def _vote(
    measure: Measure,
    rule: tuple[int, str, float],
    calibration: np.ndarray,
    separation: np.ndarray,
    neighbor: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, ...]:
    distances, ballots = (
        measure.distances(separation),
        np.where(neighbor < 0, NONE, labels[neighbor]),
    )
    predicted, signs = confidence.evidence(ballots, distances, *rule)
    chance = confidence.confidence(signs, calibration) * (predicted != NONE)
    return predicted, chance, confidence.mean_distance(distances, rule[0])


def accuracies(labels: np.ndarray | None, predicted: np.ndarray) -> dict[str, Any]:
    """Over the rows that have a label. As everywhere, text and numbers are compared as text."""
    if labels is None:
        return {}
    every = np.arange(len(labels))
    classes, (given, found) = encode(*((xr.Variable("row", v), every) for v in (labels, predicted)))
    known = np.array([bool(str(name).strip()) for name in classes.tolist()])[given]
    if not known.any():
        return {}
    sizes, right = np.bincount(given[known]), np.bincount(given[known], (given == found)[known])
    return {
        "accuracy": right.sum() / sizes.sum(),
        "balanced_accuracy": (right[sizes > 0] / sizes[sizes > 0]).mean(),
        "labelled_rows": sizes.sum(),
    }
