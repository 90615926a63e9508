"""A stored model as a scikit-learn estimator, and the way back."""

import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hooks
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import bregdask as bd
from bregdask.sklearn import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    load,
)

ONE = {"measures": "manhattan", "transforms": "standard", "votes": "distance", "k": 5}
WORDS = ["the", "dress", "fits", "well", "runs", "small", "soft", "color", "love", "too", "not"]


def table(rows, seed):
    random = np.random.default_rng(seed)
    size = random.normal(size=rows)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(900, size=rows), "D")
    columns = {
        "size": np.where(random.random(rows) < 0.1, np.nan, size),
        "rooms": random.integers(1, 6, rows),
        "garden": random.random(rows) < 0.5,
        "price": [f"${n:,}" for n in random.integers(900, 9000, rows)],
        "town": random.choice(["Ayr", "Ely", "Rye", None], rows),
        "street": [f"Straße {n}" for n in random.integers(70, size=rows)],
        "review": [" ".join(random.choice(WORDS, 8)) for _ in range(rows)],
        "sold": days,
        "built": days.strftime("%d/%m/%Y"),
    }
    return pd.DataFrame(columns).assign(y=size + random.normal(size=rows) / 3)


NEW = table(12, 1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("models"), table(300, 0)
    bd.tune(rows, target="y", **ONE, out=folder / "numbers.zarr")
    rows["y"] = np.where(rows["y"] > 0, "up", "down")
    bd.tune(rows, label="y", **ONE, out=folder / "classes.zarr")
    return folder


@pytest.fixture(scope="module")
def classifier(folder):
    return load(folder / "classes.zarr")


def without_feature_sets():
    return hooks.patched({"_model.held.as_features_like": None})


def test_single_mixed_rows_get_the_answers_of_predict_with_no_feature_set(folder, classifier):
    rows = NEW.drop(columns="y")
    rows.loc[:4, "town"] = ["ayr ", "Oz", "", "NA", "ELY"]
    rows.loc[5, "review"] = "quarterly earnings exceeded analysts forecasts despite headwinds"
    rows.loc[6, ["price", "street", "sold", "built"]] = None
    expected = bd.predict(folder / "classes.zarr", rows)
    assert expected["novelty"][5] == 1
    forms = [
        [rows[n : n + 1] for n in range(len(rows))],
        rows.to_dict("records"),
        [rows.iloc[:, ::-1]],
    ]
    with without_feature_sets():
        for each in forms:
            found = np.concatenate([classifier.predict_proba(row) for row in each])
            np.testing.assert_array_equal(found, expected["probability"])
        assert classifier.predict(rows).tolist() == expected["predicted"].values.tolist()
    assert classifier.classes_.tolist() == ["down", "up"]
    assert set(classifier.feature_names_in_) == set(rows)


def test_a_regressor_has_the_numbers_and_intervals_of_predict(folder):
    regressor, expected = (
        load(folder / "numbers.zarr"),
        bd.predict(folder / "numbers.zarr", NEW, coverage=0.8),
    )
    for rows in (NEW, NEW.rename(columns=str.upper)):  # Only a feature set matches such names.
        np.testing.assert_array_equal(regressor.predict(rows), expected["predicted"])
        ends = regressor.predict_interval(rows, coverage=0.8).T
        np.testing.assert_array_equal(ends, [expected["low"], expected["high"]])
    assert regressor.score(NEW, NEW["y"]) == pytest.approx(expected["r2"].item())


@pytest.mark.parametrize(
    "change",
    [{"size": np.inf}, {"size": "big"}, {"price": "€5"}, {"sold": "2021-02-30"}, {"rooms": None}],
    ids=str,
)
def test_a_bad_row_gets_the_message_of_predict(classifier, change):
    row = NEW[:1].drop(columns=["y", *change]).assign(**{k: v for k, v in change.items() if v})
    with pytest.raises(bd.InputError) as expected:
        bd.predict(classifier.model_, row)
    with pytest.raises(bd.InputError) as found:
        classifier.predict(row)
    assert str(expected.value).startswith(str(found.value).rstrip("."))


def test_threads_share_it_and_it_outlives_its_store(folder, tmp_path):
    shutil.copytree(folder / "classes.zarr", path := tmp_path / "2024-01-01T000000Z.zarr")
    loaded = pickle.loads(pickle.dumps(load(tmp_path)))
    shutil.rmtree(path)
    rows = NEW.drop(columns="y")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(loaded.predict_proba, rows.to_dict("records") * 20))
    expected = bd.predict(folder / "classes.zarr", rows)["probability"]
    np.testing.assert_array_equal(np.concatenate(found), np.tile(expected, (20, 1)))
    bd.save(loaded, path)
    np.testing.assert_array_equal(bd.predict(path, rows)["probability"], expected)
    pipeline = make_pipeline(FunctionTransformer(), loaded)
    np.testing.assert_array_equal(pipeline.predict_proba(rows), expected)
    with pytest.raises(bd.InputError, match="fitted already"):
        pipeline.fit(rows, NEW["y"])


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(4, measure="cosine", vote="linear", balanced=True),
        KNeighborsRegressor(3, vote="distance"),
        KNeighborsClassifierCV(measures="cosine", preprocessing="none"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
@pytest.mark.sweep
def test_a_saved_estimator_predicts_as_it_did(estimator, form, tmp_path):
    x = np.random.default_rng(0).normal(size=(90, 4))
    estimator.fit(form(x[:70]), 1 * (x[:70, 0] > 0.5))
    bd.save(estimator, tmp_path / "model.zarr")
    found = load(tmp_path / "model.zarr").predict(form(x[70:]))
    np.testing.assert_array_equal(found, estimator.predict(form(x[70:])))


def test_a_scale_many_classes_and_rows_that_the_measure_cannot_take(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(280, 3)), np.arange(280) % 70
    pd.DataFrame(x, columns=[*"abc"]).assign(y=y).to_csv(tmp_path / "a.csv", index=False)
    rows = bd.read_features(tmp_path / "a.csv", label="y", scale=3, exact_labels=True)
    model = bd.tune(rows, **ONE | {"measures": "cosine", "transforms": "none"})
    model.attrs["parameters"]["measures"] = []  # as if tune had picked it
    for new in (x[:5], np.r_[x[:4], [[0, 0, 0]]]):
        expected, found = bd.predict(model, new), load(model).predict_proba(new)
        listed = np.take_along_axis(found, expected["top_class"].values, axis=1)
        np.testing.assert_array_equal(listed, expected["top_probability"])
        np.testing.assert_allclose(found.sum(axis=1), 1)


@pytest.mark.parametrize("roles", [["same"], ["time"], ["same", "time"]], ids=str)
def test_single_rows_see_only_their_value_and_earlier_times(roles):
    rows = table(312, 0)[["rooms", "size", "town", "sold", "y"]].fillna({"town": "Oz"})
    titles = {role: {"same": "town", "time": "sold"}[role] for role in roles}
    model = bd.tune(bd.as_features(rows[:300], target="y", infer=True, **titles), **ONE)
    rows.loc[300, ["town", "sold"]] = "Elsewhere", pd.Timestamp("2001-01-01")
    for new in [rows[300:], rows[300:].drop(columns="sold")][: 1 + ("time" in roles)]:
        expected, loaded = bd.predict(model, new), load(model)
        with without_feature_sets():
            found = np.concatenate([loaded.predict_interval(row) for row in new.to_dict("records")])
        np.testing.assert_array_equal(found.T, [expected["low"], expected["high"]])
        np.testing.assert_array_equal(
            loaded.predict(new.rename(columns=str.upper)), expected["predicted"]
        )


def test_what_is_no_model_is_refused(tmp_path):
    bd.save(bd.nearest_neighbors(np.eye(3)), tmp_path / "knn.zarr")
    for path, message in (("knn.zarr", "Give a result of tune"), ("none", "not a bregdask store")):
        with pytest.raises(bd.InputError, match=message):
            load(tmp_path / path)


@pytest.mark.slow
def test_it_needs_no_prefect(folder):
    code = f"""
import sys
sys.modules["prefect"] = None
from bregdask.sklearn import load
row = {NEW.drop(columns=["sold", "town"]).iloc[1].to_dict()} | dict(sold="", town="")
print(load({str(folder / "numbers.zarr")!r}).predict(row).shape)
"""
    done = subprocess.run(
        [sys.executable, "-Pc", code], capture_output=True, text=True, check=False
    )
    assert done.stdout == "(1,)\n", done.stderr
