"""Manhattan, the dot product and the histogram measures, on every kernel and every hard shape."""

from itertools import product

import numpy as np
import oracle
import pytest
from processors import on_every_kernel
from shapes import SHAPES, duplicates, gaussian, mixed_units, tight_clusters

import bregdask as bd
from bregdask._kernels import histograms, metrics
from bregdask._kernels.dense import all_rdists
from bregdask._kernels.screens import choice, cpu, grid
from bregdask._metrics.catalogue import resolve

ORACLES = {
    "manhattan": oracle.manhattan_distances,
    "dot": oracle.negated_products,
    "correlation": oracle.squared_distances,
    "hellinger": oracle.squared_distances,
    "chi-square": oracle.chi_squares,
    "jensen-shannon": oracle.jensen_shannon_divergences,
}
WITH_POINTS = {
    "chi-square": histograms.CHI_SQUARE_MAP,
    "jensen-shannon": histograms.JENSEN_SHANNON_MAP,
}
SCREENED = ["manhattan", "dot", *WITH_POINTS]


def in_domain(measure, x):
    if measure == "correlation":
        x[:, 0] += 3 * np.abs(x).max(axis=1)  # so that no row is constant
    if measure in ("hellinger", *WITH_POINTS):  # with empty bins, but none in the first column
        return np.column_stack([np.abs(x[:, 0]), np.maximum(x[:, 1:], 0)])
    return x


def expected(measure, x):
    vectors = resolve(measure).vectors(x)[:, : x.shape[1]]
    return ORACLES[measure](vectors, vectors)


def every_pair(measure, x):
    """The search's own values, which `test_values_agree_with_the_oracle` holds to the oracle."""
    vectors = resolve(measure).vectors(x)
    return all_rdists(resolve(measure).metric, vectors, vectors)


def is_exact(measure, x, k=1):
    found = bd.nearest_neighbors(x, measure, k)["neighbor"]
    return np.array_equal(found, oracle.leave_one_out(every_pair(measure, x), k).neighbor)


@pytest.fixture
def cpu_kernel(kernel):
    return choice.BACKENDS[kernel]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("measure", ORACLES)
def test_values_agree_with_the_oracle(shape, measure):
    x = in_domain(measure, shape(np.random.default_rng(1), 12, 19))
    answer = oracle.leave_one_out(expected(measure, x), 3)
    oracle.assert_same(bd.nearest_neighbors(x, measure, k=3), answer)
    scores = resolve(measure).scores(expected(measure, x))
    np.testing.assert_allclose(
        bd.pairwise(x, measure=measure), scores, 1e-10, atol=1e-10 * (measure == "correlation")
    )


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("measure", SCREENED)
@pytest.mark.slow
@pytest.mark.sweep
def test_the_screen_loses_no_pair_over_many_tiles(shape, measure):
    random = np.random.default_rng([SHAPES.index(shape), SCREENED.index(measure)])
    d, k = random.choice([2, 5, 8, 21]), random.choice([1, 3, 20])
    x = in_domain(measure, shape(random, 850, d))
    labels, groups = random.integers(3, size=850), random.integers(200, size=850)
    data = bd.as_features(x, labels, groups=groups)
    result = on_every_kernel(lambda: bd.evaluate(data, measure, int(k), block_rows=430))
    answer = oracle.rank(every_pair(measure, x), k, groups[:, None] == groups)
    oracle.assert_same(result.isel(measure=0), answer, rtol=0)
    alike = answer.tied & (labels[:, None] == labels)
    np.testing.assert_array_equal(result["ties_correct"][0], alike.sum(axis=1))


@pytest.mark.parametrize("measure", ORACLES)
@pytest.mark.parametrize("share", [0.01, 0.9])
def test_a_threshold_keeps_the_pairs_that_reach_it(kernel, measure, share):
    x = in_domain(measure, duplicates(np.random.default_rng(2), 400, 7))
    rdists = every_pair(measure, x)
    scores = resolve(measure).scores(rdists)
    edge = scores.flat[np.argsort(rdists, axis=None)[int(share * scores.size)]]
    found = bd.close_pairs(x, threshold=edge, measure=measure)
    left, right = np.nonzero(np.triu(resolve(measure).reaches(scores, edge), 1))
    np.testing.assert_array_equal([found["left"], found["right"]], [left, right])
    np.testing.assert_array_equal(found["score"], scores[left, right])


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scale", [1e-170, 1e-158, 1, 1e150])
def test_dot_products_of_one_sign_rank_and_tie(kernel, sign, scale):
    x = np.random.default_rng(3).integers(1, 5, size=(500, 4)) * 2.0 ** round(np.log2(scale))
    found = bd.nearest_neighbors(x, "dot", k=5, queries=sign * x[:50], block_rows=400)
    oracle.assert_same(found, oracle.rank(oracle.negated_products(sign * x[:50], x), 5))


