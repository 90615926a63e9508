"""The nearest and the close pairs of two blocks of sparse vectors."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Jaccard, Metric
from bregdask._kernels.screens.scan import COLUMNS_MIXED, Batch, vector_groups
from bregdask._kernels.sparse import screen
from bregdask._kernels.sparse.disjoint import Disjoint
from bregdask._kernels.sparse.limits import Candidates, Limits, Rules, limits_of
from bregdask._kernels.sparse.lists import make_lists
from bregdask._kernels.sparse.operands import SparsePair
from bregdask._kernels.topk import Collector, collect

# From so many products of rarer features for each pair, a sweep is quicker than skimming.
_SWEPT_DENSITY = 0.05
_SWEPT_SLOTS = 2**12  # at a time, so that a query's overlaps stay in the first cache
_BATCH = 2**18
_EVERY = 2**31


def goes_by_lists(metric: Metric, block: Block) -> bool:
    """The dense screens have no bound for Jaccard's measure, so its dense blocks come here too."""
    return issparse(block.vectors) or isinstance(metric, Jaccard)


def improve(pair: SparsePair, collectors: list[Collector]) -> None:
    """Bring the nearest of the rows up to date, and of the columns if they have a collector too."""
    triangle, nearest = pair.sides[0] is pair.sides[1], [each.best.rdist for each in collectors]
    if pair.density >= _SWEPT_DENSITY and (triangle or len(collectors) == 2):
        batches = _sharing(pair, 0, nearest[0], nearest[-1], both=True)
        collect(batches, collectors, triangle=triangle)
    else:
        for side, collector in enumerate(collectors):
            batches = _sharing(pair, side, nearest[side], None, both=False)
            collect(batches, [collector], triangle=False)
    for side, collector in enumerate(collectors):
        disjoint = Disjoint(pair, side)
        batches = (_scored(pair, side, i, j) for i, j in disjoint.pairs(nearest[side].shape[1]))
        collect(batches, [collector], triangle=False)
        disjoint.count_the_rest(collector.best)


def within(pair: SparsePair, threshold: float | np.ndarray) -> Iterator[Batch]:
    """Every pair within the threshold, and perhaps others. In one block, each comes once."""
    rows, columns = pair.sides
    rows.thresholds[:] = threshold
    both = rows is columns and pair.density >= _SWEPT_DENSITY
    disjoint = (_scored(pair, 0, i, j) for i, j in Disjoint(pair, 0).pairs(_EVERY))
    for batches in (_sharing(pair, 0, None, None, both=both), disjoint):
        for batch in batches:
            yield Batch(*(x[batch.i <= batch.j] for x in batch)) if rows is columns else batch


def _scored(pair: SparsePair, side: int, i: np.ndarray, j: np.ndarray) -> Batch:
    """`i` are slots of this side, and `j` of the other."""
    return Batch(i, j, pair.exact(j, i) if side else pair.exact(i, j))


def _sharing(
    pair: SparsePair, side: int, own: np.ndarray | None, other: np.ndarray | None, *, both: bool
) -> Iterator[Batch]:
    """The candidates of one side's queries, or of `both`, among the pairs that share a feature.

    `own` and `other` are the two sides' reduced distances so far.
    """
    triangle = both and pair.sides[0] is pair.sides[1]
    rules = Rules(pair.kind, pair.margin, pair.positive, both, triangle)
    rows = limits_of(pair, side, own)
    if triangle:
        columns = rows._replace(groups=vector_groups(rows.source_rows, COLUMNS_MIXED))
    else:
        columns = limits_of(pair, 1 - side, other)
    slots, swept = np.arange(len(columns.limit)), pair.density >= _SWEPT_DENSITY
    run, step = (screen.sweep, _SWEPT_SLOTS) if swept else (screen.skim, len(slots))
    room = _BATCH + (screen.BATCH if swept else 1) * step
    found = Candidates(np.empty(room, np.int32), np.empty(room, np.int32), np.empty(room))
    # Candidates wait, since most are beyond the limits by the time that the screen is done.
    waiting, most = [], max(_BATCH, 2 * (rows.heap.size + columns.heap.size))
    for first in range(0, len(slots), step):
        part = slots[first : first + step]
        lists = make_lists(columns.vectors, part, pair.features, pair.common, pair.dtype)
        done = 0
        while done < len(rows.limit):
            done, count = run(rules, rows, columns, lists, first, done, found)
            waiting.append(_wanted([Candidates(*(x[:count] for x in found))], rows, columns, both))
            if sum(len(each.i) for each in waiting) > 2 * most:
                waiting = [_wanted(waiting, rows, columns, both)]
                if len(waiting[0].i) > most:
                    yield _scored(pair, side, *waiting.pop()[:2])
    if waiting:
        yield _scored(pair, side, *_wanted(waiting, rows, columns, both)[:2])


def _wanted(parts: list[Candidates], rows: Limits, columns: Limits, both: bool) -> Candidates:
    i, j, least = map(np.concatenate, zip(*parts, strict=True))
    kept = least <= (np.maximum(rows.limit[i], columns.limit[j]) if both else rows.limit[i])
    return Candidates(i[kept], j[kept], least[kept])
