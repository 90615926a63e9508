"""Adding, replacing and removing a model's rows."""

import json
from pathlib import Path

import hooks
import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd

ONE = {"measures": "euclidean", "transforms": "none", "votes": "distance", "k": 3}


def table(rows, start=0, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 3))
    y = np.where(x[:, 0] + random.normal(size=rows) / 2 > 0, "yes", "no")
    ids = [f"r{n}" for n in range(start, start + rows)]
    return pd.DataFrame(x, columns=[*"abc"]).assign(y=y, key=ids)


def only_what_changed():
    """Small models go the way of large ones."""
    names = "_selection.update.renewal._FEW_ROWS", "_selection.update.renewal._MOST_PENDING"
    return hooks.patched(dict(zip(names, (0, np.inf), strict=True)))


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def model():
    return bd.tune(table(200), label="y", id="key", **ONE)


@pytest.mark.parametrize("seed", range(12))
def test_after_any_updates_the_neighbours_are_those_of_brute_force(seed):
    transform = ["none", "standard", "rank", "within-class"][seed % 4]
    measure, grouped = ["euclidean", "manhattan"][seed // 4 % 2], seed % 3 == 0
    random = np.random.default_rng(seed)

    def drawn(ids):
        x = random.normal(size=(len(ids), 3))
        x = x.round() if transform == "none" and seed else x  # ties and copies
        rows = pd.DataFrame(x, ids, [*"abc"]).assign(y=random.integers(2, size=len(ids)))
        return rows.assign(site=random.integers(9, size=len(ids))) if grouped else rows

    rows = first = drawn(np.arange(70))
    how = ONE | {"transforms": transform, "measures": measure, "copies": "count"}
    model = bd.tune(rows, label="y", group="site" if grouped else None, **how)
    for number in (1, 2, 3):
        added, replaced, removed = random.permutation(random.integers([0, 0, 1], [2, 9, 9]))
        chosen = random.choice(rows.index, replaced + removed, replace=False)
        new = drawn(np.r_[chosen[:replaced], 100 * number + np.arange(added)]).rename_axis("key")
        with only_what_changed():
            blocks = {"block_rows": int(random.integers(30, 90))}
            model = bd.update(model, new if len(new) else None, remove=chosen[replaced:], **blocks)
        rows = pd.concat([rows.drop(chosen), new])
        assert sorted(model["sample"].values) == sorted(rows.index)

    rows, queries = rows.loc[model["sample"].values], drawn(np.arange(10))[[*"abc"]]
    np.testing.assert_array_equal(model["label"], rows["y"])
    fitted_on = first[[*"abc"]].to_numpy(), first["y"].to_numpy()
    x = naive.transformed(transform, *fitted_on, rows[[*"abc"]].to_numpy())
    if transform == "rank":  # Values that are gone have left it, and the first rows rank as before.
        fitted_on, before = (model["transform_values"].values.T, fitted_on[1]), x
        x = naive.transformed(transform, *fitted_on, rows[[*"abc"]].to_numpy())
        np.testing.assert_array_equal(*(each[rows["a"].isin(first["a"])] for each in (x, before)))
    metric = measure.replace("manhattan", "cityblock")
    distances, groups = cdist(x, x, metric), np.asarray(rows["site"] if grouped else rows.index)
    distances[groups[:, None] == groups] = np.inf
    expected = distances.round(9).argsort(axis=1, kind="stable")[:, :5]
    np.testing.assert_array_equal(model["neighbor"], expected)
    np.testing.assert_allclose(model["score"], np.sort(distances)[:, :5], atol=1e-9)

    distances = cdist(naive.transformed(transform, *fitted_on, queries.to_numpy()), x, metric)
    expected = distances.round(9).argsort(axis=1, kind="stable")[:, :3]
    np.testing.assert_array_equal(bd.predict(model, queries)["neighbor"], expected)


@pytest.mark.parametrize(
    "score", ["accuracy", "balanced-accuracy", "log-loss", "r2", "mae"], ids=str
)
def test_with_nothing_fitted_it_is_the_model_that_tune_makes_of_the_same_rows(score):
    rows, how = table(260), ONE | {"id": "key", "score": score, "label": "y"}
    rows.loc[240:, "y"] = "maybe"
    rows.loc[250:, [*"abc"]] = rows.loc[:9, [*"abc"]].to_numpy()  # copies
    if score in ("r2", "mae"):
        rows["y"], how = (
            rows["a"] * 2 + np.sin(99 * rows["b"]),
            how | {"label": None, "target": "y"},
        )
    found = bd.update(bd.tune(rows[:200], **how), rows[200:], remove=["r20", "r21"])
    expected = bd.tune(rows.drop([20, 21]), **how)
    exact = {"sample", "predicted", "neighbor", "copy_group", "known_class", "class_size"}
    for name in exact & set(expected.variables):
        np.testing.assert_array_equal(found[name], expected[name], name)
    close = {"estimate", "baseline", "mean_distance", "label_quality", "confidence", "low", "high"}
    for name in {*close, "conformal_score"} & set(expected.variables):
        np.testing.assert_allclose(found[name], expected[name], 1e-3, 1e-4, err_msg=name)


def test_a_large_model_searches_only_what_changed_until_a_tenth_has():
    rows = table(5700)
    model = bd.tune(rows[:5000], label="y", id="key", **ONE)
    once = bd.update(model, rows[5000:5300], remove="r1")
    assert once["searched_rows"] == 300 + (model["neighbor"] == 1).sum()
    assert bd.update(once, rows[5300:])["searched_rows"] == 5699


def test_rows_that_a_transform_has_seen_keep_the_evidence_from_their_folds():
    """The labels are noise, which a fit to so many features learns by heart."""
    x, y = np.random.default_rng(0).normal(size=(150, 120)), np.arange(150) % 2
    model = bd.tune(x[:120], label=y[:120], **ONE | {"transforms": "within-class", "k": 9})
    found = bd.update(model, bd.as_features(x[120:], y[120:]), remove=0)
    lost = (model["neighbor"] == 0).any("rank").values[1:]
    assert lost.any()
    np.testing.assert_array_equal(found["held_out"], np.r_[~lost, [True] * 30])
    np.testing.assert_array_equal(found["evidence"][:119][~lost], model["evidence"][1:][~lost])
    flattered = (y[model["neighbor"]].mean(axis=1).round() == y[:120]).mean()
    assert abs(found["estimate"] - 0.5) < 0.1 < flattered - 0.6
    assert abs(found["confidence"].mean() - 0.5) < 0.1


def test_it_tells_how_the_model_did_before_it_saw_the_rows(model, cli):
    bd.save(model, "model.zarr")
    (new := table(40, 200, seed=1)).to_csv("new.csv", index=False)
    distances = cdist(new[[*"abc"]], model["features"])
    nearest, labels = distances.argsort()[:, :3], model["label"].values
    votes = ((labels[nearest] == "yes") - 0.5) / np.take_along_axis(distances, nearest, 1)
    accuracy = ((votes.sum(axis=1) > 0) == (new["y"] == "yes")).mean()
    done = cli("update model.zarr new.csv --remove r3 --remove r4 --out new.zarr --no-prefect")
    printed = " ".join((done.out + done.err).split())
    assert "added 40 rows and removed 2 rows" in printed
    assert f"had an accuracy of {accuracy:.2%}" in printed
    assert "not yet due" in printed
    again = cli("update model.zarr new.csv --remove r4 --remove r3 --out new.zarr --no-prefect")
    assert "up to date" in again.err
    assert cli("update model.zarr --remove r5 --out new.zarr --no-prefect").code == 2
    assert cli("update new.zarr --remove r5 --out newer.zarr --no-prefect").code == 0
    assert "40 queries" in cli("update model.zarr new.csv --out plan.zarr --dry-run").out
    assert bd.report("newer.zarr", "report.html")


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (table(60, 200, seed=1), "over a quarter"),
        (table(5, 200, seed=1).assign(y="maybe"), "classes that it was not tuned for"),
        (table(40, 200, seed=1).replace({"y": {"yes": "no", "no": "yes"}}), "clearly worse"),
    ],
)
def test_it_says_why_tuning_is_due(model, rows, reason):
    found = bd.update(model, rows)
    assert found["tuning_due"]
    assert [reason in each for each in found.attrs["tuning_due_since"]] == [True]


