"""Vectors to the low-precision words that a screen multiplies, with a bound on what was lost.

Rows are put in *slots* and cut into *panels* of `PANEL` slots that share one scale. Slots are in
order of magnitude, so an outlier coarsens only its own panel.
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import bound_helper, kernel
from bregdask._kernels.memory import aligned_empty
from bregdask._kernels.screens.backend import Backend

PANEL = 384  # a multiple of every back end's tile; 784 int8 features of it fit in L2
SMALLEST_SCALE = 1e-200
SMALLEST_FLOAT32 = 2.0**-40  # smaller values become 0, since subnormal products are slow


class Points(NamedTuple):
    """What the screen sees of a block: `vectors[:, first:first + len(centre)] - centre`.

    With `bilinear`, a pair's value is at least the two `offset`s less the points' dot product.
    Otherwise its square root is at least the points' distance less the two `offset`s.
    """

    vectors: np.ndarray
    first: int
    centre: np.ndarray
    offset: np.ndarray
    bilinear: bool


class Packed(NamedTuple):
    words: np.ndarray  # (slot, step)
    norm: np.ndarray  # of the rounded point
    error: np.ndarray  # at least the distance from the rounded point to the true one
    offset: np.ndarray
    total: np.ndarray  # what making the other side unsigned adds to this slot's dot products
    scale: np.ndarray  # by panel, like the next two
    largest_norm: np.ndarray
    largest_error: np.ndarray
    used: int  # slots
    bilinear: bool


@kernel
def magnitudes(points: Points) -> np.ndarray:
    """The largest absolute coordinate of each point."""
    centre, first = points.centre, points.first
    out = np.empty(len(points.vectors), np.int64)
    for i in range(len(out)):
        row, largest = points.vectors[i, first : first + len(centre)], np.int64(0)
        for c in range(len(centre)):
            # Non-negative floats sort as their bits do, and an integer maximum vectorises.
            largest = max(largest, np.float64(abs(row[c] - centre[c])).view(np.int64))
        out[i] = largest
    return out.view(np.float64)


@bound_helper
def _sums(exact: np.ndarray, rounded: np.ndarray) -> tuple[float, float, float]:
    total = square = lost = 0.0
    for c in range(len(exact)):
        value = np.float64(rounded[c])
        total += value
        square += value * value
        lost += (exact[c] - value) * (exact[c] - value)
    return total, np.sqrt(square), np.sqrt(lost)


@kernel
def _round(
    points: Points, order: np.ndarray, scale: np.ndarray, whole: bool, out: np.ndarray
) -> np.ndarray:
    centre, first = points.centre, points.first
    scaled = np.empty(len(centre))
    sums = np.zeros((3, len(out)))
    for slot in range(len(order)):
        row, rounded = points.vectors[order[slot], first : first + len(centre)], out[slot]
        inverse = 1.0 / scale[slot // PANEL]
        for c in range(len(centre)):
            value = (row[c] - centre[c]) * inverse
            scaled[c] = value
            rounded[c] = np.rint(value) if whole else value * (abs(value) > SMALLEST_FLOAT32)
        sums[0, slot], sums[1, slot], sums[2, slot] = _sums(scaled, rounded)
    return sums


def pack(points: Points, order: np.ndarray, sizes: np.ndarray, backend: Backend) -> Packed:
    """Round the points, taken in `order`. `sizes` are their magnitudes, in that order too."""
    panels, width = -(-len(order) // PANEL), len(points.centre)
    largest = np.maximum.reduceat(sizes, np.arange(0, len(sizes), PANEL))
    scale = np.maximum(largest / (backend.levels or 1), SMALLEST_SCALE)
    steps = backend.words(width)
    words = aligned_empty((panels * PANEL, steps), np.dtype(backend.word))
    words[...] = 0
    values = words.view(np.int8) if backend.levels else words
    total, norm, lost = _round(points, order, scale, bool(backend.levels), values)

    # Centring and scaling round too, and a square of what is lost may underflow.
    units = np.repeat(scale, PANEL)
    error = (lost * (1 + 2.0**-30) + norm * 2.0**-48 + 2.0**-500) * units
    norm *= units
    offset = np.zeros(len(words))
    offset[: len(order)] = points.offset[order]
    if not points.bilinear:
        error += offset
    return Packed(
        words,
        norm,
        error,
        offset,
        total * backend.unsigned_shift,
        scale,
        (norm + error).reshape(panels, PANEL).max(axis=1),
        error.reshape(panels, PANEL).max(axis=1),
        len(order),
        points.bilinear,
    )


def _interleaved(words: np.ndarray, run: int, depth: int) -> np.ndarray:
    """For tiles of `run` slots: (tile, step, slot, depth), and aligned."""
    slots, width = words.shape
    out = aligned_empty((slots * width,), words.dtype)
    steps = words.view(f"u{4 * depth}")
    by_tile = steps.reshape(-1, run, steps.shape[1]).transpose(0, 2, 1)
    out.view(steps.dtype).reshape(by_tile.shape)[...] = by_tile
    return out.reshape(-1, width, run)


def interleave(packed: Packed, backend: Backend) -> np.ndarray:
    """The words as the column side reads them."""
    out = _interleaved(packed.words, backend.columns, backend.depth)
    if backend.unsigned_shift:
        out.view(np.uint8)[...] += np.uint8(backend.unsigned_shift)
    return out


def as_rows(packed: Packed, backend: Backend) -> Packed:
    """With the words as the row side reads them. They keep their shape."""
    if not backend.interleaved_rows:
        return packed
    words = _interleaved(packed.words, backend.rows, backend.depth)
    return packed._replace(words=words.reshape(packed.words.shape))
