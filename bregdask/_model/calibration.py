"""From the evidence for a class to the probability of every class.

A logistic regression gives the chance that the predicted class is right. The other classes share
the rest, by their votes and their sizes.
"""

from typing import Any

import numpy as np
import scipy

from bregdask._model import conformal
from bregdask._model.target import Fitted
from bregdask._tasks.checkpoints import Arrays

# On the intercept, the three shares, and the four logarithms, whose range is wider.
_RIDGE = np.array([0, 0.05, 0.05, 0.05, 2, 2, 2, 2])
_SHARES = 4
_NUDGE = 1e-6  # by which the predicted class stays ahead
_SUREST = 1 - 1e-9


def fit(judged: Arrays, prior: np.ndarray, own: np.ndarray, accuracy: float) -> dict[str, Any]:
    """`own` has the rows' classes, which are the last of those listed for each.

    The intercept is moved so that the mean confidence is `accuracy`, which may be lower than the
    share of these rows that is right, since they picked the winner.
    """
    x, right, rows = _signs(judged, prior), judged["predicted"] == own, len(own)
    # Half a row more of each outcome keeps the fit finite where every row is right.
    wanted = (right * rows + 0.5) / (rows + 1)

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        z = np.einsum("ij,j->i", x, w)
        slope = np.einsum("ij,i->j", x, scipy.special.expit(z) - wanted) + _RIDGE * w
        return ((np.logaddexp(0, z) - wanted * z).sum() + _RIDGE @ w**2 / 2) / rows, slope / rows

    w = scipy.optimize.minimize(loss, 0 * _RIDGE, jac=True, method="BFGS", tol=1e-8).x
    z, mean = np.einsum("ij,j->i", x, w), (accuracy * rows + 0.5) / (rows + 1)
    w[0] += scipy.optimize.brentq(lambda b: scipy.special.expit(z + b).mean() - mean, -1e3, 1e3)
    wrong = {name: judged[name][~right] for name in ("classes", "near")}
    return {
        "calibration": w[:_SHARES],
        "odds_calibration": w[_SHARES:],
        "prior_weight": _prior_weight(wrong, prior),
    }


def _prior_weight(wrong: Arrays, prior: np.ndarray) -> float:
    """The likeliest, given the true classes of the rows that were predicted wrongly."""

    def loss(log: float) -> float:
        own = _rivals(wrong, prior, np.exp(log))[:, -1]
        return -np.log(own).sum() + (log - np.log(0.1)) ** 2 / 8

    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-9, 5)).x))


def _signs(judged: Arrays, prior: np.ndarray) -> np.ndarray:
    shares = judged["evidence"]
    odds = scipy.special.logit(
        0.01 + 0.98 * np.c_[shares[:, :2].clip(0, 1), prior[judged["classes"][:, 0]]]
    )
    return np.c_[np.ones(len(shares)), shares, odds, conformal.remoteness(judged["novelty"])]


def _rivals(judged: Arrays, prior: np.ndarray, weight: float) -> np.ndarray:
    """The chance of each listed class but the first, given that the first is wrong."""
    near, sizes = judged["near"], prior[judged["classes"]]
    whole = np.maximum(1 - near[:, :1], 0) + weight * (1 - sizes[:, :1])
    return (near[:, 1:] + weight * sizes[:, 1:]) / whole


def probabilities(judged: Arrays, prior: np.ndarray, fitted: Fitted, balanced: bool) -> np.ndarray:
    """Of each row's listed `classes`. The first is the predicted one, and no other overtakes it.

    If `balanced`, that holds for the probabilities divided by the sizes of the classes.
    """
    weights = np.r_[np.asarray(fitted["calibration"]), np.asarray(fitted["odds_calibration"])]
    chance = scipy.special.expit((_signs(judged, prior) * weights).sum(axis=1, keepdims=True))
    rivals = _rivals(judged, prior, float(fitted["prior_weight"]))
    sizes = prior[judged["classes"]] if balanced else np.ones((1, 2))
    odds = (rivals * sizes[:, :1] / sizes[:, 1:]).max(axis=1, keepdims=True) * (1 + _NUDGE)
    chance = np.minimum(np.maximum(chance, odds / (1 + odds)), _SUREST)
    doubt = conformal.distrust(judged["novelty"])[:, None] * (1 - _NUDGE)
    return (1 - doubt) * np.c_[chance, (1 - chance) * rivals] + doubt / len(prior)
