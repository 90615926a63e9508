"""A block of rows as its distinct vectors, so that equal rows are screened and scored once."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import kernel
from bregdask._kernels.sketch import Sketch


class SourceRows(NamedTuple):
    """The rows behind each vector. Those of vector v span `starts[v]` to `starts[v + 1]`."""

    starts: np.ndarray
    rows: np.ndarray  # ascending within each vector's span
    labels: np.ndarray
    groups: np.ndarray  # rows of one group are never paired
    sorted_labels: np.ndarray  # sorted within each span, to count by bisection
    sorted_keys: np.ndarray  # likewise, of group << 32 | label

    def reordered(self, order: np.ndarray) -> "SourceRows":
        """The source_rows of `vectors[order]`."""
        if len(order) == len(self.rows):
            return SourceRows(self.starts, *(column.take(order) for column in self[1:]))
        counts = np.diff(self.starts)[order]
        starts = np.r_[0, counts.cumsum()].astype(np.int32)
        taken = np.arange(len(self.rows)) + np.repeat(self.starts[order] - starts[:-1], counts)
        return SourceRows(starts, *(column.take(taken) for column in self[1:]))


class Block(NamedTuple):
    vectors: np.ndarray
    source_rows: SourceRows
    sketch: Sketch | None = None

    def arrays(self) -> dict[str, np.ndarray]:
        sketch = {} if self.sketch is None else self.sketch._asdict()
        return {"vectors": self.vectors} | self.source_rows._asdict() | sketch

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Block":
        source_rows = SourceRows(*(arrays[name] for name in SourceRows._fields))
        sketch = Sketch(*(arrays[name] for name in Sketch._fields)) if "key" in arrays else None
        return cls(arrays["vectors"], source_rows, sketch)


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


def make_block(vectors: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Block:
    """Gather equal rows of C-ordered float64 `vectors`. Labels and groups are int32 codes."""
    numbers, count = _number_distinct(vectors.view(np.int64))
    keys = groups.astype(np.int64) << 32 | labels
    if count == len(vectors):
        starts = np.arange(count + 1, dtype=np.int32)
        return Block(vectors, SourceRows(starts, numbers, labels, groups, labels, keys))
    rows = np.argsort(numbers, kind="stable").astype(np.int32)
    starts = np.r_[0, np.bincount(numbers).cumsum()].astype(np.int32)
    sorted_labels = labels[np.lexsort((labels, numbers))]
    sorted_keys = keys[np.lexsort((keys, numbers))]
    source_rows = SourceRows(starts, rows, labels[rows], groups[rows], sorted_labels, sorted_keys)
    return Block(vectors[rows[starts[:-1]]], source_rows)
