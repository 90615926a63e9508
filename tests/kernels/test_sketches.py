"""The principal-component bound changes the work, and never the answer."""

import numpy as np
import oracle
import pytest
from shapes import SHAPES

import bregdask as bd
from bregdask._kernels import sketch
from bregdask._kernels.blocks import make_block
from bregdask._kernels.close import pairs_within
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.screens import refine
from bregdask._neighbors.brute import blocks


def basis_of(axes):
    return sketch.Basis(*np.zeros((2, len(axes))), axes, axes[:, :1])


@pytest.fixture
def sketched(monkeypatch):
    """Every search takes sketches, as if it were very long. Lists their widths."""
    widths = []

    def fit(sample, k, reference, pairs_a_row):
        basis = sketch.fit(sample, k, reference, pairs_a_row)
        widths.append(basis.axes.shape[1])
        return basis

    monkeypatch.setattr(blocks, "may_pay", lambda width, pairs: True)
    monkeypatch.setattr(blocks, "fit", fit)
    monkeypatch.setattr(sketch, "_cheapest", lambda *sample: 6)
    return widths


@pytest.mark.parametrize("rank", [3, 24])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
@pytest.mark.sweep
def test_the_answer_is_the_oracles(shape, rank, kernel, sketched):
    """At rank 3 the sketches keep every distance, so their bound has nothing to spare."""
    random = np.random.default_rng(0)
    x = shape(random, 420, rank) @ np.linalg.qr(random.normal(size=(24, 24)))[0][:rank]
    distances = oracle.squared_distances(x, x)
    result = bd.nearest_neighbors(x, "euclidean", 2, block_rows=400)
    oracle.assert_same(result, oracle.leave_one_out(distances, 2))
    result = bd.nearest_neighbors(x[:300], "euclidean", 2, x[300:], block_rows=100)
    oracle.assert_same(result, oracle.rank(distances[300:, :300], 2))
    assert sketched == [6, 6]


def test_they_are_chosen_only_where_the_leading_components_hold_the_distances():
    random = np.random.default_rng(0)
    noise = random.normal(size=(2000, 256))
    flat = random.normal(size=(2000, 20)) @ random.normal(size=(20, 256)) + 0.01 * noise
    assert sketch.fit(flat, 1, 50_000, 25_000).axes.shape == (256, 28)
    assert sketch.fit(noise, 1, 50_000, 25_000).axes.shape == (256, 0)


def test_sketches_from_different_bases_are_not_compared():
    x, codes = np.random.default_rng(0).normal(size=(50, 8)), np.arange(50, dtype=np.int32)
    blocks = [
        make_block(x, codes, codes + 50 * side)._replace(
            sketch=sketch.sketch(x, basis_of(np.eye(8)[:, side::2]))
        )
        for side in (0, 1)
    ]
    assert sum(len(i) for i, _, _ in pairs_within(Euclidean(), *blocks, 0.0)) == 50


def pairs_found(x, axes, threshold):
    codes = np.arange(len(x), dtype=np.int32)
    block = make_block(x, codes, codes)._replace(sketch=sketch.sketch(x, basis_of(axes)))
    found = pairs_within(Euclidean(), block, None, threshold)
    return {tuple(sorted(pair)) for i, j, _ in found for pair in zip(i, j, strict=True)}


@pytest.mark.parametrize("d", [5, 64, 300])
def test_refining_keeps_pairs_that_round_apart_and_a_tighter_bound_would_not(
    d, kernel, monkeypatch
):
    """Each pair is nearly equal, but rounds a whole step apart in every coordinate."""
    cells = np.random.default_rng(0).integers(-89, 89, size=(40, d)) + 0.5
    x, axes = np.vstack([cells - 1e-3, cells + 1e-3, np.full((1, d), 90)]), np.eye(d)[:, :2]
    threshold = d * 2.001e-3**2
    assert pairs_found(x, axes, threshold) == {(row, row + 40) for row in range(40)}
    sound = refine.pack

    def too_tight(*arguments):
        packed = sound(*arguments)
        return packed._replace(error=packed.error * 0.999)

    monkeypatch.setattr(refine, "pack", too_tight)
    assert not pairs_found(x, axes, threshold)


def test_refining_spares_the_rescoring_of_what_a_poor_sketch_lets_through(kernel, monkeypatch):
    x = np.random.default_rng(0).normal(size=(200, 100))
    x[100:] = x[:100] + 0.01
    scored, sound = [], Euclidean.exact
    monkeypatch.setattr(Euclidean, "exact", lambda *a: scored.append(len(a[3])) or sound(*a))
    assert pairs_found(x, np.eye(100)[:, :2], 50.0) == {(row, row + 100) for row in range(100)}
    assert sum(scored) == 100
