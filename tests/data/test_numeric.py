"""`--numeric` marks the columns that are features whatever they look like."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bregdask as bd

TABLE = "kind,id,girth,soil\n" + "".join(
    f"{'ash' if n < 4 else 'oak'},{n},{n * 7 % 5}.5,{'clay' if n % 2 else 'sand'}\n"
    for n in range(8)
)
HOW = {"label": "kind", "categorical": "soil"}


@pytest.mark.parametrize("spec", ["id", "ID", 2])
def test_a_column_is_named_by_its_header_or_position(write, spec, caplog):
    assert bd.read_features(write(TABLE), numeric=spec, **HOW).attrs["numeric"] == ["id"]
    assert "looks like" not in caplog.text


def test_the_mark_survives_stores(write, result, tmp_path):
    assert "numeric" not in bd.read_features(write(TABLE), **HOW).attrs
    assert result("ingest", write(TABLE), numeric=["id"], **HOW).attrs["numeric"] == ["id"]
    assert bd.read_features(tmp_path / "R.zarr", classes="oak").attrs["numeric"] == ["id"]
    bd.save(bd.read_features(tmp_path / "R.zarr", numeric="girth"), tmp_path / "both.zarr")
    assert bd.read_features(tmp_path / "both.zarr").attrs["numeric"] == ["id", "girth"]


def test_columns_without_names_are_marked_as_their_features_are_named(write):
    path = write("".join(TABLE.splitlines(True)[1:]))
    assert bd.read_features(path, label=1, drop=4, numeric=2).attrs["numeric"] == [2]
    encoded = bd.read_features(path, label=1, categorical=4, numeric=2)
    assert encoded.attrs["numeric"] == encoded["feature"].values[:1].tolist() == ["2"]


def test_in_memory(write):
    frame = pd.read_csv(write(TABLE))
    assert bd.as_features(frame, "kind", categorical="soil", numeric="id").attrs["numeric"] == [
        "id"
    ]
    assert bd.as_features(np.eye(3), numeric=["last", 1]).attrs["numeric"] == [1, 3]
    assert bd.as_features(pd.DataFrame(np.eye(3)), numeric=0).attrs["numeric"] == [1]
    with pytest.raises(bd.InputError, match="no feature 4 for numeric="):
        bd.as_features(np.eye(3), numeric=4)


def test_a_column_that_is_no_feature_is_refused(write, refusal):
    assert "Did you mean 'girth'" in refusal(write(TABLE), numeric="grith", **HOW)
    assert "both numeric= and categorical=" in refusal(write(TABLE), numeric="soil", **HOW)


def test_queries_need_no_mark(write):
    training = bd.read_features(write(TABLE), numeric="id", **HOW)
    model = bd.tune(training, measures="euclidean", transforms="none", votes="uniform", k=1)
    assert bd.predict(model, bd.read_features(write(TABLE), **HOW))["accuracy"].item() == 1


LEAKING = "girth,Target,kind\n1.5,0,oak\n2.5,0,oak\n0.5,1,ash\n0.25,1,ash\n"


@pytest.mark.parametrize(
    ("options", "remedy"), [({"drop": "kind"}, "label"), ({"label": "kind"}, "drop")]
)
def test_a_column_named_like_a_label_is_a_feature_only_if_marked(write, refusal, options, remedy):
    message = refusal(path := write(LEAKING), **options)
    assert f"Add {remedy}='Target', or if it is a feature, numeric='Target'" in message
    assert bd.read_features(path, numeric="target", **options).sizes["feature"] == 2


def test_so_it_is_beside_the_label_of_a_frame_but_not_in_new_rows(write, cli, tmp_path):
    frame = pd.read_csv(path := write(LEAKING))
    for given in (frame, dd.from_pandas(frame, 2)):
        with pytest.raises(bd.InputError, match=r"'Target' is named like a label.*numeric="):
            bd.as_features(given, "kind")
    fixed = {"measures": "euclidean", "transforms": "none", "k": 1, "out": tmp_path / "m"}
    model = bd.tune(bd.as_features(frame, "kind", numeric="Target"), **fixed)
    assert bd.predict(model, frame)["accuracy"] == 1
    cli("predict", tmp_path / "m", path, "--out", tmp_path / "p.csv", "--no-prefect", code=0)


@pytest.mark.parametrize("role", ["labels", "ids", "groups", "keep", "categorical"])
def test_a_column_with_a_role_may_be_named_like_a_label(role):
    frame = pd.DataFrame({"girth": [1.5, 2.5], "class": [0, 1], "kind": [3, 4]})
    assert bd.as_features(frame, **{"labels": "kind", role: "class"}).sizes["sample"] == 2


def test_labels_that_are_left_in_their_frame_are_no_feature():
    frame = pd.DataFrame({"girth": [1.5, 2.5, 0.5], "oak": [1, 1, 0]})
    with pytest.raises(bd.InputError, match="'oak' holds the labels"):
        bd.as_features(frame, frame["oak"])
    assert bd.as_features(frame, frame["oak"], numeric="oak").sizes["feature"] == 2
    assert bd.as_features(frame, pd.Series([0, 1, 0], name="oak")).sizes["feature"] == 2


@pytest.mark.parametrize("rows", ["1.5,0\n2.5,1\n", "{0 1.5}\n{0 2.5, 1 1}\n"])
def test_the_last_nominal_attribute_of_arff_is_a_feature_only_if_marked(write, refusal, rows):
    path = write(f"@relation r\n@attribute a real\n@attribute b {{0,1}}\n@data\n{rows}", "x.arff")
    assert "Add label='last', or if it is a feature, numeric='last'" in refusal(path)
    assert bd.read_features(path, numeric="last").sizes["feature"] == 2
