"""The transforms that learn the cost from the target. docs/methods/learning.md has the method."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np

from bregdask._errors import InputError
from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.curves import mapped
from bregdask._preprocess.transforms.learned.curves import Curves
from bregdask._preprocess.transforms.learned.descent import Recipe, descend
from bregdask._preprocess.transforms.learned.outputs import Outputs
from bregdask._preprocess.transforms.transform import Training, Transform

MAX_FEATURES = 4096


@dataclass(frozen=True, eq=False)
class Learned(Transform):
    """A rising curve for each feature, which is the gradient of a convex cost, and a linear map."""

    knots: Annotated[np.ndarray, "feature knot", "The values at which each feature's curve bends"]
    heights: Annotated[np.ndarray, "feature knot", "The curve there"]
    matrix: Annotated[np.ndarray, "feature transformed", "What the heights are multiplied by"]
    effects: Annotated[np.ndarray, "feature knot added", "Curves whose sums are further features"]
    kernel: Annotated[np.ndarray, "kernel_term", "The roughness and the noise for kriging"]

    supervised = sampled = learns_distance = True
    widest_default = 1024
    recipe: ClassVar = Recipe(additive=False, steps=70, rate=0.12)

    @classmethod
    def fit(cls, training: Training) -> Self:
        if training.x.shape[1] > MAX_FEATURES:
            raise InputError(
                f"There are {training.x.shape[1]:,} features, and a cost is learned on up to "
                f"{MAX_FEATURES:,}. Reduce them first, or use another transform."
            )
        # The order of the file has no say.
        order = np.lexsort([training.y, *training.x.T])
        order = np.random.default_rng(0).permutation(order)
        curves = Curves.of(training.x[order], training.moments.varies)
        with one_blas_thread():
            return cls(curves.knots, *descend(curves, Outputs.of(training.y[order]), cls.recipe))

    def apply(self, x: np.ndarray) -> np.ndarray:
        x = np.require(x, np.float64, ["C", "W"])
        return mapped(x, self.knots, self.heights, self.matrix, self.effects)

    def width(self, features: int) -> int:
        return self.matrix.shape[1] + self.effects.shape[2]


class Additive(Learned):
    """The curves unmixed, beside the scores of an additive model. It needs fewer rows."""

    recipe = Recipe(additive=True, steps=40, rate=0.16)
