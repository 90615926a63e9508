"""Exact copies of scored rows are counted, and a search for duplicates keeps near ones apart."""

import numpy as np
import pandas as pd
import pytest
from results.handmade import shown
from scipy.spatial.distance import cdist

import bregdask as bd

RNG = np.random.default_rng(0)
X, LABELS = RNG.normal(size=(80, 3)), RNG.integers(2, size=80)
X[60:70], LABELS[60:70] = X[:10], LABELS[:10]
X[70], LABELS[70] = X[71], LABELS[71]
ONE = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}


def naive(allowed):
    """Which rows have a copy among those that they may find, and which are right under 1-NN."""
    distances = np.where(allowed, cdist(X, X), np.inf)
    return distances.min(axis=1) == 0, LABELS[distances.argmin(axis=1)] == LABELS


@pytest.mark.parametrize("groups", [None, np.arange(80) % 5, np.arange(80) // 2])
def test_leaving_one_out_counts_the_copies_outside_a_rows_group(groups):
    own = np.arange(80) if groups is None else groups
    copied, right = naive(own[:, None] != own)
    features = bd.as_features(X, LABELS, groups=groups)
    for result in (bd.evaluate(features, "euclidean"), bd.tune(features, copies="count", **ONE)):
        assert result["has_copy"].values.tolist() == copied.tolist()
        assert result["accuracy_without_copies"].item() == pytest.approx(right[~copied].mean())
        said = f"{copied.sum()} samples have an exact copy among the other rows. The accuracy is "
        said += f"{right.mean():.2%} with them, and {right[~copied].mean():.2%} without."
        assert said in shown(result)["warnings"]


def test_a_test_set_counts_only_copies_in_the_reference_set():
    copied, right = (each[50:] for each in naive(np.arange(80) < 50))
    reference, test = bd.as_features(X[:50], LABELS[:50]), bd.as_features(X[50:], LABELS[50:])
    result, model = (
        bd.evaluate(reference, "euclidean", test=test),
        bd.tune(reference, **ONE, test=test),
    )
    assert result["copied_rows"] == model["test_copied_rows"] == copied.sum() == 10
    for found in (result["accuracy_without_copies"], model["test_accuracy_without_copies"]):
        assert found.item() == pytest.approx(right[~copied].mean())
    for each, name in ((result, "reference"), (model, "training")):
        assert f"10 test rows have an exact copy in the {name} set." in str(shown(each)["warnings"])


def test_a_test_set_of_copies_alone_and_one_of_none():
    reference, new = bd.as_features(X[:30], LABELS[:30]), bd.as_features(X[30:50], LABELS[30:50])
    same, other = (shown(bd.evaluate(reference, "cosine", test=t)) for t in (reference, new))
    assert "Every test row has an exact copy" in str(same["warnings"])
    assert other["notes"] == ["No test row has an exact copy in the reference set."]


def test_rows_that_only_a_transform_makes_equal_are_no_copies():
    reference, test = bd.as_features([[0], [1], [2]], [0, 1, 1]), bd.as_features([[0.5]], [1])
    assert not bd.evaluate(reference, "euclidean", test=test, transform="rank")["copied_rows"]


@pytest.fixture
def table(tmp_path):
    """With near copies, and with one row that cannot be read."""
    frame = pd.DataFrame(X + 1e-4 * np.random.default_rng(1).normal(size=X.shape))
    frame = frame.add_prefix("x").assign(kind=LABELS)
    broken = pd.DataFrame({"x0": ["?"], "x1": 1, "x2": 1, "kind": 0})
    pd.concat([frame[:5], broken, frame[5:]]).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_groups_take_a_result_of_duplicates(table):
    reading = {"label": "kind", "invalid": "skip"}
    features, store = bd.read_features(table, **reading), table.with_name("d.zarr")
    found = bd.duplicates(features, "euclidean", 0.01, out=store)
    _, right = naive(cdist(X, X) > 0)
    assert bd.evaluate(features, "euclidean")["correct"] > right.sum()
    for grouped in (
        bd.read_features(table, groups=store, **reading),
        bd.as_features(features, groups=found),
    ):
        assert bd.evaluate(grouped, "euclidean")["correct"] == right.sum()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bd.duplicates(X[:50]), "covers 50 rows"),
        (lambda: bd.duplicates(X, against=X), "another set"),
        (lambda: bd.nearest_neighbors(X), "result of duplicates"),
    ],
)
def test_another_result_gives_no_groups(table, make, message):
    bd.save(make(), store := table.with_name("r.zarr"))
    with pytest.raises(bd.InputError, match=message):
        bd.read_features(table, label="kind", invalid="skip", groups=store)
    with pytest.raises(bd.InputError, match=message):
        bd.as_features(X, groups=make())


def test_groups_of_duplicates_are_named_by_id():
    features = bd.as_features([[0], [5], [5], [9]], ids=[1, 2, 3, 4])
    grouped = bd.as_features(features, groups=bd.duplicates(features))
    assert list(map(int, grouped["group"].values)) == [1, 2, 2, 4]
