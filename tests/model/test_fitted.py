"""A fitted estimator answers from its index with the engine's bits, and maps its rows once."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask
import hooks
import numpy as np
import oracle
import pytest
from dask.callbacks import Callback
from shapes import SHAPES, trajectory

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifier, KNeighborsClassifierCV, KNeighborsTransformer

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

RANDOM = np.random.default_rng(0)
X, QUERIES = RANDOM.lognormal(size=(600, 6)), RANDOM.lognormal(size=(40, 6))


@pytest.fixture
def graphs():
    """Each Dask graph that runs."""
    started = []
    with Callback(start=started.append):
        yield started


@pytest.fixture
def mapped():
    with hooks.calls("mapping") as calls:
        yield calls


def counts(mapped):
    return [x.shape[0] for (_, x), _ in mapped]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("count", "k"), [(1, 1), (3, 12), (150, 5), (20, 700)])
def test_neighbours_are_the_oracles(shape, count, k):
    x = shape(np.random.default_rng(k), 700 + count, 5)
    with hooks.small_cells(96):
        fitted = KNeighborsTransformer(n_jobs=3).fit(x[:700])
        distances, positions = fitted.kneighbors(x[700:], k)
    answer = oracle.rank(oracle.squared_distances(x[700:], x[:700]), k)
    np.testing.assert_array_equal(positions, answer.neighbor)
    np.testing.assert_allclose(distances, np.sqrt(answer.rdist), rtol=1e-10)


@pytest.mark.parametrize("name", hooks.MEASURES)
def test_every_measure_gives_the_engines_bits_with_no_graph(name, graphs, mapped):
    x = np.vstack([X, X[:30]])
    queries = np.vstack([X[:1], X[:1], QUERIES])
    expected = bd.nearest_neighbors(x, name, 4, queries)
    distances, _ = (
        KNeighborsTransformer(4, measure=name, strategy="brute").fit(x).kneighbors(queries)
    )
    fitted = KNeighborsTransformer(4, measure=name).fit(x)
    graphs.clear()
    mapped.clear()
    for count in (1, 3, 42):
        found = fitted.kneighbors(queries[:count])
        np.testing.assert_array_equal(found[0], distances[:count], strict=True)
        np.testing.assert_array_equal(found[1], expected["neighbor"][:count], strict=True)
    assert (graphs, counts(mapped)) == ([], [1, 3, 42])


def test_a_query_screens_few_of_the_rows_if_they_can_be_pruned():
    x = trajectory(np.random.default_rng(0), 30_000, 4)
    fitted = KNeighborsTransformer().fit(x)
    with hooks.calls("pruned kernel in memory") as done:
        assert fitted.kneighbors(x[777:778])[1][0, 0] == 777
    assert 0 < done[0][1].screened < len(x) / 5


def test_the_engine_takes_the_whitening_that_was_fitted(graphs):
    expected = KNeighborsTransformer(measure="mahalanobis").fit(X).kneighbors(QUERIES)
    fitted = KNeighborsTransformer(measure="mahalanobis", strategy="brute").fit(X)
    graphs.clear()
    with hooks.calls("whitening") as fits:
        np.testing.assert_array_equal(fitted.kneighbors(QUERIES), expected)
    assert graphs
    assert not fits


@pytest.mark.parametrize("estimator", [KNeighborsClassifier, KNeighborsClassifierCV])
def test_one_job_is_one_thread_and_no_setting_of_dasks(estimator):
    seen, start = set(), dict(dask.config.config)

    def look(key, result, graph, state, worker):
        seen.add((len(state["running"]), dask.config.config == start))

    with Callback(posttask=look):
        how = {"measures": "cosine", "k": 3} if estimator is KNeighborsClassifierCV else {}
        estimator(**how, strategy="brute", n_jobs=1).fit(X, np.arange(600) % 3).predict(QUERIES)
    assert seen == {(0, True)}


def test_rows_that_would_crowd_the_memory_are_left_to_the_engine(graphs):
    with hooks.no_memory_to_spare():
        fitted = KNeighborsTransformer(3).fit(X)
    graphs.clear()
    answer = oracle.rank(oracle.squared_distances(QUERIES, X), 3)
    np.testing.assert_array_equal(fitted.kneighbors(QUERIES)[1], answer.neighbor)
    assert graphs


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_threads_share_a_copy_which_maps_its_rows_once(duplicate, mapped):
    fitted = KNeighborsClassifier(measure="cosine").fit(X, np.arange(600) % 3)
    expected, twin = fitted.predict_proba(QUERIES), duplicate(fitted)
    mapped.clear()
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(twin.predict_proba, QUERIES[:, None]))
    np.testing.assert_array_equal(np.vstack(found), expected)
    assert sorted(counts(mapped)) == [1] * 40 + [600]


def test_a_measure_that_is_set_after_fit_is_used():
    fitted = KNeighborsTransformer(3).fit(X).set_params(measure="manhattan")
    answer = oracle.rank(oracle.manhattan_distances(QUERIES, X), 3)
    np.testing.assert_array_equal(fitted.kneighbors(QUERIES)[1], answer.neighbor)


@pytest.mark.parametrize("side", ["reference", "queries"])
def test_an_undefined_row_is_named_with_no_advice_to_skip_it(side):
    rows = {"reference": X.copy(), "queries": QUERIES.copy()}
    rows[side][2] = 0
    fitted = KNeighborsTransformer(measure="cosine").fit(rows["reference"])
    message = r"^row 2: the row is all zeros.*\(under cosine\). Use angle-l2 or euclidean\.$"
    with pytest.raises(bd.InputError, match=message):
        fitted.kneighbors(rows["queries"])


@pytest.mark.parametrize(("k", "message"), [(601, "only 600 rows"), (0, "k cannot be 0")])
def test_a_bad_k_is_refused(k, message):
    with pytest.raises(bd.InputError, match=message):
        KNeighborsTransformer().fit(X).kneighbors(QUERIES, k)
