"""The transform `learned` as a scikit-learn transformer."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from bregdask._api.parameters import documented
from bregdask._options import Options
from bregdask._preprocess.fitting import fit_transform
from bregdask._tasks.rows import Rows
from bregdask.sklearn._conventions import ROWS, targets, threads

TargetType = Literal["auto", "classes", "numbers"]
_FEW_CLASSES = 20


class _Choices(Options):
    target_type: TargetType


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class LearnedCost(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Maps rows so that those with a like class or number are near, by Euclidean distance.

    `fit(X, y)` learns a rising curve for each feature and a linear map, from a sample of bounded
    size. The rows must be dense. The result has as many features, or 96 if there are more.

    Parameters
    ----------
    target_type
        Whether `y` holds ``"classes"`` or ``"numbers"``. ``"auto"`` takes floats for numbers, and
        integers too if there are over 20 different ones with gaps between them.

    Examples
    --------
    >>> from bregdask.sklearn import LearnedCost
    >>> LearnedCost().fit_transform(digits["features"][:300], digits["label"][:300]).shape
    (300, 64)
    """

    target_type: TargetType = "auto"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any) -> Self:
        kind = _Choices.checked({"target_type": self.target_type}).target_type
        X, y = validate_data(self, X, targets(y), dtype=ROWS["dtype"], ensure_min_samples=2)
        if kind == "numbers" or (kind == "auto" and _are_numbers(y)):
            y = column_or_1d(y, dtype=np.float64)
        else:
            y = np.unique(y, return_inverse=True)[1].astype(np.int32)
        with threads(self.n_jobs):
            self._transform = fit_transform("learned", Rows.of(X), y)
        self._n_features_out = self._transform.width(X.shape[1])
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._transform.apply(validate_data(self, X, dtype=ROWS["dtype"], reset=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _are_numbers(y: np.ndarray) -> bool:
    """Classes that are numbered have no gaps, or are few."""
    y = np.array(y.tolist()) if y.dtype == object else y
    if y.dtype.kind in "iu":
        return _FEW_CLASSES < len(np.unique(y)) <= int(y.max()) - int(y.min())
    return y.dtype.kind == "f"
