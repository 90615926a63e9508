"""The maps of single sparse rows. Each gives the bits that its namesake gives the dense row.

Rows are CSR arrays of float64, with their columns in order and no zero stored. So are the results.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from bregdask._kernels.jit import kernel
from bregdask._kernels.rowwise import shares_by_row


def by_value(function: Callable[[np.ndarray], np.ndarray], x: csr_array) -> csr_array:
    """A function that maps 0 to 0, applied to each value."""
    return _with_values(x, function(x.data))


def unit_vectors(x: csr_array) -> csr_array:
    return _with_values(x, _normalised(*arrays_of(x), x.shape[1]))


def unit_normals(gradient: csr_array) -> csr_array:
    (rows, width), ends = gradient.shape, gradient.indptr[1:]
    values, columns = np.insert(gradient.data, ends, -1.0), np.insert(gradient.indices, ends, width)
    starts = gradient.indptr + np.arange(rows + 1, dtype=ends.dtype)
    return unit_vectors(csr_array((values, columns, starts), (rows, width + 1)))


def shares(x: csr_array) -> csr_array:
    starts, _, values = arrays_of(x)
    return _with_values(x, shares_by_row(starts, values))


def arrays_of(x: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Starts, columns and values, each in the one type that kernels are compiled for."""
    kinds = zip((x.indptr, x.indices, x.data), (np.int64, np.int32, np.float64), strict=True)
    starts, columns, values = (np.require(array, kind, ("C", "W")) for array, kind in kinds)
    return starts, columns, values


def _with_values(x: csr_array, values: np.ndarray) -> csr_array:
    underflowed = not values.all()
    out = csr_array((values, x.indices, x.indptr), x.shape, copy=underflowed)
    if underflowed:
        out.eliminate_zeros()
    return out


@kernel
def _normalised(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, width: int
) -> np.ndarray:
    out, unpaired = np.empty_like(values), width - width % 2
    for i in range(len(starts) - 1):
        largest = even = odd = last = 0.0
        for p in range(starts[i], starts[i + 1]):
            largest = max(largest, abs(values[p]))
        for p in range(starts[i], starts[i + 1]):
            out[p] = values[p] / largest
            square, c = out[p] * out[p], columns[p]
            even += square if c % 2 == 0 and c != unpaired else 0.0
            odd += square if c % 2 == 1 else 0.0
            last += square if c == unpaired else 0.0
        norm = np.sqrt(even + odd + last)
        for p in range(starts[i], starts[i + 1]):
            out[p] /= norm
    return out
