"""A block of rows as its distinct vectors, so that equal rows are screened and scored once."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.jit import kernel


class Block(NamedTuple):
    """The rows with vector v are `members[starts[v]:starts[v + 1]]`, in ascending order."""

    vectors: np.ndarray
    starts: np.ndarray
    members: np.ndarray
    labels: np.ndarray  # by row
    groups: np.ndarray  # by row; rows of one group are never paired
    sorted_labels: np.ndarray  # sorted within each vector's span, to count by bisection
    sorted_cells: np.ndarray  # likewise, of group << 32 | label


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
    cells = groups.astype(np.int64) << 32 | labels
    if count == len(vectors):
        starts = np.arange(count + 1, dtype=np.int32)
        return Block(vectors, starts, numbers, labels, groups, labels, cells)
    members = np.argsort(numbers, kind="stable").astype(np.int32)
    starts = np.searchsorted(numbers[members], np.arange(count + 1)).astype(np.int32)
    return Block(
        vectors[members[starts[:-1]]],
        starts,
        members,
        labels,
        groups,
        labels[np.lexsort((labels, numbers))],
        cells[np.lexsort((cells, numbers))],
    )
