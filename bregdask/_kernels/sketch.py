"""Wide vectors as their leading principal components and the norm of the rest.

Two sketches are never farther apart than their vectors, so the screen may look at them instead.
Whether that pays, and with how many components, is measured on a sample.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.screens.choice import choose
from bregdask._kernels.screens.pack import PANEL

SAMPLE_ROWS = 4096
WIDTHS = range(256, 2049)  # narrower rows are cheap to screen; for wider ones the fit is too dear
_PROBES = 128
_REST = 4  # the norm of the rest is spread over this many values, so that it sets no int8 scale
_STRIP = 512


class Basis(NamedTuple):
    mean: np.ndarray
    axes: np.ndarray  # (width, components), orthonormal; with no components, sketches do not pay


class Sketch(NamedTuple):
    points: np.ndarray
    error: np.ndarray  # at least each point's distance from its exact sketch
    key: np.ndarray  # only sketches with equal keys share a basis


def may_pay(width: int, pairs: int) -> bool:
    """Whether a search is long enough to be worth a fit, whose time grows as the width cubed."""
    return width in WIDTHS and pairs > 1000 * width**2


def fit(sample: np.ndarray, k: int, gallery: int, pairs_a_row: float) -> Basis:
    """The basis that makes a search cheapest, by a rough count of cycles for each row."""
    width, mean = sample.shape[1], sample.mean(axis=0)
    x = sample - mean
    x /= np.abs(x).max() or 1
    with one_blas_thread():
        axes = np.linalg.eigh(x.T @ x)[1][:, ::-1]
        probes = slice(None, None, max(1, len(x) // _PROBES))
        others = min(k + 1, len(x) - 1)
        thresholds = np.partition(_distances(x, probes), others, axis=1)[:, others, None]
        rotated = x @ axes[:, : width // 2]
        # A row's threshold falls as the search goes on, and each fall brings new candidates.
        rescoring = 2 * math.log(1 + gallery / PANEL) * (40 + width / 2)
        screening = pairs_a_row / choose(width)[0].pace
        costs = {0: 0.75 * screening * width}
        for kept in (width // 4, width // 2):
            points = _points(rotated[:, :kept], np.einsum("ij,ij->i", x, x))
            candidates = (_distances(points, probes) < thresholds).sum(axis=1).mean()
            costs[kept] = screening * kept + candidates * rescoring + width * kept / 16
        kept = min(costs, key=costs.__getitem__)
        # Mixing the axes evens out their ranges, which suits int8.
        mixing = np.linalg.qr(np.random.default_rng(0).normal(size=(kept, kept)))[0]
        axes = axes[:, :kept] @ mixing
        sound = np.linalg.norm(axes.T @ axes - np.eye(kept)) <= 2.0**-38
    return Basis(mean, axes if sound else axes[:, :0])


def _distances(x: np.ndarray, probes: slice) -> np.ndarray:
    squares = np.einsum("ij,ij->i", x, x)
    return squares[probes, None] + squares - 2 * x[probes] @ x.T


def _points(leading: np.ndarray, squares: np.ndarray) -> np.ndarray:
    rest = np.maximum(squares - np.einsum("ij,ij->i", leading, leading), 0)
    return np.column_stack([leading, *[np.sqrt(rest / _REST)] * _REST])


def sketch(vectors: np.ndarray, basis: Basis) -> Sketch | None:
    if not basis.axes.size:
        return None
    points, squares = np.empty((len(vectors), basis.axes.shape[1] + _REST)), np.empty(len(vectors))
    with one_blas_thread():
        for start in range(0, len(vectors), _STRIP):
            part = slice(start, start + _STRIP)
            x = vectors[part] - basis.mean
            squares[part] = np.einsum("ij,ij->i", x, x)
            points[part] = _points(x @ basis.axes, squares[part])
    key = hashlib.sha256(basis.mean.tobytes() + basis.axes.tobytes()).digest()
    return Sketch(points, 2.0**-15 * np.sqrt(squares) + 1e-158, np.array(list(key), np.uint8))
