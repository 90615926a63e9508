"""Transforms are fitted on the gallery alone, stored, and applied unchanged to other rows."""

import hooks
import naive
import numpy as np
import oracle
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._registry import TRANSFORMS

X, Y = naive.mixed_units(700)
X = np.column_stack([X, np.full(700, 0.1), X[:, 0].round()])  # a constant, and one with ties
NEW = X[600:] + np.eye(1, 7, 5)  # where the gallery's constant is something else
REFERENCE = bd.as_features(X[:600], Y[:600])
each_transform = pytest.mark.parametrize("name", naive.TRANSFORMS)


@pytest.fixture(autouse=True)
def _small_chunks():
    with hooks.small_chunks():
        yield


def applied(name, result):
    return TRANSFORMS.load(name).from_variables(result).apply


def fitted(name, features):
    return applied(name, bd.nearest_neighbors(features, "euclidean", transform=name))


@each_transform
def test_the_stored_transform_is_the_definition(name, tmp_path):
    stored = bd.nearest_neighbors(
        REFERENCE, "euclidean", 3, NEW, transform=name, out=tmp_path / "r"
    )
    new, old = (naive.transformed(name, X[:600], Y[:600], x) for x in (NEW, X[:600]))
    np.testing.assert_allclose(applied(name, stored)(NEW), new, atol=1e-12)
    np.testing.assert_array_equal(applied(name, stored)(NEW)[:, 5], 0)
    np.testing.assert_allclose(stored["score"], np.sort(cdist(new, old))[:, :3], rtol=1e-10)
    assert stored.parameters["transform"] == name


@each_transform
def test_pairs_and_whitened_measures_see_the_transformed_rows(name):
    z = naive.transformed(name, X[:600], Y[:600], X[:600])
    dense = bd.pairwise(REFERENCE, measure="manhattan", transform=name)
    np.testing.assert_allclose(dense, cdist(z, z, "cityblock"), atol=1e-10)
    limit = np.quantile(cdist(z, z), 0.01) + 1e-7
    pairs = bd.close_pairs(REFERENCE, limit, "euclidean", transform=name)
    assert pairs.sizes["pair"] == np.triu(cdist(z, z) <= limit, 1).sum() > 0
    ours = bd.nearest_neighbors(REFERENCE, "whitened-cosine", transform=name)["neighbor"]
    np.testing.assert_array_equal(ours, bd.nearest_neighbors(z, "whitened-cosine")["neighbor"])


@each_transform
@pytest.mark.parametrize("unit", [2.0**-900, 2.0**900])
def test_the_unit_of_a_feature_changes_nothing(name, unit):
    factors = np.r_[unit, np.ones(6)]
    scaled = fitted(name, bd.as_features(X[:600] * factors, Y[:600]))
    np.testing.assert_array_equal(scaled(NEW * factors), fitted(name, REFERENCE)(NEW))


def test_a_feature_far_from_zero_keeps_its_digits():
    x = np.arange(600.0)[:, None]
    np.testing.assert_allclose(
        fitted("standard", x + 1e15)(x + 1e15), (x - 299.5) / x.std(), atol=1e-12
    )


@each_transform
def test_neither_chunks_nor_blocks_nor_the_other_queries_change_a_bit(name):
    plain = bd.nearest_neighbors(REFERENCE, "cosine", 2, NEW, transform=name)
    chunked = bd.nearest_neighbors(
        REFERENCE.chunk(sample=77), "cosine", 2, NEW[:1], transform=name, block_rows=90
    )
    xr.testing.assert_equal(chunked, plain.isel(sample=[0]))


def test_a_large_gallery_is_ranked_by_a_fixed_sample():
    with hooks.small_samples(300):
        first, second = (bd.nearest_neighbors(REFERENCE, transform="rank") for _ in range(2))
    assert first["transform_values"].shape == (7, 300)
    xr.testing.assert_equal(first, second)
    np.testing.assert_allclose(
        applied("rank", first)(NEW), naive.transformed("rank", X[:600], None, NEW), atol=0.07
    )


