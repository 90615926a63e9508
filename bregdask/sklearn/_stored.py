"""Estimators that predict as a result of `tune` does, and `load`, which makes one of a store."""

from dataclasses import dataclass
from os import fspath
from typing import Any, NoReturn, Self

import numpy as np
import xarray as xr
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from bregdask._api.parameters import Location, documented
from bregdask._errors import InputError
from bregdask._model.held import HeldModel
from bregdask._options import Coverage, Options
from bregdask._results.labels import matched
from bregdask._results.lookup import opened, plain
from bregdask._results.scores import COVERAGE
from bregdask._runtime.faults import explained
from bregdask._store.integrity import open_pinned
from bregdask._store.schema import INDEX
from bregdask._store.series import latest_sound
from bregdask._store.sparse_array import SparseArray, sparse_rows
from bregdask._tasks.context import Context
from bregdask.sklearn._conventions import Classifier, Estimator, threads
from bregdask.sklearn._fitted import ModelCache


class _Interval(Options):
    coverage: Coverage


class OfModel(Estimator):
    """Once it is fitted, it has a `model_`."""

    n_jobs: int | None

    def _keep(self, model: xr.Dataset) -> Self:
        self.model_, self._cache = model, ModelCache[HeldModel]()
        self.estimate_ = float(model["estimate"])
        self.estimate_interval_ = float(model["estimate_low"]), float(model["estimate_high"])
        with threads(self.n_jobs):
            self._held()
        return self

    def _how(self) -> dict[str, Any]:
        return {}

    def _rows(self, X: Any) -> Any:
        return X

    def _held(self) -> HeldModel:
        """Made again after unpickling. The stored index would only be slower."""

        def make() -> HeldModel:
            model = HeldModel(self.model_.drop_vars(INDEX, errors="ignore"))
            return model.held(Context(**self._how()))

        return self._cache.get(self._how().get("strategy"), make)

    def _predictions(self, X: Any, coverage: float = COVERAGE) -> dict[str, Any]:
        if "model_" not in vars(self):
            check_is_fitted(self, "model_")
        with threads(self.n_jobs):
            return self._held().predictions(self._rows(X), Context(**self._how()), coverage)

    def _as_model(self) -> xr.Dataset:
        """For `bregdask.save`."""
        check_is_fitted(self, "model_")
        return self.model_


class ClassifierOfModel(Classifier, OfModel):
    classes_: np.ndarray

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of `X`, as `bregdask.predict` gives it with `model_`."""
        found = self._predictions(X)
        predicted = found["predicted"]
        same = predicted.dtype == self.classes_.dtype
        return predicted if same else self.classes_[matched(predicted, found["class"])[0]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's calibrated probability, in the order of `classes_`."""
        if "probability" in (found := self._predictions(X)):
            return found["probability"]
        # The classes that a row does not list share the rest by their sizes.
        listed, chances = found["top_class"], found["top_probability"]
        every = np.tile(1.0 * self.model_["class_size"].values, (len(listed), 1))
        np.put_along_axis(every, listed, 0, axis=1)
        every *= (np.maximum(1 - chances.sum(axis=1), 1e-300) / every.sum(axis=1))[:, None]
        np.put_along_axis(every, listed, chances, axis=1)
        return every


class RegressorOfModel(RegressorMixin, OfModel):
    def predict(self, X: Any) -> np.ndarray:
        """The number for each row of `X`, as `bregdask.predict` gives it with `model_`."""
        return self._predictions(X)["predicted"]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The low and the high end of each row's conformal interval, as two columns."""
        found = self._predictions(X, _Interval.checked({"coverage": coverage}).coverage)
        return np.column_stack([found["low"], found["high"]])


@dataclass(eq=False, repr=False)
class _Loaded(OfModel):
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise InputError(
            "A loaded model is fitted already. To give it more rows, call bregdask.update on its "
            "model_. To use it where fit is called, wrap it in scikit-learn's FrozenEstimator."
        )

    def __sklearn_clone__(self) -> Self:
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class LoadedClassifier(ClassifierOfModel, _Loaded):
    """A stored model of classes."""


class LoadedRegressor(RegressorOfModel, _Loaded):
    """A stored model of a number."""


@documented
def load(
    path: Location | xr.Dataset, *, n_jobs: int | None = None
) -> LoadedClassifier | LoadedRegressor:
    """A stored model as a fitted estimator, which this process holds and threads may share.

    It takes the rows that `bregdask.predict` takes, such as a data frame or a dictionary for one
    row, and gives the same answers. `bregdask.save` stores it again.

    Parameters
    ----------
    path
        The store of `tune` or `update`, or the folder of a scheduled job's models, of which the
        latest is taken. A result in memory will do too.

    Returns
    -------
    A classifier with `predict`, `predict_proba` and `classes_`, or a regressor with `predict` and
    `predict_interval`. Both have `score`, `estimate_` and the whole model in `model_`.

    Examples
    --------
    >>> from bregdask.sklearn import load
    >>> model = bd.tune(digits, measures="cosine", transforms="none", out="model.zarr")
    >>> load("model.zarr").predict(digits["features"].values[:3]).tolist()
    ['0', '1', '2']
    """
    model = _in_memory(path)
    loaded: Any = (LoadedRegressor if "target" in model else LoadedClassifier)(n_jobs)
    if "known_class" in model:
        loaded.classes_ = plain(model["known_class"].values)
    columns = loaded._keep(model)._held().columns
    loaded.n_features_in_ = len(columns)
    if all(isinstance(title, str) for title in columns):
        loaded.feature_names_in_ = np.array(columns, object)
    return loaded


def _in_memory(path: Location | xr.Dataset) -> xr.Dataset:
    """Read whole, and from one version of the store, so that it may then be replaced or pruned."""
    if isinstance(path, xr.Dataset):
        return _read(opened(path, "model"))
    with explained(url := fspath(path)):
        opened(url := latest_sound(url.rstrip("/")) or url, "model")
        return _read(open_pinned(url, indexes=True))


def _read(model: xr.Dataset) -> xr.Dataset:
    model = model.drop_vars(INDEX, errors="ignore").compute().drop_encoding()
    if (rows := sparse_rows(variable := model.variables["features"])) is None:
        return model
    return model.assign(features=(variable.dims, SparseArray.of(rows.tocsr()), variable.attrs))
