"""Exact values between wide vectors that are mostly alike, such as counts or one-hot codes.

Such vectors tie by the thousand, and no screen can drop a pair that ties with the k-th nearest. But
a feature in which both vectors have its usual value adds a zero to the sum, which changes no bit.
So only the others are visited, and they are added in the order that `summation` describes.
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.exact import DOT, MANHATTAN, SQUARED
from bregdask._kernels.jit import inlined, kernel
from bregdask._kernels.metrics import Metric
from bregdask._kernels.summation import LANES

_COST = 32  # of one entry here, in features of a dense sum
_LEAST_WIDTH = 4 * _COST
_SAMPLE = 15


class Entries(NamedTuple):
    """The values that are not the usual ones, by row. Each row ends with the width as a column."""

    starts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


class UnusualPair(NamedTuple):
    """The vectors of two blocks, as their entries."""

    term: int  # a kind of `exact.sums`
    usual: np.ndarray
    a: Entries
    b: Entries

    @property
    def width(self) -> float:
        """The features of a dense pair that costs as much as one of these."""
        entries = sum(len(side.columns) / (len(side.starts) - 1) for side in (self.a, self.b))
        return _COST * entries / 2

    def exact(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """What the metric's `exact` returns, bit for bit."""
        return rdists(self.term, self.usual, self.a, self.b, i, j)


def unusual_pair(metric: Metric, a: np.ndarray, b: np.ndarray) -> UnusualPair | None:
    """None where dense sums are as quick."""
    term, width = metric.kind, a.shape[1]
    if term is None or term > DOT or width < _LEAST_WIDTH:
        return None
    sample = b[:: -(-len(b) // _SAMPLE)]
    median = np.sort(sample, axis=0)[len(sample) // 2]
    usual = np.zeros(width) if term == DOT else median
    if np.count_nonzero(sample != usual) * _COST > sample.size:
        return None
    left = _entries(a, usual)
    right = left if a is b or left is None else _entries(b, usual)
    return left and right and UnusualPair(term, usual, left, right)


@kernel
def _entries(vectors: np.ndarray, usual: np.ndarray) -> Entries | None:
    """None if there are too many of them to pay."""
    room = vectors.size // _COST + vectors.shape[1] + 1
    starts = np.empty(len(vectors) + 1, np.int64)
    columns, values = np.empty(room, np.uint32), np.empty(room)
    count, width = 0, len(usual)
    for i in range(len(vectors)):
        if count + width >= len(columns):
            return None
        starts[i], row = count, vectors[i]
        for c in range(width):
            if row[c] != usual[c]:
                columns[count], values[count] = c, row[c]
                count += 1
        columns[count], values[count] = width, 0.0
        count += 1
    starts[-1] = count
    return Entries(starts, columns[:count], values[:count])


@inlined
def _term(term: int, x: float, y: float) -> float:
    if term == SQUARED:
        return (x - y) * (x - y)
    return abs(x - y) if term == MANHATTAN else x * y


@inlined
def _total(lanes: np.ndarray) -> float:
    """Add the lanes in halves, and leave them at zero."""
    total = (
        ((lanes[0] + lanes[8]) + (lanes[4] + lanes[12]))
        + ((lanes[2] + lanes[10]) + (lanes[6] + lanes[14]))
    ) + (
        ((lanes[1] + lanes[9]) + (lanes[5] + lanes[13]))
        + ((lanes[3] + lanes[11]) + (lanes[7] + lanes[15]))
    )
    for lane in range(LANES):
        lanes[lane] = 0.0
    return float(total)


@kernel
def rdists(
    term: int, usual: np.ndarray, a: Entries, b: Entries, i: np.ndarray, j: np.ndarray
) -> np.ndarray:
    starts, columns, values = a
    their_starts, their_columns, their_values = b
    out, width = np.empty(len(i)), len(usual)
    in_runs = width - width % LANES
    lanes, tail = np.zeros(LANES), np.empty(LANES)
    for pair in range(len(i)):
        p, q = np.uint64(starts[np.uint32(i[pair])]), np.uint64(their_starts[np.uint32(j[pair])])
        late = 0
        while True:
            c = min(columns[p], their_columns[q])
            if c == width:
                break
            ours, theirs = columns[p] == c, their_columns[q] == c
            x, y, common = values[p], their_values[q], usual[c]
            value = _term(term, x if ours else common, y if theirs else common)
            p, q = p + np.uint64(ours), q + np.uint64(theirs)
            if c < in_runs:
                lanes[c & np.uint32(LANES - 1)] += value
            else:
                tail[late], late = value, late + 1
        total = _total(lanes)
        for place in range(late):
            total += tail[place]
        out[pair] = 0.0 - total if term == DOT else total
    return out
