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
from bregdask._search import search


@pytest.fixture
def sketched(monkeypatch):
    """Every search takes sketches, as if it were very long. Lists their widths."""
    widths = []

    def fit(sample, k, gallery, pairs_a_row):
        basis = sketch.fit(sample, k, gallery, 1e12)
        widths.append(basis.axes.shape[1])
        return basis

    monkeypatch.setattr(search, "may_pay", lambda width, pairs: True)
    monkeypatch.setattr(search, "fit", fit)
    return widths


@pytest.mark.parametrize("rank", [3, 24])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.slow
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
    assert sketch.fit(flat, 1, 50_000, 25_000).axes.shape == (256, 64)
    assert sketch.fit(noise, 1, 50_000, 25_000).axes.shape == (256, 0)


def test_sketches_from_different_bases_are_not_compared():
    x, codes = np.random.default_rng(0).normal(size=(50, 8)), np.arange(50, dtype=np.int32)
    blocks = [
        make_block(x, codes, codes + 50 * side)._replace(
            sketch=sketch.sketch(x, sketch.Basis(np.zeros(8), np.eye(8)[:, side::2]))
        )
        for side in (0, 1)
    ]
    assert sum(len(i) for i, _, _ in pairs_within(Euclidean(), *blocks, 0.0)) == 50
