"""An additive model: a curve of any shape for each feature, whose sum scores the target.

Each curve is a random walk under the prior, with a size for each column that the evidence picks.
"""

import numpy as np
import scipy

from bregdask._preprocess.transforms.learned.curves import Curves
from bregdask._preprocess.transforms.learned.outputs import Outputs

_MOST_VALUES = 2**23  # of the design matrix
_RIDGES = 1e-3, 1e6


def additive_model(curves: Curves, outputs: Outputs) -> np.ndarray:
    """The rises as (feature, piece, score). Among classes the scores span the logits."""
    feature = np.nonzero(curves.used)[0]
    if not len(feature) or not outputs.values.any():
        return np.zeros((*curves.used.shape, 1))
    rows, steps = slice(_MOST_VALUES // len(feature)), np.bincount(feature)[feature] ** -0.5
    x = curves.ramps(rows)
    x -= x.mean(axis=0)
    x *= steps
    gram = x.T @ x
    w, ridge, noise = _least_squares(x, gram, outputs.values[rows], curves.column[feature])
    if outputs.marks is not None:
        w = _logistic(x, gram, outputs.marks[rows], ridge, noise)
        w = w @ np.linalg.eigh(w.T @ gram @ w)[1][:, 1:]  # The logits sum to 0.
    rises = np.zeros((*curves.used.shape, w.shape[1]))
    rises[curves.used] = w * steps[:, None] / (np.sqrt(np.sum(w * (gram @ w)) / len(x)) or 1)
    return rises


def _least_squares(
    x: np.ndarray, gram: np.ndarray, y: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """The weights, their ridges and the noise, by MacKay's updates: of one ridge, then of many."""
    values, vectors = np.linalg.eigh(gram)
    products, common, outputs = x.T @ y, 10.0, y.shape[1]
    turned, squares = vectors.T @ products, np.vdot(y, y)
    for _ in range(8):
        w, fitted = turned / (values + common)[:, None], np.sum(values / (values + common))
        left = squares - np.vdot(w, turned) - common * np.vdot(w, w)
        noise = max(left / outputs / max(len(x) - fitted, 1), 1e-6)
        common = np.clip(noise * fitted * outputs / (np.vdot(w, w) + 1e-300), *_RIDGES)
    ridge, inverse = np.full(len(gram), common), vectors / (values + common) @ vectors.T
    for _ in range(2):  # One more weight of the common size keeps a column near the others.
        sizes = np.bincount(column, np.mean((inverse @ products) ** 2, axis=1)) + noise / common
        fitted = np.bincount(column, 1 - ridge * inverse.diagonal()) + 1
        ridge = np.clip(noise * fitted / sizes, *_RIDGES)[column]
        inverse = np.linalg.inv(gram + np.diag(ridge))
    return inverse @ products, ridge, noise


def _logistic(
    x: np.ndarray, gram: np.ndarray, marks: np.ndarray, ridge: np.ndarray, noise: float
) -> np.ndarray:
    """With the ridges of least squares, in the units of a logit, and its Hessian as a guide."""
    classes, prior = marks.shape[1], (marks.sum(axis=0) + 1e-3) / len(marks)
    curvature = noise * np.mean(prior * (1 - prior))
    ridge = ridge * curvature * classes / (classes - 1)
    guide = np.linalg.inv(np.linalg.cholesky(gram * curvature + np.diag(ridge))).T
    unit = (len(x) * curvature) ** -0.5  # of the intercepts

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        w, intercepts = guide @ flat[classes:].reshape(-1, classes), flat[:classes] * unit
        logs = scipy.special.log_softmax(x @ w + intercepts + np.log(prior), axis=1)
        errors, pulls = np.exp(logs) - marks, ridge[:, None] * w
        slopes = np.r_[errors.sum(axis=0) * unit, (guide.T @ (x.T @ errors + pulls)).ravel()]
        return np.vdot(w, pulls) / 2 - np.vdot(logs, marks), slopes

    start, options = np.zeros((len(gram) + 1) * classes), {"maxiter": 30}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return guide @ found.x[classes:].reshape(-1, classes)
