"""Vectors as points in a plane: t-SNE of their neighbour graph, with sampled repulsion.

Only the order of each vector's nearest neighbours counts, so the points hold none of its values.
A thousand take a fraction of a second, which every evaluation can afford.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

_NEIGHBOURS, _REPELLERS = 12, 48
_EARLY_STEPS, _LATE_STEPS = 100, 150
_EXAGGERATION, _MOMENTUM = 12, 0.8


def layout(vectors: np.ndarray) -> np.ndarray:
    """Two coordinates for each vector. All are 0 if there are too few, or all are alike."""
    n, random = len(vectors), np.random.default_rng(0)
    if n < 4 or (vectors == vectors[0]).all():
        return np.zeros((n, 2), np.float32)
    # Shuffled, so that ties among copies do not follow the order of the rows.
    order = random.permutation(n)
    distances = squareform(pdist(vectors[order], "sqeuclidean"))
    np.fill_diagonal(distances, np.inf)
    k = min(_NEIGHBOURS, n // 3)
    nearest = distances.argsort(axis=1, kind="stable")[:, :k]
    weights = (1 / np.arange(2, k + 2)).astype(np.float32)
    weights /= 2 * weights.sum()  # Each edge pulls at both ends.

    points = random.normal(scale=1e-2, size=(2, n)).astype(np.float32)
    velocity = np.zeros_like(points)
    for step in range(_EARLY_STEPS + _LATE_STEPS):
        gaps = points[:, :, None] - points[:, nearest]
        gaps *= weights / (1 + gaps[0] ** 2 + gaps[1] ** 2)
        pull = gaps.sum(axis=2) - [np.bincount(nearest.ravel(), g.ravel(), n) for g in gaps]
        gaps = points[:, None, :] - points[:, random.permutation(n)[:_REPELLERS], None]
        closeness = 1 / (1 + gaps[0] ** 2 + gaps[1] ** 2)
        push = (gaps * closeness**2).sum(axis=1) * n / closeness.sum()
        force = push / _EXAGGERATION - pull if step < _EARLY_STEPS else push - pull
        velocity = _MOMENTUM * velocity + force.astype(np.float32)
        points += velocity
    return points.T[np.argsort(order)]
