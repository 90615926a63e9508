"""Sparse matrices in files, by rows, by columns or as entries in any order. All of them stream."""

import tempfile
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
from scipy.sparse import coo_array, csr_array

from bregdask._data.formats.arrays.source import Array, Stream, read_vector
from bregdask._data.formats.files import damaged
from bregdask._data.formats.rows import feature_dtype
from bregdask._errors import InputError
from bregdask._store.sparse_array import CHUNK_VALUES, chunks_of

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]  # rows, columns and values
Shape = tuple[int, int]
_MAX_ROWS = 2**31 - 2


def checked_shape(sizes: Iterable[int], name: str) -> Shape:
    shape = tuple(map(int, sizes))
    if len(shape) != 2 or min(shape) < 0 or shape[0] > _MAX_ROWS:
        raise InputError(
            f"{name} has shape {shape}, and features must be samples × features, with up to "
            f"{_MAX_ROWS:,} samples. Save x.reshape(1, -1) for a single sample."
        )
    return shape[0], shape[1]


def compressed(name: str, shape: Shape, by_row: bool, parts: list[Array]) -> Array:
    """From the `indptr`, `indices` and `data` of a CSR matrix, or else of a CSC one."""
    blocks = partial(_compressed_blocks, name, shape, by_row, parts)
    return Array(name, shape, parts[2].dtype, blocks, sparse=True)


def _compressed_blocks(
    name: str, shape: Shape, by_row: bool, parts: list[Array], step: int
) -> Iterator[csr_array]:
    lines, length = shape if by_row else shape[::-1]
    indptr = np.concatenate(list(read_vector(parts[0], CHUNK_VALUES))).astype(np.int64)
    counts, dtype = np.diff(indptr), feature_dtype(parts[2].dtype, name)
    stored = min(part.shape[0] for part in parts[1:])
    if len(counts) != lines or indptr[0] or (counts < 0).any() or indptr[-1] > stored:
        raise damaged(name, "its indptr does not fit its shape and its values")
    indices, data = (Stream(read_vector(part, CHUNK_VALUES)) for part in parts[1:])

    def chunks() -> Iterator[tuple[int, csr_array]]:
        for chunk in chunks_of(counts):
            starts = indptr[chunk.start : chunk.stop + 1] - indptr[chunk.start]
            own = _inside(indices.take(starts[-1]), length, name)
            values = data.take(starts[-1]).astype(dtype, copy=False)
            yield chunk.start, csr_array((values, own, starts), (len(chunk), length))

    if by_row:
        return (chunk for _, chunk in chunks())
    turned = ((x.indices, first + x.tocoo().coords[0], x.data) for first, x in chunks())
    return sorted_by_row(name, shape, dtype, turned)


def _inside(indices: np.ndarray, size: int, name: str) -> np.ndarray:
    if len(outside := indices[(indices < 0) | (indices >= size)]):
        raise damaged(name, f"the index {outside[0]} lies outside its shape")
    return indices.astype(np.int64, copy=False)


def sorted_by_row(
    name: str, shape: Shape, dtype: np.dtype, batches: Iterable[Entries]
) -> Iterator[csr_array]:
    """Chunks of rows, from entries in any order. They go through a temporary file."""
    record = np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])
    counts, sizes = np.zeros(shape[0], np.int64), []
    with tempfile.TemporaryFile() as file:
        for rows, columns, values in batches:
            order, entries = np.argsort(rows, kind="stable"), np.empty(len(rows), record)
            entries["row"] = _inside(rows, shape[0], name)
            entries["column"], entries["value"] = _inside(columns, shape[1], name), values
            np.add.at(counts, entries["row"], 1)
            file.write(entries[order].data)
            sizes.append(len(rows))

        def read(start: int, stop: int) -> np.ndarray:
            file.seek(start * record.itemsize)
            return np.frombuffer(file.read((stop - start) * record.itemsize), record)

        chunks = chunks_of(counts)
        edges, firsts = [0, *(chunk.stop for chunk in chunks)], np.cumsum([0, *sizes])
        cuts = [  # for each batch, where each chunk's entries lie in the file
            first + np.searchsorted(read(first, first + size)["row"], edges)
            for first, size in zip(firsts, sizes, strict=False)
        ]
        for number, chunk in enumerate(chunks):
            parts = (read(*cut[number : number + 2]) for cut in cuts)
            entries = np.concatenate([np.empty(0, record), *parts])
            places = entries["row"] - chunk.start, entries["column"]
            yield coo_array((entries["value"], places), (len(chunk), shape[1])).tocsr()
