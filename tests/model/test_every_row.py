"""A default model answers every finite row, and rounding alone is no feature."""

import naive
import numpy as np
import pytest
from scipy.sparse import csr_array

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifierCV

RANDOM = np.random.default_rng(0)
Y = np.arange(90) % 3
# Classes of direction, at any length: the winner is undefined on a row of zeros.
X = (np.eye(3, 6)[Y] + RANDOM.random((90, 6))) * RANDOM.lognormal(0, 3, (90, 1))
ODD = np.array([np.zeros(6), X[1], -X[2], np.full(6, 1e300), X[5]])
FEW = {"transforms": "none", "votes": "uniform", "k": 3}


@pytest.mark.parametrize("held", [np.asarray, csr_array])
def test_rows_that_the_winner_is_undefined_on_get_a_class_and_count_as_novel(held):
    model, rows = bd.tune(bd.as_features(held(X), Y), **FEW), ODD[[0, 1, 2, 4]]
    found = bd.predict(model, held(rows))
    nearest = np.argsort(np.abs(X).sum(axis=1))[:3]
    assert found["neighbor"][0].values.tolist() == nearest.tolist()
    assert (found["novelty"][0], np.isnan(found["score"][0]).all()) == (1, True)
    usual = bd.predict(model, held(X[[1, 5]]))
    for name in ("predicted", "confidence", "neighbor", "score", "novelty"):
        np.testing.assert_array_equal(found[name][[1, 3]], usual[name])


def test_the_estimator_answers_them_as_predict_does():
    fitted = KNeighborsClassifierCV(preprocessing="none", votes="uniform", k=3).fit(X, Y)
    np.testing.assert_array_equal(fitted.predict(ODD), bd.predict(fitted.model_, ODD)["predicted"])
    np.testing.assert_array_equal(fitted.predict_proba(ODD).argmax(axis=1), fitted.predict(ODD))


def test_a_measure_that_was_named_still_refuses_them():
    with pytest.raises(bd.InputError, match="cosine"):
        bd.predict(bd.tune(bd.as_features(X, Y), measures="cosine", **FEW), ODD[:2])


@pytest.mark.parametrize("transform", naive.TRANSFORMS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_is_constant_but_for_rounding_has_no_say(transform, dtype):
    x, y = naive.mixed_units(80)
    third = dtype(1 / 3)
    wobbling = np.where(np.arange(80) % 3, third, np.nextafter(third, dtype(1)))
    one = {"measures": "euclidean", "transforms": transform, "votes": "uniform", "k": 3}
    found = [
        bd.predict(
            bd.tune(bd.as_features(np.c_[x, column].astype(dtype), y), **one),
            np.c_[x[:20] * 1.1, np.ones(20)],
        )["neighbor"]
        for column in (wobbling, np.full(80, third))
    ]
    np.testing.assert_array_equal(*found)
