"""Sums that leave one row out without subtracting it, since that would cancel."""

import numpy as np

from bregdask._kernels.jit import kernel


@kernel
def sums_of_others(x: np.ndarray, classes: np.ndarray, outside: np.ndarray) -> np.ndarray:
    """For row i, `outside[classes[i]]` plus the rows of its class before it and those after it."""
    out, running = np.empty_like(x), outside.copy()
    for i in range(len(x)):
        for c in range(x.shape[1]):
            out[i, c] = running[classes[i], c]
            running[classes[i], c] += x[i, c]
    running[:] = 0
    for i in range(len(x) - 1, -1, -1):
        for c in range(x.shape[1]):
            out[i, c] += running[classes[i], c]
            running[classes[i], c] += x[i, c]
    return out
