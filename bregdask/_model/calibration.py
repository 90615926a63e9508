"""How far a prediction can be trusted, going by the neighbours."""

import numpy as np
import scipy

from bregdask._kernels.votes import tally

WIDE_K = 16  # a vote of so many tells a clear case from a close one even where k is 1
_RIDGE = 0.05


def evidence(
    neighbor_labels: np.ndarray, distances: np.ndarray, k: int, vote: str, temperature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's predicted class, and three signs that it is right, as (row, sign).

    They are its share of the vote, its share of a wide linear vote, and how much nearer its nearest
    member is than the nearest row of any other class.
    """
    votes = tally(neighbor_labels, distances, np.array([k]), vote, temperature)
    predicted = votes.winner[:, 0]
    neighbor_labels, distances = (
        each[:, : max(k, WIDE_K) + 1] for each in (neighbor_labels, distances)
    )
    wide = tally(neighbor_labels, distances, np.array([WIDE_K]), "linear", temperature, predicted)
    agrees = neighbor_labels == predicted[:, None]
    own = np.fmin.reduce(np.where(agrees, distances, np.nan), axis=1)
    farthest = np.fmax.reduce(distances, axis=1, keepdims=True)
    other = np.fmin.reduce(np.where(agrees, farthest, distances), axis=1)
    with np.errstate(invalid="ignore"):
        # If every neighbour is at the distance 0, they either all agree or are a toss-up.
        lead = np.where(other == own, agrees.all(axis=1), (other - own) / (abs(other) + abs(own)))
    signs = np.column_stack([votes.winner_share[:, 0], wide.own_share[:, 0], lead])
    return predicted, np.nan_to_num(signs)


def calibrate(signs: np.ndarray, right: np.ndarray, accuracy: float) -> np.ndarray:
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


def confidence(signs: np.ndarray, calibration: np.ndarray) -> np.ndarray:
    return scipy.special.expit(calibration[0] + (signs * calibration[1:]).sum(axis=1))


def mean_distance(distances: np.ndarray, k: int) -> np.ndarray:
    """To the first k neighbours; infinite for a row that has none."""
    found = ~np.isnan(distances[:, :k])
    with np.errstate(invalid="ignore"):
        means = np.where(found, distances[:, :k], 0).cumsum(axis=1)[:, -1] / found.sum(axis=1)
    return np.where(found.any(axis=1), means, np.inf)
