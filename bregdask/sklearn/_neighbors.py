"""The estimators that search under one given measure: to classify, predict or transform."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.sparse import csr_matrix, issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from bregdask._api.parameters import documented
from bregdask._api.tune import tune
from bregdask._data.features import as_features
from bregdask._errors import InputError
from bregdask._kernels.blocks import Matrix
from bregdask._metrics.catalogue import resolve
from bregdask._metrics.measure import Measure
from bregdask._model.classes import Classes
from bregdask._model.heads import Uniform, head_named
from bregdask._model.model import Member, Model, Work
from bregdask._model.numbers import Numbers
from bregdask._model.target import Target, Votes
from bregdask._options import (
    MAX_K,
    Neighbours,
    Options,
    Recall,
    Seed,
    StrategyName,
    Temperature,
    TransformName,
    Vote,
)
from bregdask._preprocess.transforms.transform import Transform, is_supervised
from bregdask._protocols.neighbors import require_rows
from bregdask._protocols.prepare import prepare
from bregdask._runtime.timekeeper import watched
from bregdask._tasks.checkpoints import Arrays
from bregdask._tasks.context import Context
from bregdask._tasks.rows import LabelledRows, Rows
from bregdask.sklearn._conventions import ROWS, Classifier, Estimator, labelled, new_rows, threads
from bregdask.sklearn._fitted import ModelCache, require_defined


class _Choices(Options):
    k: Neighbours = 1
    preprocessing: TransformName = "none"
    vote: Vote = "uniform"
    temperature: Temperature = 0.07
    strategy: StrategyName = "auto"
    recall: Recall = 1
    seed: Seed = 0
    balanced: bool = False


def _checked_k(k: Any) -> int:
    return k if type(k) is int and 1 <= k <= MAX_K else _Choices.checked({"k": k}).k


@dataclass(eq=False, repr=False)
class _Neighbors(Estimator):
    n_neighbors: int = 5
    _: KW_ONLY
    measure: Any = "euclidean"
    taps: Sequence[float] | None = None
    preprocessing: str = "none"
    strategy: str = "auto"
    recall: float = 1
    seed: int = 0
    n_jobs: int | None = None

    @property
    def metric(self) -> str:
        """The measure's name, where libraries look for that of a scikit-learn estimator."""
        return self._measure().name

    def _measure(self) -> Measure:
        return resolve(self.measure, taps=self.taps)

    def _how(self) -> dict[str, Any]:
        return {"strategy": self.strategy, "recall": self.recall, "seed": self.seed}

    def _keep(self, rows: Matrix, labels: np.ndarray | None, target: Any = None) -> Self:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise InputError(f"n_neighbors is {self.n_neighbors!r}. Give a whole number from 1.")
        measure, name, transform = self._measure(), self.preprocessing, None
        _Choices.checked({"preprocessing": name} | self._how())
        with threads(self.n_jobs):
            if name != "none":
                numbers = isinstance(target, Numbers)
                features = (
                    as_features(rows, target=labels) if numbers else as_features(rows, labels)
                )
                transform = prepare(
                    [measure], features, None, None, Context(), transform=name
                ).transform
            self._rows: Matrix = rows
            self._target: Any = target
            self._transform: Transform | None = transform
            self._cache: ModelCache[Model] = ModelCache()
            self.n_samples_fit_: int = rows.shape[0]
            with suppress(InputError):  # Rows that the measure cannot take are refused by a search.
                self._model()
        return self

    def _model(self) -> Model:
        """Made again after unpickling, or if a parameter of the index has been set since `fit`."""
        key = (
            self.measure,
            None if self.taps is None else np.ravel(self.taps).tolist(),
            self.strategy,
        )
        return self._cache.get(key, self._indexed)

    def _indexed(self) -> Model:
        context, features = Context(strategy=self.strategy), as_features(self._rows)
        prepared = prepare(
            [self._measure()], features, None, None, context, transform=self._transform or "none"
        )
        member = Member(self._transform, prepared.measures[0], Uniform(self.n_neighbors))
        index = member.index(prepared.labelled_rows()[0])
        index.hold(self.n_neighbors, context)
        return Model([member], [index], self._target)

    @contextmanager
    def _asked(self, X: Any, k: int) -> Iterator[tuple[Model, LabelledRows | None, Context]]:
        """The model, the checked rows and the context of one call."""
        x = None if X is None else new_rows(self, X)
        with threads(self.n_jobs), watched(**self._how()) as context:
            model = self._model()
            queries = None if x is None else LabelledRows.of(Rows.of(x), queries=True)
            if x is not None:
                require_defined(model.members[0], x)
            require_rows(k, self.n_samples_fit_, leave_one_out=x is None)
            yield model, queries, context

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and positions of the fitted rows nearest to each row of `X`.

        Without `X`, each fitted row is looked up among the others. A similarity s is given as the
        distance 1 − s, or −s under `dot`. Of tied rows, the earliest comes first.
        """
        check_is_fitted(self)
        k = _checked_k(self.n_neighbors if n_neighbors is None else n_neighbors)
        with self._asked(X, k) as (model, queries, context):
            found = model.nearest(queries, k, context).compute()
        positions = found["neighbor"].astype(np.int64)
        if not return_distance:
            return positions
        return model.members[0].measure.distances(found["rdist"]), positions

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


@dataclass(eq=False, repr=False)
class _Voting(_Neighbors):
    _: KW_ONLY
    vote: str = "uniform"
    temperature: float = 0.07

    def _check_vote(self, **others: Any) -> None:
        _Choices.checked({"vote": self.vote, "temperature": self.temperature} | others)
        head_named(self.vote, self.n_neighbors, self.temperature, self._measure())

    def _vote(self, X: Any, work: Work) -> Arrays:
        check_is_fitted(self)
        if X is None and is_supervised(self.preprocessing):
            raise InputError(
                f"preprocessing={self.preprocessing!r} was fitted on every row's label, so leaving "
                "one out would flatter it. Use cross_val_predict, or bregdask.evaluate."
            )
        head = head_named(self.vote, _checked_k(self.n_neighbors), self.temperature)
        with self._asked(X, head.k) as (model, queries, context):
            model = replace(model, members=[replace(model.members[0], head=head)])
            return model.vote(queries, work, context)[0]

    def _as_model(self) -> xr.Dataset:
        """For `bregdask.save`: what `tune` makes of these settings, which it calibrates."""
        check_is_fitted(self)
        rows, target = self._rows, self._target
        names, every = getattr(self, "feature_names_in_", None), range(1, rows.shape[1] + 1)
        how: dict[str, Any] = {"target": target.values}
        if target.has_classes:
            how = {"labels": target.names[target.values]}
        if not issparse(rows):  # No column is to be set aside.
            rows = rows if names is None else pd.DataFrame(rows, columns=names, copy=False)
            how["numeric"] = list(every if names is None else names)
        with threads(self.n_jobs):
            return tune(
                as_features(rows, **how, exact_labels=True),
                measures=self.measure,
                transforms=self.preprocessing,
                votes=self.vote,
                k=self.n_neighbors,
                score=target.score,
                copies="count",
                temperature=self.temperature,
                taps=self.taps,
                **self._how(),
            )


def _only(method: Callable[..., np.ndarray], target: Target, votes: Votes) -> Arrays:
    return {"answer": method(target, votes)}


@documented
@dataclass(eq=False, repr=False)
class KNeighborsClassifier(Classifier, _Voting):
    """A vote among the `n_neighbors` rows that are nearest under `measure`.

    All the rows that tie with the last neighbour share its place, and a tied vote goes to the class
    with the nearest member. In scikit-learn, the order of the rows and of the classes decides.

    Parameters
    ----------
    vote
        How neighbours are weighed: ``"uniform"``, ``"distance"``, ``"linear"``, ``"softmax"`` or
        ``"kriging"``. ``dot`` allows only ``"uniform"`` and ``"softmax"``.
    balanced
        Whether `predict` weighs each neighbour by one over the size of its class.
        `predict_proba` stays as it is.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsClassifier
    >>> model = KNeighborsClassifier(1, measure="cosine").fit([[1, 0], [0, 1]], ["x", "y"])
    >>> model.predict([[9, 2]]).tolist()
    ['x']
    """

    _: KW_ONLY
    balanced: bool = False

    def fit(self, X: Any, y: Any) -> Self:
        X, y = labelled(self, X, y)
        self._check_vote(balanced=self.balanced)
        classes, codes = np.unique(y, return_inverse=True)
        self._keep(X, y, Classes.of(classes, codes, "balanced-" * bool(self.balanced) + "accuracy"))
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of `X` or, for None, of each fitted row with itself left out."""
        codes = self._vote(X, partial(_only, Classes.predict))["answer"]
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the vote, in the order of `classes_`."""
        return self._vote(X, partial(_only, Classes.shares))["answer"]


@documented
@dataclass(eq=False, repr=False)
class KNeighborsRegressor(RegressorMixin, _Voting):
    """The weighted mean of the `n_neighbors` rows that are nearest under `measure`.

    All the rows that tie with the last neighbour share its place. In scikit-learn, the order of the
    rows decides. The target is one number for each row.

    Parameters
    ----------
    vote
        How neighbours are weighed: ``"uniform"``, ``"distance"``, ``"linear"``, ``"softmax"`` or
        ``"kriging"``. ``dot`` allows only ``"uniform"`` and ``"softmax"``.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsRegressor
    >>> KNeighborsRegressor(2).fit([[0], [1], [5]], [10, 20, 90]).predict([[0.4]]).tolist()
    [15.0]
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = labelled(self, X, y)
        self._check_vote()
        return self._keep(X, y, Numbers(y))

    def predict(self, X: Any) -> np.ndarray:
        """The number for each row of `X` or, for None, for each fitted row with itself left out."""
        return self._vote(X, partial(_only, Numbers.predict))["answer"]


@documented
@dataclass(eq=False, repr=False)
class KNeighborsTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Neighbors):
    """Turns rows into a sparse graph of their nearest fitted rows under `measure`.

    The graph suits estimators that take `metric="precomputed"`. As in scikit-learn, a row counts
    as its own neighbour, so `mode="distance"` stores `n_neighbors + 1` entries for each.

    Parameters
    ----------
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

    _: KW_ONLY
    mode: Literal["connectivity", "distance"] = "distance"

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
