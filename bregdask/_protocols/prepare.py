"""The first step of every computation: check the rows, split them and fit the measures."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from bregdask._data.alignment import aligned, learnt_from, require_medians, widened
from bregdask._data.data_warnings import note_spellings
from bregdask._data.formats.columns import FILTERS
from bregdask._errors import InputError, option
from bregdask._metrics.measure import Measure, Whitening
from bregdask._metrics.rules import FINITE, MODERATE
from bregdask._options import Invalid
from bregdask._preprocess.encoding import is_encoded
from bregdask._preprocess.fitting import fit_transform, fit_whitening
from bregdask._preprocess.transforms.transform import Transform, is_supervised
from bregdask._protocols.codes import by_spelling, encode
from bregdask._protocols.filters import Filters
from bregdask._protocols.folds import FOLDS, Fits, View, assign_folds, time_blocks
from bregdask._protocols.subset import Subset, require_labels, skipped_rows
from bregdask._store.schema import ENCODING
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, require_dense

log = logging.getLogger("bregdask")
TRANSFORMABLE = (FINITE, MODERATE._replace(problem="is beyond 1e290, which no transform takes"))
_GENERAL = [rule.problem for rule in TRANSFORMABLE]
Split = Callable[[Subset], tuple[Subset, Subset]]


@dataclass(frozen=True)
class Prepared:
    """The fitted measures and the rows that take part.

    Without `queries`, the reference set's rows are the queries and each leaves itself out.
    """

    measures: list[Measure]
    reference: Subset
    queries: Subset | None
    fit: Whitening | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, np.ndarray] = field(default_factory=dict)
    transform: Transform | None = None
    views: Sequence[list[View]] = ()  # for each measure, its folds if there are any
    groups: list[np.ndarray] | None = None  # each side's codes, in place of the given groups

    @property
    def samples(self) -> Subset:
        return self.reference if self.queries is None else self.queries

    @property
    def _sides(self) -> list[Subset]:
        return [self.reference] if self.queries is None else [self.reference, self.queries]

    @property
    def grouped(self) -> bool:
        return all("group" in side.features for side in self._sides)

    @property
    def protocol(self) -> str:
        if self.queries is not None:
            return "queries"
        return "leave-one-group-out" if self.grouped else "leave-one-out"

    def codes(self, name: str) -> tuple[np.ndarray, list[np.ndarray]]:
        """The classes or the groups, and their codes on the reference set and on any queries."""
        return encode(*((side.features.variables[name], side.positions) for side in self._sides))

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        if self.groups is not None:
            return self.groups
        if self.grouped:
            names, codes = self.codes("group")
            if not self.reference.features.attrs.get("reading", {}).get("exact_labels"):
                names, codes = by_spelling(names, codes)
            if len(names) == 1:
                raise InputError(
                    f"Every row is in the group {names.tolist()[0]!r}, and no neighbour may come "
                    "from a row's own group. Give two groups or more, or none."
                )
            return codes
        # A row is left out by being a group of its own.
        own = np.arange(len(self.reference), dtype=np.int32)
        return [own, np.full(len(self.samples), -1, np.int32)]

    @cached_property
    def filters(self) -> Filters:
        return Filters(self.reference)

    @cached_property
    def _filters(self) -> list[np.ndarray]:
        return [self.filters.own, *map(self.filters.of, self._sides[1:])]

    def labelled_rows(
        self, labels: list[np.ndarray] | None = None
    ) -> tuple[LabelledRows, LabelledRows | None]:
        """The reference set and the queries, as a search takes them."""
        labels = labels or [np.zeros(len(side), np.int32) for side in self._sides]
        rows = (side.rows for side in self._sides)
        reference, *queries = map(LabelledRows, rows, labels, self._groups, self._filters)
        return reference, queries[0] if queries else None

    def variables(self) -> dict[str, Any]:
        """What every result holds besides its own variables."""
        names = "sample", "label", "group", *FILTERS
        samples = {name: self.samples.column(name) for name in names}
        fit: dict[str, Any] = {} if self.transform is None else self.transform.variables()
        if self.fit is not None:
            fit |= {"whitening_mean": self.fit.mean, "whitening_matrix": self.fit.matrix}
        features = self.reference.features
        fit |= {name: features[name].values for name in ENCODING if name in features}
        return samples | self.samples.kept() | self.skipped | fit

    def gallery_variables(self) -> dict[str, Any]:
        column = self.reference.column
        found = {"gallery_id": column("sample"), "gallery_label": column("label")}
        return found | self.reference.kept("gallery_kept")

    def attributes(self, **parameters: Any) -> dict[str, Any]:
        attributes: dict[str, Any] = {"parameters": parameters}
        if self.transform is not None:
            parameters["transform"] = self.transform.name
        if self.left_out:
            attributes["left_out"] = self.left_out
        if self.fit is not None:
            attributes["whitening_rank"] = self.fit.matrix.shape[1]
        for measure in self.measures:
            if measure.name.endswith("filtered-variation"):
                attributes["taps"] = list(measure.taps)
        return attributes


def prepare(
    measures: Sequence[Measure],
    reference: xr.Dataset,
    queries: xr.Dataset | None,
    invalid: Invalid | None,
    context: Context,
    *,
    optional: bool = False,
    split: Split | None = None,
    transform: str | Transform = "none",
    fold_seed: int | None = None,
) -> Prepared:
    """Check every row under every measure, split the reference set if asked, and make the fits.

    With `optional`, a measure that is undefined on some row is left out, and the row stays. With
    `fold_seed`, a transform that reads the labels is also fitted on folds, for leaving one out.
    The `transform` is a name, or one that is fitted already.
    """
    stage = context.monitor.stage
    if split and is_encoded(reference):
        own, held = (part.positions for part in split(Subset.of(reference)))
        reference = stage("learn the categories and medians", partial(learnt_from, reference, own))
        split = partial(_split_off, held)
    require_medians(reference)
    reference = reference if queries is None else widened(reference, queries)
    sides = [Subset.of(reference)]
    if queries is not None:
        sides.append(Subset.of(aligned(queries, reference)))
    left_out: dict[str, str] = {}
    measures = _wide_enough(measures, reference.sizes["feature"], left_out if optional else None)
    learnt = None
    if isinstance(transform, Transform):
        learnt, transform = transform, transform.name
    if sides[0].rows.held_sparse:
        measures = _for_sparse_rows(measures, sides[0], transform, left_out if optional else None)
    if optional or transform != "none":
        usable = replace(measures[0], rules=(FINITE,) if transform == "none" else TRANSFORMABLE)
        sides = stage("check the values", lambda: checked(sides, [usable], invalid))
    if transform != "none":
        parts = list(split(sides[0])) if split else sides
        learnt = learnt or stage("fit the transform", partial(_fit_transform, transform, parts[0]))
        sides = [replace(side, transform=learnt) for side in sides]
        # Rows that are skipped from here on must not move a fitted row into the test set.
        split = partial(_split_off, parts[1].positions) if split else None
    if optional:
        measures = stage("check the domains", lambda: _defined(sides, measures, left_out))
        if left_out:
            log.info("Leaving out %s, undefined on this data.", ", ".join(left_out))
    else:
        sides = stage("check the rows", lambda: checked(sides, measures, invalid))

    while True:
        before, parts = sum(map(len, sides)), list(split(sides[0])) if split else sides
        fit, fitted = None, list(measures)
        if any(measure.fit for measure in measures):
            fit = stage("fit the whitening", partial(fit_whitening, parts[0].rows))
            fitted = [measure.fit(fit) if measure.fit else measure for measure in measures]
            whitened = [new for new, old in zip(fitted, measures, strict=True) if old.fit]
            sides = stage("check the whitened rows", partial(checked, sides, whitened, invalid))
        other = parts[1] if len(parts) > 1 else None
        prepared = Prepared(fitted, parts[0], other, fit, left_out, {}, learnt)
        if is_supervised(transform) and other is None and fold_seed is not None:
            views = stage("fit the folds", partial(_fold_views, prepared, measures, fold_seed))
            for fold in zip(*views, strict=True):
                rows = [replace(sides[0], transform=fold[0].transform)]
                work = partial(checked, rows, [view.measure for view in fold], invalid)
                sides = [replace(stage("check the folds", work)[0], transform=learnt)]
            prepared = replace(prepared, views=views)
        if sum(map(len, sides)) == before:  # Else fit again, without the rows that were skipped.
            prepared = replace(prepared, skipped=skipped_rows(sides))
            note_spellings(prepared.filters.respelt, f"the values of {option('same')}")
            return prepared


def _for_sparse_rows(
    measures: Sequence[Measure], rows: Subset, transform: str, left_out: dict[str, str] | None
) -> Sequence[Measure]:
    """Measures that nobody named are left out if they alone would make the rows dense."""
    dense, width = [m.name for m in measures if m.sparse_map is None], rows.rows.width
    if transform != "none":
        require_dense(f"The transform {transform}", width)
    elif left_out is not None:
        left_out |= dict.fromkeys(dense, "it would make the sparse rows dense")
        return [measure for measure in measures if measure.sparse_map]
    elif dense:
        require_dense(dense[0], width)
    return measures


def _split_off(tested: np.ndarray, rows: Subset) -> tuple[Subset, Subset]:
    held = np.isin(rows.positions, tested)
    return rows.take(~held), rows.take(held)


def _fit_transform(name: str, reference: Subset) -> Transform:
    labels = np.zeros(len(reference), np.int32)
    if is_supervised(name) and "label" not in reference.features and "target" in reference.features:
        labels = np.array(reference.column("target"), np.float64)
        if not (known := np.isfinite(labels)).any():
            raise InputError(f"The transform {name} reads the target, and every row's is missing.")
        reference, labels = reference.take(known), labels[known]
    elif is_supervised(name):
        require_labels(
            reference.features, f"The transform {name} reads the labels, and there are none"
        )
        classes, (labels,) = encode((reference.features.variables["label"], reference.positions))
        if len(classes) == 1:
            raise InputError(
                f"The transform {name} compares classes, and every row is of the class "
                f"{classes.tolist()[0]!r}. Use standard instead."
            )
    return fit_transform(name, reference.rows, labels)


def _fold_views(prepared: Prepared, measures: Sequence[Measure], seed: int) -> list[list[View]]:
    assert prepared.transform is not None
    reference = prepared.labelled_rows(prepared.codes("label")[1])[0].transformed(None)
    name = prepared.transform.name
    if not reference.is_timed:
        folds = assign_folds(reference.labels, reference.groups, seed)
        fits = Fits(reference.rows, reference.labels, [name], folds)
        return [fits.folds(name, measure) for measure in measures]
    # Nothing comes before the first block, so it gets a transform that reads no labels.
    folds = time_blocks(reference.filters, 1 / (FOLDS + 1))
    fits = Fits(reference.rows, reference.labels, [name, "standard"], folds)
    first, views = np.flatnonzero(folds < 0), []
    for measure in measures:
        second, *later = fits.folds(name, measure)
        plain = fits.whole("standard", measure)._replace(scored=first)
        views.append([plain, second._replace(scored=np.flatnonzero(folds == 0)), *later])
    return views


def too_narrow(measure: Measure, features: int) -> str | None:
    taps = len(measure.taps)
    return (
        f"it needs {taps} features or more, and there are {features}" if features < taps else None
    )


def _wide_enough(
    measures: Sequence[Measure], features: int, left_out: dict[str, str] | None
) -> list[Measure]:
    for measure in measures:
        if reason := too_narrow(measure, features):
            if left_out is None:
                raise InputError(f"{measure.name} is undefined: {reason}. Use another measure.")
            left_out[measure.name] = reason
    return [measure for measure in measures if not too_narrow(measure, features)]


def checked(
    sides: list[Subset], measures: Sequence[Measure], invalid: Invalid | None
) -> list[Subset]:
    """The rows on which every measure is defined. `invalid` is None where users have no choice."""
    checked = []
    for side in sides:
        faults = side.faults(measures, every=invalid == "skip")
        if invalid != "skip":
            for measure, found in zip(measures, faults, strict=True):
                if found:
                    fault, rule = side.describe(found)
                    under = "" if rule.problem in _GENERAL else f" (under {measure.name})"
                    skip = f", or leave such rows out with {option('invalid', 'skip')}"
                    raise InputError(f"{fault}{under}. {rule.remedy}{skip if invalid else ''}.")
        every = [violation for found in faults for violation in found]
        checked.append(side.without(every) if every else side)
    return checked


def _defined(
    sides: list[Subset], measures: Sequence[Measure], left_out: dict[str, str]
) -> list[Measure]:
    """The measures that are defined on every row. The others are noted in `left_out`."""
    for side in sides:
        for measure, found in zip(measures, side.faults(measures, every=False), strict=True):
            if found:
                left_out.setdefault(measure.name, side.describe(found)[0])
    if all(measure.name in left_out for measure in measures):
        raise InputError(
            f"No measure is defined on every row. {left_out['euclidean']}. Use {option('scale')}, "
            f"or name a measure and give {option('invalid', 'skip')}."
        )
    return [measure for measure in measures if measure.name not in left_out]
