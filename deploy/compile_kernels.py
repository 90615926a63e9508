"""Compiles the kernels by running small jobs, so that an image or a test is spared those minutes.

Numba keeps them beside the installed package, for the kind of CPU that this runs on.
"""

from concurrent.futures import ProcessPoolExecutor
from operator import call

import numpy as np
from dask.system import CPU_COUNT
from scipy.sparse import csr_array

import bregdask as bd

rng = np.random.default_rng(0)
x, labels = rng.random((600, 8)), np.arange(600) % 3
rows = bd.as_features(x, labels)


def models() -> None:
    bd.predict(bd.tune(rows), rows)
    bd.tune(bd.as_features(rng.integers(2, size=(600, 3)), labels), k=3)  # ties
    bd.evaluate(rows, k=3)


def pruning() -> None:
    many = rng.random((200_000, 3))
    for measure in ("euclidean", "manhattan"):
        bd.nearest_neighbors(many, measure, k=5)
    bd.close_pairs(many, 0.001, "euclidean")


def other_measures() -> None:
    divergences = (f"divergence-{cost}" for cost in ("entropy", "modified-entropy", "tv"))
    for measure in ("min-angle-tv", *divergences, "dot", "chi-square", "jensen-shannon"):
        bd.nearest_neighbors(x[:20], measure)


def sparse_rows() -> None:
    sparse = csr_array(x * (x > 0.7) + np.eye(600, 8)[np.arange(600) % 8])
    for each in (sparse, sparse.astype(np.float32)):
        bd.evaluate(bd.as_features(each, labels), "cosine")


def other_searches() -> None:
    bd.nearest_neighbors(rows, k=100, block_rows=300)
    for each in (rows, rng.random((600, 64))):  # AMX takes only the wide ones.
        bd.nearest_neighbors(each, k=3, recall=0.5, strategy="ivf")
    bd.duplicates(rows)
    bd.pairwise(rows, block_rows=300).compute()


if __name__ == "__main__":
    with ProcessPoolExecutor(min(CPU_COUNT, 5)) as pool:
        list(pool.map(call, [models, pruning, other_measures, sparse_rows, other_searches]))
