"""A block of rows as its distinct vectors, so that equal rows are screened and scored once."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from bregdask._kernels.jit import kernel
from bregdask._kernels.sketch import Sketch
from bregdask._kernels.sparse.rowwise import arrays_of, number_distinct

Matrix = Any  # a NumPy array or, for sparse rows, a CSR array


class SourceRows(NamedTuple):
    """The rows behind each vector. Those of vector v span `starts[v]` to `starts[v + 1]`."""

    starts: np.ndarray
    rows: np.ndarray  # ascending within each vector's span
    labels: np.ndarray
    groups: np.ndarray  # rows of one group are never paired
    sorted_labels: np.ndarray  # sorted within each span, to count by bisection
    sorted_keys: np.ndarray  # likewise, from `keys_of`

    def reordered(self, order: np.ndarray) -> "SourceRows":
        """The source_rows of `vectors[order]`."""
        if len(order) == len(self.rows):
            return SourceRows(self.starts, *(column.take(order) for column in self[1:]))
        counts = np.diff(self.starts)[order]
        starts = np.r_[0, counts.cumsum()].astype(np.int32)
        taken = np.arange(len(self.rows)) + np.repeat(self.starts[order] - starts[:-1], counts)
        return SourceRows(starts, *(column.take(taken) for column in self[1:]))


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
def _number_distinct(words: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the distinct rows in order of first appearance, through a hash table."""
    rows, width = words.shape
    odd = (2 * np.arange(width) + 1) * -0x61C8864680B583EB
    mask = (4 << int(np.log2(rows))) - 1
    table, hashes = np.full(mask + 1, -1, np.int32), np.empty(rows, np.int64)
    numbers, count = np.empty(rows, np.int32), 0
    for i in range(rows):
        code = 0
        for c in range(width):
            mixed = (words[i, c] ^ (words[i, c] >> 32)) * odd[c]
            code += mixed ^ (mixed >> 29)
        hashes[i] = code
        place = code & mask
        while table[place] >= 0 and not (
            hashes[table[place]] == code and np.array_equal(words[table[place]], words[i])
        ):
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


def make_block(vectors: Matrix, labels: np.ndarray, groups: np.ndarray) -> Block:
    """Gather equal rows of C-ordered float64 `vectors`. Labels and groups are int32 codes."""
    if issparse(vectors):
        numbers, count = number_distinct(*arrays_of(vectors))
    else:
        numbers, count = _number_distinct(vectors.view(np.int64))
    if count == len(numbers):
        starts, keys = np.arange(count + 1, dtype=np.int32), keys_of(groups, labels)
        return Block(vectors, SourceRows(starts, numbers, labels, groups, labels, keys))
    source_rows = source_rows_of(numbers, labels, groups)
    return Block(vectors[source_rows.rows[source_rows.starts[:-1]]], source_rows)


def source_rows_of(numbers: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> SourceRows:
    """The rows that have each number."""
    keys = keys_of(groups, labels)
    rows = np.argsort(numbers, kind="stable").astype(np.int32)
    starts = np.r_[0, np.bincount(numbers).cumsum()].astype(np.int32)
    sorted_labels = labels[np.lexsort((labels, numbers))]
    sorted_keys = keys[np.lexsort((keys, numbers))]
    return SourceRows(starts, rows, labels[rows], groups[rows], sorted_labels, sorted_keys)
