"""`tune` as a scikit-learn classifier or regressor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import is_regressor

from bregdask._api.calling import listed
from bregdask._api.parameters import documented
from bregdask._api.tune import Copies, tune
from bregdask._data.features import as_features
from bregdask._options import Options, TransformName
from bregdask._protocols.subset import Subset
from bregdask._results.lookup import own_score, winner_of
from bregdask.sklearn._conventions import labelled, new_rows, threads
from bregdask.sklearn._neighbors import KNeighborsClassifier, KNeighborsRegressor
from bregdask.sklearn._stored import ClassifierOfModel, OfModel, RegressorOfModel

Scoring = Literal["accuracy", "balanced-accuracy", "balanced_accuracy", "log-loss", "log_loss"]
_PARAMETERS = {
    "transform": "preprocessing",
    "measure": "measure",
    "vote": "vote",
    "k": "n_neighbors",
}


class _Renamed(Options):
    """The options that `tune` knows by other names, so that a message gives the user's own."""

    preprocessing: list[TransformName]
    scoring: Scoring


class _RenamedForNumbers(Options):
    preprocessing: list[TransformName]
    scoring: Literal["r2", "mae"]


@dataclass(eq=False, repr=False, kw_only=True)
class _Tuned(OfModel):
    measures: Any = None
    preprocessing: Sequence[str] | str | None = None
    votes: Sequence[str] | str | None = None
    k: Sequence[int] | int | None = None
    scoring: str = "accuracy"
    copies: Copies = "group"
    numeric: Sequence[str | int] = ()
    temperature: float = 0.07
    seed: int = 0
    recall: float = 1
    taps: Sequence[float] | None = None
    strategy: str = "auto"
    n_jobs: int | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows that share a value of `groups` are left out together."""
        X, y = labelled(self, X, y, ensure_min_samples=2)
        own = (_RenamedForNumbers if is_regressor(self) else _Renamed).checked(
            {"preprocessing": listed(self.preprocessing), "scoring": self.scoring}
        )
        score: Any = own.scoring.replace("_", "-")
        names = getattr(self, "feature_names_in_", None)
        named = X if issparse(X) else pd.DataFrame(X, columns=names, copy=False)
        answers = {"target" if is_regressor(self) else "labels": y, "groups": groups}
        with threads(self.n_jobs):
            model = tune(
                as_features(named, **answers, numeric=list(self.numeric), exact_labels=True),
                copies=self.copies,
                measures=self.measures,
                transforms=own.preprocessing,
                votes=self.votes,
                k=self.k,
                score=score,
                **self._shared(),
            )
        self.best_params_ = {_PARAMETERS[name]: value for name, value in winner_of(model).items()}
        self.best_score_ = own_score(model)
        aside = model.attrs.get("set_aside_positions")
        self._used: Any = np.delete(np.arange(X.shape[1]), aside) if aside else slice(None)
        if not is_regressor(self):
            self.classes_ = np.unique(y[model["sample"].values])  # less any rows that SMOTE made
        vars(self).pop("best_estimator_", None)
        return self._keep(model)

    def _how(self) -> dict[str, Any]:
        return {"strategy": self.strategy, "recall": self.recall, "seed": self.seed}

    def _shared(self) -> dict[str, Any]:
        return self._how() | {"temperature": self.temperature, "taps": self.taps}

    def _rows(self, X: Any) -> Any:
        return new_rows(self, X)[:, self._used]

    @cached_property
    def best_estimator_(self) -> Any:
        """The plain estimator with `best_params_`, which is fitted when it is first used."""
        rows, model = Subset.of(self.model_).rows, self.model_
        x = replace(rows, sparse=rows.held_sparse).gather()
        how = self.best_params_ | self._shared() | {"n_jobs": self.n_jobs}
        if is_regressor(self):
            return KNeighborsRegressor(**how).fit(x, model["target"].values)
        balanced = self.scoring.startswith("balanced")
        return KNeighborsClassifier(**how, balanced=balanced).fit(x, model["label"].values)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsClassifierCV(ClassifierOfModel, _Tuned):
    """The `KNeighborsClassifier` whose transform, measure, k and vote `tune` finds best.

    `fit(X, y, groups=None)` scores every combination by leaving out one row, or one group. It sets
    `best_params_`, and `best_estimator_` is the plain estimator with those. `best_score_` is its
    own score. `estimate_` is the score to expect on new rows, corrected for having picked the
    best, and `estimate_interval_` its 95% interval. `model_` is the result of `tune`, which
    `bregdask.predict`, `save`, `errors` and `report` take.

    Parameters
    ----------
    measures
        One measure or several. Default: those that `tune` tries.
    preprocessing
        One transform or several, such as ``["none", "standard"]``. Default: all.
    votes
        One vote or several, such as ``["uniform", "linear"]``. Default: all that suit the measure.
    k
        One number of neighbours or several. Default: those that `tune` tries.
    scoring
        ``"accuracy"``, ``"balanced_accuracy"`` to weigh classes equally, or ``"log_loss"``, which
        is best when it is lowest. Hyphens will do for the underscores.
    copies
        ``"group"`` leaves a row's copies out with it, and ``"count"`` does not, as in `tune`.
    numeric
        Columns that are real features, however much they look like ids or timestamps.
    seed
        The seed of the folds, the halving, the bootstrap and a search with a `recall` below 1.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsClassifierCV
    >>> search = KNeighborsClassifierCV(measures=["cosine", "angle-tv"], preprocessing="none")
    >>> search = search.fit(digits["features"], digits["label"])
    >>> search.best_params_["measure"], round(search.estimate_, 2)
    ('cosine', 0.99)
    """

    scoring: Scoring = "accuracy"


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsRegressorCV(RegressorOfModel, _Tuned):
    """The `KNeighborsRegressor` whose transform, measure, k and vote `tune` finds best.

    `fit(X, y, groups=None)` scores every combination by leaving out one row, or one group. It sets
    `best_params_`, and `best_estimator_` is the plain estimator with those. `best_score_` is its
    own score. `estimate_` is the score to expect on new rows, corrected for having picked the
    best, and `estimate_interval_` its 95% interval. `model_` is the result of `tune`, which
    `bregdask.predict`, `save`, `errors` and `report` take.

    Parameters
    ----------
    measures
        One measure or several. Default: those that `tune` tries.
    preprocessing
        One transform or several, such as ``["none", "standard"]``. Default: all.
    votes
        One vote or several, such as ``["uniform", "linear"]``. Default: all that suit the measure.
    k
        One number of neighbours or several. Default: those that `tune` tries.
    scoring
        ``"r2"``, or ``"mae"`` for the mean absolute error, which is best when it is lowest.
    copies
        ``"group"`` leaves a row's copies out with it, and ``"count"`` does not, as in `tune`.
    numeric
        Columns that are real features, however much they look like ids or timestamps.
    seed
        The seed of the folds, the halving, the bootstrap and a search with a `recall` below 1.

    Examples
    --------
    >>> from bregdask.sklearn import KNeighborsRegressorCV
    >>> from sklearn.datasets import load_diabetes
    >>> x, y = load_diabetes(return_X_y=True)
    >>> search = KNeighborsRegressorCV(measures="euclidean", preprocessing="none").fit(x, y)
    >>> round(search.estimate_, 1), search.predict_interval(x[:3]).shape
    (0.5, (3, 2))
    """

    scoring: Literal["r2", "mae"] = "r2"
