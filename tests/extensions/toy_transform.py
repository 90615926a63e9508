from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bregdask._preprocess.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Median(Transform):
    """Divides each feature by the median of its size."""

    size: Annotated[np.ndarray, "feature", "The median of the absolute values"]

    sampled = True

    @classmethod
    def fit(cls, training):
        return cls(np.median(np.abs(training.x), axis=0))

    def apply(self, x):
        return x / self.size
