"""Maps of single rows whose result has the same bits whichever rows are mapped with them."""

import numpy as np

from bregdask._kernels.jit import inlined, kernel


@inlined
def _normalise(row: np.ndarray) -> None:
    """Dividing by the largest magnitude first makes exact multiples coincide."""
    bits = np.int64(0)
    for c in range(len(row)):
        bits = max(bits, np.float64(abs(row[c])).view(np.int64))
    largest = np.int64(bits).view(np.float64)
    for c in range(len(row)):
        row[c] /= largest
    even = odd = 0.0
    for c in range(len(row) // 2):
        even += row[2 * c] * row[2 * c]
        odd += row[2 * c + 1] * row[2 * c + 1]
    norm = np.sqrt(even + odd + (len(row) % 2) * row[-1] * row[-1])
    for c in range(len(row)):
        row[c] = row[c] / norm + 0.0  # and -0.0 becomes 0.0, so that equal rows have equal bits


@kernel
def unit_vectors(x: np.ndarray) -> np.ndarray:
    out = x.copy()
    for i in range(len(out)):
        _normalise(out[i])
    return out


@kernel
def unit_normals(gradient: np.ndarray) -> np.ndarray:
    """[gradient, -1] at unit length."""
    out = np.empty((len(gradient), gradient.shape[1] + 1))
    for i in range(len(out)):
        for c in range(gradient.shape[1]):
            out[i, c] = gradient[i, c]
        out[i, -1] = -1.0
        _normalise(out[i])
    return out


@kernel
def centred_unit_vectors(x: np.ndarray) -> np.ndarray:
    """Each row less its mean, at unit length. Subtracting its least first keeps the digits."""
    out = np.empty_like(x)
    for i in range(len(x)):
        row, least, most, total = out[i], x[i, 0], x[i, 0], 0.0
        for c in range(len(row)):
            least, most = min(least, x[i, c]), max(most, x[i, c])
        for c in range(len(row)):
            row[c] = (x[i, c] - least) / (most - least)
            total += row[c]
        for c in range(len(row)):
            row[c] -= total / len(row)
        _normalise(row)
    return out


def shares(x: np.ndarray) -> np.ndarray:
    """Rows without negative values, divided by their sums. Exact multiples coincide."""
    return shares_by_row(np.arange(len(x) + 1) * x.shape[1], x.ravel()).reshape(x.shape)


@kernel
def shares_by_row(starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`shares` of the rows that begin at `starts`, which may leave out their zeros."""
    out = np.empty_like(values)
    for i in range(len(starts) - 1):
        start, stop, most, total = np.uint64(starts[i]), np.uint64(starts[i + 1]), 0.0, 0.0
        for p in range(start, stop):
            most = max(most, values[p])
        for p in range(start, stop):
            out[p] = values[p] / most
            total += out[p]
        for p in range(start, stop):
            out[p] = out[p] / total + 0.0
    return out


def slide(x: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Hx: the taps along the features, without padding, summed from left to right."""
    width = x.shape[1] - len(taps) + 1
    out = taps[0] * x[:, :width]
    for shift in range(1, len(taps)):
        out += taps[shift] * x[:, shift : shift + width]
    return out


def spread(signs: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """Hᵀs."""
    out = np.zeros((len(signs), signs.shape[1] + len(taps) - 1))
    for shift, tap in enumerate(taps):
        out[:, shift : shift + signs.shape[1]] += tap * signs
    return out


@kernel
def project(x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """x @ matrix. The last bits of a BLAS product would depend on the number of rows."""
    out = np.zeros((len(x), matrix.shape[1]))
    for first in range(0, len(x), 8):
        for c in range(len(matrix)):
            line = matrix[c]
            for i in range(first, min(first + 8, len(x))):
                total, factor = out[i], x[i, c]
                for w in range(len(line)):
                    total[w] += factor * line[w]
    return out
