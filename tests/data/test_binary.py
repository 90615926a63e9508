"""Parquet, NumPy and Zarr sources, and the files of labels that go with them."""

import os
import pickle
import re
from decimal import Decimal

import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

import bregdask as bd

X = np.random.default_rng(0).normal(size=(7, 3))
Y = ["007", "NA", "007", "NA", "b", "b", "b"]


@pytest.fixture(autouse=True)
def small_batches(shrink):
    shrink(batch_bytes=8 * 3 * 3)


def parquet(path, columns):
    pq.write_table(pa.table(columns), path, row_group_size=4)


SAVERS = {
    "npy": lambda path, x: np.save(path, x),
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "swapped.npy": lambda path, x: np.save(path, x.astype(x.dtype.newbyteorder())),
    "npz": lambda path, x: np.savez_compressed(path, np.asfortranarray(x)),
    "zarr": lambda path, x: zarr.create_array(path, data=x, chunks=(5, 2)),
    "v2.zarr": lambda path, x: zarr.create_array(path, data=x, zarr_format=2),
    "parquet": lambda path, x: parquet(path, dict(zip("abc", x.T, strict=True))),
    "list.parquet": lambda path, x: parquet(path, {"v": list(x)}),
    "fixed.parquet": lambda path, x: parquet(
        path, {"v": pa.FixedSizeListArray.from_arrays(x.ravel(), 3)}
    ),
}


@pytest.mark.sweep
@pytest.mark.parametrize(
    "x", [X.astype("f2"), X, (X * 2**60).astype("i8") + 1], ids=["f2", "f8", "i8"]
)
@pytest.mark.parametrize("suffix", SAVERS)
def test_values_arrive_bit_for_bit(tmp_path, suffix, x):
    SAVERS[suffix](tmp_path / f"x.{suffix}", x)
    values = bd.read_features(tmp_path / f"x.{suffix}")["features"].values
    assert (values.dtype, values.tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("suffix", ["npy", "fortran.npy", "npz", "parquet"])
def test_a_file_cut_short(tmp_path, refusal, suffix):
    path = tmp_path / f"x.{suffix}"
    SAVERS[suffix](path, X)
    path.write_bytes(path.read_bytes()[:-30])
    assert "is damaged or cut short" in refusal(path)


def test_a_column_of_an_array_can_be_the_label(tmp_path):
    np.save(tmp_path / "x.npy", np.c_[[1, 2, 1, 2, 1, 2, 2.5], X])
    features = bd.read_features(tmp_path / "x.npy", label=1, drop="last")
    assert features["label"].values.tolist() == ["1", "2", "1", "2", "1", "2", "2.5"]
    np.testing.assert_array_equal(features["features"], X[:, :2])


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.ones((2, 3, 4)), "reshape"),
        (np.ones(3), "reshape"),
        (np.ones((0, 3)), "has no rows"),
        (np.ones((2, 3), complex), "real numbers"),
        (np.ones((1, 100_001), bool), "the limit is 100,000"),
        (np.array([[1, 2], [3, np.inf]]), "row 1 (from 0), column 2 (from 1): inf"),
    ],
)
def test_arrays_that_are_no_features(tmp_path, refusal, array, expected):
    np.save(tmp_path / "x.npy", array)
    assert expected in refusal(tmp_path / "x.npy")


@pytest.mark.parametrize("save", [np.savez, zarr.save_group])
def test_named_arrays_are_picked_like_columns(tmp_path, refusal, caplog, save):
    path = tmp_path / "set.npz"
    save(path, x=X, other=X + 1, y=np.array(Y, "T" if save is zarr.save_group else str), w=X[:, 0])
    assert "'other' (7, 3), 'w' (7,), 'x' (7, 3)" in refusal(path, label="y")
    features = bd.read_features(path, label="Y", drop="other")
    np.testing.assert_array_equal(features["features"], X)
    assert features["label"].values.tolist() == Y
    assert "left out 'w'" in caplog.text


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_is_unpickled(tmp_path, refusal):
    objects = np.full((7, 1), MakesFolder(tmp_path / "ran"))
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "o.npy", objects)
    np.savez(tmp_path / "o.npz", x=X, y=objects[:, 0])
    zarr.create_array(
        tmp_path / "o.zarr", shape=(7, 1), dtype="f8", zarr_format=2, compressors=numcodecs.Pickle()
    )
    (tmp_path / "o.zarr" / "0.0").write_bytes(pickle.dumps(objects))
    for name in ("o.npy", "o.zarr"):
        assert "pickled" in refusal(tmp_path / name)
        assert "pickled" in refusal(tmp_path / "x.npy", labels=tmp_path / name)
    assert "pickled" in refusal(tmp_path / "o.npz", label="y")
    assert not (tmp_path / "ran").exists()


def test_a_zarr_chunk_that_is_not_there_stops_the_run(tmp_path, refusal, command, result, out):
    SAVERS["zarr"](path := tmp_path / "x.zarr", X)
    (path / "c/1/0").unlink()
    assert "1 of 4 chunks are not stored" in refusal(path)
    assert "--absent-chunks fill" in command("ingest", path, out=out, status=2)
    values = result("ingest", path, absent_chunks="fill")["features"].values
    assert values.tolist() == zarr.open_array(path)[:].tolist() != X.tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_a_chunk_of_labels_that_is_not_there(tmp_path, refusal, version):
    np.save(tmp_path / "x.npy", X)
    labels = np.array([0, 0, 0, 0, 1, 2, 1])
    zarr.create_array(path := tmp_path / "y.zarr", data=labels, chunks=(4,), zarr_format=version)
    assert "1 of 2 chunks are not stored" in refusal(tmp_path / "x.npy", labels=path)
    found = bd.read_features(tmp_path / "x.npy", labels=path, absent_chunks="fill")
    assert found["label"].values.tolist() == list("0000121")


