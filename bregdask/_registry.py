"""The transforms, heads and search strategies, by the names that users type and stores record.

Each entry is the import path of a class, so `bregdask --help` can list the names and load none.
The order matters: `tune` and the cost model both give a tie to the first.
"""

from functools import cache
from pkgutil import resolve_name
from typing import Any

from bregdask._errors import InputError

_resolved = cache(resolve_name)


class Registry(dict[str, str]):
    def load(self, name: str) -> Any:
        if name not in self:
            raise InputError(f"This version of bregdask does not know {name!r}. Upgrade it.")
        return _resolved(self[name])

    def name_of(self, kind: type) -> str:
        path = f"{kind.__module__}:{kind.__name__}"
        return next(name for name in self if self[name] == path)

    def in_words(self, form: str = "{}") -> str:
        """Such as 'a, b or c'."""
        *others, last = map(form.format, self)
        return f"{', '.join(others)} or {last}"


TRANSFORMS = Registry(
    {
        "standard": "bregdask._preprocess.transforms.scalers:Standard",
        "range": "bregdask._preprocess.transforms.scalers:Range",
        "rank": "bregdask._preprocess.transforms.scalers:Rank",
        "relevance": "bregdask._preprocess.transforms.supervised:Relevance",
        "within-class": "bregdask._preprocess.transforms.supervised:WithinClass",
        "learned": "bregdask._preprocess.transforms.learned:Learned",
        "additive": "bregdask._preprocess.transforms.learned:Additive",
    }
)
HEADS = Registry(
    {
        "uniform": "bregdask._model.heads:Uniform",
        "distance": "bregdask._model.heads:Distance",
        "linear": "bregdask._model.heads:Linear",
        "softmax": "bregdask._model.heads:Softmax",
        "kriging": "bregdask._model.kriging:Kriging",
    }
)
STRATEGIES = Registry(
    {
        "memory-brute": "bregdask._neighbors.memory:MemoryBrute",
        "memory-pruned": "bregdask._neighbors.memory:MemoryPruned",
        "stored-cells": "bregdask._neighbors.stored:StoredCells",
        "brute": "bregdask._neighbors.brute.strategy:Brute",
        "large-k": "bregdask._neighbors.brute.large_k:LargeK",
        "pruned": "bregdask._neighbors.pruned.strategy:Pruned",
        "ivf": "bregdask._neighbors.ivf.strategy:Ivf",
        "filtered": "bregdask._neighbors.filtered.strategy:Filtered",
    }
)
