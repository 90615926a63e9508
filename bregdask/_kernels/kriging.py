"""Ordinary kriging among each row's neighbours, with the covariance 1 / (1 + roughness r + r²).

It uses no BLAS and no library function but the square root, so its bits are the same on any CPU.
"""

import numpy as np

from bregdask._kernels.jit import inlined, kernel


@inlined
def _covariance(square: float, roughness: float) -> float:
    return 1 / (1 + roughness * np.sqrt(square) + square)


@inlined
def _squares(out: np.ndarray, columns: np.ndarray, first: int) -> None:
    """The squared distances from point `first` to those from it on, four features at a time."""
    count = np.uint64(len(out))
    out[:] = 0.0
    for c in range(0, len(columns), 4):
        p, q = columns[c, first:], columns[c + 1, first:]
        r, s = columns[c + 2, first:], columns[c + 3, first:]
        p0, q0, r0, s0 = p[0], q[0], r[0], s[0]
        for j in range(count):
            out[j] += ((p[j] - p0) ** 2 + (q[j] - q0) ** 2) + ((r[j] - r0) ** 2 + (s[j] - s0) ** 2)


@kernel
def weights(
    vectors: np.ndarray, places: np.ndarray, squares: np.ndarray, kernels: np.ndarray
) -> np.ndarray:
    """As (row, rank). They sum to 1, and some may be negative.

    `places` has each neighbour's number among the `vectors`, and is padded with -1. `squares` has
    its squared distance from the row. Each row's kernel is a factor on squared distances, the
    roughness and the noise.
    """
    rows, most = places.shape
    out, columns = np.zeros((rows, most)), np.zeros(((vectors.shape[1] + 3) // 4 * 4, most))
    system = np.empty((most, most + 2))
    for row in range(rows):
        k, (scale, roughness, noise) = 0, kernels[row]
        while k < most and places[row, k] >= 0:
            vector = vectors[places[row, k]]
            for c in range(len(vector)):
                columns[c, k] = vector[c]
            k += 1
        # The upper triangle is eliminated line by line, with both right-hand sides after it.
        for i in range(k):
            line = system[i, i : k + 2]
            _squares(line[: k - i], columns, i)
            line[k - i] = squares[row, i]
            for j in range(np.uint64(k - i + 1)):
                line[j] = _covariance(line[j] * scale, roughness)
            line[0], line[-1] = 1 + noise, 1.0
            for above in range(i):
                other = system[above, i : k + 2]
                factor = other[0] / system[above, above]
                for j in range(np.uint64(len(line))):
                    line[j] -= factor * other[j]
        # The Lagrange multiplier is what makes the weights sum to 1.
        total = ones = 0.0
        for i in range(k):
            total += system[i, k] * system[i, k + 1] / system[i, i]
            ones += system[i, k + 1] * system[i, k + 1] / system[i, i]
        for i in range(k - 1, -1, -1):
            rest = system[i, k] + (1 - total) / ones * system[i, k + 1]
            for j in range(i + 1, k):
                rest -= system[i, j] * out[row, j]
            out[row, i] = rest / system[i, i]
    return out
