"""The transform `learned` as a scikit-learn transformer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bregdask as bd
from bregdask._preprocess.transforms.learned import Learned
from bregdask.sklearn import LearnedCost

X = np.random.default_rng(0).normal(size=(700, 12))
SIGNAL = np.sin(2 * X[:, 0]) + X[:, 1]


@pytest.mark.parametrize(
    ("y", "last"),
    [(SIGNAL, KNeighborsRegressor), (np.where(SIGNAL > 0, "a", "b"), KNeighborsClassifier)],
    ids=["numbers", "classes"],
)
def test_it_finds_the_features_that_matter(y, last):
    learned, plain = (
        make_pipeline(first(), last()).fit(X[:400], y[:400]).score(X[400:], y[400:])
        for first in (LearnedCost, StandardScaler)
    )
    assert learned > 0.9 > 0.85 > plain


def test_it_gives_the_distances_of_the_transform_and_names_its_features():
    frame, labels = pd.DataFrame(X[:100, :3], columns=list("abc")), SIGNAL[:100] > 0
    mapped = LearnedCost().set_output(transform="pandas").fit_transform(frame, labels)
    assert list(mapped) == ["learnedcost0", "learnedcost1", "learnedcost2"]
    one = {"measures": "euclidean", "transforms": "learned", "votes": "uniform", "k": 5}
    model = bd.tune(bd.as_features(frame, labels), **one)
    distances, _ = KNeighborsClassifier().fit(mapped, labels).kneighbors()
    np.testing.assert_allclose(model["score"], distances, rtol=1e-6)


@pytest.fixture
def seen(monkeypatch):
    """What each fit is given. It goes on with a few of the rows."""
    found, fit = [], Learned.fit

    def noted(training):
        found.append(training)
        return fit(training._replace(x=training.x[:20], y=training.y[:20]))

    monkeypatch.setattr(Learned, "fit", noted)
    return found


@pytest.mark.parametrize(
    ("y", "target_type", "as_numbers"),
    [
        (np.arange(60) % 30, "auto", False),
        (np.arange(60) % 3 * 10, "auto", False),
        (np.arange(60) * 10, "auto", True),
        (np.arange(60) % 3 * 1.0, "auto", True),
        (np.arange(60) % 3 * 1.0, "classes", False),
        (np.arange(60) % 30, "numbers", True),
    ],
)
def test_it_tells_classes_from_numbers(seen, y, target_type, as_numbers):
    LearnedCost(target_type=target_type).fit(X[:60], y)
    assert (seen[0].y.dtype.kind == "f") == as_numbers


def test_it_learns_from_a_sample_of_all_the_rows(seen):
    x = np.arange(200_000.0)[:, None]
    LearnedCost().fit(x, x[:, 0] / 2)
    assert len(seen[0].x) == 65_536
    np.testing.assert_array_equal(seen[0].y, seen[0].x[:, 0] / 2)
    assert np.median(seen[0].x) == pytest.approx(100_000, rel=0.02)


def test_an_unknown_target_type_is_refused():
    with pytest.raises(bd.InputError, match="target_type"):
        LearnedCost(target_type="prices").fit(X, SIGNAL)
