import numpy as np
import pytest
from sklearn import neighbors as theirs
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.manifold import TSNE
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from bregdask import InputError
from bregdask.sklearn import KNeighborsClassifier, KNeighborsTransformer

X, Y = make_blobs(150, 4, centers=2, cluster_std=6, random_state=0)
LABELS = np.array(["b", "a"])[Y]
QUERIES = X[:40] + np.random.default_rng(0).normal(size=(40, 4))


@pytest.mark.parametrize("estimator", [KNeighborsClassifier(1), KNeighborsTransformer()], ids=repr)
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
    [({"measure": "cosin"}, "Did you mean 'cosine'"), ({"n_neighbors": 1.5}, "whole number")],
)
def test_bad_parameters_are_refused_when_fitting(options, message):
    with pytest.raises(InputError, match=message):
        KNeighborsClassifier(**options).fit(X, Y)
