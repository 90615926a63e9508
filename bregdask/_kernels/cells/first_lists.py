"""The first neighbours of a cell's rows, put in order by counting.

In few dimensions most of a row's candidates come at once, to an empty list. Inserting them one by
one would take nearly half of the search.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.jit import borrowing, inlined, intrinsic
from bregdask._kernels.ties import rounded
from bregdask._kernels.topk import TopK

LARGEST_K = 48
_PLACES, _RUN = 64, 16  # for one vector's candidates, and those that are compared at once


class Candidates(NamedTuple):
    """Room for those of each vector in a cell."""

    counts: np.ndarray
    pairs: np.ndarray  # (vector, place), like the next two
    keys: np.ndarray
    positions: np.ndarray
    order: np.ndarray  # of one vector's places


@inlined
def make_candidates(tallest: int) -> Candidates:
    shape = tallest, _PLACES + 1
    counts, order = np.empty(tallest, np.int64), np.empty(_PLACES, np.uint32)
    pairs, positions = np.empty(shape, np.uint32), np.empty(shape, np.int32)
    return Candidates(counts, pairs, np.empty(shape), positions, order)


@intrinsic(types.int64)
def _count_before(
    builder: ir.IRBuilder, keys: Any, positions: Any, at: Any, count: Any, key: Any, position: Any
) -> ir.Value:
    """Of the run from the flat index `at`, or its first `count`, those before this candidate."""
    word, lanes = ir.IntType(32), ir.VectorType(ir.IntType(32), _RUN)

    def spread(value: ir.Value) -> ir.Value:
        vector = builder.insert_element(ir.VectorType(value.type, _RUN)(None), value, word(0))
        return builder.shuffle_vector(vector, vector, lanes(None))

    def run(array: ir.Value, like: ir.Value) -> ir.Value:
        return builder.load(
            builder.bitcast(builder.gep(array, [at]), like.type.as_pointer()), align=4
        )

    key, position, count = map(spread, (key, *(builder.trunc(x, word) for x in (position, count))))
    earlier = builder.icmp_signed("<", run(positions, position), position)
    tied = builder.and_(builder.fcmp_ordered("==", run(keys, key), key), earlier)
    before = builder.or_(builder.fcmp_ordered("<", run(keys, key), key), tied)
    before = builder.and_(before, builder.icmp_signed("<", lanes(list(range(_RUN))), count))
    return builder.zext(builder.ctpop(builder.bitcast(before, ir.IntType(_RUN))), at.type)


@borrowing
def fill_first_lists(
    best: TopK,
    thresholds: np.ndarray,
    queries: SourceRows,
    reference: SourceRows,
    first: int,
    size: int,
    found: np.ndarray,
    values: np.ndarray,
    room: Candidates,
) -> int:
    """Do what `offer` would for the empty lists among `size` vectors from `first`.

    The other lists' pairs move to the front of `found` and `values`. Returns how many those are.
    """
    (held, indices, ties, ties_correct), (counts, pairs, keys, positions, order) = best, room
    k = held.shape[1]
    for vector in range(size):
        counts[vector] = 0
    for p in range(len(values)):
        i, v = np.uint32(found[0, p] - first), np.uint32(found[1, p])
        place, n = np.uint32(min(counts[i], _PLACES)), np.uint32(reference.starts[v])
        pairs[i, place], keys[i, place] = p, rounded(values[p])
        positions[i, place] = reference.rows[n]
        # A vector of several rows leaves the whole list to `offer`, as too many candidates do.
        plain = (reference.starts[v + 1] == n + 1) & (values[p] < np.inf)
        counts[i] += 1 if plain else _PLACES + 1
    for own in range(size):
        u, count = np.uint32(first + own), counts[own]
        m = np.uint32(queries.starts[u])
        empty = (thresholds[u] == np.inf) & (indices[m, 0] < 0)
        if not (empty and queries.starts[u + 1] == m + 1 and 0 < count <= _PLACES):
            counts[own] = 0
            continue
        for c in range(count):
            key, position, rank = keys[own, c], positions[own, c], 0
            for start in range(0, count, _RUN):
                at = np.int64(own) * keys.shape[1] + start
                rank += _count_before(keys, positions, at, count - start, key, position)
            order[np.uint32(rank)] = c
        for rank in range(min(count, k)):
            c = order[rank]
            held[m, rank], indices[m, rank] = values[pairs[own, c]], positions[own, c]
        rank = correct = 0
        while rank < count and keys[own, order[rank]] == keys[own, order[0]]:
            n = reference.starts[found[1, pairs[own, order[rank]]]]
            rank, correct = rank + 1, correct + (queries.labels[m] == reference.labels[n])
        ties[m], ties_correct[m], thresholds[u] = rank, correct, rounded(held[m, k - 1])
    left = 0
    for p in range(len(values)):
        to, row = np.uint32(left), found[0, p]
        found[0, to], found[1, to], values[to] = row, found[1, p], values[p]
        left += counts[np.uint32(row - first)] == 0
    return left
