"""What a transform is."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bregdask._metrics.measure import Measure
from bregdask._preprocess.transforms.moments import Moments
from bregdask._registry import TRANSFORMS


class Training(NamedTuple):
    """What a fit sees of the training rows, however many there are."""

    moments: Moments
    x: np.ndarray  # a fixed sample of the rows in float64; empty unless the transform is `sampled`
    y: np.ndarray  # the target's values for those


@dataclass(frozen=True, eq=False)
class Transform:
    """A subclass is a frozen dataclass, whose fields are the arrays that a store keeps of it.

    A field's type is `Annotated[np.ndarray, dimensions, meaning]`.
    """

    supervised: ClassVar[bool] = (
        False  # whether `fit` reads the target, so that folds must score it
    )
    sampled: ClassVar[bool] = False  # whether `fit` needs rows, besides their moments
    covariance: ClassVar[bool] = False  # whether it needs that too
    # Whether it is fitted for Euclidean distances and kriging, and so has the field `kernel`.
    learns_distance: ClassVar[bool] = False
    widest_default: ClassVar[float] = np.inf  # with more features, `tune` tries it only if named

    @classmethod
    def fit(cls, training: Training) -> Self:
        raise NotImplementedError

    def apply(self, x: np.ndarray) -> np.ndarray:
        """New float64 rows. A row's bits must not depend on the rows that are given with it."""
        raise NotImplementedError

    def width(self, features: int) -> int:
        """Of what it makes of rows with so many features."""
        return features

    @classmethod
    def examples(cls, features: int) -> np.ndarray:
        """Rows that it may make of ordinary new ones. Its measures in `tune` take these."""
        return np.random.default_rng(0).normal(size=(8, features))

    @property
    def name(self) -> str:
        return TRANSFORMS.name_of(type(self))

    def variables(self) -> dict[str, tuple[list[str], np.ndarray, dict[str, str]]]:
        """Its arrays as xarray takes variables."""
        found = {}
        for field in fields(self):
            dims, meaning = field.type.__metadata__  # type: ignore[union-attr]
            array = getattr(self, field.name)
            found[f"transform_{field.name}"] = dims.split(), array, {"long_name": meaning}
        return found

    @classmethod
    def from_variables(cls, stored: Mapping[Any, Any]) -> Self:
        return cls(*(np.array(stored[f"transform_{f.name}"], order="C") for f in fields(cls)))


@dataclass(frozen=True, eq=False)
class Chain(Transform):
    """Fitted transforms, one after the other."""

    steps: tuple[Transform, ...]

    def apply(self, x: np.ndarray) -> np.ndarray:
        for step in self.steps:
            x = step.apply(x)
        return x

    def width(self, features: int) -> int:
        for step in self.steps:
            features = step.width(features)
        return features


def chain(*transforms: Transform | None) -> Transform | None:
    """None stands for leaving the rows as they are."""
    steps = tuple(filter(None, transforms))
    return Chain(steps) if len(steps) > 1 else next(iter(steps), None)


def kernel_of(transform: Any, measure: Measure) -> np.ndarray | None:
    """The kernel that was learned for these distances, if one was."""
    return getattr(transform, "kernel", None) if measure.name == "euclidean" else None


def learns_distance(name: str) -> bool:
    return name != "none" and TRANSFORMS.load(name).learns_distance


def is_supervised(name: str) -> bool:
    return name != "none" and TRANSFORMS.load(name).supervised
