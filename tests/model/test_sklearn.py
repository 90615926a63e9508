import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.feature_selection import f_classif
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bregdask as bd
from bregdask import InputError
from bregdask.sklearn import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    KNeighborsTransformer,
    LearnedCost,
)

X, Y = make_blobs(150, 4, centers=2, cluster_std=6, random_state=0)
LABELS = np.array(["b", "a"])[Y]
QUERIES = X[:40] + np.random.default_rng(0).normal(size=(40, 4))


SMALL = {"measures": ["euclidean"], "preprocessing": ["none"], "votes": ["distance"], "k": [1]}


@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(),
        KNeighborsClassifier(3, preprocessing="standard", vote="linear"),
        KNeighborsTransformer(),
        KNeighborsClassifierCV(**SMALL),
        KNeighborsRegressor(),
        KNeighborsRegressorCV(**SMALL),
        LearnedCost(),
    ],
    ids=["classifier", "weighted", "transformer", "tuned", "regressor", "tuned-regressor", "cost"],
)
@pytest.mark.slow
def test_scikit_learn_accepts_the_estimator(estimator):
    check_estimator(estimator, on_skip=None)


@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
def test_the_classifier_agrees_with_scikit_learn(measure, queries):
    """Five voters and two classes leave no vote tied."""
    ours = KNeighborsClassifier(measure=measure).fit(X, LABELS)
    peer = theirs.KNeighborsClassifier(metric=measure).fit(X, LABELS)
    np.testing.assert_array_equal(ours.predict(queries), peer.predict(queries))
    np.testing.assert_allclose(ours.predict_proba(queries), peer.predict_proba(queries))
    np.testing.assert_allclose(ours.kneighbors(queries), peer.kneighbors(queries))


@pytest.mark.parametrize("preprocessing", ["relevance", "within-class"])
def test_no_row_is_left_out_of_a_transform_that_saw_its_label(preprocessing):
    fitted = KNeighborsClassifier(preprocessing=preprocessing).fit(X, LABELS)
    for method in (fitted.predict, fitted.predict_proba):
        with pytest.raises(InputError, match="cross_val_predict"):
            method(None)


@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_the_transformer_agrees_with_scikit_learn(measure, mode):
    ours = KNeighborsTransformer(measure=measure, mode=mode).fit(X).transform(QUERIES)
    peer = theirs.KNeighborsTransformer(metric=measure, mode=mode).fit(X).transform(QUERIES)
    np.testing.assert_array_equal(ours.indices, peer.indices)
    np.testing.assert_allclose(ours.toarray(), peer.toarray())


def test_a_tiny_angle_keeps_its_distance():
    distances, _ = KNeighborsTransformer(1, measure="cosine").fit([[1, 0], [1, 1e-10]]).kneighbors()
    np.testing.assert_allclose(distances, 1e-20 / 2)


@pytest.mark.parametrize("labels", [["a", "z"], ["z", "a"]])
def test_a_tied_vote_goes_to_the_nearest_whatever_the_names(labels):
    assert KNeighborsClassifier(2).fit([[1], [5]], labels).predict([[2]]) == labels[0]


