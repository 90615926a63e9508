"""The transforms that read the labels. Both start from standardised features."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.rowwise import project
from bregdask._preprocess.transforms.moments import Moments
from bregdask._preprocess.transforms.scalers import Scaler, Standard
from bregdask._preprocess.transforms.transform import Training

SHRINKAGE = 0.1  # of the within-class covariance, toward the identity


class Relevance(Scaler):
    """Weighs each feature by its correlation ratio with the class."""

    supervised = True

    @classmethod
    def fit(cls, training: Training) -> Self:
        standard = Standard.fit(training)
        between = (_class_means(training.moments, standard) ** 2).sum(axis=0)
        weight = standard.weight * np.sqrt(np.minimum(between, 1))
        return cls(standard.offset, standard.scale, weight)


@dataclass(frozen=True, eq=False)
class WithinClass(Scaler):
    """Whitens the covariance within classes."""

    matrix: Annotated[np.ndarray, "feature transformed", "What it multiplies the row by last"]

    supervised = covariance = True
    widest_default = 1024  # past this, it costs more than the search

    @classmethod
    def fit(cls, training: Training) -> Self:
        standard, (varied, total) = Standard.fit(training), training.moments.correlation()
        means = _class_means(training.moments, standard)[:, varied]
        matrix = np.zeros((len(standard.scale),) * 2)
        with one_blas_thread():
            values, vectors = np.linalg.eigh(total - means.T @ means)
            # The symmetric root, under which each new feature stays close to an old one.
            shrunk = (1 - SHRINKAGE) * np.maximum(values, 0) + SHRINKAGE
            matrix[np.ix_(varied, varied)] = vectors / np.sqrt(shrunk) @ vectors.T
        return cls(standard.offset, standard.scale, standard.weight, matrix)

    def apply(self, x: np.ndarray) -> np.ndarray:
        return project(super().apply(x), self.matrix)


def _class_means(moments: Moments, standard: Standard) -> np.ndarray:
    """M, such that MᵀM is the between-class covariance of the standardised features."""
    assert moments.by_class is not None
    sums, counts = np.hsplit(moments.by_class.to_numpy(), [-1])
    return (sums / counts - moments.shift) / standard.scale * np.sqrt(counts / moments.rows)
