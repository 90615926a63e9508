"""Sorting and merging lists of neighbours, in the order of `ties.before`."""

import numpy as np

from bregdask._kernels.jit import inlined, kernel
from bregdask._kernels.ties import before, rounded

_FEW = 16  # neighbours in a bucket that insertion puts in order
_SIGN = np.uint64(2**63)


@inlined
def _key(value: float) -> np.uint64:
    """An integer that sorts as the rounded value does."""
    bits = np.float64(rounded(value) + 0.0).view(np.int64)  # the addend turns -0 into 0
    return np.uint64(bits ^ (bits >> 63 & 2**63 - 1)) ^ _SIGN


@kernel
def sort_neighbours(values: np.ndarray, indices: np.ndarray) -> None:
    """Sort in place, in about linear time. The indices must all differ.

    A pass spreads a run over buckets between its extreme keys. Each crowded bucket is a run for a
    further pass, by index if its keys are all the same. Insertion finishes what is left.
    """
    count = len(values)
    keys, order = np.empty(count, np.uint64), np.empty(count, np.uint32)
    for p in range(count):
        keys[p], order[p] = _key(values[p]), p
    digits, spare = np.empty(count, np.uint64), np.empty(count, np.uint32)
    ends, runs = np.empty(4 * count + 2, np.uint32), np.empty((count // _FEW + 1, 2), np.int64)
    runs[0, 0], runs[0, 1], waiting = 0, count, int(count > _FEW)
    while waiting:
        waiting -= 1
        start, stop = runs[waiting, 0], runs[waiting, 1]
        run = order[start:stop]
        buckets, crowded = _spread(run, keys, indices, digits[: len(run)], spare, ends)
        first = np.int64(0)
        for bucket in range(buckets if crowded else 0):
            if ends[bucket] - first > _FEW:
                runs[waiting, 0], runs[waiting, 1] = start + first, start + np.int64(ends[bucket])
                waiting += 1
            first = np.int64(ends[bucket])
    _finish(order, keys, values, indices, digits)


@inlined
def _spread(
    run: np.ndarray,
    keys: np.ndarray,
    indices: np.ndarray,
    digits: np.ndarray,
    spare: np.ndarray,
    ends: np.ndarray,
) -> tuple[np.int64, np.bool_]:
    """Order a run by bucket, and fill in their `ends`. Returns how many, and if one is crowded."""
    low = high = keys[run[0]]
    for p in range(len(run)):
        digits[p] = key = keys[run[p]]
        low, high = min(low, key), max(high, key)
    if low == high:
        low = high = np.uint64(indices[run[0]])
        for p in range(len(run)):
            digits[p] = key = np.uint64(indices[run[p]])
            low, high = min(low, key), max(high, key)
    shift = np.uint64(0)
    while (high - low) >> shift >= np.uint64(4 * len(run)):
        shift += np.uint64(1)
    buckets = np.int64((high - low) >> shift) + 1
    ends[:buckets] = 0
    for p in range(len(run)):
        digits[p] = digit = (digits[p] - low) >> shift
        ends[digit] += 1
    total = most = np.uint32(0)
    for bucket in range(buckets):
        size = ends[bucket]
        ends[bucket], total, most = total, np.uint32(total + size), max(most, size)
    for p in range(len(run)):
        place = ends[digits[p]]
        spare[place], ends[digits[p]] = run[p], place + 1
    for p in range(len(run)):
        run[p] = spare[p]
    return buckets, most > _FEW and buckets > 1


@inlined
def _finish(
    order: np.ndarray, keys: np.ndarray, values: np.ndarray, indices: np.ndarray, ranked: np.ndarray
) -> None:
    """Insertion sort of a nearly sorted `order`, which is then applied. `ranked` is scratch."""
    old_values, old_indices = values.copy(), indices.copy()
    for p in range(len(order)):
        key, value, index = keys[order[p]], old_values[order[p]], old_indices[order[p]]
        place = np.uint64(p)
        while place:
            prior = place - np.uint64(1)
            if ranked[prior] < key or (ranked[prior] == key and indices[prior] < index):
                break
            ranked[place], values[place] = ranked[prior], values[prior]
            indices[place], place = indices[prior], prior
        ranked[place], values[place], indices[place] = key, value, index


@kernel
def merge_neighbours(
    held: np.ndarray, held_indices: np.ndarray, values: np.ndarray, indices: np.ndarray
) -> None:
    """Leave in `held` the nearest of two sorted lists. The second has only finite values."""
    k = len(held)
    low, high = 0, min(k, len(values))
    while low < high:  # bisect for how many of the second list are among the k nearest
        half = (low + high) // 2
        if before(values[half], indices[half], held[k - 1 - half], held_indices[k - 1 - half]):
            low = half + 1
        else:
            high = half
    old, new = np.int64(k - low - 1), np.int64(low - 1)
    # From the far end, so that nothing is overwritten before it moves. Which list comes next is
    # as good as random, so it is chosen without a branch.
    while new >= 0 and old >= 0:
        value, index = values[np.uint64(new)], indices[np.uint64(new)]
        other, other_index = held[np.uint64(old)], held_indices[np.uint64(old)]
        nearer = np.int64(before(value, index, other, other_index))
        place, chosen = np.uint64(old + new + 1), np.float64(value).view(np.int64)
        chosen ^= (chosen ^ np.float64(other).view(np.int64)) & -nearer
        held[place] = np.int64(chosen).view(np.float64)
        held_indices[place] = index ^ ((index ^ other_index) & -nearer)
        old, new = old - nearer, new - 1 + nearer
    for p in range(new + 1):
        held[p], held_indices[p] = values[p], indices[p]
