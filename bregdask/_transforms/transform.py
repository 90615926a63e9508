"""A fitted transform, and the variables in which it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bregdask._kernels.ranks import mid_ranks
from bregdask._kernels.rowwise import project

SUPERVISED = ("relevance", "within-class")


@dataclass(frozen=True, eq=False)
class Transform:
    """Takes ranks if it has `values`, then (x − offset) / scale × weight, then any `matrix`.

    A feature that is constant in the gallery has the weight 0.
    """

    name: str
    offset: np.ndarray
    scale: np.ndarray
    weight: np.ndarray
    values: np.ndarray | None = None  # (feature, value), sorted along each feature
    matrix: np.ndarray | None = None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """A row's bits do not depend on the rows that are transformed with it."""
        out = np.array(x, np.float64, order="C")
        if self.values is not None:
            finite = np.isfinite(out)  # Others stay as they are, for a measure's rules to find.
            np.copyto(out, mid_ranks(out, self.values), where=finite)
        with np.errstate(all="ignore"):
            out -= self.offset
            out /= self.scale
            out *= self.weight
        out += 0.0  # -0.0 becomes 0.0, so that equal rows have equal bits
        return out if self.matrix is None else project(out, self.matrix)

    def variables(self) -> dict[str, np.ndarray | None]:
        return {f"transform_{field.name}": getattr(self, field.name) for field in fields(self)[1:]}

    @classmethod
    def from_variables(cls, name: str, stored: Mapping[Any, Any]) -> "Transform":
        keys = {field.name: f"transform_{field.name}" for field in fields(cls)[1:]}
        return cls(
            name, **{k: np.array(stored[v], order="C") for k, v in keys.items() if v in stored}
        )
