"""Distinct rows that are too close for chance, as rounded or jittered copies are."""

import numpy as np

from bregdask._audit.chance import CHANCE, Chance
from bregdask._audit.probes import USUAL_K, Probes

_NEAR = 0.12  # of the distance to the k-th distinct neighbour
_COMMON = 0.03  # all rows are searched only if this share of the probes has a copy


def near_copies(probes: Probes, chance: Chance) -> np.ndarray:
    """The pairs, as two rows of numbers."""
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
    rows, ranks = np.nonzero(found["distance"] < (ratio * found["distance"][:, -1:]).clip(radius))
    return np.array([rows, found["neighbor"][rows, ranks]])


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
