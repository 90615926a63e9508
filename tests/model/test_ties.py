"""Rows that tie share their place in a model's vote, so the order of the rows has no say."""

import hooks
import naive
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifier


def discrete(rows, levels, seed):
    random = np.random.default_rng(seed)
    x = random.integers(levels, size=(rows, 3)) + 1.0
    return x, (x[:, 0] + random.integers(3, size=rows) ** 2).astype(int) % 3


def naive_votes(x, y, queries, metric, k, vote, balanced=False):
    lists = zip(*naive.ranked(queries, x, metric), strict=True)
    return [naive.shares(y[o], d, k, vote, 0.07, np.bincount(y), balanced) for o, d in lists]


@pytest.mark.parametrize("vote", naive.VOTES)
@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    levels=st.sampled_from([2, 3, 6]),
    k=st.integers(1, 30),
    measure=st.sampled_from(["euclidean", "manhattan"]),
)
def test_the_vote_is_that_of_every_tied_row(vote, seed, levels, k, measure):
    (x, y), (queries, _) = discrete(90, levels, seed), discrete(20, levels + 1, seed + 1)
    metric = {"manhattan": "cityblock"}.get(measure, measure)
    fitted = KNeighborsClassifier(k, measure=measure, vote=vote).fit(x, y)
    votes = naive_votes(x, y, queries, metric, k, vote)
    shares = fitted.predict_proba(queries)
    np.testing.assert_allclose(shares, [[v.get(c, 0) for c in range(3)] for v in votes], atol=1e-9)
    assert fitted.predict(queries).tolist() == list(map(naive.winner, votes))
    assert shares.argmax(axis=1).tolist() == list(map(naive.winner, votes))
    fitted.set_params(balanced=True).fit(x, y)
    votes = naive_votes(x, y, queries, metric, k, vote, balanced=True)
    assert fitted.predict(queries).tolist() == list(map(naive.winner, votes))


@pytest.mark.parametrize("how", ["blocks", "longer search", "sparse", "stored cells"])
@pytest.mark.parametrize("levels", [2, 7])
@pytest.mark.slow
def test_ties_are_counted_however_the_rows_are_searched(how, levels, tmp_path):
    (x, y), (queries, _) = discrete(700, levels, 0), discrete(30, levels + 1, 1)
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 20}
    options = {"block_rows": 200, "strategy": "brute"} if how == "blocks" else {}
    held = csr_array if how == "sparse" else np.asarray
    with hooks.small_chunks(), hooks.index_for_any_model(), hooks.ties_by_search(how != "blocks"):
        out = tmp_path / "m" if how == "stored cells" else None
        model = bd.tune(bd.as_features(held(x), y), copies="count", out=out, **one, **options)
        found = bd.predict(out or model, held(queries), **options)
    votes = naive_votes(x, y, queries, "euclidean", 20, "uniform")
    assert found["predicted"].values.tolist() == list(map(naive.winner, votes))
    own = naive.left_out("none", x, y, None)
    votes = [naive.shares(y[order], d, 20, "uniform", sizes=np.bincount(y)) for order, d in own]
    assert model["predicted"].values.tolist() == list(map(naive.winner, votes))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    transform=st.sampled_from(["none", *naive.TRANSFORMS]),
    measure=st.sampled_from(["euclidean", "manhattan", "cosine"]),
    vote=st.sampled_from(naive.VOTES),
    k=st.integers(1, 20),
    score=st.sampled_from(["accuracy", "balanced-accuracy"]),
)
def test_shuffled_rows_give_the_same_predictions(seed, transform, measure, vote, k, score):
    (x, y), (queries, _) = discrete(120, 4, seed), discrete(40, 5, seed + 1)
    one = {"measures": measure, "transforms": transform, "votes": vote, "k": k, "score": score}
    orders = np.argsort(y, kind="stable"), np.random.default_rng(seed).permutation(len(y))
    with hooks.small_samples(50):
        models = [bd.tune(bd.as_features(x[order], y[order]), **one) for order in orders]
    first, second = (bd.predict(model, queries) for model in models)
    np.testing.assert_array_equal(first["predicted"], second["predicted"])
    np.testing.assert_allclose(first["confidence"], second["confidence"], atol=1e-4)
    assert models[0]["estimate"].item() == pytest.approx(models[1]["estimate"].item())


def test_a_balanced_score_finds_the_rare_class():
    random = np.random.default_rng(0)
    y, new_y = random.random(1500) < 0.08, np.arange(2000) % 2 == 0
    x, new = (random.normal(size=(len(each), 2)) + each[:, None] for each in (y, new_y))
    few = {"measures": "euclidean", "transforms": "none"}
    model = bd.tune(bd.as_features(x, y), score="balanced-accuracy", **few)
    right = bd.predict(model, new)["predicted"].values == new_y
    assert right[new_y].mean() > 0.65  # The best possible rule finds 0.76 of each class.
    assert model["estimate"].item() == pytest.approx(right.mean(), abs=0.05)
