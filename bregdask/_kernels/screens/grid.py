"""Vectors to the words of the Manhattan screen, with a bound on what was lost.

Differences need one scale for both blocks, so outliers are clipped, which brings no two points
farther apart. A feature too wide for one byte is cut into adjoining intervals with a byte each,
whose absolute differences add up to its own. The proof is in docs/methods/exactness.md.
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import bound_helper, kernel
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.pack import PANEL, SMALLEST_FLOAT32, SMALLEST_SCALE, Packed, Points

BYTE = 255
_STEP = 8  # bytes are compared this many at a time
_SAMPLE = 256  # rows of each block
_LARGEST_FLOAT32 = 2.0**70
_FINER = 2.0 ** (-np.arange(16) / 4)  # the scales to try, beside that of one byte a feature


class Grid(NamedTuple):
    """Byte b of a point x is `(x[feature[b]] - low[feature[b]]) / scale - start[b]`, clipped."""

    low: np.ndarray
    scale: float
    feature: np.ndarray
    start: np.ndarray


def fit_grid(a: np.ndarray, b: np.ndarray) -> Grid:
    """A grid over all but the outliers of two blocks. Any grid is valid."""
    blocks = (a,) if a is b else (a, b)
    sample = np.sort(np.vstack([x[:: -(-len(x) // _SAMPLE)] for x in blocks]), axis=0)
    spare = len(sample) // 64
    low, high = sample[spare], sample[-1 - spare]
    # Widened so that rounding cannot cross the ends. A constant sample tells nothing of the rest.
    margin = high / 2 - low / 2 if (high > low).any() else np.inf
    low, high = low - margin, high + margin
    low = np.maximum(low, np.min([x.min(axis=0) for x in blocks], axis=0))
    high = np.minimum(high, np.max([x.max(axis=0) for x in blocks], axis=0))

    # A finer scale lets fewer candidates through, and takes more bytes to screen.
    scales = np.maximum(_FINER * (high - low).max() / (BYTE - 1), SMALLEST_SCALE)
    counts = ((high - low) / scales[:, None] // BYTE).astype(np.int64) + 1
    steps = -(-counts.sum(axis=1) // _STEP)
    best = np.where(steps <= 1.25 * steps[0] + 1, steps * np.sqrt(scales), np.inf).argmin()
    count, scale = counts[best], scales[best]
    feature = np.repeat(np.arange(len(low)), count)
    start = BYTE * (np.arange(len(feature)) - (count.cumsum() - count)[feature])
    origin = low / 2 + high / 2 - count * (BYTE / 2) * scale
    return Grid(origin, float(scale), feature.astype(np.uint32), start.astype(np.float64))


@bound_helper
def _loss(exact: np.ndarray, rounded: np.ndarray) -> float:
    lost = 0.0
    for c in range(len(exact)):
        lost += abs(exact[c] - rounded[c])
    return lost


@kernel
def _to_bytes(vectors: np.ndarray, order: np.ndarray, grid: Grid, out: np.ndarray) -> np.ndarray:
    low, scale, feature, start = grid
    scaled, clipped, lost = np.empty(len(low)), np.empty(len(feature)), np.zeros(len(out))
    inverse, rounding = 1.0 / scale, 2.0**-48 * (start + BYTE).sum()
    for slot in range(len(order)):
        row, rounded = vectors[order[slot]], out[slot]
        for c in range(len(low)):
            scaled[c] = (row[c] - low[c]) * inverse
        for c in range(len(feature)):
            clipped[c] = scaled[feature[c]] - start[c]
        for c in range(len(feature)):
            clipped[c] = min(max(clipped[c], 0.0), BYTE)
            rounded[c] = np.int32(np.rint(clipped[c]))
        lost[slot] = _loss(clipped, rounded) + rounding
    return lost


@kernel
def _to_float32(
    vectors: np.ndarray, order: np.ndarray, centre: np.ndarray, scale: float, out: np.ndarray
) -> np.ndarray:
    clipped, origin, lost = np.empty(len(centre)), np.zeros(len(centre)), np.zeros(len(out))
    inverse = 1.0 / scale
    for slot in range(len(order)):
        row, rounded = vectors[order[slot]], out[slot]
        for c in range(len(centre)):
            value = min(max((row[c] - centre[c]) * inverse, -_LARGEST_FLOAT32), _LARGEST_FLOAT32)
            clipped[c], rounded[c] = value, value * (abs(value) > SMALLEST_FLOAT32)
        lost[slot] = _loss(clipped, rounded) + 2.0**-48 * _loss(clipped, origin)
    return lost


def pack_on_grid(points: Points, order: np.ndarray, grid: Grid, backend: Backend) -> Packed:
    """Round the points, taken in `order`.

    A pair's distance is at least `scale` times the sum of its words' absolute differences, less the
    two errors. That is a bilinear bound with minus that sum in the place of the dot product.
    """
    panels = -(-len(order) // PANEL)
    if backend.levels:
        bytes_ = np.zeros((panels * PANEL, -(-len(grid.feature) // _STEP) * _STEP), np.uint8)
        words, lost = bytes_.view(np.int32), _to_bytes(points.vectors, order, grid, bytes_)
    else:
        words = np.zeros((panels * PANEL, len(points.centre)), np.float32)
        lost = _to_float32(points.vectors, order, points.centre, grid.scale, words)
    error = (lost * (1 + 2.0**-30) + 2.0**-100) * grid.scale
    by_slot, by_panel = np.zeros(len(words)), np.zeros(panels)
    return Packed(
        words=words,
        norm=by_slot,
        error=by_slot,
        offset=-error,
        total=by_slot,
        scale=np.full(panels, np.sqrt(grid.scale)),  # a tile multiplies those of its two panels
        largest_norm=by_panel,
        largest_error=by_panel,
        used=len(order),
        bilinear=True,
    )
