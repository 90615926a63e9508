"""Calibrated probabilities and conformal sets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

import bregdask as bd
from bregdask.sklearn import KNeighborsClassifierCV

PLAIN = {"measures": "euclidean", "transforms": "none"}
NAMES = np.array(["b", "c", "a"])


def overlapping(rows, seed):
    """With the true probabilities of three classes of unequal sizes."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    chances = softmax(x @ [[2, 0, -1], [0, 2, -1]] + [1, 0, -1], axis=1)
    return x, NAMES[(random.random((rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)], chances


(X, Y, OWN), (NEW, TRUTH, CHANCES) = overlapping(2000, 0), overlapping(3000, 1)


@pytest.fixture(scope="module")
def model():
    return bd.tune(bd.as_features(X, Y), **PLAIN, score="log-loss")


@pytest.fixture(scope="module")
def found(model):
    return bd.predict(model, bd.as_features(NEW, TRUTH))


def test_probabilities_are_near_the_true_ones(found):
    chances = found["probability"].sel({"class": NAMES}).values
    assert np.abs(chances - CHANCES).mean() < 0.04
    np.testing.assert_allclose(chances.mean(axis=0), CHANCES.mean(axis=0), atol=0.015)
    np.testing.assert_allclose(chances.sum(axis=1), 1)


def test_the_log_loss_is_estimated_after_calibration(model, found):
    tested = log_loss(TRUTH, found["probability"])
    assert found["log_loss"] == pytest.approx(tested)
    # Each sample has its own luck, which the loss of the true probabilities shows.
    luck = log_loss(TRUTH, CHANCES[:, [2, 0, 1]]) - log_loss(Y, OWN[:, [2, 0, 1]])
    assert model["estimate"] + luck == pytest.approx(tested, abs=0.015)
    assert 0.03 < model["estimate_high"] - model["estimate_low"] < 0.1
    shares = pd.Series(Y).value_counts(normalize=True).sort_index().to_numpy()
    assert model["baseline"] == pytest.approx(log_loss(Y, np.tile(shares, (2000, 1))))


@pytest.mark.parametrize("score", ["accuracy", "balanced-accuracy"])
@pytest.mark.parametrize("k", [1, 2, 19])
def test_the_predicted_class_is_the_likeliest(score, k):
    model = bd.tune(bd.as_features(X[:300], Y[:300]), **PLAIN, k=k, votes="uniform", score=score)
    found = bd.predict(model, NEW[:500])
    chances, usual = found["probability"], found["novelty"].values <= 0.995
    np.testing.assert_array_equal(chances.sel({"class": found["predicted"]}), found["confidence"])
    if score != "accuracy":
        chances, found = (chances / model["class_size"].values)[usual], found.isel(sample=usual)
    np.testing.assert_array_equal(chances.idxmax("class"), found["predicted"])
    parts = found["weight"].where(Y[found["neighbor"]] == found["predicted"].values[:, None])
    assert (parts.sum("rank") > 1 / 3 - 1e-9).all()
    np.testing.assert_allclose(found["weight"].sum("rank"), 1)


@pytest.mark.parametrize("coverage", [0.85, 0.95, 0.99])
def test_sets_cover_what_is_asked(model, coverage):
    found = bd.predict(model, bd.as_features(NEW, TRUTH), coverage=coverage)
    inside = found["plausible"].values[found["class"].values == TRUTH[:, None]]
    assert (
        found["covered"] == inside.mean() == pytest.approx(coverage, abs=(1 - coverage) / 4 + 0.003)
    )


def test_a_row_unlike_the_training_rows_gets_no_class_and_no_confidence(model):
    found = bd.predict(model, [[2, 0], [30, 0]])
    assert found["plausible"].sum("class").values.tolist() == [1, 0]
    assert found["predicted"].values.tolist() == ["b", "b"]
    np.testing.assert_allclose(found["confidence"], [0.99, 1 / 3], atol=0.02)


def test_the_rows_of_a_tie_have_equal_weights():
    features = bd.as_features([[0], [1], [1], [1], [1], [5]], list("aabbba"))
    found = bd.predict(bd.tune(features, **PLAIN, k=3, votes="uniform"), [[0]])
    np.testing.assert_allclose(found["weight"], [[1 / 3, 1 / 6, 1 / 6]])


def test_the_table_has_the_set_and_each_probability(found, tmp_path):
    bd.export(found, tmp_path / "p.parquet")
    table = pd.read_parquet(tmp_path / "p.parquet")
    np.testing.assert_array_equal(table.filter(like="probability_"), found["probability"])
    names, sets = found["class"].values, found["plausible"].values
    for text, own, first in zip(table["plausible"], sets, table["predicted"], strict=True):
        assert sorted(filter(None, text.split("|"))) == names[own].tolist()
        assert text[:1] in (first, "")


def test_many_classes_keep_only_the_likeliest(tmp_path):
    random, codes = np.random.default_rng(0), np.arange(3000) % 150
    x = random.normal(size=(150, 4))[codes] + 0.3 * random.normal(size=(3000, 4))
    search = KNeighborsClassifierCV(measures="euclidean", preprocessing="none", k=9)
    model = search.fit(x[:1500], codes[:1500]).model_
    found = bd.predict(model, bd.as_features(x[1500:], codes[1500:]), out=tmp_path / "p").compute()
    assert max(each.size for each in found.variables.values()) == 1500 * 20
    every, top = search.predict_proba(x[1500:]), found["top_class"].values
    np.testing.assert_allclose(every.sum(axis=1), 1)
    np.testing.assert_allclose(found["top_probability"], np.sort(every)[:, :-21:-1])
    np.testing.assert_array_equal(found["class"].values[top[:, 0]], found["predicted"])
    assert found["log_loss"] == pytest.approx(log_loss(codes[1500:], every))
    assert found["covered"] == pytest.approx(0.9, abs=0.03)
    bd.export(found, tmp_path / "p.parquet")
    listed = pd.read_parquet(tmp_path / "p.parquet")["plausible"][0]
    assert listed == "|".join(map(str, top[0, found["top_plausible"].values[0]]))


def test_a_label_that_was_edited_into_a_new_class_is_refused(model):
    edited = model.assign(label=("sample", np.where(Y == "b", "z", Y)))
    with pytest.raises(bd.InputError, match="'z' is not one of the classes"):
        bd.predict(edited, NEW[:20])


def test_off_topic_text_gets_an_empty_set_and_no_confidence(tmp_path):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefghij"), 6)) for _ in range(900)]
    chances = 1 / np.arange(1, 801) / (1 / np.arange(1, 801)).sum()
    texts = [" ".join(random.choice(words[:800], 15, p=chances)) for _ in range(700)]
    table = pd.DataFrame({"text": texts, "y": [words[3] in text for text in texts]})
    table.loc[:20, "text"] = ""
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 9}
    model = bd.tune(table[:500], label="y", out=tmp_path / "m", **one)
    foreign = [" ".join(words[800:810] + words[:3]), "今天天气很好"]
    found = bd.predict(model, pd.DataFrame({"text": [*foreign, "", *texts[500:]]}))
    empty = ~found["plausible"].values.any(axis=1)
    assert empty[:3].tolist() == [True, True, False]
    assert found["confidence"][:2].max() < 0.51
    assert empty[3:].mean() < 0.03


def test_new_rows_are_not_misread_by_what_the_model_was_given(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("de.csv").write_text("qty;y\n" + "".join(f"{n}.250;{n * 3},5\n" for n in range(1, 10)))
    Path("us.csv").write_text('qty,y\n"8,250",TBD\n')
    Path("more.csv").write_text("qty;y\n8.250;TBD\n")
    one = "--measure euclidean --transform none --vote uniform -k 1 --no-prefect"
    cli(f"tune de.csv --target y --decimal , --numeric qty {one} --out m.zarr", code=0)
    rest = "--drop y --out p.csv --overwrite --no-prefect"
    assert "could mark decimals or thousands" in cli(f"predict m.zarr us.csv {rest}", code=2).err
    for rows in ("more.csv", "us.csv --decimal ."):
        cli(f"predict m.zarr {rows} {rest}", code=0)
        assert pd.read_csv("p.csv")["predicted"].tolist() == [24.5]
    assert bd.predict("m.zarr", {"qty": 8250})["predicted"].values.tolist() == [24.5]
    with pytest.raises(bd.InputError, match=r"Give it to bregdask\.as_features"):
        bd.predict("m.zarr", {"qty": 8250}, day_first=True)
