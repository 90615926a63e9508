"""Long lists of neighbours are sorted and merged in bulk, and are still the oracle's."""

import numpy as np
import oracle
import pytest
from shapes import SHAPES

import bregdask as bd
from bregdask._kernels import topk
from bregdask._kernels.sorting import merge_neighbours, sort_neighbours
from bregdask._kernels.topk import LARGE_K

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

VALUES = {
    "spread": lambda random, n: random.chisquare(64, n),
    "signed": lambda random, n: random.normal(size=n) * 10.0 ** random.integers(-320, 300, n),
    "equal": lambda random, n: np.full(n, 2.0),
    "zeros": lambda random, n: random.choice([0.0, -0.0, 5e-324, -5e-324], n),
    "barely tied": lambda random, n: 1 + random.integers(40, size=n) * 2.0**-38,
    "an outlier": lambda random, n: np.where(np.arange(n) == 0, 0, 1 + 1e-7 * random.random(n)),
}


def in_order(values, indices):
    order = np.lexsort((indices, oracle.round36(values)))
    return values[order], indices[order]


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("n", [1, 16, 17, 300, 5000])
def test_neighbours_are_sorted_and_merged_by_rounded_value_and_then_index(kind, n):
    random = np.random.default_rng(n)
    values, indices = VALUES[kind](random, 2 * n), random.permutation(2 * n).astype(np.int32)
    expected = in_order(values, indices)
    held, new = in_order(values[:n], indices[:n]), in_order(values[n:], indices[n:])
    merge_neighbours(*held, *new)
    sort_neighbours(values, indices)
    np.testing.assert_equal((values, indices), expected)
    np.testing.assert_equal(held, (expected[0][:n], expected[1][:n]))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("protocol", "k", "block_rows"),
    [("one", LARGE_K, None), ("one", 899, 250), ("group", 700, 500), ("test", 390, 450)],
)
@pytest.mark.sweep
def test_a_large_k_agrees_with_the_oracle(shape, protocol, k, block_rows):
    random, n = np.random.default_rng(k), 900
    x, labels = shape(random, n + 60, 5), random.integers(3, size=n + 60)
    groups = random.integers(4, size=n) if protocol == "group" else np.arange(n)
    reference = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
    test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None

    result = bd.evaluate(reference, "euclidean", k, test, block_rows=block_rows).isel(measure=0)

    asked = slice(n, None) if protocol == "test" else slice(n)
    excluded = None if protocol == "test" else groups[:, None] == groups
    answer = oracle.rank(oracle.squared_distances(x[asked], x[:n]), k, excluded)
    oracle.assert_same(result, answer)
    alike = answer.tied & (labels[asked, None] == labels[:n])
    np.testing.assert_array_equal(result["ties_correct"], alike.sum(axis=1))


@pytest.mark.parametrize("measure", ["dot", "manhattan", "divergence-tv"])
def test_bulk_and_insertion_give_the_same_bits(measure, monkeypatch):
    x = np.random.default_rng(0).integers(-3, 4, (800, 6)) / 7
    buffered, offer = set(), topk.offer
    monkeypatch.setattr(topk, "offer", lambda *x: buffered.add(x[-1] is not None) or offer(*x))
    in_bulk = bd.nearest_neighbors(x, measure, 200, block_rows=450)
    assert buffered == {True}  # a long list must not be kept by insertion
    monkeypatch.setattr(topk, "LARGE_K", 10**6)
    assert in_bulk.equals(bd.nearest_neighbors(x, measure, 200))
