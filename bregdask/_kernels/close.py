"""Every pair of two blocks that is within a fixed threshold."""

from collections.abc import Iterator

import numpy as np

from bregdask._kernels.blocks import Block, SourceRows
from bregdask._kernels.cells.cells import CellBlock
from bregdask._kernels.cells.search import within
from bregdask._kernels.filters import sees
from bregdask._kernels.jit import kernel
from bregdask._kernels.metrics import Metric
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.scan import Batch
from bregdask._kernels.sparse import search as sparse
from bregdask._kernels.sparse.operands import SparsePair

_BATCH = 2**18
Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]


def pairs_within(metric: Metric, a: Block, b: Block | None, threshold: float) -> Iterator[Pairs]:
    """Rows of `a`, rows of `b` and their reduced distances, in batches of bounded size.

    Without `b`, the pairs within `a`, each once and in either order. The metric must be symmetric,
    and so must the filters, which rules out times.
    """
    if sparse.goes_by_lists(metric, a):
        pair = SparsePair(metric, a, b)
        (rows, columns), batches = pair.sides, sparse.within(pair, threshold)
    else:
        scan = CpuScan(metric, a, b)
        scan.rows.thresholds[: len(a.vectors)] = threshold
        rows, columns, batches = scan.rows, scan.columns, scan.batches()
    sides = rows.source_rows, columns.source_rows
    yield from _rows_behind(batches, threshold, *sides, triangle=b is None)


def pairs_in_cells(a: CellBlock, b: CellBlock | None, thresholds: np.ndarray) -> Iterator[Pairs]:
    """As `pairs_within`. Each threshold is the common one, or -1."""
    batches = within(a, b or a, thresholds)
    if b is None:
        batches = (Batch(*(column[each.i <= each.j] for column in each)) for each in batches)
    sides = a.source_rows, (b or a).source_rows
    return _rows_behind(batches, thresholds.max(), *sides, triangle=b is None)


def _rows_behind(
    batches: Iterator[Batch], threshold: float, a: SourceRows, b: SourceRows, *, triangle: bool
) -> Iterator[Pairs]:
    for batch in batches:
        close = batch.values <= threshold
        u, v, values = (column[close] for column in batch)
        pair = skip = 0
        while pair < len(u):
            found, pair, skip = _expand(a, b, u, v, triangle, pair, skip)
            yield found[:, 0], found[:, 1], values[found[:, 2]]


@kernel
def _expand(
    a: SourceRows, b: SourceRows, u: np.ndarray, v: np.ndarray, triangle: bool, pair: int, skip: int
) -> tuple[np.ndarray, int, int]:
    """Pairs of vectors as (row, row, pair), from row `skip` of `pair`; and where to go on."""
    out, count = np.empty((_BATCH + len(b.rows), 3), np.int32), 0
    for p in range(pair, len(u)):
        first = a.starts[u[p]]
        for m in range(first + (skip if p == pair else 0), a.starts[u[p] + 1]):
            if count >= _BATCH:
                return out[:count], p, m - first
            start = m + 1 if triangle and u[p] == v[p] else b.starts[v[p]]
            for n in range(start, b.starts[v[p] + 1]):
                out[count, 0], out[count, 1], out[count, 2] = a.rows[m], b.rows[n], p
                count += (a.groups[m] != b.groups[n]) & sees(a.filters, m, b.filters, n)
    return out[:count], len(u), 0
