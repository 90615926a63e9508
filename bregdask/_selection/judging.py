"""What a model keeps of each training row, from the lists of its winner."""

import numpy as np

from bregdask._audit import quality
from bregdask._model.heads import Head, Neighbors
from bregdask._model.model import mean_distance
from bregdask._model.target import Target
from bregdask._selection.lists import Lists
from bregdask._tasks.checkpoints import Arrays

KEPT_NEIGHBOURS = 5  # of each training row, as the evidence for a doubt about its label


class Harmonic(Head):
    """The wide vote of label quality, in which the r-th neighbour weighs 1 / (r + 1)."""

    def weigh(self, neighbors: Neighbors) -> np.ndarray:
        return 1 / np.arange(2, min(self.k, neighbors.distance.shape[1]) + 2)


def described(
    blend: list[tuple[Head, float]], near: Head, lists: Lists, target: Target, units: np.ndarray
) -> Arrays:
    return (
        spacing(blend[0][0].k, lists, target, units)
        | (support(near, lists, target, units) if target.has_classes else {})
        | target.judge(lists.votes(blend), lists.rows)
    )


def support(head: Head, lists: Lists, target: Target, units: np.ndarray) -> Arrays:
    votes = lists.nearest.voters.label, head.weights(lists.nearest)
    return {"rows": lists.rows, "label_quality": quality.support(*votes, target.values[lists.rows])}


def spacing(k: int, lists: Lists, target: Target, units: np.ndarray) -> Arrays:
    kept = {"neighbor": lists.nearest.position, "rdist": lists.rdist}
    found = {name: array[:, :KEPT_NEIGHBOURS].copy() for name, array in kept.items()}
    return found | {"rows": lists.rows, "mean_distance": mean_distance(lists.nearest, k)}
