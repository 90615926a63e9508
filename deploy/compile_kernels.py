"""Compiles the kernels by running small jobs, so that an image or a test is spared that minute.

Numba keeps them beside the installed package, for the kind of CPU that this runs on.
"""

import numpy as np

import bregdask as bd

rng = np.random.default_rng(0)
rows = bd.as_features(rng.random((600, 8)), np.arange(600) % 3)

bd.predict(bd.tune(rows), rows)
bd.tune(bd.as_features(rng.integers(2, size=(600, 3)), np.arange(600) % 3), k=3)  # ties
bd.evaluate(rows, k=3)
bd.nearest_neighbors(rows, k=100, block_rows=300)
bd.nearest_neighbors(rows, k=3, recall=0.5, strategy="ivf")
bd.duplicates(rows)
bd.pairwise(rows).compute()
# Enough rows, with few enough features, that the searches prune.
many = rng.random((200_000, 3))
for measure in ("euclidean", "manhattan"):
    bd.nearest_neighbors(many, measure, k=5)
bd.close_pairs(many, 0.001, "euclidean")
