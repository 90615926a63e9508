"""Fitting transforms and whitenings on Dask, from chunks whose size no cluster changes."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bregdask._errors import InputError
from bregdask._metrics.measure import Whitening
from bregdask._preprocess.transforms.moments import MAX_FEATURES, Moments
from bregdask._preprocess.transforms.transform import Training, Transform
from bregdask._registry import TRANSFORMS
from bregdask._tasks.graphs import compute, reduce_in_order, task
from bregdask._tasks.hashes import content_order, row_hashes
from bregdask._tasks.rows import Rows, read

_MOST_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS, _MOST_SAMPLED_VALUES = 2**16, 256, 2**22
Request = tuple[Sequence[str], np.ndarray]  # some transforms, and a mask of the rows to fit them on
_STRATA, _FEWEST_IN_STRATUM = 10, 10


def strata_of(y: np.ndarray) -> np.ndarray:
    """Class codes as they are, and for numbers, the codes of up to ten slices of equal size."""
    if y.dtype.kind != "f":
        return y
    slices = int(np.clip(len(y) // _FEWEST_IN_STRATUM, 2, _STRATA))
    edges = np.quantile(y, np.arange(1, slices) / slices, method="lower")
    # A value that reaches over several edges lies between them, and so gets a slice of its own.
    places = (np.searchsorted(edges, y) + np.searchsorted(edges, y, "right")) // 2
    places = places if places.min() < places.max() else y > y.min()
    return np.unique(places, return_inverse=True)[1].astype(np.int32)


def fit_transforms(
    rows: Rows, y: np.ndarray, requests: Sequence[Request]
) -> list[dict[str, Transform]]:
    """Each request's transforms by name. One pass over the rows serves them all."""
    kinds = [{name: TRANSFORMS.load(name) for name in names} for names, _ in requests]
    every, masks = [kind for each in kinds for kind in each.values()], [m for _, m in requests]
    classes = strata_of(y) if any(kind.supervised for kind in every) else None
    moments = _moments(rows, classes, masks, any(kind.covariance for kind in every))
    most = np.clip(_MOST_SAMPLED_VALUES // rows.width, _FEWEST_SAMPLED_ROWS, _MOST_SAMPLED_ROWS)
    fits, order = [], np.arange(len(rows))
    if len(rows) > most and (sampled := [kind for kind in every if kind.sampled]):
        seen = strata_of(y) * any(kind.supervised for kind in sampled)
        order = content_order(row_hashes(rows), seen)
    for number, (own, mask) in enumerate(zip(kinds, masks, strict=True)):
        chosen, x = np.zeros(0, int), np.zeros((0, rows.width))
        if any(kind.sampled for kind in own.values()):
            chosen = np.sort(order[mask[order]][:most])
            x = rows.take(chosen).source(range(len(chosen)))
        training = task("training", partial(_training, number, y[chosen]), moments, x)
        fits.append({name: task("fit", kind.fit, training) for name, kind in own.items()})
    return compute(fits)[0]


def fit_transform(name: str, rows: Rows, y: np.ndarray) -> Transform:
    return fit_transforms(rows, y, [([name], np.ones(len(rows), bool))])[0][name]


def fit_whitening(rows: Rows) -> Whitening:
    return compute(_moments(rows, None, [np.ones(len(rows), bool)], True))[0][0].whitening()


def _training(number: int, y: np.ndarray, moments: list[Moments], source: Any) -> Training:
    return Training(moments[number], np.asarray(read(source), np.float64), y)


def _moments(
    rows: Rows, classes: np.ndarray | None, masks: list[np.ndarray], covariance: bool
) -> Any:
    """A task for the moments of the rows that each mask picks."""
    if covariance and rows.width > MAX_FEATURES:
        raise InputError(
            f"There are {rows.width:,} features, and whitening takes up to {MAX_FEATURES:,}. "
            "Reduce them first, or use another measure or transform."
        )
    parts = []
    for chunk in rows.chunks():
        part = slice(chunk.start, chunk.stop)
        own = None if classes is None else classes[part]
        work = partial(_of_chunk, own, [mask[part] for mask in masks], covariance)
        parts.append(task("moments", work, rows.source(chunk)))
    return reduce_in_order("pool-moments", _pooled, parts)


def _of_chunk(
    classes: np.ndarray | None, masks: list[np.ndarray], covariance: bool, source: Any
) -> list[Moments | None]:
    x = np.asarray(read(source), order="C")
    return [
        Moments.of(x[mask], None if classes is None else classes[mask], covariance)
        if mask.any()
        else None
        for mask in masks
    ]


def _pooled(first: list[Any], second: list[Any]) -> list[Any]:
    return [a.plus(b) if a and b else a or b for a, b in zip(first, second, strict=True)]
