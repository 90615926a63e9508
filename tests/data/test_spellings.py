"""Labels and categories that are spelt in several ways are one, within a set and between sets."""

import numpy as np
import pandas as pd
import pytest

import bregdask as bd

FIXED = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}
A = [1.3, 0.2, 2.1, 11.4, 10.1, 12.6]


def table(labels):
    return "a,kind\n" + "".join(f'{at * 7 % 5}.5,"{label}"\n' for at, label in enumerate(labels))


@pytest.mark.parametrize(
    "spellings",
    [
        ["red oak", "Red Oak", " RED  OAK ", "redoak", "red oak.", "\uff52ed oak", "red\xa0oak"],
        ["+1", "1", "1.0", "1,0", "TRUE", "1.000000000000000000e+00"],
        ["0.5", ".5", "0,50", "5.0E-1"],
    ],
)
def test_the_commonest_spelling_is_kept(write, shrink, caplog, spellings):
    shrink(chunk_rows=2, text_block=20)
    labels = [*spellings[::-1], *[spellings[0]] * 3, "ash"]
    expected = [spellings[0]] * (len(spellings) + 3) + ["ash"]
    assert bd.read_features(write(table(labels)), label="kind")["label"].values.tolist() == expected
    assert "exact_labels=True" in caplog.text
    assert bd.as_features(np.eye(len(labels)), labels)["label"].values.tolist() == expected
    encoded = bd.read_features(write(table(labels)), categorical="kind")
    marked = encoded["features"].sel(feature=f"kind={spellings[0]}").values.tolist()
    assert (encoded.sizes["feature"], marked) == (3, [1] * (len(labels) - 1) + [0])


def test_other_differences_stay(write):
    labels = [
        "007",
        "7",
        "1 2",
        "12",
        "1,000",
        "1",
        "x²",
        "x2",
        f"{2**53}",
        f"{2**53 + 1}",
    ]
    assert bd.read_features(write(table(labels)), label="kind")["label"].values.tolist() == labels


def test_a_tie_does_not_go_by_the_order_of_the_rows():
    for labels in (["oak", "Oak"], ["Oak", "oak"]):
        assert bd.as_features(np.eye(2), labels)["label"].values.tolist() == ["Oak", "Oak"]


def test_classes_are_chosen_in_any_spelling(write):
    found = bd.read_features(
        write(table(["oak", "Oak", "ash", "oak"])), label="kind", classes="OAK"
    )
    assert found["label"].values.tolist() == ["oak"] * 3


@pytest.mark.parametrize("form", ["parquet", "xlsx", "svm", "frame"])
def test_a_model_knows_its_classes_in_every_format(tmp_path, write, form):
    frame = pd.DataFrame({"a": A, "paid": [False] * 3 + [True] * 3})
    frame.to_csv(tmp_path / "t.csv", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    write("".join(f"+{int(paid)} 1:{a}\n" for a, paid in frame.values), "t.svm")
    if form == "frame":
        new = bd.as_features(frame.astype(float), "paid")
    else:
        new = bd.read_features(tmp_path / f"t.{form}", label=None if form == "svm" else "paid")
    for training in (
        bd.read_features(tmp_path / "t.csv", label="paid"),
        bd.as_features(frame, "paid"),
    ):
        found = bd.predict(bd.tune(training, **FIXED), new)
        assert found["accuracy"].item() == 1
        assert found["label"].values.tolist() == found["predicted"].values.tolist()


def test_a_test_set_takes_the_spellings_of_the_reference_set(write, result):
    train = write("a,soil,kind\n0,clay,oak\n0,sand,ash\n1,clay,oak\n1,sand,ash\n", "train.csv")
    test = write("a,soil,kind\n0,SAND,Ash\n1,Clay ,OAK\n", "test.csv")
    how = {"label": "kind", "categorical": "soil", "measure": "euclidean"}
    found = result("evaluate", train, test=test, **how)
    assert found["label"].values.tolist() == ["ash", "oak"]
    assert found["accuracy"].values.item() == 1
    assert found["score"].values.max() == 0


def test_exact_labels_hold_for_a_model_and_its_queries(write, result, tmp_path):
    path = write("a,gene,kind\n0,aa,b\n0,Aa,B\n1,aa,b\n1,Aa,B\n")
    how = {"label": "kind", "categorical": "gene"}
    model = bd.tune(bd.read_features(path, exact_labels=True, **how), out=tmp_path / "m", **FIXED)
    for found in (result("predict", tmp_path / "m", path), bd.predict(model, pd.read_csv(path))):
        assert found["predicted"].values.tolist() == found["label"].values.tolist() == list("bBbB")
    with pytest.raises(bd.InputError, match="exact_labels=True"):
        bd.predict(model, bd.read_features(path, **how))


def test_a_store_cannot_take_back_a_merge(write, refusal, out):
    bd.read_features(write(table(["oak", "Oak", "oak"])), label="kind", out=out)
    assert "'Oak' was read as 'oak'" in refusal(out, exact_labels=True)


@pytest.mark.parametrize(("exact", "nearest"), [(False, [2, 2, 1, 1]), (True, [1, 0, 3, 2])])
def test_groups_that_differ_only_in_spelling_are_kept_apart_as_one(write, exact, nearest):
    path = write("a,who\n0.5,Ann\n1.5,ann\n7.5,1\n8.5,1.0\n")
    features = bd.read_features(path, group="who", exact_labels=exact)
    assert bd.nearest_neighbors(features, "euclidean")["neighbor"][:, 0].values.tolist() == nearest