@pytest.mark.slow
def test_an_array_is_sized_without_reading_a_chunk(tmp_path, command, out):
    for name, rows in (("small", 1000), ("huge", 10**8)):
        zarr.create_array(tmp_path / name, shape=(rows, 128), chunks=(1000, 128), dtype="f4")
    options = {"measure": "euclidean", "drop": "last", "out": out}
    refused = command("pairwise", tmp_path / "huge", status=2, **options)
    assert "The result would take" in refused
    assert "chunks are not stored" not in refused
    plan = command("knn", tmp_path / "small", dry_run=True, absent_chunks="fill", **options)
    assert re.search(r"Input +1,000 rows × 127 features", plan)


def test_parquet_from_pandas(tmp_path):
    frame = pd.DataFrame(
        {"a": X[:, 0].astype("f4"), "b": X[:, 1] > 0, "y": pd.Categorical(Y)},
        index=[3, 1, 4, 15, 9, 2, 6],
    )
    frame.to_parquet(tmp_path / "x.parquet")
    features = bd.read_features(tmp_path / "x.parquet", label="y")
    np.testing.assert_array_equal(features["features"], frame[["a", "b"]].astype("f4"), strict=True)
    assert features["label"].values.tolist() == Y
    assert bd.read_features(tmp_path / "x.parquet", label="last")["label"].values.tolist() == Y


def test_wide_parquet_is_read_in_bands(tmp_path, shrink):
    shrink(parquet_band=3, parquet_large_group=0)
    frame = pd.DataFrame({"a": X[:, 0], "y": pd.Categorical(Y), "b": X[:, 1], "c": X[:, 2]})
    frame.to_parquet(tmp_path / "x.parquet", row_group_size=4)
    features = bd.read_features(tmp_path / "x.parquet", label="y")
    np.testing.assert_array_equal(features["features"], X)
    assert features["label"].values.tolist() == Y


def test_parquet_decimals_are_correctly_rounded(tmp_path):
    decimals = [Decimal(n).scaleb(-17) for n in range(10**17, 10**18, 3 * 10**16 + 7)]
    parquet(tmp_path / "x.parquet", {"a": decimals})
    values = bd.read_features(tmp_path / "x.parquet")["features"].values
    assert values.ravel().tolist() == list(map(float, decimals))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([1, None, 2**60 + 1], "column 'v': the value is null"),
        ([[1], None, [2**60 + 1]], "column 'v': the list has 0 values, not 1"),
        ([[1], [2, 3], [2**60 + 1]], "column 'v': the list has 2 values, not 1"),
        ([[1], [None], [2**60 + 1]], "column 1 (from 1): the value is null"),
    ],
)
def test_parquet_gaps(tmp_path, refusal, column, expected):
    parquet(tmp_path / "x.parquet", {"v": column})
    assert f"row 1 (from 0), {expected}" in refusal(tmp_path / "x.parquet")
    values = bd.read_features(tmp_path / "x.parquet", invalid="skip")["features"].values
    assert values.tolist() == [[1], [2**60 + 1]]


def test_other_columns_beside_a_list_are_no_features(tmp_path, refusal, caplog):
    parquet(tmp_path / "x.parquet", {"n": range(7), "v": list(X), "w": list(X + 1), "y": Y})
    assert "list columns 'v' and 'w'" in refusal(tmp_path / "x.parquet", label="y")
    features = bd.read_features(tmp_path / "x.parquet", label="y", drop="w")
    np.testing.assert_array_equal(features["features"], X)
    assert "left out 'n'" in caplog.text
    assert "column 'y': 'b' is not a number" in refusal(
        tmp_path / "x.parquet", drop="v,w", missing="median"
    )


LABEL_FILES = {
    "y.txt": lambda path: path.write_text(" \r\n".join(Y) + "\n\n"),
    "headed.txt": lambda path: path.write_text("\n\n".join(["kind", *Y]), "utf-16"),
    "y.csv": lambda path: pd.Series(Y).to_csv(path),
    "y.npy": lambda path: np.save(path, np.array(Y)[:, None]),
    "y.parquet": lambda path: parquet(path, {"y": Y}),
    "y.zarr": lambda path: zarr.create_array(path, data=np.array(Y, "T")),
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", LABEL_FILES)
def test_labels_and_groups_from_a_file(tmp_path, name):
    np.save(tmp_path / "a.npy", X[:4])
    np.save(tmp_path / "b.npy", X[4:])
    LABEL_FILES[name](file := tmp_path / name)
    features = bd.read_features(tmp_path / "[ab].npy", labels=file, groups=file)
    assert features["label"].values.tolist() == features["group"].values.tolist() == Y


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (Y[:6], "has 6 labels for 7 rows"),
        (["b", *Y], "has 8 labels for 7 rows"),
        (["a", "", *Y[2:]], "row 1 (from 0): the label is missing"),
        ([f"{n},{label}" for n, label in enumerate(Y)], "just one label for each row"),
    ],
)
def test_labels_that_do_not_fit(tmp_path, write, refusal, lines, expected):
    np.save(tmp_path / "x.npy", X)
    assert expected in refusal(tmp_path / "x.npy", labels=write("\n".join(lines), "y.csv"))
