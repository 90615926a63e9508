"""An input that was edited is another input, and no output takes an input's place."""

import shutil

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import bregdask as bd

ONE = {"measures": "euclidean", "transforms": "standard", "votes": "uniform", "k": 1}
X = np.random.default_rng(0).normal(size=(30, 2))
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(kind=["p", "q", "q"] * 10)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    FRAME.to_csv(folder / "t.csv", index=False)
    features = bd.read_features(folder / "t.csv", label="kind", out=folder / "f.zarr")
    bd.tune(features, **ONE, out=folder / "m.zarr")
    bd.predict(folder / "m.zarr", FRAME, out=folder / "p.zarr")
    return folder


@pytest.fixture(autouse=True)
def _in_a_copy(stores, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stores, tmp_path / "copy"))


def reverse(path):
    array = zarr.open_array(path, mode="r+")
    array[:] = array[:][::-1]


def test_a_model_that_was_only_moved_is_the_same_model():
    created = bd.open_result("p.zarr").created
    assert bd.predict("m.zarr", FRAME, out="p.zarr").created == created


@pytest.mark.parametrize("name", ["label", "features", "transform_scale", "feature"])
def test_predictions_of_a_model_that_was_edited_in_its_store(name):
    reverse(f"m.zarr/{name}")
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.predict("m.zarr", FRAME, out="p.zarr")


def test_predictions_of_a_model_that_was_edited_in_memory():
    model = bd.open_result("m.zarr").compute()
    bd.predict(model, FRAME, out="q.zarr")
    model["transform_scale"] *= [1, 9]
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.predict(model, FRAME, out="q.zarr")


def test_the_same_values_under_other_column_names_are_other_rows():
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.predict("m.zarr", FRAME.rename(columns={"a": "b", "b": "a"}), out="p.zarr")


def test_neighbours_in_a_feature_store_that_was_edited():
    bd.nearest_neighbors(bd.read_features("f.zarr"), out="r.zarr")
    reverse("f.zarr/features")
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.nearest_neighbors(bd.read_features("f.zarr"), out="r.zarr")


def test_a_previous_result_that_was_edited_is_not_built_on():
    bd.nearest_neighbors(X[:25], "euclidean", out="old.zarr")
    reverse("old.zarr/neighbor")
    found = bd.nearest_neighbors(X, "euclidean", previous="old.zarr")
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    assert found["neighbor"][:, 0].values.tolist() == distances.argsort()[:, 1].tolist()
    assert "it has been edited" in found.warnings[0]


@pytest.mark.parametrize(
    "opened",
    [
        bd.read_features,
        lambda path: bd.read_features(path, classes=["p"]),
        lambda path: bd.open_result(path).compute(),
        lambda path: bd.open_result(path)["features"][:9],
        xr.open_zarr,
        lambda path: 2 * da.from_zarr(f"{path}/features"),
    ],
)
def test_a_search_does_not_replace_its_features(opened):
    with pytest.raises(bd.InputError, match=r"f\.zarr(/features)? is an input"):
        bd.nearest_neighbors(X, queries=opened("f.zarr"), out="f.zarr", overwrite=True)
    np.testing.assert_allclose(bd.open_result("f.zarr")["features"], X)


@pytest.mark.parametrize(
    ("out", "said"), [("m.zarr", "is an input"), ("t.csv", "is an input"), ("m.zarr/p", "inside")]
)
def test_a_prediction_replaces_neither_its_model_nor_its_rows(out, said):
    rows = bd.read_features("t.csv", label="kind")
    with pytest.raises(bd.InputError, match=said):
        bd.predict(bd.open_result("m.zarr"), rows, out=out, overwrite=True)


def test_a_feature_set_is_not_exported_over_its_source():
    with pytest.raises(bd.InputError, match="is an input"):
        bd.export(bd.read_features("t.csv", drop="kind"), "t.csv", overwrite=True)