def test_a_label_is_corrected_by_its_id_and_a_row_given_again_is_no_change(model):
    rows = table(200)
    rows.loc[7, "y"] = "maybe"
    found = bd.update(model, rows)
    assert (found["replaced_rows"], found["added_rows"], found.sizes["sample"]) == (1, 0, 200)
    assert "new_rows" not in found
    assert bd.predict(found, rows[7:8])["predicted"] == "maybe"
    assert bd.update(found, remove="r7")["known_class"].values.tolist() == ["no", "yes"]


def test_row_numbers_replace_only_the_same_rows_and_are_never_given_twice():
    rows, new = table(100).drop(columns="key"), table(5, seed=1).drop(columns="key")
    model = bd.update(bd.tune(rows, label="y", **ONE), remove=99)
    assert bd.update(model, new)["sample"].values.tolist() == [*range(99), *range(100, 105)]
    corrected = bd.update(model, rows.loc[[5]].assign(y="maybe"))
    assert (corrected.sizes["sample"], corrected["label"].sel(sample=5)) == (99, "maybe")
    named = bd.as_features(new, "y", ids=[0, 1, 2, 3, 500])
    assert bd.update(model, named)["replaced_rows"] == 4
    with pytest.raises(bd.InputError, match=r"in the model already, .* row 3 differs"):
        bd.update(model, rows[:9].assign(a=lambda frame: frame["a"].mask(frame.index == 3, 0)))


