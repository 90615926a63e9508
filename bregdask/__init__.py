"""Exact nearest neighbours, and which similarity measure suits a labelled feature set.

The names in `__all__` and the module `bregdask.sklearn` are the public interface. They load on
first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bregdask._api.diagnose import diagnose
    from bregdask._api.duplicates import duplicates
    from bregdask._api.evaluate import evaluate
    from bregdask._api.knn import nearest_neighbors
    from bregdask._api.normals import normals
    from bregdask._api.pairwise import close_pairs, pairwise
    from bregdask._api.predict import predict
    from bregdask._api.results import export, report, save
    from bregdask._api.textures import textures
    from bregdask._api.tune import tune
    from bregdask._data.features import as_features, read_features
    from bregdask._errors import InputError, TransientError
    from bregdask._metrics.costs import Cost, check_gradient
    from bregdask._results.queries import compare, errors, neighbors, runs
    from bregdask._results.trend import trend
    from bregdask._store.store import open_result

_HOMES = {
    "_results.queries": ["compare", "errors", "neighbors", "runs"],
    "_results.trend": ["trend"],
    "_api.diagnose": ["diagnose"],
    "_api.duplicates": ["duplicates"],
    "_api.evaluate": ["evaluate"],
    "_api.knn": ["nearest_neighbors"],
    "_api.normals": ["normals"],
    "_api.pairwise": ["close_pairs", "pairwise"],
    "_api.predict": ["predict"],
    "_api.results": ["export", "report", "save"],
    "_api.textures": ["textures"],
    "_api.tune": ["tune"],
    "_errors": ["InputError", "TransientError"],
    "_data.features": ["as_features", "read_features"],
    "_store.store": ["open_result"],
    "_metrics.costs": ["Cost", "check_gradient"],
}

__version__ = "0.3.0"
__all__ = [
    "Cost",
    "InputError",
    "TransientError",
    "as_features",
    "check_gradient",
    "close_pairs",
    "compare",
    "diagnose",
    "duplicates",
    "errors",
    "evaluate",
    "export",
    "nearest_neighbors",
    "neighbors",
    "normals",
    "open_result",
    "pairwise",
    "predict",
    "read_features",
    "report",
    "runs",
    "save",
    "textures",
    "trend",
    "tune",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
