"""Default measures, hold-outs, nearest means and thresholds."""

import numpy as np
import oracle
import pytest
from scipy.spatial.distance import cdist
from shapes import SHAPES
from sklearn.datasets import load_digits
from sklearn.neighbors import NearestCentroid

import bregdask as bd
from bregdask._tasks.rows import Rows, chunked

RANDOM = np.random.default_rng(0)
LABELS = np.repeat([0, 1, 2], [30, 20, 10])
X = RANDOM.lognormal(size=(60, 5)) + LABELS[:, None] / 2
GROUPS = RANDOM.integers(8, size=60)


def test_the_default_measures_leave_out_those_that_are_undefined():
    assert bd.evaluate(bd.as_features(X, LABELS)).sizes["measure"] == 12
    x, y = load_digits(return_X_y=True)
    result = bd.evaluate(bd.as_features(x[:200], y[:200]), invalid="skip")
    assert result.sizes["measure"] == 10
    assert result.sizes["sample"] == 200
    assert set(result.left_out) == {"angle-entropy", "tangent-entropy"}
    assert "row 0, column 0: the value 0 is not positive" in result.left_out["angle-entropy"]


def test_a_skipped_row_is_skipped_for_every_measure():
    x = X.copy()
    x[3, 1], x[9] = -1, 2
    result = bd.evaluate(bd.as_features(x, LABELS), ["tangent-tv", "angle-entropy"], invalid="skip")
    clean = bd.as_features(np.delete(x, [3, 9], axis=0), np.delete(LABELS, [3, 9]))
    np.testing.assert_array_equal(
        result["neighbor"], bd.evaluate(clean, ["tangent-tv", "angle-entropy"])["neighbor"]
    )
    assert result["skipped_row"].values.tolist() == [3, 9]
    assert "not positive" in result["skipped_reason"].values[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "cosin"}, "Did you mean 'cosine'"),
        ({"k": 0}, "k cannot be 0"),
        ({"k": 1.5}, "k cannot be 1.5"),
        ({"holdout": 1.5}, "holdout cannot be 1.5"),
        ({"holdout": 0.001}, "leaves no row to test"),
        ({"holdout": 0.5, "test": X}, "Choose one"),
        ({"test": X}, "test set has no labels"),
        ({"test": bd.as_features(X[:, :4], LABELS)}, "4 features"),
        ({"classifier": "nearest-mean", "k": 4}, "only 3 class means"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(bd.InputError, match=message):
        bd.evaluate(bd.as_features(X, LABELS), **options)


def test_a_test_set_that_leaks_or_has_unknown_classes_is_remarked_on(caplog):
    reference = bd.as_features(X[:3], ["Oak", "Oak", "Elm"], ids=["a", "b", "c"])
    bd.evaluate(reference, "cosine", test=bd.as_features(X[3:5], ["Oak", "Elm"], ids=["d", "e"]))
    assert not caplog.text
    bd.evaluate(reference, "cosine", test=bd.as_features(X[2:4], ["Ash", "Elm"], ids=["c", "d"]))
    assert "classes that the reference set lacks, so they cannot be right: 'Ash'" in caplog.text
    assert "such as 'c', are in the reference set too" in caplog.text


def test_features_in_mixed_units_are_remarked_on(caplog):
    bd.evaluate(bd.as_features(X, LABELS), "euclidean")
    bd.evaluate(mixed := bd.as_features(X * [1, 1, 1000, 1, 1], LABELS), "mahalanobis")
    assert not caplog.text
    bd.evaluate(mixed, "euclidean")
    assert "Feature 3 varies" in caplog.text


def test_a_hold_out_splits_each_class_and_follows_its_seed():
    features = bd.as_features(X, LABELS)
    result = bd.evaluate(features, ["mahalanobis"], holdout=0.3, seed=4)
    tested, kept = result["sample"].values, result["gallery_id"].values
    assert np.bincount(LABELS[tested]).tolist() == [9, 6, 3]
    assert sorted([*tested, *kept]) == list(range(60))
    np.testing.assert_allclose(result["whitening_mean"], X[kept].mean(axis=0))
    again, other = (bd.evaluate(features, "euclidean", holdout=0.3, seed=seed) for seed in (4, 5))
    assert again["sample"].values.tolist() == tested.tolist() != other["sample"].values.tolist()
    np.testing.assert_array_equal(again["neighbor"][0, :, 0], cdist(X[tested], X[kept]).argmin(1))


@pytest.mark.parametrize("fraction", [0.01, 0.4, 0.99])
def test_a_hold_out_keeps_groups_whole(fraction):
    result = bd.evaluate(bd.as_features(X, LABELS, groups=GROUPS), "cosine", holdout=fraction)
    assert not set(GROUPS[result["sample"]]) & set(GROUPS[result["gallery_id"]])
    assert abs(result.sizes["sample"] / 60 - fraction) < 0.25


def test_nearest_mean_on_a_test_set_is_scikit_learns():
    reference, test = bd.as_features(X[::2], LABELS[::2]), bd.as_features(X[1::2], LABELS[1::2])
    result = bd.evaluate(reference, "euclidean", test=test, classifier="nearest-mean")
    expected = NearestCentroid().fit(X[::2], LABELS[::2]).predict(X[1::2])
    np.testing.assert_array_equal(result["predicted"][0], expected)


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(
    "measure", ["cosine", "divergence-entropy", "angle-tv", "manhattan", "dot", "chi-square"]
)
def test_nearest_mean_takes_the_sample_or_its_group_out_of_the_means(measure, grouped):
    groups = GROUPS if grouped else np.arange(60)
    features = bd.as_features(X, LABELS, groups=GROUPS if grouped else None)
    result = bd.evaluate(features, measure, k=3, classifier="nearest-mean").isel(measure=0)
    for row in range(0, 60, 7):
        means = [X[(label == LABELS) & (groups != groups[row])].mean(axis=0) for label in range(3)]
        expected = bd.nearest_neighbors(means, measure, 3, X[[row]])
        np.testing.assert_array_equal(result["neighbor"][row], expected["neighbor"][0])
        np.testing.assert_allclose(result["score"][row], expected["score"][0], atol=1e-12)
        assert result["predicted"][row] == expected["neighbor"][0, 0]


@pytest.mark.parametrize("groups", [None, [0, 1, 1, 2, 3]])
def test_a_large_sample_does_not_cancel_the_rest_of_its_class(groups):
    x = [[1, 1e-9], [1e-20, 1e-9], [1e-20, 1e-9], [1, 9], [1, 9]]
    features = bd.as_features(x, [0, 0, 0, 1, 1], groups=groups)
    result = bd.evaluate(features, "angle-entropy", classifier="nearest-mean").isel(measure=0)
    normals = np.column_stack([np.log(x) + 1, -np.ones(5)])
    assert result["predicted"][0] == 0
    assert result["score"][0].item() == pytest.approx(1 - cdist(normals, normals, "cosine")[0, 1])


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("piece", [7, 12, 60])
def test_a_sample_leaves_no_rounding_in_the_mean_of_the_others(grouped, piece, monkeypatch):
    """Each class has one row that rises, and its mean without that row is exactly flat."""
    monkeypatch.setattr(Rows, "chunks", lambda rows: chunked(0, len(rows), piece))
    x, labels = X[:, [0, 0]], np.arange(60) // 5 % 4
    odd = [0, 25, 34, 59]
    x[odd, 1] += [1e20, 0.3, 0.7, 1e-3]
    groups = np.where(np.isin(np.arange(60), odd), -1, GROUPS) if grouped else np.arange(60)
    features = bd.as_features(x, labels, groups=groups if grouped else None)
    measures = ["angle-tv", "manhattan"]
    result = bd.evaluate(features, measures, k=4, classifier="nearest-mean")
    for row in [*odd, 3, 40]:
        means = [x[(label == labels) & (groups != groups[row])].mean(axis=0) for label in range(4)]
        for at, measure in enumerate(measures):
            expected = bd.nearest_neighbors(means, measure, 4, x[[row]])
            np.testing.assert_allclose(result["score"][at, row], expected["score"][0], 1e-12)


def test_the_only_member_of_a_class_cannot_find_its_own_mean():
    features = bd.as_features([[0.0], [1], [9]], ["a", "a", "b"])
    result = bd.evaluate(features, "euclidean", k=2, classifier="nearest-mean")
    assert result["neighbor"].values[0].tolist() == [[0, 1], [0, 1], [0, -1]]


def pairs(x, other=None, block_rows=170, **options):
    found = bd.close_pairs(x, against=other, block_rows=block_rows, **options)
    return np.column_stack([found["left"], found["right"]]), found["score"].values


@pytest.mark.parametrize("shape", SHAPES)
def test_a_threshold_keeps_exactly_the_pairs_that_reach_it(shape, kernel):
    x = shape(np.random.default_rng(0), 500, 5)
    distances = np.sqrt(oracle.squared_distances(x, x))
    threshold = np.quantile(distances, 0.02) * (1 + 1e-12)
    found, score = pairs(x, measure="euclidean", threshold=threshold)
    np.testing.assert_array_equal(found, np.argwhere(np.triu(distances <= threshold, 1)))
    np.testing.assert_allclose(score, distances[tuple(found.T)], rtol=1e-14)


def test_a_threshold_on_other_kinds_of_measure_and_between_two_sets():
    cosines = 1 - cdist(X[:20], X, "cosine")
    found, _ = pairs(X[:20], X, 16, measure="cosine", threshold=0.95)
    np.testing.assert_array_equal(found, np.argwhere(cosines >= 0.95))
    divergences = oracle.divergences("tv", X, X) + 9 * np.eye(60)
    found, _ = pairs(X, None, 16, measure="divergence-tv", threshold=0)
    np.testing.assert_array_equal(found, np.argwhere(divergences == 0))
    assert len(pairs(X, measure="cosine", threshold=1)[0]) == 0


def test_identical_rows_are_all_paired_up_to_the_limit():
    found, _ = pairs(np.ones((900, 2)), None, None, measure="cosine", threshold=1)
    np.testing.assert_array_equal(found, np.column_stack(np.triu_indices(900, 1)))
    with pytest.raises(bd.InputError, match=r"More than 1,000 pairs .* max_pairs="):
        pairs(np.ones((200_000, 2)), None, None, measure="cosine", threshold=1, max_pairs=1000)
    with pytest.raises(bd.InputError, match="cosine lies between -1 and 1"):
        pairs(X, measure="cosine", threshold=95)