def test_a_file_updates_a_model_of_whole_numbers_with_its_scale():
    rows = table(60).assign(y=np.arange(60) % 2, key=np.arange(60))
    rows[:50].to_csv("old.csv", index=False)
    model = bd.tune(bd.read_features("old.csv", label="y", id="key", scale=10), **ONE)
    found = bd.update(model, rows[49:].assign(y=[*[1.0] * 10, 2.0]))
    np.testing.assert_allclose(found["features"], 10 * rows[[*"abc"]])
    assert found.sizes["known_class"] == 3
    rows[49:].assign(y=2).to_csv("new.csv", index=False)
    model = bd.tune(rows[:50], label="y", id="key", **ONE)
    found = bd.update(model, bd.read_features("new.csv", label="y", id="key"))
    assert found["sample"].values.tolist() == [*range(60)]
    assert found["known_class"].values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("out", [None, "new.zarr"])
def test_sparse_rows_stay_sparse(form, out):
    x, y = np.random.default_rng(0).normal(size=(60, 9)).clip(0), np.arange(60) % 2
    model = bd.tune(scipy.sparse.csr_array(x[:50]), label=y[:50], copies="count", **ONE)
    found = bd.update(model, bd.as_features(form(x[50:]), y[50:]), remove=0, out=out)
    np.testing.assert_array_equal(found["features"].data.tocsr().toarray(), x[1:])
    np.testing.assert_array_equal(found["neighbor"], cdist(x[1:], x[1:]).argsort()[:, 1:6])


