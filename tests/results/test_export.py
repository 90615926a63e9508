"""Each kind of result as a table, beside answers that are worked out from the rows."""

import csv

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from results.handmade import exported_in_chunks
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import bregdask as bd

X = np.random.default_rng(0).normal(size=(30, 3))
X[20:25] = X[3:8]
IDS = np.array([f"{n:03}" for n in range(30)], object)
LABELS = np.array(["NA", "é", "-1"], object)[np.arange(30) % 3]
TEXT = np.array([f'row {n}, "quoted"\nand more' for n in range(30)], object)
FEATURES = bd.as_features(X, LABELS, ids=IDS, keep={"text": TEXT})
DISTANCES = cdist(X, X) + np.diag(np.full(30, np.inf))
NEAREST = DISTANCES.argsort(axis=1, kind="stable")
ONE = {"measures": "euclidean", "transforms": "none", "votes": "uniform", "k": 1}


@pytest.fixture(autouse=True)
def in_small_chunks():
    with exported_in_chunks(7):
        yield


@pytest.fixture
def exported(tmp_path):
    """The Parquet table of a stored result, once the CSV of the one in memory is seen to agree."""

    def run(result, **options):
        bd.save(result, tmp_path / "r.zarr")
        rows = bd.export(tmp_path / "r.zarr", tmp_path / "r.parquet", **options)
        bd.export(result, tmp_path / "r.csv", **options)
        table = pq.read_table(tmp_path / "r.parquet")
        with open(tmp_path / "r.csv", newline="", encoding="utf-8") as file:
            header, *lines = csv.reader(file)
        cells = [["" if v is None else str(v) for v in row.values()] for row in table.to_pylist()]
        assert (header, len(lines)) == (table.column_names, rows)
        if "plausible" in header:  # A spreadsheet would run a set such as -1|7.
            at = header.index("plausible")
            for row in cells:
                row[at] = "'" * row[at].startswith("-1|") + row[at]
        assert lines == cells
        return table.to_pydict()

    return run


def test_neighbours(exported):
    table = exported(bd.nearest_neighbors(FEATURES, "euclidean", 2))
    own, found = np.repeat(np.arange(30), 2), NEAREST[:, :2].ravel()
    np.testing.assert_allclose(table.pop("score"), DISTANCES[own, found])
    assert table == {
        "sample": [*IDS[own]],
        "text": [*TEXT[own]],
        "label": [*LABELS[own]],
        "rank": [1, 2] * 30,
        "neighbor": [*IDS[found]],
        "neighbor_text": [*TEXT[found]],
        "neighbor_label": [*LABELS[found]],
    }


def test_a_missing_neighbour_has_no_row(exported):
    found = bd.nearest_neighbors(bd.as_features(X[:3], groups=[0, 0, 1]), k=2)
    assert exported(found)["sample"] == [0, 1, 2, 2]


@pytest.mark.parametrize("threshold", [1.0, 0.0])
def test_pairs_of_two_sets(exported, threshold):
    other = FEATURES.isel(sample=slice(10, 20))
    table = exported(bd.close_pairs(X[:10], threshold, "euclidean", against=other))
    left, right = np.nonzero(DISTANCES[:10, 10:20] <= threshold)
    assert bool(len(left)) == bool(threshold)
    assert list(table) == ["sample", "other", "other_text", "other_label", "score"]
    assert (table["sample"], table["other_text"]) == ([*left], [*TEXT[10 + right]])


def test_a_matrix(exported, tmp_path):
    bd.pairwise(X[:4], FEATURES, "euclidean", out=tmp_path / "matrix.zarr")
    table = exported(bd.open_result(tmp_path / "matrix.zarr"))
    assert table["other"] == [*IDS] * 4
    np.testing.assert_allclose(table["score"], cdist(X[:4], X).ravel())


@pytest.mark.parametrize("ids", [IDS, np.arange(30) + 2**60], ids=["text", "large numbers"])
def test_duplicates(exported, ids):
    table = exported(bd.duplicates(bd.as_features(FEATURES, ids=ids)))
    assert table["duplicate_of"] == [None] * 20 + [*ids[3:8]] + [None] * 5
    assert table["duplicate_of_text"] == [None] * 20 + [*TEXT[3:8]] + [None] * 5
    assert table["duplicate_group"] == [*ids[:20], *ids[3:8], *ids[25:]]
    assert table["keep"] == [True] * 20 + [False] * 5 + [True] * 5


