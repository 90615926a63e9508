"""The loss of a Gaussian process that predicts each row from the others of its neighbourhood.

It is the squared error or, among classes, the log loss of a softmax of the predictions. Arrays have
the neighbourhood first, and then the row.
"""

import numpy as np
import scipy

from bregdask._preprocess.transforms.learned.outputs import Outputs


class Loss:
    """The errors' variance, and the softmax, follow the batches by themselves."""

    def __init__(self, outputs: Outputs) -> None:
        self._outputs, self._variance = outputs, 0.0
        if outputs.marks is not None:
            self._intercepts = np.log(outputs.marks.mean(axis=0))
            self._sharpness, self._moments = 2 / outputs.marks.shape[1] ** 0.5, np.zeros(2)

    def gradients(
        self, rows: np.ndarray, z: np.ndarray, roughness: float, noise: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """With respect to the points `z`, and to the logarithms of the roughness and noise."""
        z, own = z - z[:, :1], np.arange(z.shape[1])
        squares = z @ z.mT
        norms = squares[:, own, own]
        squares *= -2
        squares += norms[:, None] + norms[..., None]
        distances = np.sqrt(np.maximum(squares, 1e-20, out=squares))
        covariance = 1 / (1 + roughness * distances + squares)
        covariance[:, own, own] = 1 + noise
        slopes = self._of_covariance(rows, np.linalg.inv(covariance))
        of_noise = slopes[:, own, own].sum() * noise
        slopes *= covariance**2 * (squares > 1e-12)  # Equal rows stay so.
        of_roughness = -roughness * np.vdot(slopes, distances)
        slopes *= roughness / 2 / distances + 1
        of_z = 4 * (slopes @ z - slopes.sum(axis=2)[..., None] * z)
        return of_z, np.array([of_roughness, of_noise])

    def _of_covariance(self, rows: np.ndarray, inverse: np.ndarray) -> np.ndarray:
        """One inverse gives every row's left-out error (Rasmussen and Williams, section 5.4.2)."""
        solved = inverse @ (y := self._outputs.values[rows])
        precision = inverse.diagonal(axis1=1, axis2=2)[..., None]
        errors = solved / precision
        if (marks := self._outputs.marks) is None:
            variance = np.mean(errors**2) + 1e-12
            self._variance = 0.7 * (self._variance or variance) + 0.3 * variance
            slopes = errors / (self._variance * errors.size)
        else:
            slopes = -self._of_predictions(y - errors, marks[rows])
        cross = inverse @ (slopes / precision) @ solved.mT
        own = np.sum(slopes * errors / precision, axis=2)[:, None]
        return (inverse * own) @ inverse - (cross + cross.mT) / 2

    def _of_predictions(self, predicted: np.ndarray, marks: np.ndarray) -> np.ndarray:
        sharpness = self._sharpness
        chances = scipy.special.softmax(sharpness * predicted + self._intercepts, axis=2)
        slopes = (chances - marks) / marks[..., 0].size
        of_sharpness = np.vdot(slopes, predicted) * sharpness
        self._moments += 0.1 * (np.array([of_sharpness, of_sharpness**2]) - self._moments)
        self._sharpness *= np.exp(-0.05 * self._moments[0] / np.sqrt(self._moments[1] + 1e-12))
        self._intercepts -= slopes.sum(axis=(0, 1))
        return slopes * sharpness
