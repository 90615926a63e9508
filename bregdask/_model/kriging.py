"""The vote that allows for the neighbours' distances from each other too."""

import numpy as np

from bregdask._kernels.kriging import weights
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.votes import NONE, Voters
from bregdask._metrics.measure import Measure
from bregdask._model.heads import Head, Neighbors

# Where no kernel was learned: the k-th neighbour's squared distance, the roughness and the noise.
_PLAIN = 0.25, 0.5, 0.1


class Kriging(Head):
    """Ordinary kriging. Neighbours in a crowd count for less, and some may count against."""

    needs_zero = needs_points = True

    @classmethod
    def takes(cls, measure: Measure) -> bool:
        return type(measure.metric) is Euclidean and super().takes(measure)

    @classmethod
    def default_ks(cls, ks: list[int]) -> list[int]:
        """It weighs a far neighbour down by itself, so more are never worse."""
        return ks[-1:]

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        points = neighbors.points
        assert points is not None
        if self.k not in points.weights:
            places, squares = (np.array(a[:, : self.k], order="C") for a in points[1:3])
            farthest = np.where(places < 0, 0, squares).max(axis=1)
            kernels = np.tile(_PLAIN, (len(places), 1))
            kernels[:, 0] /= np.maximum(farthest, 1e-300)
            if points.kernel is not None:
                kernels[:, 0], kernels[:, 1:] = 1, points.kernel
            found = weights(points.vectors, places, squares, kernels)
            points.weights[self.k] = _even_within_ties(found, neighbors.voters)
        return points.weights[self.k]


def _even_within_ties(found: np.ndarray, voters: Voters) -> np.ndarray:
    if not (voters.size > 1).any():
        return found
    starts = np.zeros(found.shape, bool)
    row, voter = np.nonzero((voters.label != NONE) & (voters.rank < found.shape[1]))
    starts[row, voters.rank[row, voter]] = starts[:, 0] = True
    starts[:, 1:] |= (found[:, 1:] == 0) & (found[:, :-1] != 0)  # where a list runs out
    tie = starts.cumsum() - 1
    return (np.bincount(tie, found.ravel()) / np.bincount(tie))[tie].reshape(found.shape)
