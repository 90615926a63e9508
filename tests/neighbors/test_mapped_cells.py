"""Cells prune under the entropies and the histogram measures, by points that bound them."""

import re
from functools import partial

import hooks
import numpy as np
import oracle
import pytest
import xarray as xr
from command_line import cli
from shapes import SHAPES, duplicates, gaussian, small_integers

import bregdask as bd
from bregdask._kernels.cells.cells import make_cells
from bregdask._kernels.cells.search import improve
from bregdask._kernels.points import mapped_radius, plain_radius
from bregdask._kernels.topk import TopK
from bregdask._metrics.catalogue import resolve

ORACLES = {
    "divergence-entropy": partial(oracle.divergences, "entropy"),
    "divergence-modified-entropy": partial(oracle.divergences, "modified-entropy"),
    "chi-square": oracle.chi_squares,
    "jensen-shannon": oracle.jensen_shannon_divergences,
}
ENTROPIES = list(ORACLES)[:2]


def in_domain(measure, x):
    """With zeros and signs wherever the measure allows them."""
    if measure == "divergence-entropy":
        return np.abs(x)
    if measure == "divergence-modified-entropy":
        return np.where(np.arange(x.size).reshape(x.shape) % 7, x, 0)
    return np.column_stack([np.abs(x[:, 0]), np.maximum(x[:, 1:], 0)])


def rdists(measure, queries, reference):
    width, vectors = queries.shape[1], resolve(measure).vectors
    return ORACLES[measure](vectors(queries)[:, :width], vectors(reference)[:, :width])


@pytest.mark.parametrize("measure", ORACLES)
@pytest.mark.parametrize("shape", [gaussian, small_integers, duplicates])
@pytest.mark.sweep
def test_neighbours_and_ties_are_the_oracles(measure, shape):
    x, groups = in_domain(measure, shape(np.random.default_rng(0), 60, 3)), np.arange(60) % 5
    with hooks.small_cells(8):
        found = bd.nearest_neighbors(
            bd.as_features(x, groups=groups), measure, 3, strategy="pruned", block_rows=30
        )
    oracle.assert_same(found, oracle.rank(rdists(measure, x, x), 3, groups[:, None] == groups))


