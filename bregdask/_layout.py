"""Vectors as points in a plane: t-SNE of their neighbour graph, with sampled repulsion.

Only the order of each vector's nearest neighbours counts, so the points hold none of its values.
A thousand take a fraction of a second, which every evaluation can afford.
"""

import numpy as np
import scipy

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
    k = min(_NEIGHBOURS, n // 3)
    nearest = _nearest(vectors[order], k)
    weights = (1 / np.arange(2, k + 2)).astype(np.float32)[:, None]
    weights /= 2 * weights.sum()  # Each edge pulls at both ends.

    points = random.normal(scale=1e-2, size=(2, n)).astype(np.float32)
    velocity = np.zeros_like(points)
    for step in range(_EARLY_STEPS + _LATE_STEPS):
        gaps = points[:, None, :] - points.take(nearest, axis=1)
        gaps *= weights / (1 + gaps[0] ** 2 + gaps[1] ** 2)
        pull = gaps.sum(axis=1) - [np.bincount(nearest.ravel(), g.ravel(), n) for g in gaps]
        push = _repulsion(points, points.take(random.permutation(n)[:_REPELLERS], axis=1))
        force = push / _EXAGGERATION - pull if step < _EARLY_STEPS else push - pull
        velocity = _MOMENTUM * velocity + force.astype(np.float32)
        points += velocity
    return points.T[np.argsort(order)]


def _nearest(vectors: np.ndarray, k: int) -> np.ndarray:
    """A row for each rank. Ties go to the lowest number."""
    distances = scipy.spatial.distance.squareform(
        scipy.spatial.distance.pdist(vectors, "sqeuclidean")
    )
    np.fill_diagonal(distances, np.inf)
    rows, others = np.nonzero(distances <= np.partition(distances, k - 1)[:, k - 1, None])
    ranked = others[np.lexsort((distances[rows, others], rows))]
    return ranked[np.searchsorted(rows, np.arange(len(vectors))) + np.arange(k)[:, None]]


def _repulsion(points: np.ndarray, repellers: np.ndarray) -> np.ndarray:
    gaps = points[:, None, :] - repellers[:, :, None]
    closeness = np.einsum("crp,crp->rp", gaps, gaps)
    closeness += 1
    np.reciprocal(closeness, out=closeness)
    scale = points.shape[1] / closeness.sum()
    closeness *= closeness
    return np.einsum("crp,rp->cp", gaps, closeness) * scale
