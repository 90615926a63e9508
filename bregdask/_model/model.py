"""A stored model as a classifier, and its predictions for new rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from bregdask._audit.copies import has_copy
from bregdask._data.alignment import aligned, widened
from bregdask._kernels.votes import NONE
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure, Whitening
from bregdask._metrics.rules import FINITE
from bregdask._model import calibration as confidence
from bregdask._model.cells import has_cells, nearest_in_cells
from bregdask._neighbors.brute.nearest import find_neighbours
from bregdask._options import Invalid
from bregdask._preprocess.encoding import is_encoded
from bregdask._preprocess.transforms.scalers import Multiply
from bregdask._preprocess.transforms.transform import Transform, chain
from bregdask._protocols.codes import encode
from bregdask._protocols.neighbors import ranked_scores, variables_of
from bregdask._protocols.prepare import Prepared, checked
from bregdask._protocols.subset import Subset, skipped_rows
from bregdask._registry import TRANSFORMS
from bregdask._results.lookup import take, winner_of
from bregdask._results.overview import map_variables
from bregdask._selection.evaluation import class_names
from bregdask._store.schema import ENCODING, GALLERY, build
from bregdask._store.sparse_array import sparse_rows
from bregdask._store.store import MEMBER_ROWS
from bregdask._tasks.context import Context
from bregdask._tasks.rows import shared, task

OF_COLUMNS = ("column_numbers", "index_range")  # attributes by which new columns are matched
# The neighbour lists, the classes, and each row's class code, confidence and mean distance.
Voted = tuple[dict[str, Any], np.ndarray, tuple[np.ndarray, ...]]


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
        transform = None if name == "none" else TRANSFORMS.load(name).from_variables(dataset)
        return cls(
            dataset, transform, measure, winner["vote"], winner["k"], parameters["temperature"]
        )

    def reference(self, *, grouped: bool) -> xr.Dataset:
        names = ["features", "feature", "sample", "label", *ENCODING] + ["group"] * grouped
        reference = self.dataset.drop_vars(set(self.dataset.variables) - set(names))
        reference.attrs = build("features", {}).attrs | {
            "files": [{"name": "the model", "start": 0}]
        }
        reference.attrs |= {key: v for key, v in self.dataset.attrs.items() if key in OF_COLUMNS}
        return reference

    def gallery_variables(self) -> dict[str, xr.Variable]:
        """The gallery's ids, labels and kept text as predictions name them, unread and uncopied."""
        found = {}
        for name in GALLERY:
            own = "sample" if name == "gallery_id" else name.removeprefix("gallery_")
            if own not in self.dataset.variables:
                continue
            found[name] = variable = self.dataset.variables[own].to_base_variable().copy(deep=False)
            variable.dims, variable.encoding = GALLERY[name].dims, {}
            variable.attrs = {"long_name": GALLERY[name].meaning}
        return found

    def with_map(self) -> xr.Dataset:
        """The dataset, with the variables that an evaluation stores for its report's map."""
        rows = replace(Subset.of(self.reference(grouped=False)), transform=self.transform).rows
        found = map_variables(self.dataset, rows, self.measure)
        return self.dataset.assign(
            map_position=("point", found["map_position"]),
            map_vector=(("point", "map_axis"), found["map_vector"]),
        )

    def predictions(
        self,
        features: xr.Dataset,
        invalid: Invalid,
        context: Context,
        *,
        scale: float = 1,
        tested: bool = False,
    ) -> dict[str, Any]:
        """The variables of these rows' predictions. The neighbour lists may stay lazy.

        The rows are first multiplied by `scale`. If they are `tested`, none has a neighbour in its
        group, and `has_copy` marks those that are in the gallery.
        """
        stage, reference = context.monitor.stage, self.reference(grouped=tested)
        if self.transform is None and not self.measure.varies:  # Else it is fitted to a width.
            reference = widened(reference, features)
        if (sparse := sparse_rows(variable := features.variables["features"])) is not None:
            features, scale = features.assign(features=(variable.dims, sparse.scaled(scale))), 1
        # Medians are scaled already, and levels never are.
        early, scale = (scale, 1) if is_encoded(reference) or is_encoded(features) else (1, scale)
        rows = Subset.of(aligned(features, reference, early))
        finite = replace(self.measure, rules=(FINITE,))
        if self.transform is not None or scale != 1:
            (rows,) = stage("check the values", partial(checked, [rows], [finite], invalid))
            rows = replace(rows, transform=chain(Multiply(scale), self.transform))
        (rows,) = stage("check the rows", partial(checked, [rows], [self.measure], invalid))
        depth = min(max(self.k, confidence.WIDE_K) + 1, reference.sizes["sample"])
        search = partial(nearest_in_cells, self.dataset, self.measure, self.transform, rows.rows)
        found = None
        if has_cells(self.dataset) and not tested:
            found = stage("search the nearest cells", partial(search, depth))
        if found is None:
            lists, classes, votes = self._by_engine(reference, rows, depth, context)
        else:
            lists, classes, votes = self._from_nearest(*found)
        predicted, chance, distance = votes
        copies = {}
        if tested:
            sides = Prepared([], Subset.of(reference), rows, None, {}, {}).labelled_rows()
            copies["has_copy"] = stage("find the exact copies", partial(has_copy, *sides))
        return (
            {name: rows.column(name) for name in ("sample", "label", "group")}
            | rows.kept()
            | skipped_rows([rows])
            | copies
            | {
                "predicted": class_names(predicted, classes),
                "confidence": chance,
                "novelty": self._novelty(distance),
                "higher_is_closer": self.measure.higher_is_closer,
            }
            | {name: lists[name][:, : self.k] for name in ("neighbor", "score", "separation")}
        )

    def _by_engine(
        self, reference: xr.Dataset, rows: Subset, depth: int, context: Context
    ) -> Voted:
        known = replace(Subset.of(reference), transform=self.transform)
        sides = Prepared([self.measure], known, rows, None, {}, {}).labelled_rows()
        found = find_neighbours("predict", self.measure, *sides, depth, context)
        classes, (labels,) = encode((reference.variables["label"], known.positions))
        work, node = self._voting(), shared(labels)
        blocks = (array.to_delayed(optimize_graph=False)[:, 0] for array in found[:2])
        tasks = [task("vote", work, *each, node) for each in zip(*blocks, strict=True)]
        parts = context.monitor.stage("count the votes", partial(dask.compute, *tasks))
        votes = tuple(map(np.concatenate, zip(*parts, strict=True)))
        return variables_of(self.measure, found), classes, votes

    def _from_nearest(self, rdist: np.ndarray, neighbor: np.ndarray) -> Voted:
        """Only the neighbours' labels are read."""
        each = np.arange(neighbor.size)
        given = xr.Variable("row", take(self.dataset["label"], neighbor.ravel()))
        classes, (labels,) = encode((given, each))
        score = ranked_scores(self.measure, rdist)
        lists = {"neighbor": neighbor, "score": score, "separation": rdist}
        return lists, classes, self._voting()(rdist, each.reshape(neighbor.shape), labels)

    def _voting(self) -> Callable[..., tuple[np.ndarray, ...]]:
        rule = self.k, self.vote, self.temperature
        return partial(_vote, self.measure, rule, self.dataset["calibration"].values)

    def _novelty(self, distance: np.ndarray) -> np.ndarray:
        if has_cells(self.dataset):
            below = _count_below(self.dataset.variables["sorted_distance"], distance)
        else:
            below = np.searchsorted(np.sort(self.dataset["mean_distance"].values), distance)
        return below / self.dataset.sizes["sample"]


def _count_below(ascending: xr.Variable, values: np.ndarray) -> np.ndarray:
    """`searchsorted`, by a bisection that reads few of the chunks."""
    if len(ascending) <= max(4, len(values)) * MEMBER_ROWS:
        return np.searchsorted(ascending.values, values)
    half, counts = len(ascending) // (2 * MEMBER_ROWS) * MEMBER_ROWS, np.empty(len(values), int)
    if (low := values <= ascending[half].values).any():
        counts[low] = _count_below(ascending[:half], values[low])
    if not low.all():
        counts[~low] = half + _count_below(ascending[half:], values[~low])
    return counts


def _vote(
    measure: Measure,
    rule: tuple[int, str, float],
    calibration: np.ndarray,
    rdist: np.ndarray,
    neighbor: np.ndarray,
    labels: np.ndarray,
) -> tuple[np.ndarray, ...]:
    distances, neighbor_labels = (
        measure.distances(rdist),
        np.where(neighbor < 0, NONE, labels[neighbor]),
    )
    predicted, signs = confidence.evidence(neighbor_labels, distances, *rule)
    chance = confidence.confidence(signs, calibration) * (predicted != NONE)
    return predicted, chance, confidence.mean_distance(distances, rule[0])