@pytest.mark.parametrize("measure", ORACLES)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sweep
def test_the_bits_are_those_of_brute_force(measure, shape):
    random = np.random.default_rng(SHAPES.index(shape))
    x = in_domain(measure, shape(random, 460, random.choice([2, 3, 20])))
    groups = (None, np.arange(400) // 30, np.arange(400) % 2)[random.integers(3)]
    known = bd.as_features(x[:400], np.arange(400) % 3, groups=groups)
    for test, k, strategy in (
        (None, 1, "memory-pruned"),
        (None, 25, "memory-pruned" if SHAPES.index(shape) % 3 < 2 else "pruned"),
        (bd.as_features(x[400:], np.arange(60) % 3), 4, "memory-pruned"),
    ):
        expected = bd.evaluate(known, measure, k, test, strategy="memory-brute")
        with hooks.small_cells():
            found = bd.evaluate(known, measure, k, test, strategy=strategy, block_rows=200)
        for name in ("neighbor", "separation", "ties", "ties_correct"):
            np.testing.assert_array_equal(found[name], expected[name], err_msg=name)


@pytest.mark.parametrize("measure", ORACLES)
def test_close_pairs_come_in_both_directions_where_those_differ(measure):
    x = in_domain(measure, gaussian(np.random.default_rng(0), 50, 3))
    scores = resolve(measure).scores(rdists(measure, x, x))
    threshold = np.quantile(scores, 0.2) * (1 + 1e-9)
    close = (scores <= threshold) & ~np.eye(50, dtype=bool)
    assert (close != close.T).any() == (measure in ENTROPIES)
    with hooks.small_cells(8):
        found = bd.close_pairs(x, threshold, measure, strategy="pruned", block_rows=20)
    wanted = np.nonzero(close if measure in ENTROPIES else np.triu(close))
    np.testing.assert_array_equal([found["left"], found["right"]], wanted)


@pytest.mark.parametrize("measure", ENTROPIES)
def test_a_radius_holds_every_pair_within_its_threshold_and_little_more(measure):
    sizes = [5e-324, 1e-300, 1e-20, 1e-3, 0.1, 0.4, 1, 1 + 2e-16, 1 + 1e-6, 1.3, 9, 1e4, 1e280]
    signed = measure == "divergence-modified-entropy"
    x = np.r_[sizes, [0, *np.negative(sizes)] * signed][:, None]
    metric = resolve(measure).metric
    (points, errors, floors), kind = (
        metric.cell_points(resolve(measure).vectors(x)),
        metric.cell_kind,
    )
    radii = np.array(
        [
            [mapped_radius(plain_radius(each, kind), kind, error, floor) for each in values]
            for values, error, floor in zip(rdists(measure, x, x), errors, floors, strict=True)
        ]
    )
    gaps = np.abs(points - points.T)
    assert (gaps <= radii).all()
    assert radii[6, 8] < 1.000001 * gaps[6, 8]
    assert radii[6, 9] < 1.01 * gaps[6, 9]


@pytest.mark.parametrize("measure", ORACLES)
def test_most_pairs_are_pruned_and_points_farther_apart_lose_a_neighbour(measure, monkeypatch):
    x = in_domain(measure, 1 + np.random.default_rng(0).random((3000, 3)))
    rows, metric = np.arange(3000, dtype=np.int32), resolve(measure).metric
    expected = bd.nearest_neighbors(x, measure, 3, strategy="memory-brute")["neighbor"].values

    def search():
        block = make_cells(metric, resolve(measure).vectors(x), 0 * rows, rows, 32)
        work = improve(block, block, best := TopK.empty(3000, 3), np.full(3000, np.inf))
        return np.array_equal(best.neighbor, expected[block.source_rows.rows]), work

    exact, work = search()
    assert exact
    assert work.screened < 0.1 * 3000**2
    assert work.rescored < 3000 * 12
    real = type(metric).cell_points

    def stretched(self, vectors):
        own = real(self, vectors)
        return own._replace(points=1.1 * own.points)

    monkeypatch.setattr(type(metric), "cell_points", stretched)
    assert not search()[0]


@pytest.mark.parametrize(("width", "strategy"), [(3, "pruned"), (18, "brute")])
@pytest.mark.slow
def test_cells_are_chosen_only_where_they_pay(width, strategy, tmp_path):
    np.save(path := tmp_path / "x.npy", np.random.default_rng(0).lognormal(size=(60_000, width)))
    line = f"knn {path} --measure divergence-entropy --out {tmp_path / 'r'} --no-prefect --dry-run"
    assert re.search(r"Strategy +(\w+)", cli(line).out)[1] == strategy


@pytest.mark.parametrize("measure", ["divergence-modified-entropy", "jensen-shannon"])
@pytest.mark.slow
def test_a_stored_model_is_searched_in_its_cells_and_without_any(measure, tmp_path):
    x = in_domain(measure, gaussian(np.random.default_rng(2), 302, 3))
    grid = {"measures": measure, "transforms": "none", "votes": "linear", "k": 5}
    with hooks.index_for_any_model():
        model = bd.tune(bd.as_features(x[2:], np.arange(300) % 3), **grid, out=tmp_path / "model")
        found = bd.predict(model, x[:2], strategy="stored-cells")
    answer = oracle.rank(rdists(measure, x[:2], x[2:]), 5)
    np.testing.assert_array_equal(found["neighbor"], answer.neighbor)
    bare = model.drop_dims(["index_row", "index_plane", "index_cell"])
    xr.testing.assert_identical(bd.predict(bare, x[:2]), found)
