"""The vote `kriging`, against the linear system of ordinary kriging as a textbook writes it."""

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._model.stored import StoredModel
from bregdask.sklearn import KNeighborsRegressor

RANDOM = np.random.default_rng(0)
X, NEW = RANDOM.normal(size=(150, 5)), RANDOM.normal(size=(20, 5))
Y = np.sin(X[:, 0]) + X[:, 1] ** 2 + RANDOM.normal(size=150) / 10
PLAIN = {"measures": "euclidean", "transforms": "none", "votes": "kriging"}


def solved(row, rows, k, kernel=None):
    """A weight for each of the rows. Without a learned kernel, the k-th lies at one half."""
    near = np.argsort(distances := cdist([row], rows)[0])[:k]
    unit, (roughness, noise) = (
        (2 * distances[near[-1]], (0.5, 0.1)) if kernel is None else (1, kernel)
    )
    r = cdist(np.vstack([row, rows[near]]), rows[near]) / unit
    covariance = 1 / (1 + roughness * r + r**2)
    system = np.pad(covariance[1:] + noise * np.eye(k), (0, 1), constant_values=1)
    system[-1, -1] = 0
    return np.bincount(near, np.linalg.solve(system, np.r_[covariance[0], 1])[:k], len(rows))


def by_row(found):
    """The stored weights as (new row, training row)."""
    each = zip(found["neighbor"].values.clip(0), found["weight"].values, strict=True)
    return np.array([np.bincount(*own, len(X)) for own in each])


@pytest.mark.parametrize("k", [1, 2, 13, 63])
def test_the_weights_solve_the_system(k):
    found = bd.predict(bd.tune(X, target=Y, k=k, **PLAIN), NEW)
    expected = np.array([solved(row, X, k) for row in NEW])
    np.testing.assert_allclose(by_row(found), expected, atol=1e-9)
    np.testing.assert_allclose(found["predicted"], expected @ Y, atol=1e-9)
    assert (expected < 0).any() == (k > 2)
    estimator = KNeighborsRegressor(k, measure="euclidean", vote="kriging").fit(X, Y)
    np.testing.assert_allclose(estimator.predict(NEW), expected @ Y, atol=1e-9)


@pytest.mark.parametrize("how", [{}, {"block_rows": 40}])
def test_a_blend_is_a_weighted_sum_of_the_rows_that_it_names(how):
    learned = {"transforms": ["learned", "additive"], "votes": "kriging", "k": 20}
    members = StoredModel(model := bd.tune(X, target=Y, **learned, **how)).members
    assert len(members) == 2
    expected = sum(
        member.weight * np.array([solved(row, old, 20, member.transform.kernel) for row in new])
        for member in members
        for old, new in [map(member.transform.apply, (X, NEW))]
    )
    found = bd.predict(model, NEW, **how)
    np.testing.assert_allclose(by_row(found), expected, atol=1e-8)
    np.testing.assert_allclose(found["predicted"], expected @ Y, atol=1e-8)
    assert found.attrs["members"][1]["weight"] == members[1].weight


@pytest.mark.parametrize(("classes", "how"), [(3, {}), (3, {"block_rows": 40}), (70, {})])
def test_the_class_with_the_most_weight_wins_each_left_out_row(classes, how):
    labels = np.argsort(np.argsort(Y)) * classes // len(Y)
    others = [np.delete(np.arange(len(X)), row) for row in range(len(X))]
    expected = [
        np.bincount(labels[rest], solved(row, X[rest], 15)).argmax()
        for row, rest in zip(X, others, strict=True)
    ]
    features = bd.as_features(X, labels)
    result = bd.evaluate(features, "euclidean", k=15, vote="kriging", **how)
    np.testing.assert_array_equal(result["predicted"].isel(measure=0), expected)
    np.testing.assert_array_equal(bd.tune(features, k=15, **PLAIN, **how)["predicted"], expected)


def test_equal_rows_share_a_weight_whatever_their_order():
    random = np.random.default_rng(1)
    x, labels = X[random.integers(20, size=120)], random.integers(3, size=120)
    found = [
        bd.predict(bd.tune(x[order], label=labels[order], k=9, copies="count", **PLAIN), x[:30])
        for order in (np.arange(120), np.arange(120)[::-1])
    ]
    xr.testing.assert_allclose(found[0]["probability"], found[1]["probability"], atol=1e-6)


def test_a_measure_that_is_no_euclidean_distance_is_refused():
    with pytest.raises(bd.InputError, match=r"kriging.*manhattan|manhattan.*kriging"):
        bd.tune(X, target=Y, measures="manhattan", votes="kriging")
