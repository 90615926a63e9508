"""A transform, a head and a strategy each take one file and one line of a registry."""

import naive
import numpy as np
import pytest
from extensions.toy_strategy import SEARCHED
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._registry import HEADS, STRATEGIES, TRANSFORMS
from bregdask.sklearn import KNeighborsClassifier, KNeighborsClassifierCV

X, Y = naive.mixed_units(150)
X, NEW, Y = X[:120], X[120:], Y[:120]
SIZE = np.median(np.abs(X), axis=0)


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    monkeypatch.setitem(TRANSFORMS, "median", "extensions.toy_transform:Median")
    monkeypatch.setitem(HEADS, "gap", "extensions.toy_head:Gap")
    monkeypatch.setitem(STRATEGIES, "sorting", "extensions.toy_strategy:Sorting")
    SEARCHED.clear()


def shares(rows, k):
    """Of the three classes; for None, among the other training rows."""
    distances = cdist((X if rows is None else rows) / SIZE, X / SIZE)
    if rows is None:
        np.fill_diagonal(distances, np.inf)
    order, nearest = distances.argsort(axis=1), np.sort(distances, axis=1)
    votes = np.einsum(
        "rk,rkc->rc", nearest[:, [k + 1]] - nearest[:, :k], np.eye(3)[Y[order[:, :k]]]
    )
    return votes / votes.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("strategy", ["sorting", "brute"])
def test_through_tune_a_store_and_predict(strategy, tmp_path):
    how = {"transforms": "median", "measures": "euclidean", "votes": "gap", "k": [2, 5, 20]}
    model = bd.tune(bd.as_features(X, Y), **how, strategy=strategy, out=tmp_path / "model")
    briers = [((shares(None, k) - np.eye(3)[Y]) ** 2).sum(axis=1).mean() for k in how["k"]]
    np.testing.assert_allclose(model["brier"], briers, atol=1e-6)
    np.testing.assert_array_equal(model["transform_size"], SIZE)
    assert (len(X) in SEARCHED) == (strategy == "sorting")

    found = bd.predict(tmp_path / "model", NEW, strategy=strategy)
    expected = shares(NEW, how["k"][np.argmin(briers)]).argmax(axis=1)
    np.testing.assert_array_equal(found["predicted"], expected)
    assert (SEARCHED[-1:] == [len(NEW)]) == (strategy == "sorting")


def test_through_the_estimators():
    fixed = KNeighborsClassifier(5, preprocessing="median", vote="gap", strategy="sorting")
    np.testing.assert_allclose(fixed.fit(X, Y).predict_proba(NEW), shares(NEW, 5))
    assert [len(NEW)] == SEARCHED
    tuned = KNeighborsClassifierCV(measures="euclidean", preprocessing="median", votes="gap", k=5)
    np.testing.assert_array_equal(tuned.fit(X, Y).predict(NEW), shares(NEW, 5).argmax(axis=1))


def test_they_join_the_defaults_and_the_cost_model(tmp_path):
    model = bd.tune(bd.as_features(X, Y), measures="euclidean", k=3)
    assert {"median", "gap"} <= {*model["transform"].values, *model["vote"].values}
    assert bd.nearest_neighbors(X, out=tmp_path / "few").strategies == {"cosine": ["sorting"]}
    many = np.random.default_rng(0).normal(size=(3000, 4))
    assert bd.nearest_neighbors(many, out=tmp_path / "many").strategies == {"cosine": ["brute"]}
