"""Every kernel gives the oracle's answer, and the same arrays as every other kernel."""

import numpy as np
import oracle
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processors import on_every_kernel
from shapes import SHAPES

import bregdask as bd
from bregdask._metrics.catalogue import DEFAULT, resolve

seeds = st.integers(0, 2**32)


def in_domain(measure, x):
    if measure.endswith("-entropy") and "modified" not in measure:
        return np.abs(x)
    if measure.startswith("tangent") and measure.removeprefix("tangent-") in oracle.TAPS:
        x[:, 0] += 3 * np.abs(x).max(axis=1)  # so that no row is flat
    return x


@pytest.mark.parametrize("shape", SHAPES)
@settings(max_examples=7)
@given(
    seed=seeds,
    measure=st.sampled_from(["euclidean"] * 6 + list(DEFAULT)),
    n=st.integers(2, 40) | st.integers(380, 900),
    d=st.integers(3, 40),
    k=st.integers(1, 12),
    blocks=st.integers(1, 4),
    protocol=st.sampled_from(["one", "group", "test"]),
)
@pytest.mark.slow
@pytest.mark.sweep
def test_search_agrees_with_the_oracle(shape, seed, measure, n, d, k, blocks, protocol):
    random = np.random.default_rng(seed)
    x = in_domain(measure, shape(random, n + 30, d))
    labels, k = random.integers(3, size=len(x)), min(k, n - 1)
    groups = np.arange(n) if protocol == "one" else np.r_[0, 1, random.integers(4, size=n - 2)]
    reference = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
    test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None

    result = on_every_kernel(
        lambda: bd.evaluate(reference, measure, k, test, block_rows=max(n // blocks, 8))
    ).isel(measure=0)

    vectors = resolve(measure).vectors(x)
    asked = slice(n, None) if protocol == "test" else slice(n)
    excluded = None if protocol == "test" else groups[:, None] == groups
    answer = oracle.rank(oracle.squared_distances(vectors[asked], vectors[:n]), k, excluded)
    oracle.assert_same(result, answer)
    alike = answer.tied & (labels[asked, None] == labels[:n])
    np.testing.assert_array_equal(result["ties_correct"], alike.sum(axis=1))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cost", ["entropy", "modified-entropy", "l2", "tv", "filtered-variation"])
@pytest.mark.slow
@pytest.mark.sweep
def test_divergences_agree_with_the_oracle(shape, cost):
    measure = f"divergence-{cost}"
    x = in_domain(measure, shape(np.random.default_rng(1), 40, 4))
    result = on_every_kernel(lambda: bd.nearest_neighbors(x, measure, k=3, block_rows=25))
    oracle.assert_same(result, oracle.leave_one_out(oracle.divergences(cost, x, x), 3))


SQUARE = bd.Cost("square", lambda x: (x * x).sum(axis=1), lambda x: 2 * x)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "measure",
    [
        "divergence-entropy",
        "divergence-modified-entropy",
        "divergence-tv",
        "min-angle-tv",
        "square",
    ],
)
@pytest.mark.slow
@pytest.mark.sweep
def test_the_screen_loses_no_pair_over_many_tiles(shape, measure):
    """Against the same values computed for every pair, which other tests hold to the oracle."""
    x = in_domain(measure, shape(np.random.default_rng(2), 800, 6))
    spec = SQUARE.divergence if measure == "square" else measure
    if measure == "square":
        x = np.clip(x, -1e140, 1e140)
    result = on_every_kernel(lambda: bd.nearest_neighbors(x, spec, k=2))
    vectors = resolve(spec).vectors(x)
    i, j = np.mgrid[:800, :800].reshape(2, -1).astype(np.int32)
    every = resolve(spec).metric.exact(vectors, vectors, i, j, None).reshape(800, 800)
    oracle.assert_same(result, oracle.leave_one_out(every, 2), rtol=0)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "f2", "f4", ">f8", "?"])
def test_any_numeric_type_is_searched_as_float64(dtype):
    x = np.asfortranarray((np.random.default_rng(3).random((90, 9)) * 250 // 2 % 120).astype(dtype))
    exact = x.astype(np.float64)
    answer = oracle.leave_one_out(oracle.squared_distances(exact, exact), 4)
    oracle.assert_same(bd.nearest_neighbors(x, "euclidean", k=4), answer)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("measure", ["cosine", "euclidean", "divergence-tv"])
def test_dense_scores_are_within_1e_10(shape, measure):
    x = shape(np.random.default_rng(4), 70, 20)
    scores = bd.pairwise(x[:30], x, measure, block_rows=16).values
    vectors = resolve(measure).vectors(x)
    if measure == "cosine":
        expected = 1 - oracle.squared_distances(vectors[:30], vectors) / 2
        np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-10)
    elif measure == "euclidean":
        np.testing.assert_allclose(scores, oracle.squared_distances(x[:30], x) ** 0.5, rtol=1e-10)
    else:
        np.testing.assert_allclose(scores, oracle.divergences("tv", x[:30], x), rtol=1e-10)
