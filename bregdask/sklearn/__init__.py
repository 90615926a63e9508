"""scikit-learn estimators over bregdask's exact search, for any of its measures."""

from bregdask.sklearn._learned import LearnedCost
from bregdask.sklearn._neighbors import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    KNeighborsTransformer,
)
from bregdask.sklearn._stored import load
from bregdask.sklearn._tuned import KNeighborsClassifierCV, KNeighborsRegressorCV

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsClassifierCV",
    "KNeighborsRegressor",
    "KNeighborsRegressorCV",
    "KNeighborsTransformer",
    "LearnedCost",
    "load",
]
