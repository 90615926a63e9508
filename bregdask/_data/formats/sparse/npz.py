"""The files that `scipy.sparse.save_npz` writes."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, load_npz

from bregdask._data.formats.arrays.numpy_files import npz_arrays
from bregdask._data.formats.arrays.source import Array, read_vector
from bregdask._data.formats.files import damaged, naming_damage, open_seekable
from bregdask._data.formats.rows import feature_dtype
from bregdask._data.formats.sparse.compressed_rows import checked_shape, compressed, sorted_by_row
from bregdask._store.paths import public_name
from bregdask._store.sparse_array import CHUNK_VALUES


def sparse_npz_array(url: str) -> Array:
    name, parts = public_name(url), npz_arrays(url)
    with open_seekable(url) as file, naming_damage(url, ValueError):
        archive = np.load(file)
        form, sizes = archive["format"].astype(str).item(), archive["shape"].ravel()
    shape, dtype = checked_shape(sizes, name), parts["data"].dtype
    if form in ("csr", "csc") and {"indptr", "indices"} <= set(parts):
        arrays = [parts[key] for key in ("indptr", "indices", "data")]
        return compressed(name, shape, form == "csr", arrays)

    def entries(step: int) -> Iterator[csr_array]:
        arrays = [parts[key] for key in ("row", "col", "data")]
        if len({array.shape for array in arrays}) > 1:
            raise damaged(name, "its rows, columns and values differ in number")
        batches = zip(*(read_vector(array, CHUNK_VALUES) for array in arrays), strict=True)
        return sorted_by_row(name, shape, feature_dtype(dtype, name), batches)

    def whole(step: int) -> Iterator[csr_array]:
        """Blocks and diagonals are rare, and SciPy reads them at once."""
        errors = ValueError, KeyError, NotImplementedError
        with open_seekable(url) as file, naming_damage(url, *errors):
            yield csr_array(load_npz(file))

    streams = form == "coo" and {"row", "col"} <= set(parts)
    return Array(name, shape, dtype, entries if streams else whole, sparse=True)
