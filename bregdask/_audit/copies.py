"""Which rows are exact copies of each other, from two passes and no search.

A quick hash sets aside the rows that are like no other. SHA-256 tells the rest apart.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from bregdask._kernels.blocks import Matrix, keys_of, make_block
from bregdask._kernels.filters import BEFORE, SAME, TIME
from bregdask._neighbors.filtered.parts import count_allowed
from bregdask._tasks.hashes import canonical, hashed, row_hashes
from bregdask._tasks.rows import LabelledRows, Rows

_DIGEST = np.dtype("S16")


def first_copies(sides: Sequence[Rows], hashes: np.ndarray | None = None) -> np.ndarray:
    """For each row of these sides, joined, the number of the first row with the same features."""
    quick = row_hashes(*sides) if hashes is None else hashes
    ordered, first = np.sort(quick), np.arange(len(quick))
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    if not len(repeated):
        return first
    shared = repeated[np.minimum(np.searchsorted(repeated, quick), len(repeated) - 1)] == quick
    masks = np.split(shared, np.cumsum(list(map(len, sides)))[:-1])
    chosen = [replace(s, positions=s.positions[m]) for s, m in zip(sides, masks, strict=True)]
    digests, rows = hashed(_digests, chosen, _DIGEST), np.flatnonzero(shared)
    _, places, numbers = np.unique(digests, return_index=True, return_inverse=True)
    first[rows] = rows[places][numbers]
    return first


def equal_rows(
    first: np.ndarray, reference: LabelledRows, queries: LabelledRows | None, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Given what `first_copies` found, and the `order` in which the reference rows come.

    Returns the reference rows that come before their equals; for each query, the one of those that
    it repeats, or -1; and the query that can stand in for it in a search for close pairs.
    """
    asked = queries or reference
    if asked.is_filtered:
        values = np.concatenate([side.filters[:, SAME] for side in (reference, queries) if side])
        first = pd.factorize(keys_of(first, values))[0]
    theirs, ours = first[: len(reference)], first[-len(asked) :]
    earliest = _firsts(theirs, order, len(first))
    repeated, turn = earliest[ours], np.arange(len(asked))
    if queries is None:
        repeated[repeated == turn] = -1
    if asked.is_timed:
        before = asked.filters[:, BEFORE]
        repeated[reference.filters[repeated, TIME] >= before] = -1
        ours = pd.factorize(keys_of(ours, before if queries else repeated >= 0))[0]
        if queries is None:  # The latest copy sees whatever the other copies do.
            turn = np.argsort(-before * (repeated >= 0), kind="stable")
    return np.sort(earliest[earliest >= 0]), repeated, _firsts(ours, turn, len(first))[ours]


def _firsts(codes: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """For each of so many codes, the first row in this order that has it, or -1."""
    places = np.full(count, len(order))
    np.minimum.at(places, codes[order], np.arange(len(order)))
    return np.append(order, -1)[places]


def has_copy(
    reference: LabelledRows, queries: LabelledRows | None, first: np.ndarray | None = None
) -> np.ndarray:
    """For each query, whether a reference row that may be its neighbour has the same features.

    `first` is what `first_copies` gave for both sides, if that is known already.
    """
    sides = [reference] if queries is None else [reference, queries]
    if first is None:
        first = first_copies([side.transformed(None).rows for side in sides])
    if sides[-1].is_filtered:
        codes = first[: len(reference)], first[-len(sides[-1]) :]
        return count_allowed(reference, sides[-1], codes) > 0
    lowest, highest = np.full(len(first), np.iinfo(np.int32).max), np.full(len(first), -1)
    np.minimum.at(lowest, first[: len(reference)], reference.groups)
    np.maximum.at(highest, first[: len(reference)], reference.groups)
    own, groups = first[-len(sides[-1]) :], sides[-1].groups
    return (highest[own] >= 0) & ((lowest[own] != groups) | (highest[own] != groups))


def _digests(x: Matrix) -> np.ndarray:
    """Each distinct row of the chunk is hashed once."""
    nothing = np.zeros(x.shape[0], np.int32)
    vectors, behind, _ = make_block(canonical(x), nothing, nothing)
    distinct = np.array([hashlib.sha256(row).digest() for row in _contents(vectors)], _DIGEST)
    digests = np.empty(x.shape[0], _DIGEST)
    digests[behind.rows] = np.repeat(distinct, np.diff(behind.starts))
    return digests


def _contents(x: Matrix) -> Matrix:
    """Each row as a buffer: its values, or if it is sparse its columns and values."""
    if not issparse(x):
        return x
    return np.split(np.column_stack([x.indices, x.data]), x.indptr[1:-1])
