"""Two blocks meet, and every pair within a fixed limit is kept."""

from collections.abc import Iterator

import numpy as np

from bregdask._kernels.blocks import Block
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
        u, v, values = batch.row_vectors[close], batch.column_vectors[close], batch.values[close]
        pair = skip = 0
        while pair < len(u):
            found, pair, skip = _expand(a, b, u, v, triangle, pair, skip)
            yield found[:, 0], found[:, 1], values[found[:, 2]]


@kernel
def _expand(
    a: Block, b: Block, u: np.ndarray, v: np.ndarray, triangle: bool, pair: int, skip: int
) -> tuple[np.ndarray, int, int]:
    """Pairs of vectors to (row, row, pair), from the `skip`th row of a pair. Says where it ended."""
    out, count = np.empty((_BATCH + len(b.members), 3), np.int32), 0
    for p in range(pair, len(u)):
        first = a.starts[u[p]]
        for m in range(first + (skip if p == pair else 0), a.starts[u[p] + 1]):
            if count >= _BATCH:
                return out[:count], p, m - first
            start = m + 1 if triangle and u[p] == v[p] else b.starts[v[p]]
            for n in range(start, b.starts[v[p] + 1]):
                out[count, 0], out[count, 1], out[count, 2] = a.members[m], b.members[n], p
                count += a.groups[a.members[m]] != b.groups[b.members[n]]
    return out[:count], len(u), 0
