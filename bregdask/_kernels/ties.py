"""Which reduced distances are tied, and how many rows a tie holds."""

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.filters import BEFORE, SAME
from bregdask._kernels.jit import helper, inlined, kernel
from bregdask._kernels.ranks import first_from

_DROPPED = 53 - 36
_TIE_WIDTH = 2.0**-33  # no value is tied with one that differs by more than this share of it


@kernel
def rounded(value: float) -> float:
    """A value to 36 significant bits, halves to even."""
    subnormal = abs(value) < 2.0**-1000
    bits = np.float64(value * 2.0**100 if subnormal else value).view(np.int64)
    bits += (1 << _DROPPED - 1) - 1 + (bits >> _DROPPED & 1)
    result = np.int64(bits >> _DROPPED << _DROPPED).view(np.float64)
    return result * 2.0**-100 if subnormal else result


@kernel
def round_all(values: np.ndarray) -> np.ndarray:
    """`rounded`, in place."""
    for i in range(len(values)):
        values[i] = rounded(values[i])
    return values


@inlined
def lowest_tied(value: float) -> float:
    """At most any value that is tied with this finite one."""
    return value - abs(value) * _TIE_WIDTH


@inlined
def before(value: float, index: int, other: float, other_index: int) -> bool:
    if abs(value - other) > abs(value) * _TIE_WIDTH:
        return value < other
    key, other_key = rounded(value), rounded(other)
    return key < other_key or (key == other_key and index < other_index)


@inlined
def _count(keys: np.ndarray, start: int, stop: int, low: int, high: int) -> int:
    """How many of the sorted `keys[start:stop]` lie in [low, high)."""
    return first_from(keys, start, stop, high) - first_from(keys, start, stop, low)


@inlined
def _stamped(stamps: np.ndarray, start: int, stop: int, queries: SourceRows, m: int) -> int:
    """How many of the rows from `start` to `stop`, whose stamps ascend, query `m` sees."""
    same = np.int64(queries.filters[m, SAME]) << 32
    return (
        _count(stamps, start, stop, same, same + queries.filters[m, BEFORE]) if start < stop else 0
    )


@helper
def count_labelled(
    reference: SourceRows, vector: int, queries: SourceRows, m: int, label: int
) -> int:
    """The rows behind a reference vector that have a label, and that query `m` may have."""
    start, stop = reference.starts[vector], reference.starts[vector + 1]
    labels, keys = reference.sorted_labels, reference.sorted_keys
    key = (np.int64(queries.groups[m]) << 32) + label
    first, last = first_from(labels, start, stop, label), first_from(labels, start, stop, label + 1)
    low, high = first_from(keys, start, stop, key), first_from(keys, start, stop, key + 1)
    if queries.filters.shape[1] == 0:
        return last - first - (high - low)
    seen = _stamped(reference.stamps[:, 0], first, last, queries, m)
    return seen - _stamped(reference.stamps[:, 1], low, high, queries, m)


@inlined
def count_tied(reference: SourceRows, vector: int, queries: SourceRows, m: int) -> tuple[int, int]:
    """The rows behind a reference vector that query `m` may have: all, and those with its label."""
    start, stop, label = reference.starts[vector], reference.starts[vector + 1], queries.labels[m]
    if queries.filters.shape[1] == 0:
        own = np.int64(queries.groups[m]) << 32
        tied = stop - start - _count(reference.sorted_keys, start, stop, own, own + 2**32)
        alike = _count(reference.sorted_labels, start, stop, label, label + 1)
        return tied, alike - _count(
            reference.sorted_keys, start, stop, own + label, own + label + 1
        )
    tied, alike, place = 0, 0, np.int64(start)
    while place < stop:
        each = reference.sorted_labels[place]
        rows = count_labelled(reference, np.int64(vector), queries, np.int64(m), each)
        tied, alike = tied + rows, alike + rows * (each == label)
        place = first_from(reference.sorted_labels, place, stop, each + 1)
    return tied, alike


@inlined
def has_group(rows: SourceRows, vector: int, group: int) -> bool:
    """Whether any row behind this vector is in the group."""
    start, stop, key = rows.starts[vector], rows.starts[vector + 1], np.int64(group) << 32
    return _count(rows.sorted_keys, start, stop, key, key + 2**32) > 0
