"""Two blocks meet, and each row keeps its k nearest."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.best import Best, offer, slot_limits
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.sweep import Batch, Sweep


class Party(NamedTuple):
    """A block, its first position, and its rows' nearest so far if it is looking for any."""

    block: Block
    first: int
    best: Best | None


def meet(metric: Metric, a: Party, b: Party | None) -> None:
    """Update `a.best` from the rows of `b`, and under a symmetric metric `b.best` from `a`.

    With `b` None, `a` meets itself under a symmetric metric, each pair once.
    """
    assert a.best is not None
    triangle, b = b is None, b or a
    sweep = Sweep(metric, a.block, b.block, triangle=triangle)
    rows, columns = sweep.rows, sweep.columns
    slot_limits(a.best, a.block, rows.order, rows.limits)
    if b.best is not None:
        slot_limits(b.best, b.block, columns.order, columns.limits)

    def to_rows(best: Best, batch: Batch) -> None:
        offer(
            best,
            *(a.block, rows.order, rows.limits, batch.row_slots),
            *(b.block, b.first, batch.column_vectors, batch.values),
        )

    # Guesses only set limits. The sweep finds them again, and they must not count twice.
    scratch = Best.empty(*a.best.separation.shape)
    for batch in sweep.guesses(a.best.separation.shape[1]):
        to_rows(scratch, batch)

    for batch in sweep.batches():
        to_rows(a.best, batch)
        if b.best is not None:
            values = batch.values
            if triangle:
                values = np.where(batch.row_slots == batch.column_slots, np.inf, values)
            offer(
                b.best,
                *(b.block, columns.order, columns.limits, batch.column_slots),
                *(a.block, a.first, batch.row_vectors, values),
            )
