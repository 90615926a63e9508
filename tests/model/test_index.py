"""A large model has an index, with which a few new rows read only the cells near them."""

import re
import shutil

import hooks
import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
import zarr
from command_line import cli
from distributed import Client
from shapes import SHAPES

import bregdask as bd

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

ONE = {"measures": "euclidean", "transforms": "none", "votes": "linear", "k": 5}
CELLS = ["index_origins", "index_cuts", "index_size", "index_position", "index_features"]
ROWS = 70_000
X = np.random.default_rng(0).random((ROWS + 3000, 2)).astype(np.float32)
X, NEW = X[:ROWS], X[ROWS:]


def without_cells(model):
    return model.drop_dims(["index_row", "index_plane", "index_cell"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    labels = np.array(["low", "high"])[(X.sum(axis=1) > 1).astype(int)]
    features = bd.as_features(X, labels, ids=[f"r{n}" for n in range(ROWS)])
    bd.tune(features, **ONE, out=(out := tmp_path_factory.mktemp("cells") / "model"))
    return out


@pytest.fixture
def small():
    with hooks.index_for_any_model():
        yield


@pytest.fixture
def chunks():
    with hooks.chunks_read() as read:
        yield read


@pytest.mark.parametrize("shape", SHAPES)
def test_neighbours_are_the_oracles(shape, small):
    x = shape(np.random.default_rng(1), 1203, 2)
    model = bd.tune(bd.as_features(x[3:], np.arange(1200) % 3), **ONE | {"k": 20})
    np.testing.assert_array_equal(model["features"], x[3:])
    np.testing.assert_array_equal(model["index_features"], x[3:][model["index_position"]])
    for new in (x[:1], x[:3]):
        answer = oracle.rank(oracle.squared_distances(new, x[3:]), 20)
        np.testing.assert_array_equal(
            bd.predict(model, new, strategy="stored-cells")["neighbor"], answer.neighbor
        )


@pytest.mark.parametrize(
    ("measure", "transform"),
    [("cosine", "rank"), ("manhattan", "none"), ("mahalanobis", "within-class")],
)
def test_cells_lie_among_the_mapped_rows_that_were_kept(measure, transform, small):
    x = np.random.default_rng(2).lognormal(size=(1500, 3))
    x[:2], x[7] = [[1, 0.6, 0.7], [0.5, 1.2, 0.9]], np.nan
    grid = ONE | {"measures": measure, "transforms": transform}
    model = bd.tune(bd.as_features(x[2:], np.arange(1498) % 3), **grid, invalid="skip")
    expected = bd.predict(without_cells(model), x[:2])
    xr.testing.assert_identical(bd.predict(model, x[:2], strategy="stored-cells"), expected)


@pytest.mark.parametrize("count", [1, 20, 500, 3000])
def test_predictions_are_the_engines_however_the_model_is_given(path, count):
    model = bd.open_result(path).compute()
    expected = bd.predict(without_cells(model), NEW[:count])
    for given in (path, bd.open_result(path), model):
        xr.testing.assert_identical(bd.predict(given, NEW[:count]).compute(), expected)


@pytest.mark.parametrize("how", ["job", "save"])
def test_one_row_reads_a_few_chunks(path, how, chunks, tmp_path):
    if how == "save":  # It builds the index again.
        bd.save(without_cells(bd.open_result(path).compute()), path := tmp_path / "saved")
    chunks.clear()
    found = bd.predict(path, NEW[:1])
    assert not {"features", "sample", "mean_distance"} & set(chunks)
    assert 0 < chunks.count("index_features") <= 4  # of 18
    assert 0 < chunks.count("index_distance") <= 7
    nearest = oracle.squared_distances(NEW[:1], X).argmin()
    assert found["gallery_id"][found["neighbor"][0, 0]] == f"r{nearest}"


def test_drift_reads_only_the_indexs_sample_and_does_without_it(path, chunks, tmp_path):
    chunks.clear()
    found = bd.predict(path, NEW[:12] + 3 * X.std(), strategy="stored-cells")
    assert found["drift"]
    assert ("features" in chunks, chunks.count("index_sample")) == (False, 1)
    shutil.rmtree(shutil.copytree(path, tmp_path / "model") / "index_sample" / "c")
    xr.testing.assert_equal(bd.predict(tmp_path / "model", NEW[:12] + 3 * X.std()), found)


def test_a_job_does_not_hash_the_rows_of_a_stored_model(path, chunks, tmp_path):
    stored = bd.predict(path, NEW[:2], out=tmp_path / "p")
    bd.predict(path, NEW[:2], out=tmp_path / "p.csv")
    assert "features" not in chunks
    xr.testing.assert_equal(stored.compute(), bd.predict(path, NEW[:2]).compute())
    nearest = oracle.squared_distances(NEW[:2], X).argmin(axis=1)
    assert pd.read_csv(tmp_path / "p.csv")["nearest"].tolist() == [f"r{n}" for n in nearest]


def test_another_stored_model_is_another_job(tmp_path):
    for name, x in (("a", X[:100]), ("b", X[:100] * 2)):
        bd.tune(bd.as_features(x, np.arange(100) % 2), **ONE, out=tmp_path / name)
    bd.predict(tmp_path / "a", NEW, out=tmp_path / "p")
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.predict(tmp_path / "b", NEW, out=tmp_path / "p")


def test_one_row_maps_little_of_a_model_in_memory_and_shares_its_labels(path):
    model = bd.open_result(path).compute()
    with hooks.calls("mapping") as mapped:
        found = bd.predict(model, NEW[:1])
    assert 0 < sum(len(x) for (_, x), _ in mapped) < ROWS / 20
    assert np.shares_memory(found["gallery_label"].values, model["label"].values)


@pytest.mark.parametrize("name", ["index_cuts", "index_features", "index_distance"])
def test_a_model_does_without_an_index_that_is_lost(path, name, tmp_path):
    shutil.rmtree(shutil.copytree(path, tmp_path / "model") / name / "c")
    xr.testing.assert_equal(bd.predict(tmp_path / "model", NEW[:2]), bd.predict(path, NEW[:2]))


def test_a_dry_run_names_the_index_for_few_rows_and_not_for_many(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for count in (2, 3000):
        np.save("new.npy", NEW[:count])
        line = f"predict {path} new.npy --out {count}.zarr --no-prefect"
        planned = re.search(r"Strategy +([\w-]+)", cli(f"{line} --dry-run").out)[1]
        cli(line)
        assert bd.open_result(f"{count}.zarr").strategies == {"euclidean": [planned]}
        assert (planned == "stored-cells") == (count == 2)


def test_a_model_from_which_rows_were_dropped_is_searched_whole(path):
    found = bd.predict(bd.open_result(path).isel(sample=slice(500)), NEW[:2])
    answer = oracle.rank(oracle.squared_distances(NEW[:2], X[:500]), 5)
    np.testing.assert_array_equal(found["neighbor"], answer.neighbor)


@pytest.mark.parametrize(("width", "measure"), [(40, "euclidean"), (2, "dot")])
def test_there_are_no_cells_where_they_would_not_pay(width, measure):
    x = np.random.default_rng(0).normal(size=(5000, width))
    with hooks.index_for_few_rows():
        model = bd.tune(
            bd.as_features(x, x[:, 0] > 0), **ONE | {"measures": measure, "votes": "uniform"}
        )
    assert "index_row" not in model.dims


def test_a_cluster_makes_the_same_cells(path):
    model = bd.open_result(path).compute()
    features = bd.as_features(X, model["label"].values)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **options):
        again = bd.tune(features, **ONE, block_rows=9000)
    xr.testing.assert_equal(again[CELLS], model[CELLS])


def in_its_store(path, name, values):
    zarr.open_array(path / name, mode="r+")[:] = values
    return path


def after_opening(path, name, values):
    opened = bd.open_result(path)
    in_its_store(path, name, values)
    return opened


def in_memory(path, name, values):
    model = bd.open_result(path).compute()
    model[name].values[:] = values
    return model


def lazily(path, name, values):
    model = bd.open_result(path)
    model[name][:] = values
    return model


def and_saved(path, name, values):
    bd.save(in_memory(path, name, values), path, overwrite=True)
    return path


@pytest.mark.parametrize("edited", [in_its_store, after_opening, in_memory, lazily, and_saved])
def test_a_row_that_is_moved_is_found_in_its_new_place(path, edited, tmp_path):
    x = X.copy()
    x[12_345] = NEW[0]
    model = edited(shutil.copytree(path, tmp_path / "model"), "features", x)
    answer = oracle.rank(oracle.squared_distances(NEW[:1], x), 5)
    np.testing.assert_array_equal(bd.predict(model, NEW[:1])["neighbor"], answer.neighbor)


def test_novelty_follows_edited_distances(path, tmp_path):
    model = in_its_store(shutil.copytree(path, tmp_path / "model"), "mean_distance", 0)
    assert bd.predict(model, NEW[:1])["novelty"] == 1


def test_an_edited_transform_is_not_searched_in_the_old_cells(small):
    grid = ONE | {"transforms": "standard"}
    model = bd.tune(bd.as_features(X[:1200], np.arange(1200) % 3), **grid)
    model["transform_scale"] = model["transform_scale"] * [1, -3]
    scale = X[:1200].std(axis=0) * [1, -3]
    answer = oracle.rank(oracle.squared_distances(NEW[:1] / scale, X[:1200] / scale), 5)
    for strategy in ("auto", "stored-cells"):
        found = bd.predict(model, NEW[:1], strategy=strategy)
        np.testing.assert_array_equal(found["neighbor"], answer.neighbor)


def test_an_opened_model_that_nobody_edited_is_not_read_whole(path, chunks):
    bd.predict(bd.open_result(path), NEW[:1])
    assert "index_features" in chunks
    assert not {"features", "mean_distance"} & set(chunks)


def test_predictions_do_not_take_the_labels_of_a_later_model(path, tmp_path):
    found = bd.predict(model := shutil.copytree(path, tmp_path / "model"), NEW[:1])
    in_its_store(model, "label", "other")
    with pytest.raises(bd.TransientError, match="changed"):
        found["gallery_label"].load()
