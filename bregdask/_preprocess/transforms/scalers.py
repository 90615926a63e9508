"""The transforms that bring each feature to a common scale. A constant feature becomes 0."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from bregdask._kernels.ranks import mid_ranks
from bregdask._preprocess.transforms.transform import Training, Transform

Weight = Annotated[np.ndarray, "feature", "What it then multiplies by; 0 for a constant feature"]


@dataclass(frozen=True, eq=False)
class Scaler(Transform):
    offset: Annotated[np.ndarray, "feature", "What the transform subtracts"]
    scale: Annotated[np.ndarray, "feature", "What it then divides by"]
    weight: Weight

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.array(x, np.float64, order="C")
        with np.errstate(all="ignore"):
            out -= self.offset
            out /= self.scale
            out *= self.weight
        out += 0.0  # -0.0 becomes 0.0, so that equal rows have equal bits
        return out


class Standard(Scaler):
    @classmethod
    def fit(cls, training: Training) -> Self:
        deviation, varies = training.moments.deviation, training.moments.varies
        return cls(training.moments.mean, np.where(varies, deviation, 1), 1.0 * varies)


class Range(Scaler):
    @classmethod
    def fit(cls, training: Training) -> Self:
        low, high, varies = training.moments.low, training.moments.high, training.moments.varies
        return cls(low, np.where(varies, high - low, 1), 1.0 * varies)

    @classmethod
    def examples(cls, features: int) -> np.ndarray:
        """A new value may lie below the lowest, and a row of lowest values becomes zero."""
        return np.vstack([super().examples(features), np.zeros(features)])


@dataclass(frozen=True, eq=False)
class Rank(Transform):
    values: Annotated[
        np.ndarray, "feature ranked", "The sorted values that a value is placed among"
    ]
    weight: Weight

    sampled = True

    @classmethod
    def fit(cls, training: Training) -> Self:
        return cls(
            np.sort(np.array(training.x.T, order="C"), axis=1), 1.0 * training.moments.varies
        )

    def apply(self, x: np.ndarray) -> np.ndarray:
        out = np.array(x, np.float64, order="C")
        # Values that are not finite stay as they are, for a measure's rules to find.
        np.copyto(out, mid_ranks(out, self.values) * self.weight, where=np.isfinite(out))
        return out

    @classmethod
    def examples(cls, features: int) -> np.ndarray:
        rows = np.abs(super().examples(features)) % 1
        rows[0, 0] = 0
        return rows


@dataclass(frozen=True, eq=False)
class Multiply(Transform):
    """The `scale` with which a model's own rows were read."""

    factor: float

    def apply(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.multiply(x, self.factor, dtype=np.float64)


class Clip(Transform):
    """Brings the values that a transform made huge back to where no distance overflows."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return np.nan_to_num(x.astype(np.float64)).clip(-1e140, 1e140)
