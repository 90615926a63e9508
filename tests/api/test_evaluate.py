"""Weighted votes, retrieval figures and a target in an evaluation."""

import naive
import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import bregdask as bd

X, Y = naive.mixed_units(150)
X = X / X.std(axis=0)
FEATURES = bd.as_features(X, Y)


@pytest.mark.parametrize("vote", naive.VOTES)
@pytest.mark.parametrize("measure", ["euclidean", "cosine"])
def test_each_rank_is_voted_as_the_definition_says(vote, measure):
    result = bd.evaluate(FEATURES, measure, 6, vote=vote, temperature=0.02, block_rows=40)
    lists = naive.left_out("none", X, Y, None, metric=measure)
    expected = np.array(
        [
            [naive.winner(naive.shares(Y[o], d, k, vote, 0.02)) for k in range(1, 7)]
            for o, d in lists
        ]
    )
    np.testing.assert_array_equal(result["predicted"][0], expected[:, -1])
    np.testing.assert_allclose(result["accuracy_at_k"][0], (expected == Y[:, None]).mean(axis=0))
    assert result.sizes["rank"] == 6


def test_the_distance_vote_is_scikit_learns_with_copies_of_gallery_rows_too():
    test = np.vstack([X[100:], X[:10]]), np.r_[Y[100:], Y[:10]]
    result = bd.evaluate(
        FEATURES.isel(sample=slice(100)), "manhattan", 15, bd.as_features(*test), vote="distance"
    )
    theirs = KNeighborsClassifier(15, weights="distance", p=1).fit(X[:100], Y[:100])
    np.testing.assert_array_equal(result["predicted"][0], theirs.predict(test[0]))


def test_without_a_further_neighbour_the_linear_vote_is_uniform():
    linear, uniform = (bd.evaluate(FEATURES, "cosine", 149, vote=v) for v in ("linear", "uniform"))
    np.testing.assert_array_equal(linear["predicted"], uniform["predicted"])


def test_the_dot_product_takes_only_the_votes_that_need_no_distance():
    result = bd.evaluate(FEATURES, "dot", 9, vote="softmax", temperature=2)
    products = np.where(np.eye(150), -np.inf, X @ X.T)
    orders = np.argsort(-products)
    expected = [
        naive.winner(naive.shares(Y[o], -p[o], 9, "softmax", 2))
        for o, p in zip(orders, products, strict=True)
    ]
    np.testing.assert_array_equal(result["predicted"][0], expected)
    with pytest.raises(bd.InputError, match="dot has no distance to weigh a linear vote"):
        bd.evaluate(FEATURES, "dot", vote="linear")


@pytest.mark.parametrize("groups", [None, np.arange(150) % 4])
def test_retrieval_figures_follow_their_definition(groups):
    labels = np.r_[Y[:-1], 9]  # a class of one has nothing to find, and does not count
    features = bd.as_features(X, labels, groups=groups)
    result = bd.evaluate(features, "euclidean", 2, retrieval=True, block_rows=40)
    figures = []
    for label, (order, _) in zip(
        labels, naive.left_out("none", X, labels, None, groups), strict=True
    ):
        if r := (labels[order] == label).sum():
            hits = labels[order[:r]] == label
            figures.append(
                [sum(hits[: i + 1].mean() for i in range(r) if hits[i]) / r, hits.mean()]
            )
    found = [result[name].item() for name in ("map_at_r", "r_precision")]
    np.testing.assert_allclose(found, np.mean(figures, axis=0))
    assert result.drop_vars(["map_at_r", "r_precision"]).equals(
        bd.evaluate(features, "euclidean", 2)
    )


def test_retrieval_past_the_limit_on_k_is_refused():
    features = bd.as_features(np.arange(10_002.0)[:, None], np.zeros(10_002))
    with pytest.raises(bd.InputError, match="must find 10,001 neighbours"):
        bd.evaluate(features, "euclidean", retrieval=True)


@pytest.mark.parametrize("options", [{"vote": "linear"}, {"retrieval": True}])
def test_class_means_neither_vote_nor_retrieve(options):
    with pytest.raises(bd.InputError, match="needs neighbours, not class means"):
        bd.evaluate(FEATURES, classifier="nearest-mean", **options)


def test_a_result_below_its_target_is_stored_and_then_raises(tmp_path):
    accuracy = bd.evaluate(FEATURES, "cosine")["accuracy"].item()
    with pytest.raises(
        RuntimeError, match=f"best accuracy is {accuracy:.4f}, less than fail_below=0.99"
    ):
        bd.evaluate(FEATURES, "cosine", fail_below=0.99, out=tmp_path / "r")
    assert bd.evaluate(FEATURES, "cosine", fail_below=accuracy, out=tmp_path / "r").finished
