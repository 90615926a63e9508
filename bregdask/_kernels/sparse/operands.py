"""Two sparse blocks as the screen sees them.

The *overlap* s of two vectors is a sum over the features that both have: of products, or under the
Manhattan distance of the smaller magnitude where the signs agree. The reduced distance is:

    distances    size(x) + size(y) − 2 (s + extra(x) extra(y))
    dot          −s
    jaccard      −s / (size(x) + size(y) − s)

`extra` is the last value of a unit normal, plus 1. It is no feature, since every normal has it.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bregdask._kernels.blocks import Block
from bregdask._kernels.exact import DOT, JACCARD, MANHATTAN
from bregdask._kernels.jit import borrowing, kernel
from bregdask._kernels.metrics import Euclidean, Metric
from bregdask._kernels.screens.scan import Side
from bregdask._kernels.sparse.rowwise import arrays_of
from bregdask._kernels.unusual import Entries, rdists

# A feature is *common* if this share of the vectors have it. Its list is then a full column.
_COMMON = 1 / 12
# So are the few commonest of these rarer ones, whose lists it pays to avoid.
_FAIRLY_COMMON, _FEW = 1 / 128, 64
_FLOAT32_RANGE, _FLOAT32_LONGEST = 2.0**40, 2**16


class Vectors(NamedTuple):
    """One block's vectors, by slot."""

    starts: np.ndarray
    stops: np.ndarray
    columns: np.ndarray
    features: np.ndarray  # the columns, renumbered so that the common ones come first
    values: np.ndarray
    size: np.ndarray  # the reduced distance from the zero vector, or the count of features
    extra: np.ndarray
    common_norm: np.ndarray  # the product of two of these bounds the overlap in common features


class SparsePair:
    """Block `a` as rows against `b` as columns, or without `b` against itself."""

    def __init__(self, metric: Metric, a: Block, b: Block | None) -> None:
        assert metric.kind is not None
        self.kind, self._term = metric.kind, min(metric.kind, DOT)  # Jaccard's sum is of products
        normals = isinstance(metric, Euclidean) and metric.normals
        blocks = [a] if b is None else [a, b]
        arrays = [csr_array(block.vectors) for block in blocks]
        self._zeros = np.broadcast_to(0.0, arrays[0].shape[1])
        features, counts = _renumbered(arrays, normals)
        vectors = sum(x.shape[0] for x in arrays)
        self.features, shares = len(counts), counts / vectors
        self.common = int(max((shares >= _COMMON).sum(), (shares[:_FEW] >= _FAIRLY_COMMON).sum()))
        # The products of other features that the average pair takes.
        self.density = float((shares[self.common :] ** 2).sum())

        sides, self._entries, views = [], [], []
        for block, x, own in zip(blocks, arrays, features, strict=True):
            starts, columns, values = arrays_of(x)
            stops = starts[1:] - normals
            extra = 1 + values[stops] if normals else np.zeros(len(stops))
            size, common = _sizes(self.kind, starts, stops, own, values, self.common)
            size += extra * extra
            sides.append(side := Side(block, _places(self.kind, size, common), None))
            by_slot = (each[side.order] for each in (starts, stops, size, extra, common))
            first, stop, *rest = by_slot
            views.append(Vectors(first, stop, columns, own, values, *rest))
            self._entries.append(_ended(starts, columns, values, x.shape[1]))
        self.sides, self.vectors = (sides[0], sides[-1]), (views[0], views[-1])

        self.longest = max(int(np.diff(x.indptr).max()) for x in arrays)
        sizes = [np.abs(x.data) for x in arrays if x.nnz] or [np.ones(1)]
        moderate = all(1 / _FLOAT32_RANGE <= s.min() <= s.max() <= _FLOAT32_RANGE for s in sizes)
        self.dtype = np.float32 if moderate and self.longest <= _FLOAT32_LONGEST else np.float64
        negatives = (np.count_nonzero(x.data < 0) - normals * x.shape[0] for x in arrays)
        # Whether only vectors that share no feature can have an overlap of 0.
        self.positive = moderate and not any(negatives)

    @property
    def margin(self) -> float:
        """Of a threshold: for ties, and for the rounding of an exact value."""
        return 2.0**-30 + self.longest * 2.0**-50

    def exact(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Between these slots of the rows and the columns, with the bits of the dense vectors'."""
        u, v = self.sides[0].order.take(i), self.sides[1].order.take(j)
        values = rdists(self._term, self._zeros, self._entries[0], self._entries[-1], u, v)
        if self.kind == JACCARD:
            values /= self.vectors[0].size[i] + self.vectors[1].size[j] + values
        return values


def _renumbered(arrays: list[csr_array], normals: bool) -> tuple[list[np.ndarray], np.ndarray]:
    """Each array's columns, numbered from the commonest; and how many vectors have each.

    Nothing here is longer than the arrays' values, however many columns there are.
    """
    columns, width = np.concatenate([x.indices for x in arrays]), arrays[0].shape[1]
    if width > len(columns):
        columns, _ = pd.factorize(columns)
    counts = np.bincount(columns)
    if normals:
        counts[columns[-1]] = 0
    order = np.argsort(-counts, kind="stable")
    numbers = np.empty(len(order), np.uint32)
    numbers[order] = np.arange(len(order))
    return np.split(numbers[columns], [arrays[0].nnz][: len(arrays) - 1]), counts[order]


def _ended(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int) -> Entries:
    ends = starts[1:]
    return Entries(
        starts + np.arange(len(starts)),
        np.insert(columns.view(np.uint32), ends, width),
        np.insert(values, ends, 0.0),
    )


@kernel
def _sizes(
    kind: int,
    starts: np.ndarray,
    stops: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    common: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each vector's size, and the root of the common features' part in it, rounded up."""
    size, root = np.empty(len(stops)), np.empty(len(stops))
    for i in range(len(stops)):
        total, part, any_common = 0.0, 0.0, False
        for p in range(starts[i], stops[i]):
            term = abs(values[p]) if kind == MANHATTAN else values[p] * values[p]
            total += term
            part += term if features[p] < common else 0.0
            any_common |= features[p] < common
        size[i], root[i] = total, np.sqrt(part + 1e-300) * (1 + 2.0**-20) * any_common
    return size, root


def _places(kind: int, size: np.ndarray, common_norm: np.ndarray) -> np.ndarray:
    """What slots are sorted by, so that a panel's vectors have much the same bounds."""
    size = size + 1e-300
    band = np.round(4 * np.log2(size)) * (-1 if kind == DOT else 1)
    return band - common_norm / np.sqrt(size) / 2


@borrowing
def share_a_feature(a: Vectors, i: int, b: Vectors, j: int) -> bool:
    p, q = a.starts[i], b.starts[j]
    while p < a.stops[i] and q < b.stops[j]:
        ours, theirs = a.columns[p], b.columns[q]
        if ours == theirs:
            return True
        p, q = p + (ours < theirs), q + (theirs < ours)
    return False


@borrowing
def widened(threshold: float, margin: float) -> float:
    return threshold * (1 + margin if threshold > 0 else 1 - margin) + 1e-300