@pytest.mark.parametrize(
    ("truth", "transform"), [("label", "rank"), ("target", "rank"), ("target", "relevance")]
)
def test_a_removed_row_is_nowhere_in_the_store(truth, transform):
    rows = table(600).assign(town=["Ayr", "Ely"] * 300, note="none")
    rows = rows.assign(site=rows.index % 7).astype({"site": str})
    rows["y"] = rows["y"] if truth == "label" else rows["a"]
    own = {"b": 0.123456789, "c": 0, "y": "secret class" if truth == "label" else 0.987654321}
    own |= {name: f"secret {name}" for name in ("key", "town", "note", "site")}
    rows.loc[5, list(own)] = list(own.values())
    rows.loc[6, [*"abc"]] = rows.loc[5, [*"abc"]] + 1e-3
    how = ONE | {truth: "y", "transforms": transform, "k": 1}
    model = bd.tune(rows, id="key", keep="note", group="site", **how)
    bd.save(model, "old.zarr")

    def traces(path):
        store, found = xr.open_zarr(path), set()
        for name, variable in store.variables.items():
            values = variable.values
            numbers = values.dtype.kind == "f" and np.isin(values, [0.123456789, 0.987654321]).any()
            found |= {name} if numbers or "secret" in str(values.tolist()) else set()
        return found | ({"attributes"} if "secret" in json.dumps(store.attrs) else set())

    assert traces("old.zarr") >= {"features", "sample", "kept", "group", "feature_level", truth}
    with only_what_changed():
        found = bd.update("old.zarr", remove="secret key", out="new.zarr")
    assert traces("new.zarr") == set()
    assert found["kept"].shape == (599, 1)


def test_the_index_is_built_again_without_the_removed_row():
    x = np.random.default_rng(0).random((1200, 2))
    with hooks.patched({"_neighbors.stored._FEWEST_ROWS": 0, "_neighbors.stored._WIDEST_REACH": 1}):
        model = bd.tune(x[:1100], label=x[:1100, 0] > 0.5, **ONE)
        found = bd.update(
            model, bd.as_features(x[1100:], x[1100:, 0] > 0.5), remove=0, out="m.zarr"
        )
    np.testing.assert_array_equal(np.sort(found["index_features"], 0), np.sort(x[1:], 0))
    nearest = bd.predict("m.zarr", x[:3], strategy="stored-cells")["neighbor"]
    np.testing.assert_array_equal(nearest, cdist(x[:3], x[1:]).argsort()[:, :3])


def test_an_interrupted_update_leaves_the_old_model_whole_and_resumes(model):
    bd.save(model, "old.zarr")

    def files():
        return {path: path.read_bytes() for path in Path("old.zarr").rglob("*") if path.is_file()}

    before, rows = files(), table(20, 200, seed=1)
    (saves := hooks.Saves()).stop_after = 2
    with saves, pytest.raises(KeyboardInterrupt):
        bd.update("old.zarr", rows, remove="r0", out="new.zarr")
    with pytest.raises(bd.InputError, match="unfinished"):
        bd.predict("new.zarr", rows)
    with pytest.raises(bd.InputError, match="is an input"):
        bd.update("old.zarr", rows, out="old.zarr", overwrite=True)
    resumed = bd.update("old.zarr", rows, remove="r0", out="new.zarr")
    np.testing.assert_array_equal(
        resumed["confidence"], bd.update(model, rows, remove="r0")["confidence"]
    )
    assert files() == before


@pytest.mark.parametrize(
    ("rows", "remove", "message"),
    [
        (None, None, "nothing to update. Give rows, or remove="),
        (None, ["r1", "r900"], "no row with the id 'r900'"),
        (None, [f"r{n}" for n in range(197)], "leave 3 rows"),
        (None, table(200).query("y == 'no'")["key"], "Every row is of the class 'yes'"),
        (table(2), "r1", "'r1' is among the new rows, and also given to remove="),
        (table(2).drop(columns="key"), None, "Add the column 'key'"),
        (table(2).drop(columns="y"), None, "no label, .* Add the column 'y'"),
        (table(2).drop(columns="a"), None, "lacks 'a'"),
        (table(2).assign(y=["no", None]), None, r"row 1 \(id 'r1'\): the label is missing"),
        (table(2).assign(a=[0, np.inf]), None, r"row 1 \(id 'r1'\), column 'a': the value inf"),
    ],
)
def test_bad_input_is_refused(model, rows, remove, message):
    with pytest.raises(bd.InputError, match=message):
        bd.update(model, rows, remove=remove)


def test_bad_rows_may_be_skipped_and_are_recorded(model):
    rows = table(3, 200).assign(y=["no", None, "no"], a=[0, 0, np.nan])
    found = bd.update(model, rows, invalid="skip")
    assert (found["added_rows"], found["skipped_row"].values.tolist()) == (1, [1, 2])
