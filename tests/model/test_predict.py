"""Predictions from a model alone."""

import naive
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import bregdask as bd

X, Y = naive.mixed_units(150)
NEW, NEW_Y = naive.mixed_units(60, seed=1)
FRAME = pd.DataFrame(X, columns=list("abcde")).assign(kind=Y, key=[f"r{n}" for n in range(150)])


@pytest.fixture(scope="module")
def model():
    features = bd.as_features(FRAME, "kind", ids="key")
    return bd.tune(features, measures="cosine", transforms="none", votes="linear", k=5)


@pytest.mark.parametrize("name", ["none", *naive.TRANSFORMS])
@pytest.mark.parametrize("vote", naive.VOTES)
@pytest.mark.slow
def test_class_evidence_and_novelty_follow_their_definitions(name, vote):
    model = bd.tune(bd.as_features(X, Y), measures="euclidean", transforms=name, votes=vote, k=4)
    found = bd.predict(model, bd.as_features(NEW, NEW_Y), block_rows=25)
    old, new = (naive.transformed(name, X, Y, x) for x in (X, NEW))
    orders, distances = naive.ranked(new, old)
    expected = [
        naive.winner(naive.shares(Y[o], d, 4, vote)) for o, d in zip(orders, distances, strict=True)
    ]
    assert found["predicted"].values.tolist() == expected
    np.testing.assert_allclose(found["score"], np.array(distances)[:, :4])
    np.testing.assert_array_equal(found["gallery_label"], Y)
    own = np.array(naive.ranked(old, old, barred=np.eye(150, dtype=bool))[1])[:, :4].mean(axis=1)
    novelty = (own < np.array(distances)[:, :4].mean(axis=1)[:, None]).mean(axis=1)
    np.testing.assert_allclose(found["novelty"], novelty)
    assert found["accuracy"] == np.mean(expected == NEW_Y)
    assert found["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(NEW_Y, expected))


@pytest.mark.parametrize(
    ("measure", "taps"),
    [
        ("whitened-cosine", None),
        ("angle-filtered-variation", [1, 0, -1]),
        ("dot", None),
        ("divergence-modified-entropy", None),
    ],
)
@pytest.mark.slow
def test_a_stored_model_keeps_what_its_measure_needs(measure, taps, tmp_path):
    features = bd.as_features(X, Y)
    model = bd.tune(features, measures=measure, transforms="rank", k=3, taps=taps)
    bd.save(model, tmp_path / "m")
    found = bd.predict(tmp_path / "m", NEW, out=tmp_path / "p")
    expected = bd.nearest_neighbors(features, measure, 3, NEW, transform="rank", taps=taps)
    np.testing.assert_array_equal(found["separation"], expected["separation"])
    xr.testing.assert_equal(found.compute(), bd.predict(model, NEW))


def test_a_row_gets_the_same_answer_alone_and_the_model_keeps_its_own_rows(model):
    x = X.copy()
    own = bd.tune(bd.as_features(x, Y), k=3, measures="manhattan")
    before = bd.predict(own, NEW)
    x[:] = 0
    names = ["predicted", "confidence", "novelty", "neighbor"]
    xr.testing.assert_equal(bd.predict(own, NEW[:1])[names], before[names].isel(sample=[0]))


def test_a_frame_is_matched_by_name_and_may_keep_its_other_columns(model):
    expected = bd.predict(model, X[:20])["predicted"].values
    whole = bd.predict(model, FRAME[:20].iloc[:, ::-1])
    np.testing.assert_array_equal(whole["predicted"], expected)
    assert (whole["sample"].values[0], whole["labelled_rows"]) == ("r0", 20)
    bare = bd.predict(model, FRAME[:20][list("edcba")].rename(columns=str.upper))
    np.testing.assert_array_equal(bare["predicted"], expected)
    assert "accuracy" not in bare
    with pytest.raises(bd.InputError, match="feature columns of the model: it lacks 'b'"):
        bd.predict(model, FRAME.drop(columns="b"))


def test_accuracy_counts_only_the_rows_with_a_label(model):
    frame = FRAME[:20].astype({"kind": "Int64"})
    frame.loc[:4, "kind"] = None
    found = bd.predict(model, frame)
    assert (found.sizes["sample"], found["labelled_rows"]) == (20, 15)
    assert found["accuracy"] == np.mean(found["predicted"].values[5:] == Y[5:20])


def test_a_row_on_which_the_measure_is_undefined_is_named_or_skipped(model):
    rows = np.vstack([NEW[:2], np.zeros(5), NEW[2]])
    with pytest.raises(bd.InputError, match=r"row 2: the row is all zeros.*invalid='skip'"):
        bd.predict(model, rows)
    found = bd.predict(model, rows, invalid="skip")
    assert (found["sample"].values.tolist(), found["skipped_row"].item()) == ([0, 1, 3], 2)


def test_only_a_model_predicts():
    with pytest.raises(bd.InputError, match="is of kind 'knn'"):
        bd.predict(bd.nearest_neighbors(X), NEW)


def test_another_model_or_other_rows_are_another_job(model, tmp_path):
    bd.predict(model, NEW, out=tmp_path / "p")
    other = bd.tune(bd.as_features(X, Y), measures="cosine", transforms="none", k=2)
    for arguments in ((other, NEW), (model, NEW + 1)):
        with pytest.raises(bd.InputError, match="has since changed"):
            bd.predict(*arguments, out=tmp_path / "p")


def test_a_table_can_be_written_from_python(model, tmp_path):
    found = bd.predict(model, NEW, out=tmp_path / "p.parquet")
    table = pd.read_parquet(tmp_path / "p.parquet")
    assert list(table) == [
        "sample",
        "predicted",
        "confidence",
        "novelty",
        "nearest",
        "plausible",
        *(f"probability_{n}" for n in range(3)),
    ]
    assert table["nearest"].tolist() == [f"r{n}" for n in found["neighbor"].values[:, 0]]
    with pytest.raises(bd.InputError, match="already exists"):
        bd.predict(model, NEW, out=tmp_path / "p.parquet")


@pytest.mark.parametrize("name", ["letter", "optdigits"])
def test_confidence_is_calibrated_and_tells_right_from_wrong(data, name):
    table = pd.read_csv(data / "tables" / f"{name}.csv").sample(5000, random_state=0)
    half = len(table) // 2
    found = bd.predict(bd.tune(bd.as_features(table[:half], "label")), table[half:])
    right = found["predicted"].values == found["label"].values
    assert abs(found["confidence"].mean() - right.mean()) < 0.02
    assert roc_auc_score(right, found["confidence"]) > 0.9


def test_numbered_columns_are_matched_between_frames_and_else_taken_in_order():
    frame = pd.DataFrame(X).iloc[:, [3, 0, 4, 1, 2]]
    model = bd.tune(bd.as_features(frame, Y), measures="manhattan", transforms="standard", k=1)
    for rows in (pd.DataFrame(X), frame.iloc[:, ::-1], frame.to_numpy()):
        assert bd.predict(model, rows)["neighbor"].values.ravel().tolist() == list(range(150))


def test_a_label_matches_its_class_as_a_number_and_an_unknown_one_is_named(model, caplog):
    right = bd.predict(model, X[:20])["predicted"].values == Y[:20]
    for labels in (Y[:20] * 1.0, [f"{y}.0" for y in Y[:20]], Y[:20].astype(str)):
        assert bd.predict(model, bd.as_features(X[:20], labels))["accuracy"] == right.mean()
    assert "lacks" not in caplog.text
    found = bd.predict(model, bd.as_features(X[:20], ["?", *Y[1:20].astype(str)]))
    assert found["accuracy"] == right[1:].sum() / 20
    assert "the model lacks, so they cannot be right: '?'" in caplog.text


def test_swapped_arguments_get_a_short_message(model):
    with pytest.raises(bd.InputError, match=r"^This DataFrame is no model result"):
        bd.predict(FRAME, model)
