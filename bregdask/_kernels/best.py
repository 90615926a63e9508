"""Each row's k nearest so far, and the count of rows tied for nearest.

Candidates are ordered by separation rounded to 36 bits, then by gallery position. That order is
total, so candidates may arrive and partial results may merge in any order.
"""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import Block
from bregdask._kernels.jit import inlined, kernel

NOBODY = np.iinfo(np.int32).max
_DROPPED = 53 - 36


class Best(NamedTuple):
    separation: np.ndarray  # (row, k): with `neighbor`, a heap that has the farthest first
    neighbor: np.ndarray
    nearest: np.ndarray  # the rounded separation of the nearest
    ties: np.ndarray
    ties_correct: np.ndarray  # tied rows with this row's label

    @classmethod
    def empty(cls, rows: int, k: int) -> "Best":
        counts = np.zeros((2, rows), np.int32)
        far = np.full((rows, k), np.inf)
        return cls(far, np.full((rows, k), NOBODY, np.int32), np.full(rows, np.inf), *counts)

    def branch(self) -> "Best":
        """A copy to search on with, which counts only the ties that it finds itself."""
        counts = np.zeros((2, len(self.ties)), np.int32)
        return Best(self.separation.copy(), self.neighbor.copy(), self.nearest.copy(), *counts)


@kernel
def rounded(value: float) -> float:
    """A non-negative value to 36 significant bits, halves to even."""
    subnormal = value < 2.0**-1000
    bits = np.float64(value * 2.0**100 if subnormal else value).view(np.int64)
    bits += (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
    result = np.int64(bits >> _DROPPED << _DROPPED).view(np.float64)
    return result * 2.0**-100 if subnormal else result


@inlined
def _before(value: float, index: int, other: float, other_index: int) -> bool:
    if abs(value - other) > other * 2.0**-33:  # too far apart to round to the same
        return value < other
    key, other_key = rounded(value), rounded(other)
    return key < other_key or (key == other_key and index < other_index)


@inlined
def _replace_farthest(
    values: np.ndarray, indices: np.ndarray, row: int, size: int, value: float, index: int
) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _before(
                values[row, child],
                indices[row, child],
                values[row, child + 1],
                indices[row, child + 1],
            )
        if not _before(value, index, values[row, child], indices[row, child]):
            break
        values[row, place], indices[row, place] = values[row, child], indices[row, child]
        place = child
    values[row, place], indices[row, place] = value, index


@inlined
def _count(keys: np.ndarray, start: int, stop: int, low: int, high: int) -> int:
    """How many of the sorted `keys[start:stop]` lie in [low, high)."""
    if stop - start == 1:
        return 1 if low <= keys[start] < high else 0
    return np.searchsorted(keys[start:stop], high) - np.searchsorted(keys[start:stop], low)


@kernel
def offer(
    best: Best,
    block: Block,
    order: np.ndarray,
    limits: np.ndarray,
    slots: np.ndarray,
    gallery: Block,
    first: int,
    vectors: np.ndarray,
    values: np.ndarray,
) -> None:
    """Offer the gallery rows that have `vectors[p]` to the rows whose vector is in `slots[p]`.

    `first` is the gallery block's position. `limits` is kept, by slot, at the rounded separation
    of the farthest candidate that any of the slot's rows still holds.
    """
    heap, indices, nearest, ties, ties_correct = best
    _, starts, members, labels, groups, _, _ = block
    _, their_starts, their_members, _, their_groups, their_labels, their_cells = gallery
    for p in range(len(slots)):
        value, key = values[p], rounded(values[p])
        if not key <= limits[slots[p]] or key == np.inf:
            continue
        vector, farthest = order[slots[p]], 0.0
        start, stop = their_starts[vectors[p]], their_starts[vectors[p] + 1]
        for m in range(starts[vector], starts[vector + 1]):
            row = members[m]
            for n in range(start, stop):
                index = first + their_members[n]
                if not _before(value, index, heap[row, 0], indices[row, 0]):
                    break
                if their_groups[their_members[n]] != groups[row]:
                    _replace_farthest(heap, indices, row, heap.shape[1], value, index)
            farthest = max(farthest, heap[row, 0])
            if key > nearest[row]:
                continue
            group, label = np.int64(groups[row]) << 32, np.int64(labels[row])
            tied = stop - start - _count(their_cells, start, stop, group, group + 2**32)
            if tied and key < nearest[row]:
                nearest[row], ties[row], ties_correct[row] = key, 0, 0
            ties[row] += tied
            ties_correct[row] += _count(their_labels, start, stop, label, label + 1)
            ties_correct[row] -= _count(their_cells, start, stop, group | label, group + label + 1)
        limits[slots[p]] = min(limits[slots[p]], rounded(farthest))


@kernel
def slot_limits(best: Best, block: Block, order: np.ndarray, out: np.ndarray) -> None:
    """Set each slot's limit from what its rows already hold."""
    for slot in range(len(order)):
        farthest = 0.0
        for m in range(block.starts[order[slot]], block.starts[order[slot] + 1]):
            farthest = max(farthest, best.separation[block.members[m], 0])
        out[slot] = rounded(farthest)


@kernel
def absorb(best: Best, branch: Best, start: int, stop: int) -> None:
    """Take in what a branch found among the gallery positions from `start` up to `stop`."""
    heap, indices, nearest, ties, ties_correct = best
    for row in range(len(heap)):
        for place in range(branch.neighbor.shape[1]):
            value, index = branch.separation[row, place], branch.neighbor[row, place]
            if start <= index < stop and _before(value, index, heap[row, 0], indices[row, 0]):
                _replace_farthest(heap, indices, row, heap.shape[1], value, index)
        if branch.nearest[row] < nearest[row]:
            nearest[row], ties[row], ties_correct[row] = branch.nearest[row], 0, 0
        if branch.nearest[row] == nearest[row]:
            ties[row] += branch.ties[row]
            ties_correct[row] += branch.ties_correct[row]


@kernel
def _sort(values: np.ndarray, indices: np.ndarray) -> None:
    for row in range(len(values)):
        for last in range(values.shape[1] - 1, 0, -1):
            value, index = values[row, last], indices[row, last]
            values[row, last], indices[row, last] = values[row, 0], indices[row, 0]
            _replace_farthest(values, indices, row, last, value, index)


def ranked(best: Best) -> tuple[np.ndarray, np.ndarray]:
    """Separations and positions, nearest first. Where there is none, infinity and -1."""
    values, indices = best.separation.copy(), best.neighbor.copy()
    _sort(values, indices)
    return values, np.where(indices == NOBODY, -1, indices).astype(np.int64)


def unranked(
    separation: np.ndarray, neighbor: np.ndarray, ties: np.ndarray, ties_correct: np.ndarray
) -> Best:
    """The inverse of `ranked`: a list that runs from the farthest to the nearest is a heap."""
    return Best(
        separation[:, ::-1].copy(),
        np.where(neighbor < 0, NOBODY, neighbor)[:, ::-1].astype(np.int32, order="C"),
        round_all(separation[:, 0].copy()),
        ties.astype(np.int32),
        ties_correct.astype(np.int32),
    )


@kernel
def round_all(values: np.ndarray) -> np.ndarray:
    """`rounded`, in place."""
    for i in range(len(values)):
        values[i] = rounded(values[i])
    return values
