"""Where values stand among sorted ones."""

import numpy as np

from bregdask._kernels.jit import inlined, kernel


@inlined
def _count_below(ordered: np.ndarray, value: float) -> int:
    """By a bisection without branches, which would be mispredicted half of the time."""
    start, size = 0, len(ordered)
    while size > 1:
        half = size // 2
        start, size = start + half * (ordered[np.uint32(start + half)] < value), size - half
    return start + (ordered[start] < value)


@kernel
def mid_ranks(x: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For `x[i, c]`, the share of `ordered[c]` that is below it, and half the share equal to it."""
    out, count = np.empty(x.shape), ordered.shape[1]
    for c in range(x.shape[1]):
        column = ordered[c]
        for i in range(len(x)):
            below = within = _count_below(column, x[i, c])
            if below < count and column[below] == x[i, c]:
                within = _count_below(column, np.nextafter(x[i, c], np.inf))
            out[i, c] = (below + within) / (2 * count)
    return out