@pytest.mark.parametrize("name", ["relevance", "within-class"])
@pytest.mark.parametrize("groups", [None, np.arange(200) // 7, np.arange(200) % 3])
@pytest.mark.slow
def test_leaving_one_out_scores_each_fold_under_a_fit_without_it(name, groups):
    x, y = X[:200], Y[:200]
    features = bd.as_features(x, y, groups=groups)
    result = bd.evaluate(features, "euclidean", 3, transform=name, seed=4, block_rows=30)
    folds = hooks.folds_of(y, np.arange(200) if groups is None else groups, 4)
    lists = naive.left_out(name, x, y, folds, groups)
    np.testing.assert_array_equal(result["neighbor"][0], [order[:3] for order, _ in lists])
    np.testing.assert_array_equal(applied(name, result)(x), fitted(name, features)(x))


def test_folds_of_a_hundred_rows_are_merged_into_the_order_of_the_gallery():
    result = bd.evaluate(REFERENCE.isel(sample=slice(500)), "euclidean", transform="relevance")
    lists = naive.left_out(
        "relevance", X[:500], Y[:500], hooks.folds_of(Y[:500], np.arange(500), 0)
    )
    np.testing.assert_array_equal(result["neighbor"][0], [order[:1] for order, _ in lists])


def test_class_means_are_those_of_the_transformed_rows_without_the_fold():
    x, y, folds = X[:90], Y[:90], hooks.folds_of(Y[:90], np.arange(90), 0)
    result = bd.evaluate(
        bd.as_features(x, y), "euclidean", classifier="nearest-mean", transform="relevance"
    )
    for row, fold in enumerate(folds):
        z = naive.transformed("relevance", x[folds != fold], y[folds != fold], x)
        means = [z[(y == c) & (np.arange(90) != row)].mean(axis=0) for c in range(3)]
        assert result["score"][0, row, 0] == pytest.approx(cdist(z[[row]], means).min())


@pytest.mark.parametrize(("name", "width"), [("relevance", 1000), ("within-class", 150)])
@pytest.mark.slow
def test_labels_that_say_nothing_give_no_accuracy(name, width):
    random, honest, leaky = np.random.default_rng(0), [], []
    for _ in range(4):  # One accuracy has a standard deviation of 0.05.
        x, y = random.normal(size=(100, width)), random.integers(2, size=100)
        honest.append(bd.evaluate(bd.as_features(x, y), "euclidean", 9, transform=name).accuracy)
        seen = bd.as_features(naive.transformed(name, x, y, x), y)
        leaky.append(bd.evaluate(seen, "euclidean", 9).accuracy)
    assert np.mean(honest) < 0.57 < 0.7 < np.mean(leaky)


def test_folds_keep_groups_whole_and_classes_even():
    labels = np.repeat([0, 1, 2], [50, 23, 2])
    folds = hooks.folds_of(labels, np.arange(75), 0)
    counts = np.array([np.bincount(folds[labels == c], minlength=5) for c in range(3)])
    assert np.ptp(counts, axis=1).max() == 1
    assert (folds != hooks.folds_of(labels, np.arange(75), 1)).any()
    grouped = hooks.folds_of(labels, np.arange(75) // 5, 0).reshape(15, 5)
    assert (grouped == grouped[:, :1]).all()
    assert np.bincount(grouped[:10, 0]).tolist() == [2] * 5


def test_a_hold_out_has_no_part_in_the_fit():
    result = bd.evaluate(REFERENCE, "euclidean", holdout=0.3, transform="standard")
    np.testing.assert_allclose(
        result["transform_offset"], X[result["gallery_id"]].mean(axis=0), atol=1e-12
    )


def test_a_row_that_the_transform_makes_invalid_is_named_or_skipped():
    x = np.array([[1.0, 5], [2, 7], [4, 6], [3, 9]])
    with pytest.raises(
        bd.InputError, match=r"row 0: the transformed row is all zeros.*under cosine"
    ):
        bd.nearest_neighbors(x, transform="range")
    result = bd.nearest_neighbors(np.vstack([x, [np.nan, 0]]), transform="range", invalid="skip")
    assert sorted(result["skipped_row"].values) == [0, 4]
    z = (x[1:] - [1, 5]) / [3, 4]
    np.testing.assert_array_equal(
        result["neighbor"], oracle.leave_one_out(cdist(z, z, "cosine"), 1).neighbor
    )


@pytest.mark.parametrize(
    ("features", "name", "message"),
    [
        (X, "relevance", "reads the labels, and there are none"),
        (bd.as_features(X, np.zeros(700)), "within-class", "every row is of the class 0"),
        (X * 1e300, "standard", "beyond 1e290"),
        (X, "standardise", "transform cannot be 'standardise'. It should be 'none', 'standard'"),
    ],
)
def test_what_cannot_be_transformed_is_refused(features, name, message):
    with pytest.raises(bd.InputError, match=message):
        bd.nearest_neighbors(features, transform=name)


def test_a_result_is_not_built_on_across_a_transform(tmp_path, caplog):
    for first, then in (("standard", "none"), ("none", "standard"), ("standard", "standard")):
        old = bd.nearest_neighbors(X[:600], transform=first, out=tmp_path / "r", overwrite=True)
        caplog.clear()
        new = bd.nearest_neighbors(X, transform=then, previous=old)
        assert "in full" in caplog.text
        xr.testing.assert_equal(new, bd.nearest_neighbors(X, transform=then))
