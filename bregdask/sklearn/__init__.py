"""scikit-learn estimators over bregdask's exact search, for any of its measures."""

from bregdask.sklearn._neighbors import KNeighborsClassifier, KNeighborsTransformer
from bregdask.sklearn._tuned import KNeighborsClassifierCV

__all__ = ["KNeighborsClassifier", "KNeighborsClassifierCV", "KNeighborsTransformer"]
