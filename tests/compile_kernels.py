"""Compiles the screens for the other back ends that this CPU runs, which many tests call."""

import numpy as np
from processors import on_every_kernel

import bregdask as bd

x = np.random.default_rng(0).random((800, 8))

for measure in ("euclidean", "manhattan"):
    on_every_kernel(lambda measure=measure: bd.nearest_neighbors(x, measure, k=2))
