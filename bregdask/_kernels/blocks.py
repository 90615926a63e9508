"""A block of rows as its distinct vectors, so that equal rows are screened and scored once."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from bregdask._kernels.filters import SAME, stamps_of, unfiltered
from bregdask._kernels.jit import kernel
from bregdask._kernels.sketch import Sketch
from bregdask._kernels.sparse.rowwise import arrays_of

Matrix = Any  # a NumPy array or, for sparse rows, a CSR array


class SourceRows(NamedTuple):
    """The rows behind each vector. Those of vector v run from `starts[v]` to `starts[v + 1]`."""

    starts: np.ndarray
    rows: np.ndarray  # ascending within each vector
    labels: np.ndarray
    groups: np.ndarray  # rows of one group are never paired
    sorted_labels: np.ndarray  # sorted within each vector, to count by bisection
    sorted_keys: np.ndarray  # likewise, from `keys_of`
    filters: np.ndarray  # the rows of one vector agree in SAME
    stamps: np.ndarray  # with filters, a column in the order of each of the two that are sorted

    def reordered(self, order: np.ndarray) -> "SourceRows":
        """The source_rows of `vectors[order]`."""
        if len(order) == len(self.rows):
            return SourceRows(self.starts, *(column.take(order, axis=0) for column in self[1:]))
        counts = np.diff(self.starts)[order]
        starts = np.r_[0, counts.cumsum()].astype(np.int32)
        taken = np.arange(len(self.rows)) + np.repeat(self.starts[order] - starts[:-1], counts)
        return SourceRows(starts, *(column.take(taken, axis=0) for column in self[1:]))


class Block(NamedTuple):
    vectors: Matrix
    source_rows: SourceRows
    sketch: Sketch | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        sketch = {} if self.sketch is None else self.sketch._asdict()
        vectors = {"vectors": (x := self.vectors)}
        if issparse(x):
            vectors = {"data": x.data, "indices": x.indices, "indptr": x.indptr}
            vectors["shape"] = np.array(x.shape)
        return vectors | self.source_rows._asdict() | sketch

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Block":
        source_rows = SourceRows(*(arrays[name] for name in SourceRows._fields))
        sketch = Sketch(*(arrays[name] for name in Sketch._fields)) if "key" in arrays else None
        if "vectors" in arrays:
            return cls(arrays["vectors"], source_rows, sketch)
        parts = arrays["data"], arrays["indices"], arrays["indptr"]
        return cls(csr_array(parts, tuple(arrays["shape"])), source_rows)


@kernel
def _number_distinct(
    starts: np.ndarray, columns: np.ndarray | None, values: np.ndarray
) -> tuple[np.ndarray, int]:
    """Number the distinct rows as they first appear, by a hash table. Dense ones lack `columns`."""
    rows, words = len(starts) - 1, values.view(np.int64)
    mask = (4 << int(np.log2(rows))) - 1
    table, hashes = np.full(mask + 1, -1, np.int32), np.empty(rows, np.int64)
    numbers, count = np.empty(rows, np.int32), 0
    for i in range(rows):
        code, start, stop = 0, starts[i], starts[i + 1]
        for c in range(stop - start):
            word = words[np.uint64(start + c)]
            column = c if columns is None else columns[np.uint64(start + c)]
            mixed = (word ^ (word >> 32)) * ((2 * column + 1) * -0x61C8864680B583EB)
            code += (mixed ^ (mixed >> 29)) * (1 if columns is None else mixed | 1)
        hashes[i], place = code, (code ^ (code >> 32)) & mask
        while table[place] >= 0:
            j = table[place]
            if hashes[j] == code:
                same = stop - start == starts[j + 1] - starts[j]
                for c in range((stop - start) * same):
                    ours, theirs = np.uint64(start + c), np.uint64(starts[j] + c)
                    same &= words[ours] == words[theirs]
                    if columns is not None:
                        same &= columns[ours] == columns[theirs]
                if same:
                    break
            place = (place + 1) & mask
        if table[place] < 0:
            table[place], numbers[i] = i, count
            count += 1
        numbers[i] = numbers[table[place]]
    return numbers, count


def keys_of(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One number for each row's group and label, which sorts by the group first."""
    return groups.astype(np.int64) << 32 | labels


def groups_in(keys: np.ndarray) -> np.ndarray:
    return keys >> 32


def labels_in(keys: np.ndarray) -> np.ndarray:
    return keys & 0xFFFFFFFF


def make_block(
    vectors: Matrix, labels: np.ndarray, groups: np.ndarray, filters: np.ndarray | None = None
) -> Block:
    """Gather equal rows of C-ordered float64 `vectors`. Labels and groups are int32 codes."""
    filters = unfiltered(len(labels)) if filters is None else filters
    if issparse(vectors):
        numbers, count = _number_distinct(*arrays_of(vectors))
    else:
        starts = np.arange(len(vectors) + 1) * vectors.shape[1]
        numbers, count = _number_distinct(starts, None, vectors.ravel())
    if count < len(numbers) and filters.size:
        pairs = np.column_stack([numbers, filters[:, SAME]]).view(np.float64).ravel()
        numbers, count = _number_distinct(np.arange(len(pairs) + 1), None, pairs)
    if count == len(numbers):
        starts, keys = np.arange(count + 1, dtype=np.int32), keys_of(groups, labels)
        codes = labels, groups, labels, keys, filters, stamps_of(filters).repeat(2, axis=1)
        return Block(vectors, SourceRows(starts, numbers, *codes))
    source_rows = source_rows_of(numbers, labels, groups, filters)
    return Block(vectors[source_rows.rows[source_rows.starts[:-1]]], source_rows)


def source_rows_of(
    numbers: np.ndarray, labels: np.ndarray, groups: np.ndarray, filters: np.ndarray
) -> SourceRows:
    """The rows that have each number."""
    keys = keys_of(groups, labels)
    rows = np.argsort(numbers, kind="stable").astype(np.int32)
    starts = np.r_[0, np.bincount(numbers).cumsum()].astype(np.int32)
    stamps = stamps_of(filters)
    by_label, by_key = (np.lexsort((*stamps.T, each, numbers)) for each in (labels, keys))
    codes = labels[rows], groups[rows], labels[by_label], keys[by_key], filters[rows]
    return SourceRows(starts, rows, *codes, np.hstack([stamps[by_label], stamps[by_key]]))
