"""Sparse rows as an array that xarray can hold, with their values in memory or in a store."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import scipy  # which loads `scipy.sparse` only once there are sparse rows
import xarray as xr

from bregdask._errors import InputError

MAX_SPARSE_COLUMNS = 2**31 - 2  # columns are int32, and a normal has one more
CHUNK_VALUES = 2**20
_VALUES_A_ROW = 16  # that a row counts as besides its own, so that a chunk has 65,536 at most


@dataclass(frozen=True, eq=False, repr=False)
class SparseArray:
    """Samples × features, of which only the non-zeros are kept.

    Selecting rows or columns reads nothing. `tocsr` gives a SciPy array, and any NumPy function
    works on the dense form.
    """

    starts: np.ndarray  # of each row in `indices` and `values`
    stops: np.ndarray
    indices: xr.Variable
    values: xr.Variable
    width: int  # before any choice of `columns`
    columns: np.ndarray | None = None
    scale: float = 1
    shift: int = 0  # added to `indices`

    ndim = 2

    @classmethod
    def of(cls, x: scipy.sparse.csr_array) -> SparseArray:
        """Shares the memory of an array whose rows each have their columns once and in order."""
        indices, values = (xr.Variable("nonzero", each) for each in (x.indices, x.data))
        return cls(x.indptr[:-1], x.indptr[1:], indices, values, x.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.width if self.columns is None else len(self.columns)

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype if self.scale == 1 else np.dtype(np.float64)

    @property
    def counts(self) -> np.ndarray:
        """For each row, at least its non-zeros."""
        return self.stops - self.starts

    @property
    def nbytes(self) -> int:
        return int(self.counts.sum()) * (4 + self.dtype.itemsize) + 8 * len(self.starts)

    def __len__(self) -> int:
        return len(self.starts)

    def __repr__(self) -> str:
        rows, width = self.shape
        return f"<sparse rows: {rows:,} × {width:,}, {self.counts.sum():,} values stored>"

    def __getitem__(self, key: Any) -> Any:
        keys = [each for each in (key if isinstance(key, tuple) else (key,)) if each is not ...]
        keys += [slice(None), slice(None)]
        rows, columns = keys[:2]
        if np.ndim(rows) == np.ndim(columns) == 2:  # as xarray asks for some rows of some columns
            rows, columns = rows[:, 0], columns[0]
        elif not any(isinstance(each, slice) for each in (rows, columns)):
            return self.tocsr()[rows, columns]
        if any(np.ndim(each) == 0 and not isinstance(each, slice) for each in (rows, columns)):
            line = (each if isinstance(each, slice) else [each] for each in (rows, columns))
            return np.asarray(self[tuple(line)]).ravel()
        starts, stops = self.starts[rows], self.stops[rows]
        # Only the stretch in use is kept, so that a task is sent no more than its own rows.
        first, last = (int(starts.min()), int(stops.max())) if len(starts) else (0, 0)
        chosen = self.columns
        if not (isinstance(columns, slice) and columns == slice(None)):
            chosen = (np.arange(self.width) if chosen is None else chosen)[columns]
        own = replace(self, starts=starts - first, stops=stops - first, columns=chosen)
        return replace(own, indices=self.indices[first:last], values=self.values[first:last])

    def padded(self, before: int, after: int) -> SparseArray:
        """With so many empty columns on either side."""
        assert self.columns is None
        return replace(self, width=before + self.width + after, shift=self.shift + before)

    def scaled(self, factor: float) -> SparseArray:
        return replace(self, scale=self.scale * factor)

    def tocsr(self) -> scipy.sparse.csr_array:
        """With each row's columns in order, and no zero stored. It may share this one's memory."""
        indptr = np.r_[0, self.counts.cumsum()]
        places: Any = slice(self.starts[0], self.stops[-1]) if len(self) else slice(0)
        if not np.array_equal(self.starts[1:], self.stops[:-1]):
            places = np.arange(indptr[-1]) + np.repeat(self.starts - indptr[:-1], self.counts)
        indices, values = self.indices[places].values, self.values[places].values
        if self.scale != 1:
            with np.errstate(over="ignore"):
                values = np.multiply(values, self.scale, dtype=np.float64)
        indptr = indptr.astype(indices.dtype) if indptr[-1] < 2**31 else indptr
        indices = indices + self.shift if self.shift else indices
        x = scipy.sparse.csr_array((values, indices, indptr), (len(self), self.width))
        return canonical(x if self.columns is None else x[:, self.columns])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tocsr().toarray(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*_dense(inputs), **options)

    def __array_function__(self, function: Any, types: Any, inputs: Any, options: Any) -> Any:
        return function(*_dense(inputs), **options)


def _dense(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_dense, value))
    return np.asarray(value) if isinstance(value, SparseArray) else value


def sparse_rows(variable: xr.Variable) -> SparseArray | None:
    """The variable's rows if they are sparse. Its `data` would load those of a dense store."""
    return variable._data if isinstance(variable._data, SparseArray) else None


def canonical(x: Any) -> scipy.sparse.csr_array:
    """Any SciPy sparse array as CSR, with repeated entries added up and no zero stored.

    It is copied only if that changes it.
    """
    x = scipy.sparse.csr_array(x)
    if not (x.has_canonical_format and x.data.all()):
        x = x.copy()
        x.sum_duplicates()
        x.eliminate_zeros()
    return x


def as_csr(x: Any) -> scipy.sparse.csr_array:
    """Sparse or dense rows in the canonical form."""
    if isinstance(x, SparseArray):
        return x.tocsr()
    return canonical(x.astype(np.float32) if x.dtype == np.float16 else x)


def check_sparse_width(width: int, source: str) -> None:
    if width > MAX_SPARSE_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit for sparse rows is "
            f"{MAX_SPARSE_COLUMNS:,}. Number the features without gaps, or hash them into fewer."
        )


def chunks_of(counts: np.ndarray) -> list[range]:
    """Runs of rows with about `CHUNK_VALUES` values. Appending rows changes only the last."""
    numbers = (counts + _VALUES_A_ROW).cumsum(dtype=np.int64) // CHUNK_VALUES
    edges = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(counts)]
    return [range(start, stop) for start, stop in pairwise(edges) if start < stop]
