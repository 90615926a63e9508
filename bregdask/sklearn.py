"""scikit-learn estimators over bregdask's exact search, for any of its measures."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bregdask._commands.knn import nearest_neighbors
from bregdask._errors import InputError
from bregdask._kernels.votes import tally
from bregdask._measures.catalogue import resolve

__all__ = ["KNeighborsClassifier", "KNeighborsTransformer"]

_FLOATS = [np.float64, np.float32]


class _Neighbors(BaseEstimator):
    _gallery: np.ndarray
    n_samples_fit_: int

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        measure: Any = "euclidean",
        taps: Sequence[float] | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.measure = measure
        self.taps = taps

    def _keep(self, gallery: np.ndarray) -> Self:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise InputError(f"n_neighbors is {self.n_neighbors!r}. Give a whole number from 1.")
        resolve(self.measure, taps=self.taps)
        self._gallery = gallery
        self.n_samples_fit_ = len(gallery)
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and positions of the fitted rows nearest to each row of `X`.

        Without `X`, each fitted row is looked up among the others. A similarity s is given as the
        distance 1 − s, or −s under `dot`. Of tied rows, the earliest comes first.
        """
        check_is_fitted(self)
        found = nearest_neighbors(
            self._gallery,
            measure=self.measure,
            taps=self.taps,
            k=self.n_neighbors if n_neighbors is None else n_neighbors,
            queries=None if X is None else validate_data(self, X, dtype=_FLOATS, reset=False),
        )
        positions = found["neighbor"].values
        if not return_distance:
            return positions
        distances = resolve(self.measure, taps=self.taps).distances(found["separation"].values)
        # Tied rows may differ in their last bits, and scikit-learn wants each row sorted.
        return np.maximum.accumulate(distances, axis=1), positions

    def kneighbors_graph(
        self,
        X: Any = None,
        n_neighbors: int | None = None,
        mode: Literal["connectivity", "distance"] = "connectivity",
    ) -> csr_matrix:
        """`kneighbors` as a sparse matrix of ones or of distances, with zeros stored."""
        if mode not in ("connectivity", "distance"):
            raise InputError(f"mode is {mode!r}. Give 'connectivity' or 'distance'.")
        distances, positions = self.kneighbors(X, n_neighbors)
        values = distances.ravel() if mode == "distance" else np.ones(positions.size)
        starts = np.arange(0, positions.size + 1, positions.shape[1])
        shape = (len(positions), self.n_samples_fit_)
        return csr_matrix((values, positions.ravel(), starts), shape)


class KNeighborsClassifier(ClassifierMixin, _Neighbors):
    """A vote among the `n_neighbors` rows that are nearest under `measure`.

    A tied vote goes to the class with the nearest member, where scikit-learn takes the first
    class in sorted order.

    Parameters
    ----------
    n_neighbors
        The number of neighbours.
    measure
        A name such as ``"angle-entropy"``, or the `angle`, `tangent` or `divergence` of a `Cost`.
    taps
        The filter of the ``filtered-variation`` cost. Default: (-1, 2, -1).

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1, measure="cosine").fit([[1, 0], [0, 1]], ["x", "y"])
    >>> model.predict([[9, 2]]).tolist()
    ['x']
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(y)
        self.classes_, self._codes = np.unique(y, return_inverse=True)
        return self._keep(X)

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of `X` or, for None, of each fitted row with itself left out."""
        ballots = self._ballots(X)
        votes = tally(ballots, np.zeros(ballots.shape), np.array([self.n_neighbors]), "uniform", 1)
        return self.classes_[votes.winner[:, 0]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`."""
        ballots = self._ballots(X)
        votes = np.zeros((len(ballots), len(self.classes_)))
        np.add.at(votes, (np.arange(len(ballots))[:, None], ballots), 1)
        return votes / ballots.shape[1]

    def _ballots(self, X: Any) -> np.ndarray:
        positions = self.kneighbors(X, return_distance=False)
        return self._codes[positions]


class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Turns rows into a sparse graph of their nearest fitted rows under `measure`.

    The graph suits estimators that take `metric="precomputed"`. As in scikit-learn, a row counts
    as its own neighbour, so `mode="distance"` stores `n_neighbors + 1` entries for each.

    Parameters
    ----------
    n_neighbors
        The number of neighbours.
    measure
        A name such as ``"angle-entropy"``, or the `angle`, `tangent` or `divergence` of a `Cost`.
    taps
        The filter of the ``filtered-variation`` cost. Default: (-1, 2, -1).
    mode
        Whether the graph holds each neighbour's ``"distance"``, or ones for ``"connectivity"``.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsTransformer
    >>> KNeighborsTransformer(1).fit_transform([[0], [1], [5]]).toarray()
    array([[0., 1., 0.],
           [1., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        measure: Any = "euclidean",
        taps: Sequence[float] | None = None,
        mode: Literal["connectivity", "distance"] = "distance",
    ) -> None:
        super().__init__(n_neighbors, measure=measure, taps=taps)
        self.mode = mode

    def fit(self, X: Any, y: Any = None) -> Self:
        self._keep(validate_data(self, X, dtype=_FLOATS))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> csr_matrix:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
