"""The estimators that search under one given measure: a classifier and a transformer."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import signature
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bregdask._api.calling import shares_parameters
from bregdask._data.features import as_features
from bregdask._errors import InputError
from bregdask._kernels.blocks import Matrix
from bregdask._kernels.votes import tally, weights
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure
from bregdask._options import MAX_K, Neighbours, Options, Temperature, TransformName, Vote
from bregdask._preprocess.transforms.transform import Transform, is_supervised
from bregdask._protocols.prepare import prepare
from bregdask._tasks.context import Context
from bregdask.sklearn._conventions import ROWS, Classifier, Estimator, labelled, threads
from bregdask.sklearn._reference import Gallery, GalleryCache, dense


class _Choices(Options):
    k: Neighbours = 1
    preprocessing: TransformName = "none"
    vote: Vote = "uniform"
    temperature: Temperature = 0.07


class _Neighbors(Estimator):
    _reference: Matrix  # after the transform
    _transform: Transform | None = None
    _cache: GalleryCache
    n_samples_fit_: int

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        measure: Any = "euclidean",
        taps: Sequence[float] | None = None,
        preprocessing: str = "none",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.measure = measure
        self.taps = taps
        self.preprocessing = preprocessing
        self.n_jobs = n_jobs

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from a version with fewer parameters gets the defaults of the others."""
        defaults = {key: each.default for key, each in signature(type(self)).parameters.items()}
        super().__setstate__(defaults | state | {"_cache": GalleryCache()})

    @property
    def metric(self) -> str:
        """The measure's name, where libraries look for that of a scikit-learn estimator."""
        return self._measure().name

    def _measure(self) -> Measure:
        return resolve(self.measure, taps=self.taps)

    def _keep(self, reference: Matrix, labels: np.ndarray | None) -> Self:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise InputError(f"n_neighbors is {self.n_neighbors!r}. Give a whole number from 1.")
        measure, name = self._measure(), self.preprocessing
        _Choices.checked({"preprocessing": name})
        transform = None
        with threads(self.n_jobs):
            if name != "none":
                rows = as_features(reference, labels)
                prepared = prepare([measure], rows, None, None, Context(), transform=name)
                transform = prepared.transform
            self._reference = reference if transform is None else transform.apply(dense(reference))
            self._transform, self.n_samples_fit_ = transform, reference.shape[0]
            self._cache = GalleryCache()
            with suppress(InputError):  # Rows that the measure cannot take are refused by a search.
                self._searchable()
        return self

    def _searchable(self) -> Gallery:
        """Made again after unpickling, or if the measure has been set since `fit`."""
        key = self.measure, None if self.taps is None else np.ravel(self.taps).tolist()
        return self._cache.get(
            key, lambda: Gallery(self._reference, self._measure(), self.n_neighbors)
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and positions of the fitted rows nearest to each row of `X`.

        Without `X`, each fitted row is looked up among the others. A similarity s is given as the
        distance 1 − s, or −s under `dot`. Of tied rows, the earliest comes first.
        """
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if type(k) is not int or not 1 <= k <= MAX_K:
            k = _Choices.checked({"k": k}).k
        x = None if X is None else validate_data(self, X, **ROWS, reset=False)
        with threads(self.n_jobs):
            reference = self._searchable()
            rdists, positions = reference.nearest(x, self._transform, k)
        if not return_distance:
            return positions
        return reference.measure.distances(rdists), positions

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


@shares_parameters
class KNeighborsClassifier(Classifier, _Neighbors):
    """A vote among the `n_neighbors` rows that are nearest under `measure`.

    A tied vote goes to the class with the nearest member, where scikit-learn takes the first
    class in sorted order.

    Parameters
    ----------
    n_neighbors
        The number of neighbours.
    {measure}
    {taps}
    preprocessing
        A transform that `fit` fits, and that is applied before the measure: ``"standard"``,
        ``"range"``, ``"rank"`` or, learnt from `y`, ``"relevance"`` or ``"within-class"``.
    vote
        How neighbours are weighed: ``"uniform"``, ``"distance"``, ``"linear"`` or ``"softmax"``.
        ``dot`` allows only the first and the last.
    {temperature}
    n_jobs
        The most threads to use. Default: one for each core. A Dask client takes precedence.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1, measure="cosine").fit([[1, 0], [0, 1]], ["x", "y"])
    >>> model.predict([[9, 2]]).tolist()
    ['x']
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        measure: Any = "euclidean",
        taps: Sequence[float] | None = None,
        preprocessing: str = "none",
        vote: str = "uniform",
        temperature: float = 0.07,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors, measure=measure, taps=taps, preprocessing=preprocessing, n_jobs=n_jobs
        )
        self.vote = vote
        self.temperature = temperature

    def fit(self, X: Any, y: Any) -> Self:
        X, y = labelled(self, X, y)
        _Choices.checked({"vote": self.vote, "temperature": self.temperature})
        self._measure().require(self.vote)
        self._keep(X, y)
        self.classes_, self._codes = np.unique(y, return_inverse=True)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of `X` or, for None, of each fitted row with itself left out."""
        neighbor_labels, distances = self._neighbor_labels(X)
        ks = np.array([self.n_neighbors])
        return self.classes_[
            tally(neighbor_labels, distances, ks, self.vote, self.temperature).winner[:, 0]
        ]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`."""
        neighbor_labels, distances = self._neighbor_labels(X)
        each = weights(distances, self.n_neighbors, self.vote, self.temperature)
        votes = np.zeros((len(neighbor_labels), len(self.classes_)))
        np.add.at(
            votes,
            (np.arange(len(neighbor_labels))[:, None], neighbor_labels[:, : self.n_neighbors]),
            each,
        )
        votes /= each.sum(axis=1, keepdims=True)
        return votes

    def _neighbor_labels(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The neighbours' classes and distances. A linear vote needs one neighbour more."""
        check_is_fitted(self)
        spare = self.n_neighbors < self.n_samples_fit_ - (X is None)
        depth = self.n_neighbors + (self.vote == "linear" and spare)
        distances, positions = self.kneighbors(X, depth)
        return self._codes[positions], distances


@shares_parameters
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Turns rows into a sparse graph of their nearest fitted rows under `measure`.

    The graph suits estimators that take `metric="precomputed"`. As in scikit-learn, a row counts
    as its own neighbour, so `mode="distance"` stores `n_neighbors + 1` entries for each.

    Parameters
    ----------
    n_neighbors
        The number of neighbours.
    {measure}
    {taps}
    mode
        Whether the graph holds each neighbour's ``"distance"``, or ones for ``"connectivity"``.
    preprocessing
        A transform that `fit` fits, and that is applied before the measure: ``"standard"``,
        ``"range"``, ``"rank"`` or, learnt from `y`, ``"relevance"`` or ``"within-class"``.
    n_jobs
        The most threads to use. Default: one for each core. A Dask client takes precedence.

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
        preprocessing: str = "none",
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            n_neighbors, measure=measure, taps=taps, preprocessing=preprocessing, n_jobs=n_jobs
        )
        self.mode = mode

    def fit(self, X: Any, y: Any = None) -> Self:
        """Only a `preprocessing` that reads the labels uses `y`."""
        _Choices.checked({"preprocessing": self.preprocessing})
        if not is_supervised(self.preprocessing):
            self._keep(validate_data(self, X, **ROWS), None)
        elif y is None:
            raise InputError(
                f"preprocessing={self.preprocessing!r} reads the labels, and y is None. Give "
                "fit(X, y), or use 'standard'."
            )
        else:
            self._keep(*labelled(self, X, y))
        self._n_features_out = self.n_samples_fit_
        return self

    def transform(self, X: Any) -> csr_matrix:
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
