"""Rows that lie on the line between two others of their class, as those that SMOTE makes do."""

import numpy as np

from bregdask._audit.probes import USUAL_K, Probes

_STRAIGHT = 1e-6  # 1 + the cosine of an angle that counts as 180 degrees
_K = 2 * USUAL_K


def interpolated(probes: Probes, labels: np.ndarray) -> np.ndarray:
    """Their numbers. SMOTE makes many such rows in some classes, and none in the largest."""
    made = [np.zeros(0, int)]
    if (x := probes.x) is None:
        return made[0]
    own, found = labels[probes.chosen], _between(x, probes.chosen, probes.neighbor[:, :_K], labels)
    sizes = np.bincount(own)
    shares = np.bincount(own, found)[sizes >= 10] / sizes[sizes >= 10]
    if shares.max(initial=0) < 0.1 or shares.min() > 0.02:
        return made[0]
    for label in np.unique(own[found]):
        rows = np.flatnonzero(labels == label)
        while (
            len(rows) > 2
        ):  # Made rows may hide the ends of a line, which show once they are gone.
            nearest = probes.among(rows, min(_K, len(rows) - 1), f"between-{label}-{len(made)}")
            if not (between := _between(x, rows, rows[nearest["neighbor"]], labels)).any():
                break
            made.append(rows[between])
            rows = rows[~between]
    return np.concatenate(made)


def _between(
    x: np.ndarray, rows: np.ndarray, nearest: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Whether each lies on the line from one of its neighbours of its class to another."""
    found, k = [], nearest.shape[1]
    step = max(1, 2**20 // (k * max(k, x.shape[1])))
    for start in range(0, len(rows), step):
        own, others = rows[start : start + step], nearest[start : start + step]
        gaps = x[others] - x[own, None]
        lengths = np.linalg.norm(gaps, axis=2) + 1e-300
        usable = ((gaps != 0).sum(axis=2) > 2) & (labels[others] == labels[own, None])
        units = gaps / lengths[..., None] * usable[..., None]
        row, a, b = np.nonzero(units @ units.transpose(0, 2, 1) < _STRAIGHT - 1)
        # Whole numbers often lie in line, but then divide it in simple fractions.
        parts = lengths[row, a] / (lengths[row, a] + lengths[row, b]) * np.lcm.reduce(range(1, 13))
        found.append(np.isin(np.arange(len(own)), row[np.abs(parts - parts.round()) > 1e-4]))
    return np.concatenate(found)
