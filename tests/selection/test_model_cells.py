"""A large model keeps its rows in cells, and a few new rows read only those near them."""

import numpy as np
import oracle
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from shapes import SHAPES

import bregdask as bd
from bregdask._metrics.measure import Measure
from bregdask._model import cells
from bregdask._store import store

pytestmark = pytest.mark.slow  # many whole jobs, or large inputs

ONE = {"measures": "euclidean", "transforms": "none", "votes": "linear", "k": 5}
CELLS = ["split_origin", "split_cut", "cell_size", "member_position", "member_features"]
ROWS = 70_000
X = np.random.default_rng(0).random((ROWS + 3000, 2)).astype(np.float32)
X, NEW = X[:ROWS], X[ROWS:]


def without_cells(model):
    return model.drop_dims(["member", "split", "cell"])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    labels = np.array(["low", "high"])[(X.sum(axis=1) > 1).astype(int)]
    features = bd.as_features(X, labels, ids=[f"r{n}" for n in range(ROWS)])
    bd.tune(features, **ONE, out=(out := tmp_path_factory.mktemp("cells") / "model"))
    return out


@pytest.fixture
def small(monkeypatch):
    """Any gallery gets cells, of fewer rows than a search needs, and is sorted in many blocks."""
    settings = {"_FEWEST_ROWS": 0, "_CELL_ROWS": 8, "_SAMPLE_A_CELL": 4, "_WIDEST_REACH": 2}
    for name, value in (settings | {"MEMBER_ROWS": 32, "_BLOCK_VALUES": 1}).items():
        monkeypatch.setattr(cells, name, value)


@pytest.fixture
def chunks(monkeypatch):
    """The variable of each chunk that is read from a store."""
    read, real = [], store.CheckedStore.get

    async def get(self, key, *arguments, **keywords):
        read.extend(key.split("/")[:1] if "/c/" in key else [])
        return await real(self, key, *arguments, **keywords)

    monkeypatch.setattr(store.CheckedStore, "get", get)
    return read


@pytest.mark.parametrize("shape", SHAPES)
def test_neighbours_are_the_oracles(shape, small):
    x = shape(np.random.default_rng(1), 1203, 2)
    model = bd.tune(bd.as_features(x[3:], np.arange(1200) % 3), **ONE | {"k": 20})
    np.testing.assert_array_equal(model["features"], x[3:])
    np.testing.assert_array_equal(model["member_features"], x[3:][model["member_position"]])
    for new in (x[:1], x[:3]):
        answer = oracle.rank(oracle.squared_distances(new, x[3:]), 20)
        np.testing.assert_array_equal(bd.predict(model, new)["neighbor"], answer.neighbor)


@pytest.mark.parametrize(
    ("measure", "transform"),
    [("cosine", "rank"), ("manhattan", "none"), ("mahalanobis", "within-class")],
)
def test_cells_lie_among_the_mapped_rows_that_were_kept(measure, transform, small, monkeypatch):
    x = np.random.default_rng(2).lognormal(size=(1500, 3))
    x[:2], x[7] = [[1, 0.6, 0.7], [0.5, 1.2, 0.9]], np.nan
    grid = ONE | {"measures": measure, "transforms": transform}
    model = bd.tune(bd.as_features(x[2:], np.arange(1498) % 3), **grid, invalid="skip")
    expected = bd.predict(without_cells(model), x[:2])
    monkeypatch.delattr("bregdask._model.model.find_neighbours")
    xr.testing.assert_identical(bd.predict(model, x[:2]), expected)


@pytest.mark.parametrize("count", [1, 20, 500, 3000])
def test_predictions_are_the_engines_however_the_model_is_given(path, count):
    model = bd.open_result(path).compute()
    expected = bd.predict(without_cells(model), NEW[:count])
    for given in (path, bd.open_result(path), model):
        xr.testing.assert_identical(bd.predict(given, NEW[:count]).compute(), expected)


@pytest.mark.parametrize("how", ["job", "save"])
def test_one_row_reads_a_few_chunks(path, how, chunks, tmp_path):
    if how == "save":
        bd.save(bd.open_result(path).compute(), path := tmp_path / "saved")
    chunks.clear()
    found = bd.predict(path, NEW[:1])
    assert not {"features", "sample", "mean_distance"} & set(chunks)
    assert 0 < chunks.count("member_features") <= 4  # of 18
    assert 0 < chunks.count("sorted_distance") <= 7
    nearest = oracle.squared_distances(NEW[:1], X).argmin()
    assert found["gallery_id"][found["neighbor"][0, 0]] == f"r{nearest}"


def test_a_job_does_not_hash_the_gallery_of_a_stored_model(path, chunks, tmp_path):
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


def test_one_row_maps_little_of_a_model_in_memory_and_shares_its_labels(path, monkeypatch):
    model, counts, real = bd.open_result(path).compute(), [], Measure.vectors
    monkeypatch.setattr(Measure, "vectors", lambda self, x: counts.append(len(x)) or real(self, x))
    found = bd.predict(model, NEW[:1])
    assert sum(counts) < ROWS / 20
    assert np.shares_memory(found["gallery_label"].values, model["label"].values)


def test_a_model_from_which_rows_were_dropped_is_searched_whole(path):
    found = bd.predict(bd.open_result(path).isel(sample=slice(500)), NEW[:2])
    answer = oracle.rank(oracle.squared_distances(NEW[:2], X[:500]), 5)
    np.testing.assert_array_equal(found["neighbor"], answer.neighbor)


@pytest.mark.parametrize(("width", "measure"), [(40, "euclidean"), (2, "dot")])
def test_there_are_no_cells_where_they_would_not_pay(width, measure, monkeypatch):
    monkeypatch.setattr(cells, "_FEWEST_ROWS", 0)
    x = np.random.default_rng(0).normal(size=(5000, width))
    model = bd.tune(
        bd.as_features(x, x[:, 0] > 0), **ONE | {"measures": measure, "votes": "uniform"}
    )
    assert "member" not in model.dims


def test_a_cluster_makes_the_same_cells(path):
    model = bd.open_result(path).compute()
    features = bd.as_features(X, model["label"].values)
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **options):
        again = bd.tune(features, **ONE, block_rows=9000)
    xr.testing.assert_equal(again[CELLS], model[CELLS])
