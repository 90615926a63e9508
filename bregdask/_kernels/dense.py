"""The value of every pair of two blocks, within 1e-10 of the exact one, written in place."""

from collections.abc import Callable, Iterator

import numpy as np

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.jit import inlined, kernel
from bregdask._kernels.metrics import Dot, Euclidean, Metric, middle

# Values worked on at a time, so that they stay in the cache. BLAS packs `b` anew for each product,
# which needs more rows to pay for it.
_CHUNK = 2**16
_PRODUCT = 2**19
_TILE = 16  # rows written at a time by `transpose`


def _chunks(rows: int, columns: int, size: int = _CHUNK) -> list[slice]:
    step = max(1, size // columns)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def _products(a: np.ndarray, b: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Chunks of `a @ b.T`, each in the same buffer, so that the output is passed over only once."""
    parts = _chunks(len(a), len(b), _PRODUCT)
    buffer = np.empty((parts[0].stop, len(b)))
    for part in parts:
        yield part, np.matmul(a[part], b.T, out=buffer[: part.stop - part.start])


def cosines(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """The dot products of unit vectors."""
    with one_blas_thread():
        for part, values in _products(a, b):
            np.clip(values, -1, 1, out=out[part])


def all_rdists(metric: Metric, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The exact value of every pair."""
    out = np.empty((len(a), len(b)))
    for part in _chunks(*out.shape):
        i, j = np.mgrid[part, : len(b)].reshape(2, -1).astype(np.int32)
        out[part] = metric.exact(a, b, i, j, None).reshape(-1, len(b))
    return out


def scores(
    metric: Metric,
    score: Callable[[np.ndarray], np.ndarray],
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
) -> None:
    """The `score` of each reduced distance.

    Squared distances and dot products come from BLAS, except where too many digits cancel.
    """
    if not isinstance(metric, Euclidean | Dot):
        for part in _chunks(*out.shape):
            out[part] = score(all_rdists(metric, a[part], b))
        return
    squared = isinstance(metric, Euclidean)
    x, y = (a - (centre := middle(b)), b - centre) if squared else (a, b)
    x_sizes, y_sizes = np.einsum("ij,ij->i", x, x), np.einsum("ij,ij->i", y, y)
    if not squared:  # the addends make up for squares that underflow
        x_sizes, y_sizes = np.sqrt(x_sizes + 1e-290), np.sqrt(y_sizes + 1e-290)
    x = (-2 if squared else -1) * x
    doubt = (a.shape[1] + 8) * 2.0**-52 / 1e-10
    unsure = np.empty((2, min(out.size, max(_PRODUCT, len(b)))), np.int32)
    with one_blas_thread():
        for part, values in _products(x, y):
            i, j = unsure[:, : _complete(values, x_sizes[part], y_sizes, squared, doubt, unsure)]
            values[i, j] = metric.exact(a[part], b, i, j, None)
            for chunk in _chunks(*values.shape):
                out[part][chunk] = score(values[chunk])


@kernel
def _complete(
    products: np.ndarray,
    x_sizes: np.ndarray,
    y_sizes: np.ndarray,
    squared: bool,
    doubt: float,
    unsure: np.ndarray,
) -> int:
    """Turn products into reduced distances, and list the pairs in doubt. Returns their number."""
    count = 0
    for i in range(len(products)):
        line, x_size, hits = products[i], x_sizes[i], 0
        for j in range(len(line)):
            line[j] += x_size + y_sizes[j] if squared else 0.0
            hits += _in_doubt(line[j], x_size, y_sizes[j], squared, doubt)
        for j in range(len(line) if hits else 0):
            if _in_doubt(line[j], x_size, y_sizes[j], squared, doubt):
                unsure[0, count], unsure[1, count] = i, j
                count += 1
    return count


@inlined
def _in_doubt(value: float, x_size: float, y_size: float, squared: bool, doubt: float) -> bool:
    if squared:
        return value <= doubt * (x_size + y_size) + 1e-290
    return abs(value) <= doubt * (x_size * y_size) + 1e-290


@kernel
def transpose(block: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = block.T`, a few rows at a time. NumPy would miss the cache at every value."""
    for first in range(0, len(out), _TILE):
        last = min(first + _TILE, len(out))
        for start in range(0, len(block), 8 * _TILE):
            stop = min(start + 8 * _TILE, len(block))
            for i in range(first, last):
                for j in range(start, stop):
                    out[np.uint64(i), np.uint64(j)] = block[np.uint64(j), np.uint64(i)]
