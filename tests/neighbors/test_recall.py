"""A search with a recall below 1 reaches it, measures it, and scores what it finds exactly."""

import logging
import re

import dask.array as da
import hooks
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from command_line import cli
from scipy.spatial.distance import cdist
from scipy.special import softmax

import bregdask as bd
from bregdask._api.results import summarise
from bregdask._neighbors.ivf.recall import Truth
from bregdask.sklearn import KNeighborsTransformer

IVF = {"recall": 0.9, "strategy": "ivf"}


def embeddings(rows, width=48, seed=0):
    """Overlapping clusters in a subspace, off the origin."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(rows, 12)) + random.normal(size=(30, 12))[np.arange(rows) % 30]
    return latent @ random.normal(size=(12, width)) + random.normal(1, size=(rows, width))


X = embeddings(2400)
SELF = np.eye(len(X), dtype=bool)


def recall_of(result, distances):
    """And a check of the scores, where they are `distances`."""
    found = np.take_along_axis(distances, result["neighbor"].values, axis=1)
    assert (np.diff(np.sort(result["neighbor"].values), axis=1) > 0).all()
    assert (np.diff(found, axis=1) > -1e-9).all()
    assert np.isfinite(found).all()
    return np.mean(found <= np.sort(distances, axis=1)[:, [found.shape[1] - 1]] + 1e-9), found


def assert_reached(result, distances, wanted=0.9):
    true, found = recall_of(result, distances)
    assert wanted <= true < 1
    assert result["search_recall_low"] < result["search_recall"] < result["search_recall_high"]
    assert (
        abs(result["search_recall"] - true)
        < result["search_recall_high"] - result["search_recall_low"]
    )
    return found


def entropy_angles(x):
    normals = np.column_stack([np.log(x) + 1, -np.ones(len(x))])
    return cdist(normals, normals, "cosine")


@pytest.mark.parametrize(
    ("measure", "x", "distances", "score"),
    [
        ("euclidean", X * 1e6, lambda x: cdist(x, x), lambda d: d),
        ("cosine", X.astype(np.float32), lambda x: cdist(x, x, "cosine"), lambda d: 1 - d),
        ("dot", X, lambda x: -x @ x.T, np.negative),
        ("angle-entropy", softmax(X / 4, axis=1), entropy_angles, lambda d: 1 - d),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_recall_is_reached_and_the_scores_are_exact(measure, x, distances, score):
    result = bd.nearest_neighbors(x, measure, 10, **IVF)
    found = assert_reached(result, np.where(SELF, np.inf, distances(x)))
    np.testing.assert_allclose(result["score"], score(found), rtol=1e-11)


@pytest.mark.parametrize(("recall", "k"), [(0.5, 1), (0.98, 3), (0.8, 120)])
def test_other_recalls_and_lengths_for_queries(recall, k):
    queries = embeddings(4400)[2400:]
    result = bd.nearest_neighbors(X, "euclidean", k, queries, recall=recall, strategy="ivf")
    assert_reached(result, cdist(queries, X), recall)


def test_a_row_whose_cells_hold_only_its_own_group_still_gets_its_neighbours():
    groups = np.where(np.arange(len(X)) < 60, 0, np.arange(len(X)) // 3)
    x = X + 40 * (groups == 0)[:, None] * np.eye(48)[0]
    x[:60] = x[0] + X[:60] / 20
    result = bd.nearest_neighbors(bd.as_features(x, groups=groups), "euclidean", 5, **IVF)
    assert_reached(result, np.where(groups[:, None] == groups, np.inf, cdist(x, x)))


def test_a_large_or_small_crowd_of_equal_rows_is_counted_whole():
    x, labels = X.copy(), np.arange(len(X)) // 100 % 2
    x[50:350], x[480:510] = x[0], x[1]
    result = bd.evaluate(bd.as_features(x, labels), "euclidean", **IVF).isel(measure=0)
    assert result["search_recall"] < 1
    assert (result["ties"][50:350] == 300).all()
    assert (result["ties_correct"][100:200] == 149).all()
    assert (result["ties"][480:510] == 30).all()
    assert (result["ties_correct"][500:510] == 9).all()


@pytest.fixture(scope="module")
def usual():
    return bd.nearest_neighbors(X, "cosine", 5, **IVF)


def test_only_the_seed_changes_the_result(usual):
    with hooks.threads(7), hooks.small_cells(), hooks.small_chunks():
        xr.testing.assert_equal(bd.nearest_neighbors(X, "cosine", 5, block_rows=150, **IVF), usual)
    xr.testing.assert_equal(bd.nearest_neighbors(da.from_array(X, 500), "cosine", 5, **IVF), usual)
    assert not bd.nearest_neighbors(X, "cosine", 5, seed=1, **IVF)["neighbor"].equals(
        usual["neighbor"]
    )


def test_the_rankings_that_gave_the_rows_their_cells_are_those_of_the_queries(usual, monkeypatch):
    monkeypatch.setattr("bregdask._neighbors.ivf.probing.rankings", lambda *_: None)
    xr.testing.assert_equal(bd.nearest_neighbors(X, "cosine", 5, **IVF), usual)


def test_a_transform_is_applied_to_the_rows_that_are_rescored():
    x = X * np.arange(1, 49)
    scaled = (x - x.mean(axis=0)) / x.std(axis=0)
    result = bd.nearest_neighbors(x, "euclidean", 5, transform="standard", **IVF)
    found = assert_reached(result, np.where(SELF, np.inf, cdist(scaled, scaled)))
    np.testing.assert_allclose(result["score"], found, rtol=1e-3)


@pytest.mark.slow
def test_a_run_that_is_stopped_after_each_checkpoint_repeats_none(usual, tmp_path):
    options = {"block_rows": 700, "out": tmp_path / "r"} | IVF
    with hooks.Saves() as saves:
        for stops in range(30):  # noqa: B007
            saves.stop_after = len(saves) + 2
            try:
                result = bd.nearest_neighbors(X, "cosine", 5, **options)
                break
            except KeyboardInterrupt:
                pass
    assert stops > 2
    assert len(set(saves)) == len(saves)
    xr.testing.assert_equal(result.load(), usual)


@pytest.mark.parametrize(
    ("x", "measure", "options"),
    [
        (X, "euclidean", {}),  # too few rows to gain
        (X, "manhattan", {}),
        (scipy.sparse.csr_array(X[:99]), "euclidean", {}),
        (X[:9], "euclidean", {"strategy": "ivf"}),  # too few to show a recall
        (
            X + 1e4 * (np.arange(2400) % 2)[:, None],
            "euclidean",
            {"strategy": "ivf"},
        ),  # lost in int8
    ],
    ids=["small", "manhattan", "sparse", "tiny", "far clusters"],
)
def test_the_search_is_exact_where_a_lower_recall_gains_nothing(x, measure, options):
    result = bd.nearest_neighbors(x, measure, 3, recall=0.9, **options)
    assert result["search_recall"] == 1
    exact = bd.nearest_neighbors(x, measure, 3)
    xr.testing.assert_equal(result[list(exact)], exact)
    if result["search_recall_low"] == 1:
        assert "Every search was exact" in summarise(result).notes[0]
    else:  # Each query was found to need an exact search.
        assert x.max() > 1e4


@pytest.mark.parametrize("against", [False, True])
def test_duplicates_finds_that_share_of_the_close_pairs_and_every_crowd(against):
    noise = np.random.default_rng(1).normal(size=X.shape)
    copies = X + 1.2 * noise
    copies[:80] = X[0] + noise[:80] / 100
    x, other = (
        (copies, np.vstack([X, copies[:80] + 0.01])) if against else (np.vstack([X, copies]), None)
    )
    found = bd.duplicates(x, "euclidean", 8.6, against=other, recall=0.6, strategy="ivf")
    exact = bd.duplicates(x, "euclidean", 8.6, against=other)
    marked, wanted = found["duplicate_of"].values >= 0, exact["duplicate_of"].values >= 0
    assert 0.6 <= marked[wanted].mean() < 1
    assert found["search_recall_low"] < 1
    assert marked[0 if against else len(X) :][1:80].all()
    matches = (other if against else x)[found["duplicate_of"].values[marked]]
    np.testing.assert_allclose(found["score"][marked], np.linalg.norm(x[marked] - matches, axis=1))
    assert found["score"].max() <= 8.6


def test_neither_kind_of_result_is_built_on_by_the_other(tmp_path, caplog):
    rough = bd.nearest_neighbors(X[:2300], k=3, out=tmp_path / "rough", **IVF)
    exact = bd.nearest_neighbors(X, k=3, previous=rough, out=tmp_path / "exact")
    xr.testing.assert_equal(exact.load(), bd.nearest_neighbors(X, k=3))
    assert "incremental" not in bd.nearest_neighbors(X, k=3, previous=exact, **IVF).attrs
    with pytest.raises(bd.InputError, match=r"recall was 0\.9 and is now 1"):
        bd.nearest_neighbors(X[:2300], k=3, out=tmp_path / "rough")


def test_tune_and_the_estimators_take_it(usual):
    graph = KNeighborsTransformer(5, measure="cosine", **IVF).fit(X)
    np.testing.assert_array_equal(graph.kneighbors()[1], usual["neighbor"])
    table = bd.as_features(X, np.arange(len(X)) % 30 % 3)
    choices = {"measures": "cosine", "transforms": "none", "k": [5, 9]}
    model, exact = bd.tune(table, **choices, **IVF), bd.tune(table, **choices)
    assert 0.89 < model["search_recall"] < 1
    assert abs(model["estimate"] - exact["estimate"]) < 0.02
    assert re.search(r"found 9\d\.\d% of the true neighbours", " ".join(summarise(model).notes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recall": 95}, "recall cannot be 95"),
        ({"recall": 0}, "recall cannot be 0"),
        ({"strategy": "ivf"}, "it needs a recall= below 1"),
        (IVF | {"measure": "manhattan"}, "no Euclidean distance or dot product"),
    ],
)
def test_what_cannot_be_done_is_refused(options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.nearest_neighbors(X, **options)


def test_a_long_exact_search_says_what_a_lower_recall_would_take(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    x = np.lib.format.open_memmap("x.npy", "w+", np.int8, (3_000_000, 64))
    for start in range(0, len(x), 100_000):
        x[start : start + 4096] = np.random.default_rng(start).integers(1, 99, (4096, 64))
    line = "x.npy --measure dot --out r.zarr --no-prefect --dry-run"
    assert re.search("Quicker +--recall 0.95 would take roughly", cli(f"knn {line}").out)
    assert "recall" not in cli(f"pairwise {line} --threshold 1e9").out
    assert re.search("Strategy +ivf", cli(f"knn {line} --recall 0.95").out)

    x = np.random.default_rng(0).normal(size=(400_000, 48)).astype(np.float32)
    with (
        hooks.Saves() as saves,
        hooks.every_search_long(),
        caplog.at_level(logging.INFO, "bregdask"),
    ):
        saves.stop_after = 0
        with pytest.raises(KeyboardInterrupt):
            bd.nearest_neighbors(x, "dot", out="r.zarr")
    assert re.search(r"exact search under dot takes roughly .*recall=0.95 would", caplog.text)


@pytest.mark.parametrize(
    ("a", "b", "pairs"),
    [(19, 1, 10), (0.95, 0.05, 10), (0.4, 0.1, 30), (9, 1, 1), (0.3, 0.001, 10)],
)
def test_the_interval_holds_however_the_misses_bunch(a, b, pairs):
    """Each query has its own recall, from a beta distribution whose mean is known."""
    random, left, held = np.random.default_rng(0), np.arange(1000).repeat(pairs), 0
    for _ in range(1000):
        found = random.random(len(left)) < random.beta(a, b, 1000)[left]
        _, low, high = Truth(np.arange(1000), left, left).recall(found)
        held += low <= a / (a + b) <= high
        assert high - low < 0.06
    assert held >= 930