def test_a_grid_search_finds_the_measure_that_ignores_length():
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    x = (1 + 0.2 * np.eye(3)[classes]) * rng.lognormal(0, 3, (90, 1))
    pipeline = make_pipeline(StandardScaler(with_mean=False), KNeighborsClassifier(1))
    grid = {"kneighborsclassifier__measure": ["euclidean", "angle-entropy", "cosine"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(x, classes)
    assert (search.best_index_, search.best_score_) == (2, 1)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.slow
def test_the_graph_feeds_dbscan_and_tsne():
    x = np.vstack([X, X[:5]])
    graph = KNeighborsTransformer(60, measure="cosine").fit_transform(x)
    assert graph.nnz == 155 * 61
    assert graph.data.min() == 0
    clusters = DBSCAN(0.05, metric="precomputed").fit_predict(graph)
    assert clusters.max() > 0
    np.testing.assert_array_equal(clusters, DBSCAN(0.05, metric="cosine").fit_predict(x))
    tsne = TSNE(perplexity=5, max_iter=250, metric="precomputed", init="random", random_state=0)
    assert np.isfinite(tsne.fit_transform(graph)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": "cosin"}, "Did you mean 'cosine'"),
        ({"n_neighbors": 1.5}, "whole number"),
        ({"preprocessing": "zscore"}, "preprocessing cannot be 'zscore'. It should be 'none'"),
        ({"vote": "majority"}, "vote cannot be 'majority'"),
        ({"temperature": 0}, "temperature cannot be 0"),
        ({"measure": "dot", "vote": "linear"}, "Give vote='uniform' or vote='softmax'"),
        ({"n_jobs": 0}, "n_jobs is 0"),
    ],
)
def test_bad_parameters_are_refused_when_fitting(options, message):
    with pytest.raises(InputError, match=message):
        KNeighborsClassifier(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "scaler"), [("standard", StandardScaler()), ("range", MinMaxScaler())]
)
def test_preprocessing_agrees_with_scikit_learns_scalers(name, scaler):
    units = [1, 1e3, 1e-3, 5]
    ours = KNeighborsClassifier(preprocessing=name, vote="distance").fit(X * units, LABELS)
    peer = make_pipeline(scaler, theirs.KNeighborsClassifier(weights="distance"))
    peer.fit(X * units, LABELS)
    queries = np.vstack([QUERIES, X[:3]]) * units
    np.testing.assert_allclose(ours.predict_proba(queries), peer.predict_proba(queries), atol=1e-12)
    np.testing.assert_array_equal(ours.predict(queries), peer.predict(queries))
    graph = KNeighborsTransformer(preprocessing=name).fit(X * units).transform(queries)
    expected = peer[1].kneighbors_graph(peer[0].transform(queries), 6, "distance")
    np.testing.assert_allclose(graph.toarray(), expected.toarray(), atol=1e-12)


def test_a_supervised_transform_learns_from_y():
    f, _ = f_classif(X, LABELS)
    scaled = StandardScaler().fit_transform(X) * np.sqrt(f / (f + len(X) - 2))
    ours = KNeighborsTransformer(preprocessing="relevance")
    expected = theirs.NearestNeighbors().fit(scaled).kneighbors()
    np.testing.assert_allclose(ours.fit(X, LABELS).kneighbors(), expected)
    with pytest.raises(InputError, match=r"reads the labels.*fit\(X, y\)"):
        ours.fit(X)


def test_a_transformed_value_outside_the_domain_is_called_so():
    fitted = KNeighborsClassifier(measure="hellinger", preprocessing="range").fit(X, Y)
    with pytest.raises(InputError, match=r"row 1, column 0: the transformed value -"):
        fitted.predict([X[0], X.min(axis=0) - 1])


def falling(distances):
    return (distances[:, -1:] - distances) / (distances[:, -1:] - distances[:, :1])


@pytest.mark.parametrize("queries", [QUERIES, None], ids=["queries", "leave-one-out"])
@pytest.mark.parametrize(
    ("vote", "k", "weights"),
    [("softmax", 6, lambda d: softmax(-d / 2, axis=1)), ("linear", 7, falling)],
    ids=["softmax", "linear"],
)
def test_weighted_votes_agree_with_their_formulas(vote, k, weights, queries):
    labels = np.arange(150) % 4
    ours = KNeighborsClassifier(6, vote=vote, temperature=2).fit(X, labels)
    peer = theirs.KNeighborsClassifier(k, weights=weights).fit(X, labels)
    np.testing.assert_allclose(ours.predict_proba(queries), peer.predict_proba(queries), atol=1e-12)
    np.testing.assert_array_equal(ours.predict(queries), peer.predict(queries))


def test_a_linear_vote_of_every_row_is_uniform():
    fitted = KNeighborsClassifier(3, vote="linear").fit([[0], [5], [6]], ["a", "b", "b"])
    np.testing.assert_allclose(fitted.predict_proba([[1]]), [[1 / 3, 2 / 3]])
    assert fitted.predict([[1]]) == "b"


