"""Hashes of rows, and an order that depends only on what the rows hold."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from pandas.util import hash_array
from scipy.sparse import issparse

from bregdask._kernels.blocks import Matrix
from bregdask._tasks.graphs import compute
from bregdask._tasks.rows import Rows


def row_hashes(*sides: Rows) -> np.ndarray:
    """Of these rows, joined. They are quick, and unequal rows may share one."""
    return hashed(_quick_hashes, sides, np.dtype(np.uint64))


def content_order(hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As if the rows were shuffled, and the same whatever order they came in.

    Equal rows of one class are told apart by a count, so that they do not stay together.
    """
    keys = hash_array(hash_array(hashes) + labels.astype(np.uint64))
    ordered = keys[order := np.argsort(keys)]
    count = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return order[np.argsort(hash_array(ordered + count.astype(np.uint64)))]


def hashed(
    work: Callable[[np.ndarray], np.ndarray], sides: Sequence[Rows], dtype: np.dtype
) -> np.ndarray:
    alike = (replace(side, sparse=sides[0].held_sparse) for side in sides)
    tasks = [each for side in alike for each in side.map("hash-rows", work, side.chunks())]
    return np.concatenate(compute(*tasks), dtype=dtype)


def canonical(x: Matrix) -> Matrix:
    """Equal numbers get equal bits, whatever their type. Adding zero turns -0 into 0."""
    return x.astype(np.float64) if issparse(x) else np.add(x, 0.0, dtype=np.float64, order="C")


def _quick_hashes(x: Matrix) -> np.ndarray:
    """Each 32-bit word times a factor for its place. Zeros add nothing, so sparse rows agree."""
    if issparse(x):
        places = (2 * x.indices.astype(np.uint64)[:, None] + np.arange(2, dtype=np.uint64)).ravel()
        terms = canonical(x).data.view(np.uint32) * hash_array(places + 1)
        return np.diff(np.insert(terms.cumsum(), 0, 0)[2 * x.indptr.astype(np.int64)])
    words = canonical(x).view(np.uint32)
    return np.einsum("ij,j->i", words, hash_array(np.arange(words.shape[1], dtype=np.uint64) + 1))
