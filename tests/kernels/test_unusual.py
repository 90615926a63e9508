"""Wide vectors that are mostly alike are scored from their few entries, to the same bits."""

import numpy as np
import oracle
import pytest

import bregdask as bd
from bregdask._kernels import metrics
from bregdask._kernels.dense import all_rdists
from bregdask._kernels.unusual import unusual_pair


def few_entries(random, rows, width, entries, columns=None):
    x = np.zeros((rows, width))
    for row in x:
        row[random.choice(width if columns is None else columns, entries, replace=False)] = 1
    return x


@pytest.mark.parametrize("metric", [metrics.Euclidean(), metrics.Manhattan(), metrics.Dot()])
@pytest.mark.parametrize("width", [1600, 1601, 1615])
def test_sums_of_unusual_values_have_the_bits_of_dense_ones(metric, width):
    """Entries crowd into the last columns, so that they share lanes and reach past the last run."""
    random = np.random.default_rng(width)
    x = few_entries(random, 70, width, 30, np.arange(width - 100, width))
    x *= random.normal(size=x.shape) * 10.0 ** random.integers(-3, 4, x.shape)
    x[3] = 0
    if not isinstance(metric, metrics.Dot):
        x += random.normal(size=width)
    a, b = x[:30], x[30:]
    i, j = np.mgrid[:30, :40].reshape(2, -1).astype(np.int32)
    assert unusual_pair(metric, a, b).exact(i, j).tobytes() == all_rdists(metric, a, b).tobytes()


def test_dense_vectors_on_either_side_keep_the_dense_sums():
    random = np.random.default_rng(0)
    dense, sparse = random.normal(size=(50, 512)), few_entries(random, 50, 512, 2)
    assert unusual_pair(metrics.Euclidean(), sparse, sparse) is not None
    assert unusual_pair(metrics.Euclidean(), dense, sparse) is None
    assert unusual_pair(metrics.Euclidean(), sparse, dense) is None


@pytest.mark.parametrize(
    ("measure", "rdists"),
    [
        ("euclidean", oracle.squared_distances),
        ("manhattan", oracle.manhattan_distances),
        ("dot", oracle.negated_products),
    ],
)
@pytest.mark.parametrize("k", [10, 100])
def test_mass_ties_need_no_dense_sum(measure, rdists, k, monkeypatch):
    x = few_entries(np.random.default_rng(1), 500, 700, 2)
    monkeypatch.setattr(metrics, "sums", None)
    result = bd.nearest_neighbors(x, measure, k, block_rows=400)
    oracle.assert_same(result, oracle.leave_one_out(rdists(x, x), k), rtol=0)
