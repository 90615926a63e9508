"""Which reduced distances are tied, and how many rows a tie holds."""

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.filters import ALWAYS, BEFORE, SAME, sees
from bregdask._kernels.jit import inlined, kernel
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
def count_tied(reference: SourceRows, vector: int, group: int, label: int) -> tuple[int, int]:
    """The rows behind a reference vector that are outside a group: all, and those with a label."""
    start, stop, own = reference.starts[vector], reference.starts[vector + 1], np.int64(group) << 32
    tied = stop - start - _count(reference.sorted_keys, start, stop, own, own + 2**32)
    alike = _count(reference.sorted_labels, start, stop, label, label + 1)
    return tied, alike - _count(reference.sorted_keys, start, stop, own + label, own + label + 1)


@inlined
def count_seen(reference: SourceRows, vector: int, queries: SourceRows, m: int) -> tuple[int, int]:
    """As `count_tied` for query `m`, of the rows that it sees. They may differ in any filter."""
    group, label, filters = queries.groups[m], queries.labels[m], queries.filters
    if filters.shape[1] == 0:
        return count_tied(reference, vector, group, label)
    tied = alike = 0
    for n in range(np.uint32(reference.starts[vector]), np.uint32(reference.starts[vector + 1])):
        seen = sees(filters, m, reference.filters, n) & (reference.groups[n] != group)
        tied, alike = tied + seen, alike + (seen & (reference.labels[n] == label))
    return tied, alike


@inlined
def sees_whole(reference: SourceRows, vector: int, queries: SourceRows, m: int) -> bool:
    """Whether it is plain that query `m` sees every row behind a vector."""
    filters = queries.filters
    if filters.shape[1] == 0:
        return True
    same = reference.filters[reference.starts[vector], SAME]
    return filters[m, BEFORE] == ALWAYS and filters[m, SAME] == same


@inlined
def has_group(rows: SourceRows, vector: int, group: int) -> bool:
    """Whether any row behind this vector is in the group."""
    start, stop, key = rows.starts[vector], rows.starts[vector + 1], np.int64(group) << 32
    return _count(rows.sorted_keys, start, stop, key, key + 2**32) > 0