@pytest.mark.parametrize("d", [choice.WIDEST_INT8, choice.WIDEST_INT8 + 1])
def test_wide_rows_do_not_overflow_the_manhattan_screen(cpu_kernel, d):
    random = np.random.default_rng(d)
    x = np.where(random.random((16, d)) < 0.002, -1.0, 1.0) * np.repeat([1, -1], 8)[:, None]
    answer = oracle.leave_one_out(oracle.manhattan_distances(x, x), 9)
    oracle.assert_same(bd.nearest_neighbors(x, "manhattan", k=9), answer)


def test_a_tighter_manhattan_bound_gives_wrong_neighbours(cpu_kernel, monkeypatch):
    """Partners round a whole step apart in every feature, so the bound has nothing to spare.

    Each row also has a rival that rounds as it does and is only a little farther than its partner.
    """
    d, step = 304, 1 if cpu_kernel.levels else 2.0**-23
    origin = 0 if cpu_kernel.levels else 1
    cells = np.random.default_rng(0).integers(1, 254, size=(60, d)) + 0.5
    x = origin + step * np.vstack([cells - 1e-3, cells + 1e-3, cells - 3.1e-3])
    unit = grid.Grid(np.zeros(d), 1.0, np.arange(d, dtype=np.uint32), np.zeros(d))
    monkeypatch.setattr(cpu, "fit_grid", lambda a, b: unit)
    monkeypatch.setattr(metrics, "middle", lambda vectors: np.zeros(d))
    assert is_exact("manhattan", x)

    def too_tight(*arguments):
        packed = grid.pack_on_grid(*arguments)
        return packed._replace(offset=packed.offset * 0.95)

    monkeypatch.setattr(cpu, "pack_on_grid", too_tight)
    assert not is_exact("manhattan", x)


def test_a_tighter_dot_bound_gives_wrong_neighbours(cpu_kernel, monkeypatch):
    """Rows that round down in every feature, so that Cauchy-Schwarz is an equality."""
    levels, d = cpu_kernel.levels or 2**23, 16
    x = np.repeat([[levels - 0.51], [levels - 0.52], [levels - 0.53], [-levels]], d, axis=1)
    monkeypatch.setattr(metrics, "middle", lambda vectors: np.zeros(d))
    edge = x[0] @ x[1] * (1 - 1e-12)
    assert bd.close_pairs(x, threshold=edge, measure="dot").sizes["pair"] == 1
    sound = cpu.pack

    def too_tight(*arguments):
        packed = sound(*arguments)
        if cpu_kernel.levels:  # a twentieth less room for what rounding lost
            return packed._replace(error=packed.error * 0.95)
        # no room for the rounding of float32
        return packed._replace(offset=packed.offset + 2.0**-21 * (d + 4) * packed.norm**2)

    monkeypatch.setattr(cpu, "pack", too_tight)
    assert bd.close_pairs(x, threshold=edge, measure="dot").sizes["pair"] == 0


@pytest.mark.parametrize("measure", WITH_POINTS)
def test_histogram_points_stay_just_below_the_reduced_distance(measure):
    """The inequality of docs/methods/exactness.md, for the shares 1 and exp(-t)."""
    t = np.r_[np.arange(0.01, 60, 1e-3), 700]
    q, (plain, wave, frequency) = np.exp(-t), WITH_POINTS[measure]
    squares = plain * (1 - q**0.5) ** 2 + wave * (1 + q - 2 * q**0.5 * np.cos(frequency * t))
    terms = {
        "chi-square": (1 - q) ** 2 / (1 + q) / 2,
        "jensen-shannon": (np.log(2 / (1 + q)) + q * np.log(2 * q / (1 + q))) / 2,
    }
    ratio = squares / terms[measure]
    assert (0.93 if measure == "chi-square" else 0.97) < ratio.min() < ratio.max() < 0.9991
    assert np.abs(np.diff(ratio)).max() < 1e-4
    points = histograms.with_points(np.r_[1, q][:, None], WITH_POINTS[measure])[:, 1:]
    np.testing.assert_allclose(oracle.squared_distances(points[:1], points[1:])[0], squares, 1e-9)


@pytest.mark.parametrize("measure", WITH_POINTS)
def test_histogram_points_farther_apart_give_wrong_neighbours(cpu_kernel, measure, monkeypatch):
    x = np.random.default_rng(0).lognormal(size=(400, 3))
    assert is_exact(measure, x, 40)
    sound = histograms.with_points
    stretch = np.repeat([1, 1.1, 1.1, 1.1], 3)
    monkeypatch.setattr(histograms, "with_points", lambda *given: sound(*given) * stretch)
    assert not is_exact(measure, x, 40)


@pytest.mark.parametrize(
    ("measure", "shape"),
    [*product(SCREENED, [gaussian, mixed_units]), ("manhattan", tight_clusters)],
)
def test_the_screen_leaves_few_pairs_to_rescore(cpu_kernel, shape, measure, monkeypatch):
    scored, metric = [], type(resolve(measure).metric)
    sound = metric.exact
    monkeypatch.setattr(
        metric, "exact", lambda *given: scored.append(len(given[3])) or sound(*given)
    )
    bd.nearest_neighbors(in_domain(measure, shape(np.random.default_rng(0), 3000, 24)), measure)
    assert sum(scored) < 0.1 * 3000**2 / 2
