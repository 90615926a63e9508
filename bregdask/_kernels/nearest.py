"""Each row's k nearest within one pair of blocks."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import Block
from bregdask._kernels.bulk import Collector
from bregdask._kernels.metrics import Metric
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.scan import Side
from bregdask._kernels.sparse import search as sparse
from bregdask._kernels.sparse.operands import SparsePair
from bregdask._kernels.topk import TopK, absorb, thresholds_of


class Operand(NamedTuple):
    """A block, its positions, and its rows' nearest so far if they are queries."""

    block: Block
    span: range
    best: TopK | None


class Update:
    """One side's search of the gallery positions `among`. It works on a copy of `best`."""

    def __init__(self, best: TopK, side: Side, among: range) -> None:
        self._rows, self._among = side.source_rows.rows, among
        self.best = best.take(self._rows)
        side.thresholds[: len(side.order)] = thresholds_of(self.best, side.source_rows)

    def merge_into(self, best: TopK) -> None:
        """Add what was found to the state it started from, whatever else that has gained since."""
        absorb(best, self.best, self._rows, self._among.start, self._among.stop)


def search_pair(metric: Metric, a: Operand, b: Operand | None) -> list[Update]:
    """Search `b` for the rows of `a`, and `a` for the rows of `b` if those are queries too.

    Without `b`, search `a` for its own rows. Both of these need a symmetric metric.
    """
    assert a.best is not None
    if sparse.goes_by_lists(metric, a.block):
        return _search_sparse(SparsePair(metric, a.block, b and b.block), a, b)
    scan = CpuScan(metric, a.block, b and b.block)
    triangle, b = b is None, b or a
    rows, columns = scan.rows, scan.columns
    updates = [Update(a.best, rows, b.span)]
    if b.best is not None and not triangle:
        updates.append(Update(b.best, columns, a.span))
    to_rows = (rows.thresholds, rows.source_rows, columns.source_rows, b.span.start)
    to_columns = (columns.thresholds, columns.source_rows, rows.source_rows, a.span.start)

    # Guesses only set thresholds. The scan finds them again, and they must not count twice.
    shape, scratch = a.best.rdist.shape, None
    for batch in scan.guesses(shape[1]):
        scratch = scratch or Collector(TopK.empty(*shape), *to_rows)
        scratch.offer(*batch)
    if scratch is not None:
        scratch.finish()
        del scratch

    sides = zip(updates, (to_rows, to_columns), strict=False)
    collectors = [Collector(update.best, *side) for update, side in sides]
    for i, j, values in scan.batches():
        collectors[0].offer(i, j, values)
        if b.best is not None:
            converse = np.where(i == j, np.inf, values) if triangle else values
            collectors[-1].offer(j, i, converse)
    for collector in collectors:
        collector.finish()
    return updates


def _search_sparse(pair: SparsePair, a: Operand, b: Operand | None) -> list[Update]:
    spans = a.span, (b or a).span
    sides = zip((a.best, b and b.best), pair.sides, spans[::-1], strict=True)
    updates = [Update(best, side, among) for best, side, among in sides if best is not None]
    sparse.improve(pair, [update.best for update in updates], (spans[0].start, spans[1].start))
    return updates


def nearest_in_block(metric: Metric, queries: Block, reference: Block | None, k: int) -> TopK:
    """A whole search in one task. Without `reference`, of the queries among themselves."""
    best = TopK.empty(len(queries.source_rows.rows), k)
    if reference is None and not metric.symmetric:
        reference = queries
    other = reference and Operand(reference, range(len(reference.source_rows.rows)), None)
    (update,) = search_pair(metric, Operand(queries, range(len(best.ties)), best), other)
    update.merge_into(best)
    return best
