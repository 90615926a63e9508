"""The GPU's screen gives the oracle's answer, and the CPU's bits. Most of this needs a GPU."""

import sys

import hooks
import numpy as np
import oracle
import pytest
import xarray as xr
from shapes import SHAPES, gaussian, tight_clusters

import bregdask as bd

needs_gpu = pytest.mark.skipif(not hooks.has_gpu(), reason="needs CuPy and an NVIDIA GPU")


def assert_as_on_the_cpu(search, *arguments, **options):
    on_gpu = search(*arguments, strategy="gpu", **options)
    xr.testing.assert_equal(on_gpu, search(*arguments, strategy="brute", **options))
    return on_gpu


def test_without_cupy_the_search_is_refused_before_it_starts(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    message = r"strategy='gpu' needs CuPy .*Install cupy-cuda12x"
    with hooks.calls("round") as rounds, pytest.raises(bd.InputError, match=message):
        bd.nearest_neighbors(np.eye(9), strategy="gpu")
    assert not rounds


@needs_gpu
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("rows", "width"), [(2, 1), (385, 31), (1000, 33), (900, 300)])
def test_neighbours_and_ties_are_the_oracles(shape, rows, width):
    x = shape(np.random.default_rng(0), rows, width)
    k = min(10, rows - 1)
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), k)
    for block_rows in (None, 400):
        found = bd.nearest_neighbors(x, "euclidean", k, strategy="gpu", block_rows=block_rows)
        oracle.assert_same(found, answer)


@needs_gpu
@pytest.mark.parametrize("measure", sorted(set(hooks.MEASURES) - {"manhattan", "jaccard"}))
def test_every_measure_with_groups_and_with_queries(measure):
    random = np.random.default_rng(1)
    x = np.exp(gaussian(random, 1500, 12))
    grouped = bd.as_features(x, groups=random.integers(5, size=len(x)))
    assert_as_on_the_cpu(bd.nearest_neighbors, grouped, measure, 3, block_rows=800)
    assert_as_on_the_cpu(bd.nearest_neighbors, x[:1100], measure, 3, x[1100:])


@needs_gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_dot_products_of_hard_rows(shape):
    assert_as_on_the_cpu(bd.nearest_neighbors, shape(np.random.default_rng(2), 900, 40), "dot", 5)


@needs_gpu
@pytest.mark.parametrize(
    ("shape", "rows", "width", "k"),
    [
        (gaussian, 3000, 8192, 1),  # the largest sums
        (gaussian, 30_000, 24, 400),  # more candidates than one launch has room for
        (gaussian, 900, 8, 899),  # fewer strata than neighbours
        (tight_clusters, 6000, 64, 10),  # crowded tiles
    ],
)
def test_the_limits_of_a_launch(shape, rows, width, k):
    x = shape(np.random.default_rng(3), rows, width)
    assert_as_on_the_cpu(bd.nearest_neighbors, x, "euclidean", k, block_rows=rows)


@needs_gpu
def test_close_pairs():
    x = gaussian(np.random.default_rng(4), 3000, 16)
    found = assert_as_on_the_cpu(bd.close_pairs, x, 0.8, block_rows=1100)
    assert found.sizes["pair"] > 100


@needs_gpu
def test_the_screen_leaves_few_candidates():
    x = gaussian(np.random.default_rng(5), 20_000, 64)
    with hooks.calls("candidates") as offers:
        bd.nearest_neighbors(x, "cosine", 10, strategy="gpu", block_rows=len(x))
    assert sum(len(arguments[1]) for arguments, _ in offers) < 8 * 10 * len(x)
