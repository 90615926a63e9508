"""Frames of Dask, Polars and Arrow, columns of lists, and tensors."""

import io
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import zarr
from trees import KINDS, X, frame

import bregdask as bd

FRAMES = {
    "pandas": lambda table: table,
    "dask": lambda table: dd.from_pandas(table, 2),
    "polars": pl.from_pandas,
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "arrow": pa.table,
}


@pytest.mark.sweep
@pytest.mark.parametrize("library", FRAMES)
def test_queries_are_matched_by_name(library):
    table = frame().drop(columns="kind")
    for reference in (table, FRAMES[library](table)):
        queries = FRAMES[library](table[["c", "a", "b"]])
        found = bd.nearest_neighbors(reference, "euclidean", queries=queries)
        assert found["neighbor"].values.ravel().tolist() == [0, 1, 2, 3]
        assert not found["score"].values.any()
    with pytest.raises(bd.InputError, match="lacks 'c' and adds 'd'"):
        bd.nearest_neighbors(table, queries=FRAMES[library](table.rename(columns={"c": "d"})))


@pytest.fixture(scope="module")
def model():
    reference = frame([np.add(row, step) for step in (0.1, 0.2, 0.3) for row in X], KINDS * 3)
    options = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}
    return bd.tune(bd.as_features(reference, "kind"), **options)


@pytest.mark.sweep
@pytest.mark.parametrize("library", FRAMES)
def test_predict_matches_names_and_finds_the_label(model, library):
    found = bd.predict(model, FRAMES[library](frame()[["kind", "c", "a", "b"]]))
    assert (found["predicted"].values.tolist(), found["accuracy"].item()) == (KINDS, 1)


@pytest.mark.parametrize("library", FRAMES)
def test_options_name_the_columns_of_any_frame(library):
    table = FRAMES[library](frame().assign(soil=list("ccsc"), note=list("wxyz")))
    features = bd.as_features(table, "kind", categorical="soil", keep="note")
    assert features["features"].values.tolist() == np.c_[X, [1, 1, 0, 1], [0, 0, 1, 0]].tolist()
    assert features["label"].values.tolist() == KINDS


def test_a_dask_frame_of_numbers_stays_lazy():
    assert bd.as_features(FRAMES["dask"](frame()), "kind")["features"].chunks == ((2, 2), (3,))


def test_polars_decimals_and_nulls_are_numbers():
    features = bd.as_features(pl.DataFrame({"a": [Decimal("1.5"), Decimal(2)], "b": [None, 3]}))
    np.testing.assert_array_equal(features["features"], [[1.5, np.nan], [2, 3]])


@pytest.mark.parametrize("library", FRAMES)
@pytest.mark.parametrize("cells", [X, list(np.array(X, "f4")), list(map(str, np.array(X)))])
def test_a_column_of_lists(caplog, library, cells):
    table = pd.DataFrame({"n": range(4), "v": cells, "kind": KINDS})
    features = bd.as_features(FRAMES[library](table), "kind")
    assert features["features"].values.tolist() == X
    assert features["label"].values.tolist() == KINDS
    assert "left out 'n'" in caplog.text


def test_a_column_of_lists_by_itself():
    column = pd.read_csv(io.StringIO(pd.Series(X, list("wxyz"), name="v").to_csv()), index_col=0)[
        "v"
    ]
    features = bd.as_features(column)
    assert features["features"].sel(sample="y").values.tolist() == X[2]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"v": [[1, 2], [3], [4, 5]]}, "Row 1, column 'v': the list has 1 values, not 2"),
        ({"v": [None, [3], [4]]}, "Row 0, column 'v': the list has 0 values, not 1"),
        ({"v": ["[1, 2]", "[3, x]"]}, "Row 1, column 'v': 'x' is not a number"),
        ({"v": X, "w": X}, "'v' and 'w' both hold lists"),
    ],
)
def test_lists_that_are_no_features(columns, expected):
    with pytest.raises(bd.InputError, match=expected):
        bd.as_features(pd.DataFrame(columns))


