"""Conformal intervals around predicted numbers, scaled by the error that each row suggests."""

from typing import Any

import numpy as np
import scipy

from bregdask._model import conformal
from bregdask._model.target import Fitted
from bregdask._tasks.checkpoints import Arrays

# Weights of a constant, two spreads and the prediction's size; the power of their sum, and that of
# remoteness. None may narrow an interval.
_BOUNDS = [(0.02, None), (0, None), (0, None), (0, None), (0.5, 1.5), (0, 1)]
_START = np.array([0.4, 0.2, 0.3, 0.1, 1, 0.05])
_PULL = 2  # towards the start, which matters only among few rows


def fit(judged: Arrays, truth: np.ndarray) -> dict[str, Any]:
    """The scale under which the left-out errors are likeliest, as if they were Laplace's."""
    errors, signs = np.abs(judged["predicted"] - truth), _signs(judged)
    unit, means = errors.mean() or truth.std() * 1e-12, signs.mean(axis=0)
    means = np.where(means > 0, means, np.inf)
    x, own, far = signs / means, errors / unit, conformal.remoteness(judged["novelty"])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        linear, gap = np.einsum("ij,j->i", x, w[:-2]), _PULL * (w - _START) / len(x)
        log_scale = w[-2] * (log := np.log(linear)) + w[-1] * far
        slack = 1 - (ratio := own * np.exp(-log_scale))
        of_weights = np.einsum("ij,i->j", x, slack * w[-2] / linear)
        slope = np.r_[of_weights, (slack * log).sum(), (slack * far).sum()] / len(x)
        return (ratio + log_scale).mean() + gap @ (w - _START) / 2, slope + gap

    w = scipy.optimize.minimize(loss, _START, jac=True, bounds=_BOUNDS, tol=1e-13).x
    weights = np.r_[w[:-2] / means, w[-2:]]
    return {
        "calibration": weights,
        "conformal_score": conformal.kept(errors / _scale(judged, weights)),
        "target_spread": np.diff(np.quantile(truth, [0.01, 0.99]))[0] / 2 or truth.std(),
        "target_floor": 0.0 if truth.min() >= 0 else -np.inf,
    }


def _signs(judged: Arrays) -> np.ndarray:
    predicted = judged["predicted"]
    return np.c_[np.ones(len(predicted)), judged["evidence"], np.abs(predicted)]


def _scale(judged: Arrays, weights: np.ndarray) -> np.ndarray:
    far = conformal.remoteness(judged["novelty"])
    return (_signs(judged) * weights[:-2]).sum(axis=1) ** weights[-2] * np.exp(weights[-1] * far)


def ends(judged: Arrays, fitted: Fitted, coverage: float) -> tuple[np.ndarray, np.ndarray]:
    """A row that is unlike the training rows gets an interval as wide as their values."""
    limit = conformal.limit(np.asarray(fitted["conformal_score"]), 1 - coverage)
    half = limit * _scale(judged, np.asarray(fitted["calibration"]))
    half = np.maximum(half, conformal.distrust(judged["novelty"]) * float(fitted["target_spread"]))
    predicted = judged["predicted"]
    return np.maximum(predicted - half, float(fitted["target_floor"])), predicted + half
