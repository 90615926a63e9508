"""Conformal limits from left-out training rows, and the rows that are too novel for them."""

import numpy as np

from bregdask._results.scores import UNLIKE

_UNKNOWN = 0.999  # the novelty from which the neighbours are taken to say nothing
_MOST_SCORES = 4095
_ROUNDING = 2.0**-32


def kept(scores: np.ndarray) -> np.ndarray:
    """In ascending order: all of them, or among many, evenly spaced ones."""
    count = min(len(scores), _MOST_SCORES)
    ranks = -(-np.arange(1, count + 1) * (len(scores) + 1) // (count + 1))
    return np.sort(scores)[ranks - 1]


def limit(scores: np.ndarray, misses: float) -> float:
    """A new row's score is above it with a chance of at most `misses`. Too few scores give none."""
    allowed = int(misses * (len(scores) + 1) + 1e-9)
    return float(scores[-allowed]) if allowed >= 1 else np.inf


def just_below(distances: np.ndarray) -> np.ndarray:
    """So that a distance which differs from one of these only by rounding is not below it."""
    return distances * (1 - _ROUNDING * np.sign(distances))


def novelties(ascending: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Of rows at these mean distances, given those of the training rows that have one."""
    return np.searchsorted(ascending, just_below(distances)) / np.searchsorted(ascending, np.inf)


def remoteness(novelty: np.ndarray) -> np.ndarray:
    """Novelty on a scale that spreads the farthest rows out, from 0 to about 5."""
    return -np.log(2 - UNLIKE - novelty)


def distrust(novelty: np.ndarray) -> np.ndarray:
    """0 for a row that is like the training rows, rising to 1 for one that is not at all."""
    return np.clip((novelty - UNLIKE) / (_UNKNOWN - UNLIKE), 0, 1)
