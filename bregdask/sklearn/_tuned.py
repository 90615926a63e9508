"""`tune` as a scikit-learn classifier or regressor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import RegressorMixin, is_regressor
from sklearn.utils.validation import check_is_fitted

from bregdask._api.calling import listed
from bregdask._api.parameters import documented
from bregdask._api.tune import Copies, tune
from bregdask._data.features import as_features
from bregdask._model import conformal, intervals
from bregdask._model.classes import Classes
from bregdask._model.model import Work
from bregdask._model.numbers import Numbers
from bregdask._model.predictions import judged_votes, least_depth
from bregdask._options import Coverage, Options, TransformName
from bregdask._results.lookup import winner_of
from bregdask._tasks.checkpoints import Arrays
from bregdask.sklearn._conventions import Classifier, Estimator, labelled, new_rows, threads
from bregdask.sklearn._neighbors import KNeighborsClassifier, KNeighborsRegressor, only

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


class _Interval(Options):
    coverage: Coverage


@dataclass(eq=False, repr=False, kw_only=True)
class _Tuned(Estimator):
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
        shared: dict[str, Any] = {
            "temperature": self.temperature,
            "taps": self.taps,
            "strategy": self.strategy,
            "recall": self.recall,
            "seed": self.seed,
        }
        answers = {"target" if is_regressor(self) else "labels": y, "groups": groups}
        with threads(self.n_jobs):
            self.model_ = model = tune(
                as_features(named, **answers, numeric=list(self.numeric), exact_labels=True),
                copies=self.copies,
                measures=self.measures,
                transforms=own.preprocessing,
                votes=self.votes,
                k=self.k,
                score=score,
                **shared,
            )
        self.best_params_ = {_PARAMETERS[name]: value for name, value in winner_of(model).items()}
        self.best_score_ = float(model["candidate_score"][int(model["chosen"])])
        self.estimate_ = float(model["estimate"])
        self.estimate_interval_ = float(model["estimate_low"]), float(model["estimate_high"])
        aside = model.attrs.get("set_aside_positions")
        self._used: Any = np.delete(np.arange(X.shape[1]), aside) if aside else slice(None)
        rows = model["sample"].values  # Rows that SMOTE made are not among them.
        best = self._estimator(**self.best_params_, **shared, n_jobs=self.n_jobs)
        self.best_estimator_ = best.fit(X[rows][:, self._used], y[rows])
        self._distances = np.sort(model["mean_distance"].values)
        return self

    def _estimator(self, **parameters: Any) -> Any:
        raise NotImplementedError

    def _vote(self, X: Any, work: Work, least: int = 0) -> Arrays:
        check_is_fitted(self)
        rows, best = new_rows(self, X)[:, self._used], self.best_estimator_
        return best._vote(rows, work, refusing=self.measures is not None, least=least)

    def _judged(self, X: Any) -> Arrays:
        """The evidence for each prediction, as `bregdask.predict` finds it."""
        check_is_fitted(self)
        judged = self._vote(X, judged_votes, least_depth(self.best_estimator_.n_neighbors))
        novelty = conformal.novelties(self._distances, judged["mean_distance"])
        return judged | {"novelty": np.where(judged.get("defined", True), novelty, 1)}


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsClassifierCV(Classifier, _Tuned):
    """The `KNeighborsClassifier` whose transform, measure, k and vote `tune` finds best.

    `fit(X, y, groups=None)` scores every combination by leaving out one row, or one group. It sets
    `best_params_` and `best_estimator_`, which makes the predictions. `best_score_` is the winner's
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

    def _estimator(self, **parameters: Any) -> KNeighborsClassifier:
        return KNeighborsClassifier(**parameters, balanced=self.scoring.startswith("balanced"))

    @property
    def classes_(self) -> np.ndarray:
        return self.best_estimator_.classes_

    def predict(self, X: Any) -> np.ndarray:
        """The class of each row of `X`, as `bregdask.predict` gives it with `model_`."""
        codes = self._vote(X, partial(only, Classes.predict))["answer"]
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's calibrated probability, in the order of `classes_`."""
        judged = self._judged(X)
        return self.best_estimator_._target.probabilities(judged, self.model_.variables)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class KNeighborsRegressorCV(RegressorMixin, _Tuned):
    """The `KNeighborsRegressor` whose transform, measure, k and vote `tune` finds best.

    `fit(X, y, groups=None)` scores every combination by leaving out one row, or one group. It sets
    `best_params_` and `best_estimator_`, which makes the predictions. `best_score_` is the winner's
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

    def _estimator(self, **parameters: Any) -> KNeighborsRegressor:
        return KNeighborsRegressor(**parameters)

    def predict(self, X: Any) -> np.ndarray:
        """The number for each row of `X`, as `bregdask.predict` gives it with `model_`."""
        return self._vote(X, partial(only, Numbers.predict))["answer"]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """The low and the high end of each row's conformal interval, as two columns."""
        coverage = _Interval.checked({"coverage": coverage}).coverage
        return np.column_stack(intervals.ends(self._judged(X), self.model_.variables, coverage))