class Tensor:
    """Refuses to become an array where PyTorch does: with a gradient, on a GPU, or in bfloat16."""

    def __init__(self, values, dtype="torch.bfloat16", obstacles=frozenset({"gradient", "gpu"})):
        self.values, self.dtype, self.obstacles = values, dtype, obstacles

    def detach(self):
        return Tensor(self.values, self.dtype, self.obstacles - {"gradient"})

    def cpu(self):
        return Tensor(self.values, self.dtype, self.obstacles - {"gpu"})

    def float(self):
        return Tensor(self.values, "torch.float32", self.obstacles)

    def numpy(self):
        if self.obstacles or self.dtype == "torch.bfloat16":
            raise TypeError("not as it is")
        return np.array(self.values, self.dtype.removeprefix("torch."))


def test_tensors_that_numpy_cannot_take_as_they_are():
    for x in (Tensor(X), list(map(Tensor, X)), pd.DataFrame({"v": list(map(Tensor, X))})):
        features = bd.as_features(x, Tensor([1, 2, 1, 2], "torch.int64"))
        np.testing.assert_array_equal(features["features"], np.array(X, "f4"), strict=True)
        assert features["label"].values.tolist() == [1, 2, 1, 2]


def test_real_tensors():
    torch = pytest.importorskip("torch", reason="PyTorch is too large to be a test dependency")
    x = torch.tensor(X, requires_grad=True)
    for given in (x, x.bfloat16(), x.half(), list(x.bfloat16()), x.T.contiguous().T):
        features = bd.as_features(given, torch.tensor([1, 2, 1, 2]))
        assert features["features"].values.tolist() == X
        assert features["label"].values.tolist() == [1, 2, 1, 2]
    assert np.shares_memory(bd.as_features(x)["features"].values, x.detach().numpy())
    with pytest.raises(bd.InputError, match="to_dense"):
        bd.as_features(x.to_sparse())


def test_predict_takes_the_column_of_lists_that_the_training_set_named(model):
    named = model.assign_attrs(reading=model.attrs["reading"] | {"features": "v"})
    table = pd.DataFrame({"w": X[::-1], "v": X, "kind": KINDS})
    assert bd.predict(named, table)["accuracy"].item() == 1


@pytest.mark.parametrize("stored", [False, True])
def test_results_line_up_with_a_frame_whose_index_repeats(tmp_path, stored):
    training = pd.DataFrame({"a": [1.5, 0, 2, 11, 10, 12], "kind": list("aaabbb")})
    model = bd.tune(bd.as_features(training, "kind"), measures="euclidean", transforms="none", k=1)
    new = pd.DataFrame({"a": [0.0, 12, 2, 10]}, index=[1, 0, 1, 0])
    predicted = bd.predict(model, new, out=tmp_path / "p" if stored else None)["predicted"]
    assert new.assign(kind=predicted.to_pandas())["kind"].tolist() == list("abab")
    found = bd.nearest_neighbors(training[["a"]], "euclidean", queries=bd.as_features(new))
    assert new.assign(row=found["neighbor"][:, 0].to_pandas())["row"].tolist() == [1, 5, 2, 4]
    with pytest.raises(bd.InputError, match="reset_index"):
        bd.neighbors(found, [0])


def test_so_do_models_evaluations_duplicates_and_the_ids_of_neighbours(tmp_path):
    index = [2, 1, 0] * 2
    table = pd.DataFrame({"a": [1.5, 0, 1.5, 11, 10, 12], "kind": list("aaabbb")}, index=index)
    rows, fixed = bd.as_features(table, "kind"), {"measures": "euclidean", "transforms": "none"}
    model, copies = bd.tune(rows, k=1, out=tmp_path / "m", **fixed), bd.duplicates(rows)
    for result in (model, bd.evaluate(rows, "euclidean"), copies):
        assert table.assign(found=result["label"].to_pandas())["found"].tolist() == list("aaabbb")
        assert bd.export(result, tmp_path / f"{result.kind}.csv") == 6
    assert bd.predict(model, [[0.1]])["gallery_id"].values.tolist() == index
    assert bd.as_features(rows, groups=copies)["group"].values.tolist() == [0, 1, 0, 3, 4, 5]


def test_a_zarr_array_that_lacks_a_chunk_is_refused(tmp_path):
    array = zarr.create_array(tmp_path / "x", data=np.array(X), chunks=(2, 3))
    assert bd.as_features(array)["features"].values.tolist() == X
    (tmp_path / "x/c/1/0").unlink()
    with pytest.raises(bd.InputError, match=r"1 of 2 chunks are not stored.*array\[:\]"):
        bd.as_features(array)
