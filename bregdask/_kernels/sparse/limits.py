"""What each vector still wants, and the test that follows from it.

An overlap in low precision bounds a pair's reduced distance from both sides. Each query
keeps its k least upper bounds, and the largest of them is its *limit*. So limits fall while the
screen runs, and few pairs but the k nearest are ever scored exactly. A pair is kept if

    overlap + slope(query) × factor(other) − offset(other) ≥ cutoff(query)
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.exact import DOT, JACCARD
from bregdask._kernels.filters import sees_all, sees_some
from bregdask._kernels.jit import borrowing, kernel
from bregdask._kernels.screens.scan import COLUMNS_MIXED, ROWS_MIXED, vector_groups
from bregdask._kernels.sparse.operands import SparsePair, Vectors, share_a_feature, widened
from bregdask._kernels.sparse.panel import PANEL
from bregdask._kernels.ties import has_group

FACTOR, OFFSET, SLOPE, CUTOFF = range(4)


class Limits(NamedTuple):
    """One side of a screen, by slot."""

    vectors: Vectors
    source_rows: SourceRows
    groups: np.ndarray
    filters: np.ndarray
    factor: np.ndarray
    slack: np.ndarray  # for the rounding of an overlap
    heap: np.ndarray  # (slot, k) upper bounds, the largest first; k is 0 under a fixed threshold
    limit: np.ndarray
    tests: np.ndarray  # (panel, term, slot), in the type of the overlaps


class Rules(NamedTuple):
    kind: int
    margin: float
    positive: bool
    both: bool  # whether the columns are queries too
    triangle: bool  # whether they are also the rows, so that each pair is taken once


class Candidates(NamedTuple):
    i: np.ndarray
    j: np.ndarray
    least: np.ndarray  # a lower bound on the reduced distance


def limits_of(pair: SparsePair, side: int, nearest: np.ndarray | None) -> Limits:
    """From the side's thresholds and, in a search for neighbours, its reduced distances so far."""
    vectors, rows = pair.vectors[side], pair.sides[side].source_rows
    slots = len(vectors.size)
    rounding = (vectors.stops - vectors.starts + 16) * 2 * float(np.finfo(pair.dtype).eps)
    if pair.kind == DOT:
        factor = np.sqrt(vectors.size + 1e-300)
        slack = rounding * factor
    elif pair.kind == JACCARD:  # whose overlaps are whole numbers
        factor, slack = vectors.size, np.zeros(slots)
    else:
        factor, slack = vectors.extra, rounding * vectors.size
    heap = np.empty((slots, 0)) if nearest is None else nearest
    if len(heap) > slots:
        heap = np.maximum.reduceat(heap, rows.starts[:-1])
    limits = Limits(
        vectors,
        rows,
        vector_groups(rows, (ROWS_MIXED, COLUMNS_MIXED)[side]),
        pair.sides[side].filters,
        factor,
        slack,
        heap[:, ::-1].copy(),
        np.empty(slots),
        np.zeros((-(-slots // PANEL), 4, PANEL), pair.dtype),
    )
    _start(pair.kind, pair.margin, limits, pair.sides[side].thresholds)
    return limits


@kernel
def _start(kind: int, margin: float, side: Limits, thresholds: np.ndarray) -> None:
    for i in range(len(side.tests) * PANEL):
        own = min(i, len(side.limit) - 1)  # The last panel is filled up with the last slot.
        half = 0.0 if kind >= DOT else (side.vectors.size[own] - side.slack[own]) / 2
        side.tests[i // PANEL, FACTOR, i % PANEL] = side.factor[own]
        side.tests[i // PANEL, OFFSET, i % PANEL] = half
        side.tests[i // PANEL, CUTOFF, i % PANEL] = np.inf
        if i == own:
            _set_limit(kind, side, i, widened(thresholds[i], margin))


@borrowing
def _set_limit(kind: int, side: Limits, i: int, limit: float) -> None:
    size = side.vectors.size[i]
    if kind == DOT:
        slope, cutoff = side.slack[i], -limit
    elif kind == JACCARD:
        share = min(max(-limit, 0.0), 2.0)
        slope = -share / (1 + share) * (1 - 2.0**-18)
        cutoff = -slope * size
    else:
        slope, cutoff = side.factor[i], (size - side.slack[i]) / 2 - limit / 2
    side.limit[i] = limit
    side.tests[i // PANEL, SLOPE, i % PANEL] = slope
    side.tests[i // PANEL, CUTOFF, i % PANEL] = cutoff


@borrowing
def _lower(rules: Rules, side: Limits, i: int, most: float, other: Limits, j: int) -> None:
    """Take in an upper bound, if vector `j` has a row for every row behind slot `i`."""
    heap, k, place, group = side.heap, side.heap.shape[1], 0, other.groups[j]
    if k == 0 or not most < heap[i, 0] or not sees_all(side.filters, i, other.filters, j):
        return
    if side.groups[i] < -1 <= group and has_group(side.source_rows, i, group):
        return
    while 2 * place + 1 < k:
        child = 2 * place + 1
        child += child + 1 < k and heap[i, child + 1] > heap[i, child]
        if heap[i, child] <= most:
            break
        heap[i, place], place = heap[i, child], child
    heap[i, place] = most
    _set_limit(rules.kind, side, i, widened(heap[i, 0], rules.margin))


@borrowing
def consider(
    rules: Rules,
    rows: Limits,
    i: int,
    columns: Limits,
    j: int,
    overlap: float,
    found: Candidates,
    count: int,
) -> int:
    """Add a pair that shares a feature and may be within a limit. Returns the new count."""
    if j >= len(columns.limit) or rows.groups[i] == columns.groups[j]:
        return count
    forth = sees_some(rows.filters, i, columns.filters, j)
    back = rules.both and sees_some(columns.filters, j, rows.filters, i)
    sizes = rows.vectors.size[i] + columns.vectors.size[j]
    if rules.kind == DOT:
        value, error = -overlap, rows.slack[i] * columns.factor[j]
    elif rules.kind == JACCARD:
        value, error = -overlap / (sizes - overlap), 0.0
    else:
        value = sizes - 2 * (overlap + rows.factor[i] * columns.factor[j])
        error = rows.slack[i] + columns.slack[j]
    least, most = value - error, value + error + 1e-300
    if (not forth or least > rows.limit[i]) and not (back and least <= columns.limit[j]):
        return count
    if overlap == 0 and not share_a_feature(rows.vectors, i, columns.vectors, j):
        return count
    found.i[count], found.j[count], found.least[count] = i, j, least
    if forth:
        _lower(rules, rows, i, most, columns, j)
    if back and not (rules.triangle and i == j):
        _lower(rules, columns, j, most, rows, i)
    return count + 1
