"""Where values stand among others, by bisection."""

import numpy as np

from bregdask._kernels.jit import borrowing, inlined, kernel


@inlined
def first_from(keys: np.ndarray, start: int, stop: int, key: float) -> int:
    """Where the sorted `keys[start:stop]` reach `key`. A branch would often be mispredicted."""
    size = stop - start
    while size > 1:
        half = size // 2
        start, size = start + half * (keys[np.uint32(start + half)] < key), size - half
    return start + (keys[start] < key)


@borrowing
def count_up_to(keys: np.ndarray, count: int, key: np.int32) -> np.int32:
    reached = np.int32(0)
    for j in range(count):
        reached = np.int32(reached + (keys[j] <= np.int32(key)))
    return reached


@borrowing
def rough_kth(keys: np.ndarray, count: int, k: int, low: np.int32, high: np.int32) -> np.int32:
    """A key from `low` to `high` that k or a few more of the first `count` keys are within."""
    while low < high:
        middle = np.int32((low + high) // 2)
        reached = count_up_to(keys, count, middle)
        if reached < k:
            low = middle + 1
        else:
            low, high = middle if reached <= k + k // 4 else low, middle
    return high


@kernel
def mid_ranks(x: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """For `x[i, c]`, the share of `ordered[c]` that is below it, and half the share equal to it."""
    out, count = np.empty(x.shape), ordered.shape[1]
    for c in range(x.shape[1]):
        column = ordered[c]
        for i in range(len(x)):
            below = within = first_from(column, 0, count, x[i, c])
            if below < count and column[below] == x[i, c]:
                within = first_from(column, 0, count, np.nextafter(x[i, c], np.inf))
            out[i, c] = (below + within) / (2 * count)
    return out
