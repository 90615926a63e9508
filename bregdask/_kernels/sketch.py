"""Wide vectors as their leading principal components and the norm of the rest.

Two sketches are never farther apart than their vectors, so the screen may look at them instead.
Whether that pays, and with how many components, is measured on a sample. A coarse sketch of a few
components puts nearby vectors into the same register tile, and so rules out most tiles by itself.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.cells.clustering import cluster
from bregdask._kernels.metrics import middle
from bregdask._kernels.screens.choice import choose, choose_for_bytes
from bregdask._kernels.screens.refine import round_whole

SAMPLE_ROWS = 4096
WIDTHS = range(256, 2049)  # narrower rows are cheap to screen; for wider ones the fit is too dear
_PROBES = 128
_REST = 4  # the norm of the rest is spread over this many values, so that it sets no int8 scale
_SKETCH_WIDTHS = (32, 48, 64, 96, 128, 192, 256, 384, 512)
_COARSE = 12  # components
_NEARBY = 8  # vectors in one of the clusters that order the slots
_CHUNK = 512


class Basis(NamedTuple):
    mean: np.ndarray
    centre: np.ndarray  # about which the whole vectors are rounded
    axes: np.ndarray  # (width, components), orthonormal; with no components, sketches do not pay
    coarse_axes: np.ndarray


class Sketch(NamedTuple):
    points: np.ndarray
    coarse: np.ndarray
    error: np.ndarray  # at least the distance of either from its exact value
    key: np.ndarray  # only sketches with equal keys share a basis
    order: np.ndarray  # the vector in each slot
    words: np.ndarray  # with `terms`, the whole vectors as `refine.Rounded`
    terms: np.ndarray


def may_pay(width: int, pairs: int) -> bool:
    """Whether a search is long enough to be worth a fit, whose time grows as the width cubed."""
    return width in WIDTHS and pairs > 1000 * width**2


def fit(sample: np.ndarray, k: int, reference: int, pairs_a_row: float) -> Basis:
    """The basis that makes a search cheapest."""
    mean = sample.mean(axis=0)
    x = sample - mean
    x = (x / (np.abs(x).max() or 1)).astype(np.float32)  # Any orthonormal axes are valid.
    with one_blas_thread():
        axes = eigh(x.T @ x, driver="evd")[1][:, ::-1][:, : len(mean) // 2]
        kept = _cheapest(x, x @ axes, k, reference, pairs_a_row)
        bases = _mixed(axes[:, :kept]), _mixed(axes[:, : min(_COARSE, kept // 2)])
        sound = all(np.linalg.norm(b.T @ b - np.eye(b.shape[1])) <= 2.0**-38 for b in bases)
    return Basis(mean, middle(sample), *(each if sound else each[:, :0] for each in bases))


def _cheapest(
    x: np.ndarray, rotated: np.ndarray, k: int, reference: int, pairs_a_row: float
) -> int:
    """The number of components, by a rough count of cycles for each row. 0 means no sketches."""
    width, squares = x.shape[1], np.einsum("ij,ij->i", x, x)
    probes, others = slice(None, None, max(1, len(x) // _PROBES)), min(k + 1, len(x) - 1)
    thresholds = np.partition(_distances(x, probes), others, axis=1)[:, others, None]

    def passing(kept: int) -> float:
        close = _distances(_points(rotated[:, :kept], squares), probes) < thresholds
        return np.count_nonzero(close) / len(close)

    # Rounding lets more pairs through, and so do thresholds that have yet to fall.
    refining = 4 * math.log(2 + reference / len(x)) * (30 + 1.5 * width / choose_for_bytes().pace)
    screening = pairs_a_row / choose(width)[0].pace
    tiles = min(1, 4 * passing(_COARSE) / len(x))  # the share that the coarse sketch leaves
    costs = {0: 0.75 * screening * width} | {
        kept: screening * (_COARSE + kept * tiles) + passing(kept) * refining + width * kept / 8
        for kept in {min(each - _REST, rotated.shape[1]) for each in _SKETCH_WIDTHS}
    }
    return min(costs, key=costs.__getitem__)


def _mixed(axes: np.ndarray) -> np.ndarray:
    """Orthonormal float64 axes of the same span and more even ranges, which suits int8."""
    return np.linalg.qr(axes @ np.random.default_rng(0).normal(size=(axes.shape[1],) * 2))[0]


def _distances(x: np.ndarray, probes: slice) -> np.ndarray:
    squares = np.einsum("ij,ij->i", x, x)
    return squares[probes, None] + squares - 2 * x[probes] @ x.T


def _points(leading: np.ndarray, squares: np.ndarray) -> np.ndarray:
    rest = np.maximum(squares - np.einsum("ij,ij->i", leading, leading), 0)
    return np.column_stack([leading, *[np.sqrt(rest / _REST)] * _REST])


def sketch(vectors: np.ndarray, basis: Basis) -> Sketch | None:
    if not basis.axes.size:
        return None
    kept, axes = basis.axes.shape[1], np.hstack([basis.axes, basis.coarse_axes])
    points, coarse = (np.empty((len(vectors), n + _REST)) for n in (kept, axes.shape[1] - kept))
    squares = np.empty(len(vectors))
    with one_blas_thread():
        for start in range(0, len(vectors), _CHUNK):
            part = slice(start, start + _CHUNK)
            x = vectors[part] - basis.mean
            squares[part], along = np.einsum("ij,ij->i", x, x), x @ axes
            points[part] = _points(along[:, :kept], squares[part])
            coarse[part] = _points(along[:, kept:], squares[part])
    key = np.array(list(hashlib.sha256(b"".join(each.tobytes() for each in basis)).digest()))
    error, order = 2.0**-15 * np.sqrt(squares) + 1e-158, cluster(coarse, _NEARBY, _NEARBY)[0]
    return Sketch(points, coarse, error, key, order, *round_whole(vectors, basis.centre, order))
