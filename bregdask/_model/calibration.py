"""The chance that a prediction is right, from some signs of it."""

import numpy as np
import scipy

_RIDGE = 0.05


def fit(signs: np.ndarray, right: np.ndarray, accuracy: float) -> np.ndarray:
    """The logistic regression of being right on the signs: an intercept, and a weight for each.

    The intercept is moved so that the mean confidence is `accuracy`, which may be lower than the
    share of these rows that is right, since they picked the winner.
    """
    x, rows = np.column_stack([np.ones(len(signs)), signs]), len(signs)
    # Half a row more of each outcome keeps the fit finite where every row is right.
    wanted, ridge = (right * rows + 0.5) / (rows + 1), _RIDGE * np.diag([0.0, 1, 1, 1])

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        z = np.einsum("ij,j->i", x, w)
        slope = np.einsum("ij,i->j", x, scipy.special.expit(z) - wanted) + ridge @ w
        return ((np.logaddexp(0, z) - wanted * z).sum() + w @ ridge @ w / 2) / rows, slope / rows

    w = scipy.optimize.minimize(loss, np.zeros(4), jac=True, method="BFGS", tol=1e-8).x
    z, mean = np.einsum("ij,j->i", x, w), (accuracy * rows + 0.5) / (rows + 1)
    w[0] += scipy.optimize.brentq(lambda b: scipy.special.expit(z + b).mean() - mean, -1e3, 1e3)
    return w


def chance(signs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return scipy.special.expit(weights[0] + (signs * weights[1:]).sum(axis=1))
