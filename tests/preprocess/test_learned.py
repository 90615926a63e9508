"""The transforms that learn the cost: their gradients, their map, and what they learn."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._model.stored import StoredModel
from bregdask._preprocess.transforms.learned.curves import Curves
from bregdask._preprocess.transforms.learned.outputs import Outputs
from bregdask._preprocess.transforms.learned.process import Loss

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)) * [1, 1, 50, 1, 0.01, 0]
Y = (X[:, 0] > 0.3) + X[:, 1] / 3 + RANDOM.normal(size=300) / 20
NAMES = ["learned", "additive"]


def fitted(name, x=X, y=Y):
    one = {"transforms": name, "votes": "uniform", "k": 3}
    return StoredModel(bd.tune(x, target=y, **one)).members[0].transform


@pytest.fixture(scope="module", params=NAMES)
def transform(request):
    return fitted(request.param)


def test_the_gradient_is_that_of_refitting_without_each_row():
    z, outputs = X[:12, :2], Outputs.of(Y[:12])

    def error(p):
        r = cdist(*[p[2:].reshape(z.shape)] * 2)
        covariance = 1 / (1 + np.exp(p[0]) * r + r**2) + np.exp(p[1]) * np.eye(12)
        rest, y = ~np.eye(12, dtype=bool), outputs.values[:, 0]
        solved = [np.linalg.solve(covariance[own][:, own], y[own]) for own in rest]
        return np.log(np.mean((y - (covariance[rest].reshape(12, 11) * solved).sum(1)) ** 2)) / 2

    of_z, of_kernel = Loss(outputs).gradients(np.arange(12)[None], z[None], 0.7, 0.2)
    expected = approx_fprime(np.r_[np.log([0.7, 0.2]), z.ravel()], error)
    np.testing.assert_allclose(np.r_[of_kernel, of_z.ravel()], expected, atol=1e-5)


def test_the_sums_are_the_transpose_of_the_heights():
    curves = Curves.of(X, X.std(axis=0) > 0)
    rises, amounts = RANDOM.random(curves.used.shape), RANDOM.normal(size=X.shape)
    assert np.vdot(curves.heights(rises), amounts) == pytest.approx(
        np.vdot(rises, curves.sums(amounts))
    )


def test_a_row_is_mapped_by_rising_curves_and_a_matrix(transform):
    assert (np.diff(transform.heights) >= 0).all()
    x = X.clip(transform.knots[:, 0], transform.knots[:, -1])
    curves = list(zip(x.T, transform.knots, strict=True))
    heights = [np.interp(*own, h) for own, h in zip(curves, transform.heights, strict=True)]
    added = [
        sum(np.interp(*own, e) for own, e in zip(curves, effects, strict=True))
        for effects in np.moveaxis(transform.effects, 2, 0)
    ]
    expected = np.column_stack([np.transpose(heights) @ transform.matrix, *added])
    np.testing.assert_allclose(transform.apply(x), expected, atol=1e-12)
    np.testing.assert_array_equal(transform.apply(x[7:8]), transform.apply(x)[7:8])


def test_the_step_in_the_target_is_farther_than_any_noise(transform):
    def moved(column, start, stop):
        rows = np.zeros((2, 6))
        rows[:, column] = start, stop
        return np.linalg.norm(np.diff(transform.apply(rows), axis=0))

    assert moved(0, 0, 0.6) > 2 * max(moved(0, -1.2, -0.6), moved(2, -50, 50), moved(3, -1, 1))
    assert moved(5, 0, 9) == 0
    assert moved(1, 0, 300) > 10 * moved(1, 0, 3)


def test_the_order_of_the_rows_has_no_say(transform):
    again = fitted(transform.name, X[::-1], Y[::-1])
    np.testing.assert_array_equal(again.apply(X), transform.apply(X))


def test_a_few_huge_targets_do_not_decide_the_fit():
    z = fitted("learned", X, np.r_[Y[:3] + 1e6, Y[3:]]).apply(X)[3:]
    nearest = cdist(z, z).argsort(axis=1)[:, 1]
    assert np.mean((Y[3:][nearest] - Y[3:]) ** 2) < Y.var() / 5


def test_wide_rows_get_a_map_of_low_rank_and_too_wide_ones_a_message():
    x = RANDOM.normal(size=(60, 4097))
    assert fitted("learned", x[:, :130], x[:, 0]).apply(x[:, :130]).shape == (60, 96)
    with pytest.raises(bd.InputError, match="4,097 features, and a cost is learned on up to 4,096"):
        fitted("learned", x, x[:, 0])


@pytest.mark.parametrize("how", [{}, {"block_rows": 90}, {"strategy": "pruned"}])
def test_a_search_under_it_is_exact(how):
    features = bd.as_features(X, Y > 0.5)
    found = bd.nearest_neighbors(features, "euclidean", 4, transform="learned", **how)
    one = {"transforms": "learned", "votes": "uniform", "k": 3}
    z = StoredModel(bd.tune(features, **one)).members[0].transform.apply(X)
    np.testing.assert_array_equal(found["neighbor"], cdist(z, z).argsort(axis=1)[:, 1:5])


def test_copies_are_found_under_it():
    x, y = np.vstack([X, X[:2] * (1 + 1e-9)]), np.r_[Y, Y[:2]] > 0.5
    found = bd.duplicates(bd.as_features(x, y), "euclidean", threshold=1e-6, transform="learned")
    assert found["duplicate_of"].values.tolist() == [-1] * len(X) + [0, 1]
