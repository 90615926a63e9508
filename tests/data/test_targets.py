"""A column of numbers to predict."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

TABLE = pd.DataFrame({"a": [1.5, 0, 5, 2], "b": [2, 3.25, 7, 1], "price": [0.1, -2e9, 1 / 3, 7]})
X, Y = TABLE[["a", "b"]].to_numpy(), TABLE["price"].to_numpy()
LINES = [(a, b, repr(y)) for a, b, y in TABLE.to_numpy().tolist()]
ARFF = "@relation r\n@attribute a real\n@attribute b real\n@attribute price real\n@data\n"
TS = "@problemName p\n@targetLabel true\n@data\n"


def lines(top, row):
    return lambda path: Path(path).write_text(top + "".join(row.format(*each) for each in LINES))


@pytest.mark.parametrize(
    ("name", "save", "column"),
    [
        ("t.csv", lambda path: TABLE.to_csv(path, index=False), "price"),
        ("de.csv", lambda path: TABLE.to_csv(path, index=False, sep=";", decimal=","), "price"),
        ("t.parquet", TABLE.to_parquet, "price"),
        ("t.xlsx", lambda path: TABLE.to_excel(path, index=False), "price"),
        ("t.npy", lambda path: np.save(path, TABLE), "last"),
        ("t.npz", lambda path: np.savez(path, x=X, y=Y), "y"),
        ("t.arff", lines(ARFF, "{},{},{}\n"), "price"),
        ("sparse.arff", lines(ARFF, "{{0 {}, 1 {}, 2 {}}}\n"), "price"),
        ("t.ts", lines(TS, "{},{}:{}\n"), "target"),
        ("t.svm", lines("", "{2} 1:{0} 2:{1}\n"), "first"),
    ],
)
def test_every_format_with_labels_gives_targets(tmp_path, name, save, column):
    save(tmp_path / name)
    found = bd.read_features(tmp_path / name, target=column)
    assert found["target"].dtype == np.float64
    assert found["target"].values.tolist() == Y.tolist()
    assert found.sizes["feature"] == 2
    assert "label" not in found


def test_a_store_keeps_its_targets_and_its_labels_may_become_them(tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    bd.read_features(path, target="price", out=tmp_path / "numbers.zarr")
    bd.read_features(path, label="price", out=tmp_path / "classes.zarr")
    for found in (
        bd.read_features(tmp_path / "numbers.zarr", drop="a"),
        bd.read_features(tmp_path / "classes.zarr", target="price"),
    ):
        assert found["target"].values.tolist() == Y.tolist()
        assert "label" not in {*found, *found.attrs["reading"]}


@pytest.mark.parametrize(("cell", "fault"), [("", "is missing"), ("dear", "'dear' is not a")])
def test_a_row_without_a_number_is_refused_or_skipped(tmp_path, cell, fault):
    (path := tmp_path / "t.csv").write_text(f"a,price\n3,10\n1,{cell}\n2,30\n")
    with pytest.raises(bd.InputError, match=f"line 3.*'price': the target {fault}"):
        bd.read_features(path, target="price")
    assert bd.read_features(path, target="price", invalid="skip")["target"].values.tolist() == [
        10,
        30,
    ]
    with pytest.raises(bd.InputError, match=f"[Rr]ow 1.*{fault}"):
        bd.as_features(pd.read_csv(path), target="price")


def test_a_set_has_labels_or_targets(tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(bd.InputError, match="Keep one of them"):
        bd.read_features(path, target="price", label="a")
    with pytest.raises(bd.InputError, match="Keep one of them"):
        bd.as_features(TABLE, "a", target="price")
    assert "label" not in bd.as_features(bd.as_features(X, list("abab")), target=Y)


def test_targets_in_memory_are_float64():
    for found in (bd.as_features(TABLE, target="price"), bd.as_features(X, target=list(Y))):
        assert found["target"].values.tolist() == Y.tolist()
        assert found["features"].values.tolist() == X.tolist()
    assert bd.as_features(X, target=[1, 2, 3, 4])["target"].dtype == np.float64


def test_tune_skips_the_gaps_in_a_frames_target_and_names_label_for_words():
    one = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}
    gappy = TABLE.assign(price=[0.1, None, 3, 7])
    for x, target in ((gappy, "price"), (X, gappy["price"])):
        model = bd.tune(x, target=target, invalid="skip", **one)
        assert model["target"].to_series().to_dict() == {0: 0.1, 2: 3, 3: 7}
        assert model["skipped_row"].values.tolist() == [1]
    with pytest.raises(bd.InputError, match=r"'yes' is not a finite number.* classes to label="):
        bd.tune(TABLE.assign(price=["yes", "no"] * 2), target="price")
