"""Kept columns travel with their samples, and ids may come from a file."""

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

NOTES = ["007", "=1+1", "", 'a "b", c', "NA", "naïve"]
TABLE = pd.DataFrame(
    {
        "a": [1.0, 2.5, 1.5, 8.0, 9.5, 7.0],
        "my note": NOTES,
        "b": [2.0, 1.0, 1.5, 9.0, 7.0, 8.5],
        "year": [1999, 2003, 2001, 2020, 2004, 2003],
        "kind": list("xxxyyy"),
    }
)
OPTIONS = {"label": "kind", "keep": ["my note", "year"]}
KEPT = {"my note": NOTES, "year": list(map(str, TABLE["year"]))}


@pytest.fixture
def table(write):
    return write(TABLE.to_csv(index=False))


def kept(dataset, name="kept"):
    return dict(zip(dataset[f"{name}_column"].values, dataset[name].values.T.tolist(), strict=True))


@pytest.mark.parametrize("keep", [["my note", "year"], "My Note,year", [2, 4]])
def test_it_is_text_and_no_feature(table, keep):
    found = bd.read_features(table, label="kind", keep=keep)
    assert found["feature"].values.tolist() == ["a", "b"]
    assert kept(found) == KEPT


def test_from_parquet_named_arrays_frames_and_mappings(tmp_path):
    TABLE.to_parquet(tmp_path / "t.parquet")
    np.savez(tmp_path / "t.npz", x=TABLE[["a", "b"]], year=TABLE["year"], **{"my note": NOTES})
    for found in (
        bd.read_features(tmp_path / "t.parquet", **OPTIONS),
        bd.read_features(tmp_path / "t.npz", keep=OPTIONS["keep"]),
        bd.as_features(TABLE, "kind", keep=OPTIONS["keep"]),
        bd.as_features(TABLE[["a", "b"]].to_numpy(), keep={key: TABLE[key] for key in KEPT}),
    ):
        assert kept(found) == KEPT
        np.testing.assert_array_equal(found["features"], TABLE[["a", "b"]])


def test_through_a_feature_store(table, tmp_path):
    bd.read_features(table, out=(store := tmp_path / "F.zarr"), **OPTIONS)
    assert kept(bd.read_features(store, **OPTIONS)) == KEPT
    assert kept(bd.read_features(store, classes="y")) == {k: v[3:] for k, v in KEPT.items()}
    assert kept(bd.read_features(store, drop="year")) == {"my note": NOTES}
    joined = bd.read_features(store, table, label="kind", keep="MY NOTE,year")
    assert kept(joined) == {key: 2 * values for key, values in KEPT.items()}


@pytest.mark.slow
def test_each_side_of_a_result_has_its_own(table, write, tmp_path, result):
    found = result("knn", table, queries=write("b,a,year\n1,1,1066\n", "queries.csv"), **OPTIONS)
    assert kept(found) == {"year": ["1066"]}
    assert kept(found, "gallery_kept") == KEPT
    assert kept(result("normals", table, cost="l2", out=tmp_path / "N.zarr", **OPTIONS)) == KEPT


def test_a_neighbour_that_is_not_there_has_no_text(tmp_path):
    features = bd.as_features(TABLE[3:], "kind", groups=[1, 1, 2], keep=[*KEPT])
    bd.export(bd.nearest_neighbors(features, "euclidean", k=2), tmp_path / "R.parquet")
    years = pd.read_parquet(tmp_path / "R.parquet")["neighbor_year"]
    assert years.tolist() == ["2003", "2003", "2020", "2004"]


@pytest.mark.slow
def test_it_follows_rows_that_are_held_out_or_skipped(write, result):
    table = write(TABLE.assign(a=[0, 1, 2, 3, 4, 5], b=[0, 1, 1, 1, 1, 1]).to_csv(index=False))
    found = result("evaluate", table, measure="cosine", holdout=0.4, invalid="skip", **OPTIONS)
    assert found["skipped_row"].values.tolist() == [0]
    for ids, name in (("sample", "kept"), ("gallery_id", "gallery_kept")):
        assert kept(found, name)["my note"] == [NOTES[at] for at in found[ids].values]


@pytest.mark.slow
def test_a_model_keeps_its_own_and_those_of_new_rows(table, write, tmp_path, result, command, out):
    one, model = {"measure": "euclidean", "transform": "none", "vote": "uniform"}, tmp_path / "M"
    assert kept(result("tune", table, "-k", 1, out=model, **one, **OPTIONS)) == KEPT
    new = write("who,a,b,my note\nAda,8,8,hello\n", "new.csv")
    found = result("predict", model, new, keep="who")
    assert kept(found) == {"my note": ["hello"], "who": ["Ada"]}
    assert kept(found, "gallery_kept") == KEPT
    assert kept(bd.predict(model, TABLE)) == KEPT
    refused = command(
        "predict", model, new, keep=["who", "whom"], out=out, overwrite=True, status=2
    )
    assert "no column 'whom' for --keep" in refused


def test_changed_text_is_changed_data(tmp_path):
    bd.nearest_neighbors(bd.as_features(TABLE, "kind", keep=[*KEPT]), out=tmp_path / "R.zarr")
    changed = bd.as_features(TABLE.assign(year=1), "kind", keep=[*KEPT])
    with pytest.raises(bd.InputError, match="has since changed"):
        bd.nearest_neighbors(changed, out=tmp_path / "R.zarr")


def test_mistakes_are_named(table, refusal):
    assert "no column 'yaer' for keep=. Did you mean 'year'?" in refusal(table, keep="yaer")
    with pytest.raises(bd.InputError, match="one value for each of the 2 samples"):
        bd.as_features([[1], [2]], keep={"note": ["only one"]})


@pytest.mark.slow
def test_ids_from_a_file(write, tmp_path, refusal, result, command, out):
    np.save(x := tmp_path / "x.npy", np.eye(3) + 1)
    ids = write("007\nb\nc\n", "ids.txt")
    found = result("knn", x, ids=ids, queries=x)
    assert found["gallery_id"].values.tolist() == ["007", "b", "c"]
    assert found["sample"].values.tolist() == [0, 1, 2]
    write("007\nb\nd\n", "ids.txt")
    assert "has since changed" in command("knn", x, ids=ids, queries=x, out=out, status=2)
    assert "The id 'a' is at" in refusal(x, ids=write("a\nb\na\n", "ids.txt"))
    assert "has 2 ids for 3 rows" in refusal(x, ids=write("a\nb\n", "ids.txt"))
    assert "id= and ids= each give the ids" in refusal(x, id=1, ids=ids)
