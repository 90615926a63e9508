"""Each row's k nearest within one pair of blocks."""

from functools import partial
from typing import NamedTuple

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.scan import Side
from bregdask._kernels.sparse import search as sparse
from bregdask._kernels.sparse.operands import SparsePair
from bregdask._kernels.topk import Collector, TopK, absorb, collect, thresholds_of


class Operand(NamedTuple):
    """A block, its positions, and its rows' nearest so far if they are queries."""

    block: Block
    span: range
    best: TopK | None


class Update:
    """One side's search of the reference positions `among`. It works on a copy of `best`."""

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
    bests = [a.best] if b is None or b.best is None else [a.best, b.best]
    dense = partial(CpuScan, mutual=len(bests) == 2)
    scan = (SparsePair if sparse.goes_by_lists(metric, a.block) else dense)(
        metric, a.block, b and b.block
    )
    sides, among = scan.sides, ((b or a).span, a.span)
    updates = [Update(best, sides[n], among[n]) for n, best in enumerate(bests)]

    def collector(n: int, best: TopK) -> Collector:
        return Collector(best, sides[n], sides[1 - n], among[n].start)

    if isinstance(scan, CpuScan):
        # Guesses only set thresholds. The scan finds them again, and they must not count twice.
        shape, scratch = a.best.rdist.shape, None
        for batch in scan.guesses(shape[1]):
            scratch = scratch or collector(0, TopK.empty(*shape))
            scratch.offer(*batch)
        if scratch is not None:
            scratch.finish()
            del scratch

    collectors = [collector(n, update.best) for n, update in enumerate(updates)]
    if isinstance(scan, CpuScan):
        collect(scan.batches(), collectors, triangle=b is None)
    else:
        sparse.improve(scan, collectors)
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
