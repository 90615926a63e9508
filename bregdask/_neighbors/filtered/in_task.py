"""The search of one part by one thread, which has all of its rows."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from bregdask._kernels.blocks import make_block
from bregdask._kernels.cells.cells import cell_size
from bregdask._kernels.close import Pairs, pairs_within
from bregdask._kernels.filters import are_asking
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.topk import TopK
from bregdask._neighbors.costs import list_cycles, pair_cycles, sorting_cycles
from bregdask._neighbors.filtered.parts import Part, Posed, by_time, by_value, posed
from bregdask._neighbors.memory import Mapped, cells_of, nearest_among, nearest_in_cells, tried
from bregdask._neighbors.pruned.partition import obstacle_to_cells

SCANNED_ROWS = 2048  # of several values at once. Fewer would not repay the start of a scan
_FEWEST_IN_CELLS = 4096
_TRIED = 8  # One row in so many takes part in a trial.
_SORTED_HERE = 1 / 3  # of `sorting_cycles`, since no row has to move between blocks


def nearest_here(metric: Metric, reference: Mapped, queries: Mapped | None, k: int) -> TopK:
    theirs, ours = reference[-1], queries and queries[-1]
    asked = theirs if ours is None else ours
    best = TopK.empty(len(asked), k)
    for part in by_value(theirs, ours, SCANNED_ROWS):
        for period in by_time(part, theirs, asked, SCANNED_ROWS):
            how = posed(period, theirs, ours)
            found = _nearest(metric, *_sides(how, reference, queries), k)
            found = found._replace(neighbor=renumbered(found.neighbor, how.reference))
            wanted = are_asking(how.query_filters)
            for whole, own in zip(best, found, strict=True):
                whole[how.asked[wanted]] = own if wanted.all() else own[wanted]
    return best


def renumbered(neighbor: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Places among these ascending rows as the rows' own numbers. No neighbour stays -1."""
    if rows[-1] == len(rows) - 1:
        return neighbor
    return np.append(rows, -1).astype(np.int32).take(neighbor)


def pairs_here(
    metric: Metric, reference: Mapped, queries: Mapped | None, limit: float, rows: Part
) -> Iterator[Pairs]:
    """As `pairs_within`, numbered as these `rows`."""
    for part in by_value(reference[-1], queries and queries[-1], SCANNED_ROWS):
        theirs = make_block(*(each[part.reference] for each in reference))
        ours = queries and make_block(*(each[part.queries] for each in queries))
        blocks = (ours, theirs) if ours else (theirs, None if metric.symmetric else theirs)
        right, left = part.of(rows)
        for i, j, values in pairs_within(metric, *blocks, limit):
            yield left[i], right[j], values


def _sides(how: Posed, reference: Mapped, queries: Mapped | None) -> tuple[Mapped, Mapped | None]:
    theirs = *(each[how.reference] for each in reference[:-1]), how.reference_filters
    if how.queries is None:
        return theirs, None
    return theirs, (*(each[how.queries] for each in (queries or reference)[:-1]), how.query_filters)


def _nearest(metric: Metric, reference: Mapped, queries: Mapped | None, k: int) -> TopK:
    if _cells_pay(metric, reference[0], queries and queries[0], k):
        size = cell_size(reference[0].shape[1], k)
        cells = cells_of(metric, reference, size)
        if queries is None:
            return nearest_in_cells(cells, cells, k)
        share = min(len(queries[0]) / len(reference[0]), 1)
        return nearest_in_cells(cells_of(metric, queries, max(int(size * share), 8)), cells, k)
    block = make_block(*reference)
    if queries is None:
        return nearest_in_block(metric, block, None, k)
    return nearest_among(metric, make_block(*queries), block, k)


def _cells_pay(metric: Metric, reference: np.ndarray, queries: np.ndarray | None, k: int) -> bool:
    rows, width = reference.shape
    if rows < _FEWEST_IN_CELLS or issparse(reference) or obstacle_to_cells(metric, width):
        return False
    sorted_rows = 1 if queries is None else 1 + rows / len(queries)  # for each query
    spare = rows * pair_cycles(metric, width) / (1 + (queries is None and metric.symmetric))
    spare += list_cycles(width, k) - list_cycles(width, k, ordered=True)
    spare -= sorted_rows * sorting_cycles(width) * _SORTED_HERE
    return spare > 0 and tried(metric, reference, k, rows // _TRIED).cycles < spare
