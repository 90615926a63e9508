"""How many rows of each class lie at one given reduced distance from each query."""

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.blocks import Block, SourceRows
from bregdask._kernels.filters import sees
from bregdask._kernels.jit import kernel
from bregdask._kernels.metrics import Metric
from bregdask._kernels.ranks import first_from
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.sparse import search as sparse
from bregdask._kernels.sparse.operands import SparsePair
from bregdask._kernels.ties import count_tied, rounded, sees_whole

_BATCH = 2**18


def count_at(
    metric: Metric, queries: Block, keys: np.ndarray, reference: Block, classes: int
) -> csr_array:
    """As (query, class), the rows that a query may be paired with that tie with its rounded key."""
    by_lists = sparse.goes_by_lists(metric, queries)
    scan = (SparsePair if by_lists else CpuScan)(metric, queries, reference)
    (side, other), found = scan.sides, csr_array((len(keys), classes), dtype=np.int32)
    rows = side.source_rows
    widest = np.maximum.reduceat(keys[rows.rows], rows.starts[:-1])
    side.thresholds[: len(widest)] = widest + np.abs(widest) * 2.0**-30
    batches = (
        sparse.within(scan, side.thresholds) if isinstance(scan, SparsePair) else scan.batches()
    )
    for batch in batches:
        done = 0
        while done < len(batch.i):
            triples, done = _counted(rows, other.source_rows, keys, classes, *batch, done)
            found += csr_array((triples[:, 2], tuple(triples[:, :2].T)), found.shape)
    return found


@kernel
def _counted(
    queries: SourceRows,
    reference: SourceRows,
    keys: np.ndarray,
    classes: int,
    i: np.ndarray,
    j: np.ndarray,
    values: np.ndarray,
    pair: int,
) -> tuple[np.ndarray, int]:
    """Some (query, class, rows) from this pair of vectors on, and the pair to go on from."""
    found, count = np.empty((1024, 3), np.int32), 0
    seen = np.zeros(classes, np.int32)
    while pair < len(i) and count < _BATCH:
        key, stop = rounded(values[pair]), reference.starts[j[pair] + 1]
        for m in range(queries.starts[i[pair]], queries.starts[i[pair] + 1]):
            n = reference.starts[j[pair]] if keys[queries.rows[m]] == key else stop
            whole = sees_whole(reference, j[pair], queries, m)
            for each in range(stop if whole else n, stop):
                apart = reference.groups[each] != queries.groups[m]
                seen[reference.labels[each]] += apart & sees(
                    queries.filters, m, reference.filters, each
                )
            while n < stop:
                label = reference.sorted_labels[n]
                if count == len(found):
                    found = np.concatenate((found, found))
                rows, seen[label] = seen[label], 0
                if whole:
                    rows = count_tied(reference, j[pair], queries.groups[m], label)[1]
                found[count, 0], found[count, 1], found[count, 2] = queries.rows[m], label, rows
                count, n = (
                    count + (rows > 0),
                    first_from(reference.sorted_labels, n, stop, label + 1),
                )
        pair += 1
    return found[:count], pair
