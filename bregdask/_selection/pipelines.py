"""A grid's transforms and measures, fitted to the training rows, less those undefined on them."""

from dataclasses import dataclass, replace

import numpy as np

from bregdask._errors import InputError
from bregdask._metrics.measure import Measure, Whitening
from bregdask._preprocess.transforms.transform import Transform
from bregdask._protocols.folds import Fits, View
from bregdask._protocols.prepare import too_narrow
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
    fits = Fits(rows.rows, y, [name for name in dict(pairings) if name != "none"], folds)
    pipelines, left_out = [], {}
    for name, measure in pairings:
        try:
            if reason := too_narrow(measure, rows.rows.width):
                raise InputError(reason)
            whole = fits.whole(name, measure)
            whitening = fits.whitening(whole.transform) if measure.fit else None
            pipelines.append(Pipeline(name, whole, whitening, tuple(fits.folds(name, measure))))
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
