"""Compiles the kernels that deploy/compile_kernels.py leaves out, and that many tests call.

Workers that ran those tests side by side would each compile them.
"""

import numpy as np
from processors import on_every_kernel
from scipy.sparse import csr_array

import bregdask as bd

x = np.random.default_rng(0).random((800, 8))

bd.nearest_neighbors(x[:20], "min-angle-tv")
for measure in ("entropy", "modified-entropy", "tv"):
    bd.nearest_neighbors(x[:20], f"divergence-{measure}")
for measure in ("dot", "chi-square", "jensen-shannon"):
    bd.nearest_neighbors(x[:20], measure)
for measure in ("euclidean", "manhattan"):
    on_every_kernel(lambda measure=measure: bd.nearest_neighbors(x, measure, k=2))
sparse = csr_array(x * (x > 0.7) + np.eye(800, 8)[np.arange(800) % 8])
for rows in (sparse, sparse.astype(np.float32)):
    bd.evaluate(bd.as_features(rows, np.arange(800) % 3), "cosine")
