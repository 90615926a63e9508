"""Two blocks meet, and every pair within a fixed limit is kept."""

from collections.abc import Iterator

import numpy as np

from bregdask._kernels.blocks import Block, Roster
from bregdask._kernels.jit import kernel
from bregdask._kernels.metrics import Metric
from bregdask._kernels.sweep import Sweep

_BATCH = 2**18


def pairs_within(
    metric: Metric, a: Block, b: Block | None, limit: float
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Rows of `a`, rows of `b` and their separations, in batches of bounded size.

    With `b` None, `a` meets itself under a symmetric metric, each pair once in either order.
    """
    triangle, b = b is None, b or a
    sweep = Sweep(metric, a, b, triangle=triangle)
    sweep.rows.limits[: len(a.vectors)] = limit
    for batch in sweep.batches():
        close = batch.values <= limit
        u, v, values = (column[close] for column in batch)
        pair = skip = 0
        while pair < len(u):
            found, pair, skip = _expand(
                sweep.rows.roster, sweep.columns.roster, u, v, triangle, pair, skip
            )
            yield found[:, 0], found[:, 1], values[found[:, 2]]


@kernel
def _expand(
    a: Roster, b: Roster, u: np.ndarray, v: np.ndarray, triangle: bool, pair: int, skip: int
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
                count += a.groups[m] != b.groups[n]
    return out[:count], len(u), 0
