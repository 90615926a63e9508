"""Inputs that sit at the edge of each screen's bound, and the proof that the tests would notice."""

import numpy as np
import oracle
import pytest
from shapes import gaussian, tight_clusters

import bregdask as bd
from bregdask._kernels import metrics
from bregdask._kernels.screens import choice, cpu
from bregdask._kernels.ties import rounded


@pytest.fixture
def uncentred(monkeypatch):
    """Any centre is valid. With zero, a test knows where the int8 grid lies."""
    monkeypatch.setattr(metrics, "middle", lambda vectors: np.zeros(vectors.shape[1]))


def int8_levels(kernel):
    return choice.BACKENDS[kernel].levels


def rounded_apart(kernel, d):
    """Pairs that are nearly equal but round to grid points a whole step apart in every coordinate.

    The triangle inequality is then an equality: the bound has nothing to spare. Each row also has
    a rival that rounds as it does and is only a little farther than its partner.
    """
    levels = int8_levels(kernel) or 127
    cells = np.random.default_rng(0).integers(-levels + 1, levels - 1, size=(60, d)) + 0.5
    return np.vstack([cells - 1e-3, cells + 1e-3, cells - 3.1e-3, np.full((1, d), levels)])


def leave_one_out_is_exact(x):
    result = bd.nearest_neighbors(x, "euclidean")
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), 1)
    return np.array_equal(result["neighbor"], answer.neighbor)


@pytest.mark.parametrize("d", [1, 4, 33, 300])
@pytest.mark.sweep
def test_pairs_that_round_apart_are_found(kernel, uncentred, d):
    assert leave_one_out_is_exact(rounded_apart(kernel, d))


def test_a_bound_made_too_tight_gives_wrong_neighbours(kernel, uncentred, monkeypatch):
    int8 = int8_levels(kernel)
    x = rounded_apart(kernel, 300) if int8 else tight_clusters(np.random.default_rng(0), 300, 30)
    assert leave_one_out_is_exact(x)
    sound = cpu.pack

    def too_tight(*arguments):
        packed = sound(*arguments)
        if int8:  # a twentieth less room for what rounding lost
            return packed._replace(
                error=packed.error * 0.95, largest_error=packed.largest_error * 0.95
            )
        # no room for the rounding of the float32 sums
        return packed._replace(norm=packed.norm * (1 + 2.0**-23 * (x.shape[1] + 4)))

    monkeypatch.setattr(cpu, "pack", too_tight)
    assert not leave_one_out_is_exact(x)


@pytest.mark.parametrize("d", [choice.WIDEST_INT8, choice.WIDEST_INT8 + 1, 70_000])
def test_wide_rows_of_extreme_values_neither_saturate_nor_overflow(kernel, uncentred, d):
    random = np.random.default_rng(d)
    x = np.where(random.random((16, d)) < 0.002, -1.0, 1.0) * np.repeat([1, -1], 8)[:, None]
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), 9)
    oracle.assert_same(bd.nearest_neighbors(x, "euclidean", k=9), answer)


def test_rows_at_the_same_distance_but_for_rounding_are_all_tied(kernel):
    directions = gaussian(np.random.default_rng(0), 900, 24)
    sphere = 3 * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    result = bd.nearest_neighbors(sphere, "euclidean", k=3, queries=np.zeros((1, 24)))
    assert result["neighbor"].values.tolist() == [[0, 1, 2]]
    assert result["ties"].item() == 900
    assert (np.diff(result["score"]) >= 0).all()


def test_ties_round_to_36_bits_with_halves_to_even():
    values = np.ldexp(np.random.default_rng(0).integers(2**37, size=3000), -37)
    values *= np.repeat([1.0, 2.0**900, 2.0**-1030], 1000)
    assert [rounded(value) for value in values] == oracle.round36(values).tolist()


def test_float32_takes_over_only_where_int8_lets_too_much_through(monkeypatch):
    if not choice.choose(16)[0].levels:
        pytest.skip("this CPU has no int8 kernel")
    used, sound = set(), cpu.pack

    def watched(points, order, sizes, backend):
        used.add(backend.word)
        return sound(points, order, sizes, backend)

    monkeypatch.setattr(cpu, "pack", watched)
    random = np.random.default_rng(0)
    bd.nearest_neighbors(gaussian(random, 1500, 64), "euclidean")
    assert used == {np.int32}
    bd.nearest_neighbors(tight_clusters(random, 1500, 64), "euclidean")
    assert used == {np.int32, np.float32}


def test_repeated_rows_are_scored_once(monkeypatch):
    scored, sound = [], metrics.sums
    monkeypatch.setattr(metrics, "sums", lambda *x: scored.append(len(x[-1])) or sound(*x))
    x = np.random.default_rng(0).integers(3, size=(30_000, 2))
    result = bd.nearest_neighbors(x, "euclidean", block_rows=10_000, strategy="brute")
    copies = np.bincount(x @ [3, 1])[x @ [3, 1]]
    np.testing.assert_array_equal(result["ties"], copies - 1)
    assert 0 < sum(scored) < 1000


def test_an_unknown_kernel_is_refused(monkeypatch):
    monkeypatch.setenv(choice.SETTING, "blass")
    with pytest.raises(bd.InputError, match="Did you mean 'blas'"):
        bd.nearest_neighbors(np.eye(3))