def test_dot_weighs_by_the_negated_product():
    fitted = KNeighborsClassifier(150, measure="dot", vote="softmax", temperature=40).fit(X, Y)
    products = QUERIES @ X.T
    np.testing.assert_allclose(fitted.kneighbors(QUERIES)[0], np.sort(-products))
    np.testing.assert_allclose(fitted.predict_proba(QUERIES)[:, 1], softmax(products / 40, 1) @ Y)


@pytest.mark.parametrize(
    "estimator", [KNeighborsClassifier(1), KNeighborsClassifierCV(**SMALL)], ids=["plain", "tuned"]
)
def test_what_read_features_returns_is_accepted(estimator, tmp_path):
    pd.DataFrame(X, columns=list("wxyz")).assign(kind=LABELS).to_csv(
        tmp_path / "t.csv", index=False
    )
    table = bd.read_features(tmp_path / "t.csv", label="kind")
    for x, y in [(table["features"], table["label"]), (X, table["label"].values)]:
        assert estimator.fit(x, y).score(x, y) == 1
        assert estimator.predict(x).tolist() == LABELS.tolist()


def test_other_libraries_find_metric_and_n_jobs():
    cost = bd.Cost("squares", lambda x: (x**2).sum(axis=1), lambda x: 2 * x)
    fitted = KNeighborsTransformer(measure=cost.angle).set_params(n_jobs=1).fit(X)
    assert (fitted.metric, fitted.n_jobs) == ("angle-squares", 1)
    assert KNeighborsClassifier(measure="Cosine").metric == "cosine"


@pytest.mark.parametrize(
    ("preprocessing", "measure"), [("within-class", "cosine"), ("rank", "whitened-cosine")]
)
def test_the_tuned_classifier_is_tune_and_predict(preprocessing, measure):
    labels, groups = np.array(list("abc"))[Y + (X[:, 0] > 3)], np.arange(150) // 5
    grid = {"measures": measure, "votes": "linear", "k": [4, 9], "seed": 3}
    frame, new = (pd.DataFrame(x, columns=list("wxyz")) for x in (X, QUERIES))
    search = KNeighborsClassifierCV(
        preprocessing=preprocessing, scoring="balanced_accuracy", **grid
    ).fit(frame, labels, groups)
    features = bd.as_features(X, labels, groups=groups)
    model = bd.tune(features, transforms=preprocessing, score="balanced-accuracy", **grid)
    k = model["k"].values[model["chosen"]]
    assert search.best_params_ == {
        "preprocessing": preprocessing,
        "measure": measure,
        "vote": "linear",
        "n_neighbors": k,
    }
    assert search.estimate_ == model["estimate"]
    assert search.estimate_interval_ == (model["estimate_low"], model["estimate_high"])
    assert search.model_.attrs["parameters"]["protocol"] == "leave-one-group-out"
    expected = bd.predict(search.model_, new[list("zyxw")])["predicted"].values
    assert search.predict(new).tolist() == expected.tolist()
    weighed = search.predict_proba(new) / np.unique(labels, return_counts=True)[1]
    assert search.classes_[weighed.argmax(axis=1)].tolist() == expected.tolist()
    assert pickle.loads(pickle.dumps(search)).predict(new).tolist() == expected.tolist()


def test_the_best_score_is_the_winners_leaving_one_out():
    search = KNeighborsClassifierCV(**SMALL | {"k": [1, 15]}).fit(X, Y)
    peer = theirs.KNeighborsClassifier(search.best_params_["n_neighbors"], weights="distance")
    assert search.best_score_ == pytest.approx((peer.fit(X, Y).predict(None) == Y).mean())


@pytest.mark.parametrize("name", ["preprocessing", "scoring", "votes"])
def test_the_tuned_classifier_names_its_own_parameter(name):
    with pytest.raises(InputError, match=f"^{name} cannot be 'other'"):
        KNeighborsClassifierCV(**{name: "other"}).fit(X, Y)
