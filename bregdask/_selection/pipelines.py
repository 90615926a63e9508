"""A grid's transforms and measures, fitted to the training rows, less those undefined on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from bregdask._errors import InputError
from bregdask._metrics.measure import Measure, Whitening
from bregdask._preprocess.fitting import fit_transforms, fit_whitening
from bregdask._preprocess.transforms.transform import Transform, is_supervised
from bregdask._protocols.folds import View
from bregdask._protocols.subset import Subset, find_faults


@dataclass(frozen=True)
class Pipeline:
    """A transform and a measure. One search under them serves every k and every vote."""

    transform: str
    whole: View  # fitted on the whole training set, as a model stores it
    whitening: Whitening | None  # of that view
    folds: tuple[View, ...] = ()  # if the transform reads the labels

    @property
    def measure(self) -> Measure:
        return self.whole.measure

    def views(self, rows: np.ndarray | None = None) -> list[View]:
        """The views that score these rows, by default all, without having seen their labels."""
        if rows is None:
            return list(self.folds) or [self.whole]
        if not self.folds:
            return [self.whole._replace(scored=rows)]
        parts = [(v, np.intersect1d(np.asarray(v.scored), rows)) for v in self.folds]
        return [view._replace(scored=scored) for view, scored in parts if len(scored)]


def fit_pipelines(
    pairings: list[tuple[str, Measure]], rows: Subset, y: np.ndarray, folds: np.ndarray
) -> tuple[list[Pipeline], dict[str, str]]:
    """The pipelines that are defined on every row, and why each other one is not."""
    names = [name for name in dict(pairings) if name != "none"]
    requests = [(names, np.ones(len(rows), bool))] if names else []
    if supervised := list(filter(is_supervised, names)):
        requests += [(supervised, folds != fold) for fold in range(folds.max() + 1)]
    fits = fit_transforms(rows.rows, y, requests) if names else [{}]
    whitening = cache(lambda transform: fit_whitening(replace(rows, transform=transform).rows))

    pipelines, left_out = [], {}
    for name, measure in pairings:
        try:
            pipelines.append(_fitted(name, measure, fits, folds, whitening, rows.rows.width))
        except InputError as error:
            left_out[title(name, measure)] = str(error).partition(". ")[0]
    sound = []
    for pipeline, fault in zip(pipelines, _faults(pipelines, rows), strict=True):
        if fault is None:
            sound.append(pipeline)
        else:
            left_out[title(pipeline.transform, pipeline.measure)] = fault
    return sound, left_out


def title(transform: str, measure: Measure) -> str:
    return measure.name if transform == "none" else f"{measure.name} after {transform}"


def _fitted(
    name: str,
    measure: Measure,
    fits: list[dict[str, Transform]],
    folds: np.ndarray,
    whitening: Callable[[Transform | None], Whitening],
    features: int,
) -> Pipeline:
    if features < len(measure.taps):
        raise InputError(f"it needs {len(measure.taps)} features or more, and there are {features}")

    def view(transform: Transform | None, scored: np.ndarray | None = None) -> View:
        return View(
            transform, measure.fit(whitening(transform)) if measure.fit else measure, scored
        )

    whole = view(fits[0].get(name))
    parts = [view(f[name], np.flatnonzero(folds == n)) for n, f in enumerate(fits[1:]) if name in f]
    return Pipeline(name, whole, whitening(whole.transform) if measure.fit else None, tuple(parts))


def _faults(pipelines: list[Pipeline], rows: Subset) -> list[str | None]:
    """For each pipeline, the first row that it is undefined on. One pass serves them all."""
    by_transform: dict[Transform | None, list[tuple[int, Measure]]] = {}
    for number, pipeline in enumerate(pipelines):
        for view in (pipeline.whole, *pipeline.folds):
            by_transform.setdefault(view.transform, []).append((number, view.measure))
    checks = [
        (replace(rows, transform=transform), [measure for _, measure in users])
        for transform, users in by_transform.items()
    ]
    faults: list[str | None] = [None] * len(pipelines)
    found = find_faults(checks, every=False)
    for (side, _), users, each in zip(checks, by_transform.values(), found, strict=True):
        for (number, _), own in zip(users, each, strict=True):
            if own and faults[number] is None:
                faults[number] = side.describe(own)[0]
    return faults
