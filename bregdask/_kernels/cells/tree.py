"""A tree of planes that cuts space into leaves, so that each block can hold nearby rows."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.cells.bounds import fill_radii
from bregdask._kernels.cells.cells import TINY, Cells
from bregdask._kernels.cells.clustering import projections, two_means
from bregdask._kernels.jit import bound_kernel, helper, inlined
from bregdask._kernels.points import MARGIN

_FITTED_ROWS = 1024


class Tree(NamedTuple):
    """Node n sends the points beyond its plane to the leaves from `splits[n]` on.

    Nodes are in depth-first order, so a node's children follow from the leaves that it spans.
    """

    origins: np.ndarray
    directions: np.ndarray
    cuts: np.ndarray
    splits: np.ndarray

    @property
    def leaves(self) -> int:
        return len(self.cuts) + 1


def fit_tree(sample: np.ndarray, leaves: int) -> Tree:
    """Leaves with equal shares of a shuffled sample, as far as repeated rows allow."""
    origins, directions = np.zeros((2, leaves - 1, sample.shape[1]))
    tree = Tree(origins, directions, np.zeros(leaves - 1), np.zeros(leaves - 1, np.int64))
    waiting = [(np.arange(len(sample), dtype=np.int32), 0, leaves)]
    for node in range(leaves - 1):
        members, low, high = waiting.pop()
        tree.splits[node] = split = (low + high) // 2
        beyond = np.zeros(len(members), bool)
        if len(members):
            plane = tree.origins[node], tree.directions[node] = two_means(
                sample, members[:_FITTED_ROWS]
            )
            along = projections(sample, members, *plane)
            tree.cuts[node] = np.quantile(along, (split - low) / (high - low))
            beyond = along > tree.cuts[node]
        halves = (members[beyond], split, high), (members[~beyond], low, split)
        waiting += [half for half in halves if half[2] - half[1] > 1]
    return tree


@inlined
def _beyond(tree: Tree, node: int, points: np.ndarray, i: int) -> tuple[float, float]:
    """How far a point lies beyond a plane, and a margin for the rounding of that."""
    along = size = 0.0
    for c in range(points.shape[1]):
        offset = points[i, c] - tree.origins[node, c]
        along, size = along + offset * tree.directions[node, c], size + abs(offset)
    return along - tree.cuts[node], MARGIN * (size + abs(tree.cuts[node])) + TINY


@inlined
def _child(node: int, low: int, split: int, high: int, far: bool) -> tuple[int, int, int]:
    return (node + split - low, split, high) if far else (node + 1, low, split)


@bound_kernel
def leaves_of(tree: Tree, points: np.ndarray) -> np.ndarray:
    out = np.empty(len(points), np.int32)
    for i in range(len(points)):
        node, low, high = 0, 0, len(tree.cuts) + 1
        while high - low > 1:
            far = _beyond(tree, node, points, i)[0] > 0
            node, low, high = _child(node, low, tree.splits[node], high, far)
        out[i] = low
    return out


@helper
def _radii(cells: Cells, thresholds: np.ndarray) -> np.ndarray:
    radii = np.empty(len(thresholds))
    fill_radii(cells, 0, thresholds, radii)
    return radii


@bound_kernel
def count_reaching(tree: Tree, cells: Cells, thresholds: np.ndarray) -> np.ndarray:
    """For each leaf, how many of these vectors may have one of its own within their threshold."""
    points, radii = cells.points, _radii(cells, thresholds)
    counts, waiting = np.zeros(len(tree.cuts) + 1, np.int64), np.empty((64, 3), np.int64)
    for i in range(len(points)):
        radius, depth = radii[i] * (1 + MARGIN), 1
        waiting[0, 0], waiting[0, 1], waiting[0, 2] = 0, 0, len(counts)
        while depth:
            depth -= 1
            node, low, high = waiting[depth, 0], waiting[depth, 1], waiting[depth, 2]
            while high - low > 1:
                gap, margin = _beyond(tree, node, points, i)
                split = tree.splits[node]
                if abs(gap) <= radius + margin:
                    other = _child(node, low, split, high, not gap > 0)
                    waiting[depth, 0], waiting[depth, 1], waiting[depth, 2] = other
                    depth += 1
                node, low, high = _child(node, low, split, high, gap > 0)
            counts[low] += 1
    return counts


@bound_kernel
def reaching(tree: Tree, leaf: int, cells: Cells, thresholds: np.ndarray) -> np.ndarray:
    """A copy of the thresholds, with -1 for the vectors that cannot reach into the leaf."""
    points, radii = cells.points, _radii(cells, thresholds)
    out, node, low, high = thresholds.copy(), 0, 0, len(tree.cuts) + 1
    while high - low > 1:
        far = leaf >= tree.splits[node]
        for i in range(len(points)):
            if out[i] >= 0:
                gap, margin = _beyond(tree, node, points, i)
                if (-gap if far else gap) > radii[i] * (1 + MARGIN) + margin:
                    out[i] = -1
        node, low, high = _child(node, low, tree.splits[node], high, far)
    return out