def test_an_evaluation_under_the_measure_that_is_asked_for(exported):
    table = exported(bd.evaluate(FEATURES, ["cosine", "euclidean"]), measure="euclidean")
    assert (table["text"], table["predicted"]) == ([*TEXT], [*LABELS[NEAREST[:, 0]]])
    assert (table["nearest"], table["measure"]) == ([*IDS[NEAREST[:, 0]]], ["euclidean"] * 30)


def test_a_model(exported):
    table = exported(model := bd.tune(FEATURES, **ONE))
    assert table["predicted"] == model["predicted"].values.tolist()
    assert table["nearest"] == [*IDS[NEAREST[:, 0]]]
    assert table["label_quality"] == model["label_quality"].values.tolist()


def test_predictions_are_the_table_that_predict_writes(exported, tmp_path):
    found = bd.predict(bd.tune(FEATURES, **ONE), FEATURES, out=tmp_path / "own.csv")
    table = exported(found)
    assert list(table) == [
        "sample",
        "text",
        "predicted",
        "confidence",
        "novelty",
        "nearest",
        "plausible",
        *(f"probability_{name}" for name in found["class"].values),
    ]
    assert (tmp_path / "own.csv").read_bytes() == (tmp_path / "r.csv").read_bytes()


def test_features_whose_names_are_taken(exported):
    frame = pd.DataFrame(X, columns=["sample", "label", "x"])
    table = exported(bd.as_features(frame, LABELS, keep={"group": TEXT}, groups=LABELS))
    own = ["sample", "kept_group", "label", "group"]
    assert list(table) == [*own, "feature_sample", "feature_label", "x"]
    assert table["feature_label"] == X[:, 1].tolist()


def test_sparse_features_have_a_row_for_each_value(exported):
    x = csr_array(([1.5, 2.0, 3.0], ([0, 0, 2], [4, 10**6, 0])), (3, 10**7))
    table = exported(bd.as_features(x, ids=["a", "b", "c"]))
    assert table == {"sample": list("aac"), "feature": ["5", "1000001", "1"], "value": [1.5, 2, 3]}


def test_normals_and_a_diagnosis(exported, tmp_path):
    normals = bd.normals(FEATURES, "l2", out=tmp_path / "n.zarr").values
    assert exported(bd.open_result(tmp_path / "n.zarr"))["normal_4"] == normals[:, 3].tolist()
    bd.export(bd.diagnose(FEATURES), tmp_path / "d.parquet")
    table = pd.read_parquet(tmp_path / "d.parquet")
    assert table[["class", "class_size"]].values.tolist() == [["-1", 10], ["NA", 10], ["é", 10]]


def test_only_csv_guards_formulas(tmp_path):
    text = ["=1+1", " @x", "-5", "a\rb", "plain"]
    features = bd.as_features(X[:5], keep={"=head": text})
    for ending in ("csv", "parquet"):
        bd.export(features, tmp_path / f"t.{ending}")
    assert pd.read_parquet(tmp_path / "t.parquet")["=head"].tolist() == text
    assert pd.read_csv(tmp_path / "t.csv")["'=head"].tolist() == ["'=1+1", "' @x", *text[2:]]


def test_the_command_replaces_nothing_unasked_and_show_points_to_it(cli, tmp_path):
    bd.save(bd.nearest_neighbors(FEATURES), store := tmp_path / "knn.zarr")
    (table := tmp_path / "data.csv").write_text("mine")
    assert "--overwrite" in cli("export", store, "--out", table, code=2).err
    assert ".csv or .parquet" in cli("export", store, "--out", tmp_path / "t.xlsx", code=2).err
    wrong = cli("export", store, "--out", table, "--overwrite", "--measure", "dot", code=2).err
    assert "no measure 'dot'" in wrong
    assert table.read_text() == "mine"
    assert "30" in cli("export", store, "--out", table, "--overwrite", code=0).out
    printed = cli("show", store, "--format", "csv", code=0)
    assert "bregdask export" in printed.err
    assert printed.out.startswith("variable,")


def test_queries_show_kept_text_beside_the_ids():
    result = bd.evaluate(FEATURES, "euclidean")
    found = bd.neighbors(result, "005")
    assert found[["text", "neighbor_text"]].values.tolist() == [[TEXT[5], TEXT[22]]]
    wrong = bd.errors(result)
    for ids, text in (("sample", "text"), ("nearest", "nearest_text")):
        assert wrong[text].tolist() == [*TEXT[wrong[ids].astype(int)]]
