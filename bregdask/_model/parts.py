"""Each source column's part in the distance between two rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse import csr_array

from bregdask._kernels.blas import one_blas_thread
from bregdask._model.model import Member
from bregdask._preprocess.transforms.learned import Learned
from bregdask._preprocess.transforms.scalers import Rank, Scaler
from bregdask._preprocess.transforms.supervised import WithinClass

_BY_FEATURE = ("euclidean", "manhattan", "cosine")  # Their vectors have a value for each feature.


@dataclass(frozen=True)
class Parts:
    """A row has some `coordinates` for each column, and its vector is those times any `basis`."""

    coordinates: Callable[[np.ndarray], np.ndarray]
    columns: csr_array  # (coordinate, column), with a 1 where it belongs
    basis: np.ndarray | None  # The rows of one column are orthonormal.
    squared: bool  # or else the distance sums absolute differences

    @classmethod
    def of(cls, member: Member, column: np.ndarray) -> Self | None:
        """`column` is by feature. None if the member's distance is no sum over the columns."""
        transform, measure, basis = member.transform, member.measure.name, None
        if isinstance(transform, Learned | WithinClass):
            if measure != "euclidean":
                return None
            features = [np.flatnonzero(column == each) for each in range(column.max() + 1)]
            maps, bases = zip(*(_alone(transform, own) for own in features), strict=True)
            coordinates, basis = partial(_side_by_side, maps, features), np.vstack(bases)
            column = np.repeat(np.arange(len(bases)), list(map(len, bases)))
        elif isinstance(transform, Scaler | Rank | None) and measure in _BY_FEATURE:
            coordinates = partial(_vectors, transform, member.measure)
        else:
            return None
        marks = csr_array((np.ones(len(column)), (np.arange(len(column)), column)))
        return cls(coordinates, marks, basis, measure != "manhattan")

    def between(self, differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From pairs' differences of coordinates, two arrays of (pair, column).

        The first has the distance, or its square, if the rows differed in that column alone. The
        second has shares that sum to the whole. Under a linear map, columns may add to or cancel
        each other, and each of two gets half of that.
        """
        alone = (differences**2 if self.squared else abs(differences)) @ self.columns
        if self.basis is None:
            return alone, alone
        with one_blas_thread():
            return alone, (differences @ self.basis @ self.basis.T * differences) @ self.columns

    def usual(self, rows: np.ndarray, sample: np.ndarray) -> np.ndarray:
        """The mean of the first of those between each row and a sample. Both are coordinates."""
        if self.squared:
            return ((rows - sample.mean(axis=0)) ** 2 + sample.var(axis=0)) @ self.columns
        means = np.empty(rows.shape)
        for at, (own, others) in enumerate(zip(rows.T, np.sort(sample.T), strict=True)):
            below, sums = np.searchsorted(others, own), np.r_[0, others.cumsum()]
            means[:, at] = own * (2 * below - len(others)) + sums[-1] - 2 * sums[below]
        return means @ self.columns / len(sample)


def _alone(transform: Any, features: np.ndarray) -> tuple[Any, np.ndarray]:
    """The transform of just these features, into as few coordinates as will do, and their basis."""
    names = (field.name for field in fields(transform) if field.name != "kernel")
    own = {name: getattr(transform, name)[features] for name in names}
    basis, matrix = np.linalg.qr(own["matrix"].T)
    added = np.eye(own["effects"].shape[2] if "effects" in own else 0)
    return replace(transform, **own | {"matrix": matrix.T.copy()}), block_diag(basis.T, added)


def _side_by_side(maps: Any, features: list[np.ndarray], x: np.ndarray) -> np.ndarray:
    return np.hstack([each.apply(x[:, own]) for each, own in zip(maps, features, strict=True)])


def _vectors(transform: Any, measure: Any, x: np.ndarray) -> np.ndarray:
    return np.asarray(measure.vectors(transform.apply(x) if transform else x))
