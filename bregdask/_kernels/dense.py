"""The value of every pair of two blocks, within 1e-10 of the exact one."""

import numpy as np

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.metrics import Dot, Euclidean, Metric, middle

_STRIP = 2**17  # values worked on at a time, so that they stay in the cache


def _strips(rows: int, columns: int) -> list[slice]:
    step = max(1, _STRIP // columns)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The dot products of unit vectors."""
    with one_blas_thread():
        out = a @ b.T
    return np.clip(out, -1, 1, out=out)


def all_separations(metric: Metric, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The exact value of every pair."""
    out = np.empty((len(a), len(b)))
    for part in _strips(*out.shape):
        i, j = np.mgrid[part, : len(b)].reshape(2, -1).astype(np.int32)
        out[part] = metric.exact(a, b, i, j, None).reshape(-1, len(b))
    return out


def separations(metric: Metric, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Squared distances and dot products come from BLAS, except where too many digits cancel."""
    if not isinstance(metric, Euclidean | Dot):
        return all_separations(metric, a, b)
    squared = isinstance(metric, Euclidean)
    x, y = (a - (centre := middle(b)), b - centre) if squared else (a, b)
    x_squares, y_squares = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    with one_blas_thread():
        out = ((-2 if squared else -1) * x) @ y.T
    doubt = (a.shape[1] + 8) * 2.0**-52 / 1e-10
    for part in _strips(*out.shape):
        strip = out[part]
        if squared:
            sizes = x_squares[part, None] + y_squares
            strip += sizes
            unsure = strip <= doubt * sizes + 1e-290
        else:  # the addends make up for squares that underflow
            sizes = np.sqrt(x_squares[part, None] + 1e-290) * np.sqrt(y_squares + 1e-290)
            unsure = np.abs(strip) <= doubt * sizes + 1e-290
        i, j = (index.astype(np.int32) for index in np.nonzero(unsure))
        strip[i, j] = metric.exact(a[part], b, i, j, None)
    return out
