"""The files that `scipy.sparse.save_npz` writes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.sparse

from bregdask._data.formats.arrays.numpy_files import npz_arrays
from bregdask._data.formats.arrays.source import Array, read_vector
from bregdask._data.formats.files import damaged, open_seekable
from bregdask._data.formats.rows import feature_dtype
from bregdask._data.formats.sparse.compressed_rows import (
    Shape,
    checked_shape,
    compressed,
    sorted_by_row,
)
from bregdask._store.paths import public_name
from bregdask._store.sparse_array import PIECE_VALUES


def sparse_npz_array(url: str) -> Array:
    name, parts = public_name(url), npz_arrays(url)
    with open_seekable(url) as file:
        try:
            archive = np.load(file)
            form, sizes = archive["format"].astype(str).item(), archive["shape"].ravel()
        except ValueError as error:
            raise damaged(url, error) from None
    shape = checked_shape(sizes, name)
    if form in ("csr", "csc") and {"indptr", "indices"} <= set(parts):
        arrays = [parts[key] for key in ("indptr", "indices", "data")]
        return compressed(name, shape, form == "csr", arrays)
    if form == "coo" and {"row", "col"} <= set(parts):
        blocks = partial(_entries, name, shape, [parts[key] for key in ("row", "col", "data")])
    else:
        blocks = partial(_whole, url)
    return Array(name, shape, parts["data"].dtype, blocks, sparse=True)


def _entries(
    name: str, shape: Shape, parts: list[Array], step: int
) -> Iterator[scipy.sparse.csr_array]:
    if len({part.shape for part in parts}) > 1:
        raise damaged(name, "its rows, columns and values differ in number")
    batches = zip(*(read_vector(part, PIECE_VALUES) for part in parts), strict=True)
    return sorted_by_row(name, shape, feature_dtype(parts[2].dtype, name), batches)


def _whole(url: str, step: int) -> Iterator[scipy.sparse.csr_array]:
    """Blocks and diagonals are rare, and SciPy reads them at once."""
    with open_seekable(url) as file:
        try:
            yield scipy.sparse.csr_array(scipy.sparse.load_npz(file))
        except (ValueError, KeyError, NotImplementedError) as error:
            raise damaged(url, error) from None
