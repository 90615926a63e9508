"""Exact nearest neighbours, and which similarity measure suits a labelled feature set.

The names in `__all__` and the module `bregdask.sklearn` are the public interface. They load on
first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bregdask._analysis.queries import compare, errors, neighbors, runs
    from bregdask._analysis.trend import trend
    from bregdask._commands.diagnose import diagnose
    from bregdask._commands.duplicates import duplicates
    from bregdask._commands.evaluate import evaluate
    from bregdask._commands.knn import nearest_neighbors
    from bregdask._commands.normals import normals
    from bregdask._commands.pairwise import close_pairs, pairwise
    from bregdask._commands.predict import predict
    from bregdask._commands.results import export, report, save
    from bregdask._commands.textures import textures
    from bregdask._commands.tune import tune
    from bregdask._errors import InputError, TransientError
    from bregdask._io.features import as_features, read_features
    from bregdask._io.store import open_result
    from bregdask._measures.costs import Cost, check_gradient

_HOMES = {
    "_analysis.queries": ["compare", "errors", "neighbors", "runs"],
    "_analysis.trend": ["trend"],
    "_commands.diagnose": ["diagnose"],
    "_commands.duplicates": ["duplicates"],
    "_commands.evaluate": ["evaluate"],
    "_commands.knn": ["nearest_neighbors"],
    "_commands.normals": ["normals"],
    "_commands.pairwise": ["close_pairs", "pairwise"],
    "_commands.predict": ["predict"],
    "_commands.results": ["export", "report", "save"],
    "_commands.textures": ["textures"],
    "_commands.tune": ["tune"],
    "_errors": ["InputError", "TransientError"],
    "_io.features": ["as_features", "read_features"],
    "_io.store": ["open_result"],
    "_measures.costs": ["Cost", "check_gradient"],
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
