"""Two blocks meet, and each row keeps its k nearest."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.sweep import Side, Sweep
from bregdask._kernels.topk import TopK, absorb, limits_of, offer


class Party(NamedTuple):
    """A block, its positions, and its rows' nearest so far if it is looking for any."""

    block: Block
    span: range
    best: TopK | None


class Branch:
    """One side's search of the gallery positions `among`. The state it starts from is untouched."""

    def __init__(self, best: TopK, side: Side, among: range) -> None:
        self._rows, self._among = side.roster.rows, among
        self.best = best.branch(self._rows)
        side.limits[: len(side.order)] = limits_of(self.best, side.roster)

    def merge_into(self, best: TopK) -> None:
        """Add what was found to the state it started from, whatever else that has gained since."""
        absorb(best, self.best, self._rows, self._among.start, self._among.stop)


def meet(metric: Metric, a: Party, b: Party | None) -> list[Branch]:
    """Search `b` for the rows of `a`, and `a` for the rows of `b` if they are looking too.

    That needs a symmetric metric, as does `b` None: then `a` meets itself, each pair once.
    """
    assert a.best is not None
    triangle, b = b is None, b or a
    sweep = Sweep(metric, a.block, b.block, triangle=triangle)
    rows, columns = sweep.rows, sweep.columns
    branches = [Branch(a.best, rows, b.span)]
    if b.best is not None and not triangle:
        branches.append(Branch(b.best, columns, a.span))
    to_rows = (rows.limits, rows.roster, columns.roster, b.span.start)
    to_columns = (columns.limits, columns.roster, rows.roster, a.span.start)

    # Guesses only set limits. The sweep finds them again, and they must not count twice.
    scratch = None
    for batch in sweep.guesses(a.best.separation.shape[1]):
        scratch = scratch or TopK.empty(*a.best.separation.shape)
        offer(scratch, *to_rows, *batch)

    for i, j, values in sweep.batches():
        offer(branches[0].best, *to_rows, i, j, values)
        if b.best is not None:
            converse = np.where(i == j, np.inf, values) if triangle else values
            offer(branches[-1].best, *to_columns, j, i, converse)
    return branches
