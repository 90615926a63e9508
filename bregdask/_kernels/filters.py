"""Which reference rows a query sees: those that have its value, from before some time.

Rows' filters are int32 codes as (row, 3), and have no columns where every row is seen. It is the
queries that decide whether a search is filtered.
"""

import numpy as np

from bregdask._kernels.jit import borrowing

# A query sees the rows that have its SAME, and whose TIME is below its BEFORE.
SAME, TIME, BEFORE = range(3)
NEVER, ALWAYS = 0, 2**31 - 1  # as BEFORE. Times lie between them, from 0
# A vector's TIME and BEFORE are the most generous of its rows', and these two the least.
_LAST_TIME, _FIRST_BEFORE = 3, 4


def unfiltered(rows: int) -> np.ndarray:
    return np.empty((rows, 0), np.int32)


def are_asking(filters: np.ndarray) -> np.ndarray:
    return filters[:, BEFORE] != NEVER if filters.size else np.ones(len(filters), bool)


def vector_filters(filters: np.ndarray, starts: np.ndarray, slots: int = 0) -> np.ndarray:
    """As (term, vector), for vectors whose rows begin at `starts` and agree in SAME.

    Any further `slots` see nothing. Without filters there are no terms.
    """
    count = len(starts) - 1
    out = np.zeros((5 if filters.size else 0, max(count, slots)), np.int32)
    if filters.size and count == len(filters):
        out[:, :count] = filters.T[[SAME, TIME, BEFORE, TIME, BEFORE]]
    elif filters.size:
        same, time, before = filters.T
        asking = np.where(before == NEVER, ALWAYS, before)
        ends = (
            (np.minimum, same),
            (np.minimum, time),
            (np.maximum, before),
            (np.maximum, time),
            (np.minimum, asking),
        )
        out[:, :count] = [extreme.reduceat(column, starts[:-1]) for extreme, column in ends]
    return out


@borrowing
def sees(queries: np.ndarray, m: int, reference: np.ndarray, n: int) -> bool:
    """Of two rows."""
    if queries.shape[1] == 0:
        return True
    return (queries[m, SAME] == reference[n, SAME]) & (reference[n, TIME] < queries[m, BEFORE])


@borrowing
def is_asking(queries: np.ndarray, m: int) -> bool:
    """A row that sees none wants no pair, and so has no say in a threshold."""
    return queries.shape[1] == 0 or queries[m, BEFORE] != NEVER


@borrowing
def sees_some(queries: np.ndarray, i: int, reference: np.ndarray, j: int) -> bool:
    """Whether any row behind vector `i` sees any behind `j`, going by their `vector_filters`."""
    if len(queries) == 0:
        return True
    return (queries[SAME, i] == reference[SAME, j]) & (reference[TIME, j] < queries[BEFORE, i])


@borrowing
def sees_all(queries: np.ndarray, i: int, reference: np.ndarray, j: int) -> bool:
    """Whether every row behind vector `i` that is asking sees all behind `j`."""
    if len(queries) == 0:
        return True
    alike = queries[SAME, i] == reference[SAME, j]
    return alike & (reference[_LAST_TIME, j] < queries[_FIRST_BEFORE, i])


@borrowing
def seen_bits(
    rows: np.ndarray, i: int, columns: np.ndarray, first: int, count: int, mutual: bool
) -> int:
    """A bit for each of so many vectors that vector `i` sees some of, or if `mutual` is seen by."""
    same, before, time = rows[SAME, i], rows[BEFORE, i], rows[TIME, i] if mutual else ALWAYS
    bits = 0
    for c in range(count):
        j = np.uint64(first + c)
        in_time = (columns[TIME, j] < before) | (time < columns[BEFORE, j])
        bits |= np.int64((columns[SAME, j] == same) & in_time) << c
    return bits
