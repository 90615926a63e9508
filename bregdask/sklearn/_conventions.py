"""scikit-learn's conventions for rows, labels and `n_jobs`, as all the estimators follow them."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from bregdask._errors import InputError
from bregdask._tasks.resources import CPU_COUNT, THREADS

ROWS: dict[str, Any] = {"dtype": [np.float64, np.float32], "accept_sparse": "csr"}


class Estimator(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class Classifier(ClassifierMixin):
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on these rows."""
        return super().score(X, targets(y), sample_weight)


def labelled(estimator: BaseEstimator, X: Any, y: Any, **checks: Any) -> tuple[Any, Any]:
    """The rows and the labels or numbers that were given to `fit`, as arrays."""
    if is_regressor(estimator):
        X, y = validate_data(estimator, X, y, **ROWS, y_numeric=True, **checks)
        return X, y.astype(np.float64)
    X, y = validate_data(estimator, X, targets(y), **ROWS, **checks)
    check_classification_targets(y)
    return X, y


def new_rows(estimator: Any, X: Any) -> Any:
    """Checked against the fitted ones. For a few rows, scikit-learn's checks outlast the search."""
    plain = type(X) is np.ndarray and X.dtype in ROWS["dtype"] and X.size
    fits = plain and X.shape[1:] == (estimator.n_features_in_,) and np.isfinite(X).all()
    if fits and not hasattr(estimator, "feature_names_in_"):
        return X
    return validate_data(estimator, X, **ROWS, reset=False)


def targets(y: Any) -> Any:
    """Stores hold text as NumPy's variable-width strings, which scikit-learn does not take."""
    stored = isinstance(getattr(y, "dtype", None), np.dtypes.StringDType)
    return np.asarray(y).astype(object) if stored else y


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Limits this call's threads. As in joblib, -1 is every core, and -2 for all but one."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise InputError(f"n_jobs is {n_jobs!r}. Give a number of threads, or None for all cores.")
    limit = THREADS.set(n_jobs and int(n_jobs if n_jobs > 0 else max(1, CPU_COUNT + 1 + n_jobs)))
    try:
        yield
    finally:
        THREADS.reset(limit)
