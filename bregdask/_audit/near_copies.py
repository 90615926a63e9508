"""Distinct rows that are too close for chance, as rounded or jittered copies are."""

import numpy as np

from bregdask._audit.chance import CHANCE, Chance
from bregdask._audit.probes import USUAL_K, Probes

_NEAR = 0.12  # of the distance to the k-th distinct neighbour
_FEWEST_CONFLICTS = 10
_COMMON = 0.03  # all rows are searched only if this share of the probes has a copy


def near_copies(probes: Probes, chance: Chance, labels: np.ndarray) -> np.ndarray:
    """The pairs, as two rows of numbers. Labels are codes or numbers."""
    distance = probes.distance
    many = (distance[:, USUAL_K - 1] < _NEAR * distance[:, -1]).mean() >= 0.5
    k = distance.shape[1] if many else USUAL_K
    nearest, farthest = distance[:, 0], distance[:, k - 1]
    close = nearest < _NEAR * farthest
    if close.mean() >= _COMMON and not probes.raw.held_sparse:
        close[close] = ~_a_step_apart(probes, close, chance)
    # In m dimensions, chance brings k r^m rows within the share r of the k-th's distance.
    spread = np.log(farthest / distance[:, k // 2 - 1]).mean() / np.log(2)  # 1 / m
    ratio, radius = min(_NEAR, (CHANCE / k) ** spread), _noise_radius(distance[:, :k], close)
    if not radius and (close & (nearest < ratio * farthest)).mean() < _COMMON:
        return np.zeros((2, 0), int)
    found = probes.among(None, k, "all")
    near = found["distance"] < (ratio * found["distance"][:, -1:]).clip(radius)
    rows, ranks = np.nonzero(near & _share_labels(found["neighbor"], near, labels))
    return np.array([rows, found["neighbor"][rows, ranks]])


def _share_labels(neighbor: np.ndarray, near: np.ndarray, labels: np.ndarray) -> bool:
    """Copies do. Rows that only have all their categories in common disagree as others do."""
    rows = np.flatnonzero(near[:, 0] & ~near[:, -1])
    nearest, next_apart = neighbor[rows, 0], neighbor[rows, near[rows].sum(axis=1)]
    gaps = np.abs(labels[np.array([nearest, next_apart])] - labels[rows])
    own, others = gaps if labels.dtype.kind == "f" else gaps > 0
    return bool(np.count_nonzero(own) < _FEWEST_CONFLICTS or own.sum() < others.sum() / 2)


def _a_step_apart(probes: Probes, chosen: np.ndarray, chance: Chance) -> np.ndarray:
    """Among discrete columns, rows that differ in one or two values are no copies."""
    pairs = [probes.chosen[chosen], probes.neighbor[chosen, 0]]
    needed, places = np.unique(pairs, return_inverse=True)
    a, b = probes.raw.take(needed).gather()[places.reshape(2, -1)]
    return ((a != b).sum(axis=1) <= 2) & (a == b).any(axis=1) & chance.explains(a, a == b)


def _noise_radius(distance: np.ndarray, close: np.ndarray) -> float:
    """How far copies lie from each other, if most rows have one and the same noise made them.

    Where rows are crowded, copies are no closer than other rows, so the loneliest show it. By
    chance a row has a neighbour within r and none between r and 2r at most a quarter of the time,
    whatever r, the density and the dimension are.
    """
    lonely = distance[:, -1] >= np.quantile(distance[:, -1], 0.75)
    if not len(lists := distance[lonely & close]):
        return 0
    radii = np.median(lists[:, 0]) * 2 ** (np.arange(25) / 8)
    inner, outer = ((lists < each[:, None, None]).sum(axis=2) for each in (radii, 2 * radii))
    apart = ((inner > 0) & (inner == outer) & (outer < lists.shape[1])).sum(axis=1)
    return radii[apart.argmax()] if apart.max() > lonely.sum() / 2 else 0
