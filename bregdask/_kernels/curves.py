"""Piecewise-linear curves, one for each feature. `knots` is (feature, knot), and ascends."""

import numpy as np

from bregdask._kernels.jit import inlined, kernel


@inlined
def _place(value: float, knots: np.ndarray) -> tuple[int, float]:
    """The piece that a value lies in, and how far along it. Beyond the knots it is at an end."""
    piece = 0
    while piece + 2 < len(knots) and knots[piece + 1] <= value and knots[piece + 1] < knots[-1]:
        piece += 1
    width = knots[piece + 1] - knots[piece]
    return piece, min(max((value - knots[piece]) / width, 0.0), 1.0) if width else 0.0


@kernel
def places(x: np.ndarray, knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    pieces, along = np.empty(x.shape, np.uint8), np.empty(x.shape)
    for i in range(len(x)):
        for c in range(len(knots)):
            pieces[i, c], along[i, c] = _place(x[i, c], knots[c])
    return pieces, along


@kernel
def mapped(
    x: np.ndarray, knots: np.ndarray, heights: np.ndarray, matrix: np.ndarray, effects: np.ndarray
) -> np.ndarray:
    """The curves' `heights` times the matrix, and then the sums of the `effects`, which are curves.

    Beyond its knots a height goes on at its mean slope, so that a far value stays far.
    """
    mixed = matrix.shape[1]
    out = np.zeros((len(x), mixed + effects.shape[2]))
    for i in range(len(x)):
        first, last = out[i, :mixed], out[i, mixed:]
        for c in range(len(knots)):
            value, low, high = x[i, c], knots[c, 0], knots[c, -1]
            piece, along = _place(value, knots[c])
            height = heights[c, piece] * (1 - along) + heights[c, piece + 1] * along
            beyond = value - min(max(value, low), high)
            height += beyond / (high - low) * heights[c, -1] if low < high else 0 * value
            if height != 0:
                line = matrix[c]
                for w in range(mixed):
                    first[w] += height * line[w]
            before, after = effects[c, piece], effects[c, piece + 1]
            for w in range(len(last)):
                last[w] += before[w] * (1 - along) + after[w] * along
    return out
