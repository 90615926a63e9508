"""Sources as other programs hand them over."""

import gzip

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from trees import KINDS, X, frame, read, save_mat_hdf5

import bregdask as bd


def dense(features):
    return features["features"].data.tocsr().toarray().tolist()


def test_json_lines_whose_later_rows_widen_the_types(write, refusal, shrink):
    shrink(text_block=10)
    lines = '{"n": "w", "v": [1, 2]}\n\n{"v": [0.5, 3], "n": "2024-01-31", "k": true}\n'
    assert read(write(lines, "t.jsonl"), id="n") == (
        [[1, 2], [0.5, 3]],
        {"id": ["w", "2024-01-31"]},
    )
    assert "one type of value for each key" in refusal(write('{"a": 1}\n{"a": "x"}\n', "u.jsonl"))
    assert "cannot be read as JSON lines" in refusal(write('{"a": 1}\n{"a": \n', "v.jsonl"))


def test_a_parquet_folder_is_one_table(tmp_path, refusal):
    table = frame(kinds=["red oak", None, "red oak", "a/b"]).assign(year=[2023, 2023, 2024, 2024])
    table.to_parquet(folder := tmp_path / "set", partition_cols=["year", "kind"], index=False)
    table[:0][["a"]].to_parquet(folder / "year=2023" / "empty.parquet")
    (folder / "_temporary").mkdir()
    table.to_parquet(folder / "_temporary" / "part.parquet")
    (folder / "_SUCCESS").touch()
    found = bd.read_features(folder, keep="kind")
    rows = np.column_stack([found["features"].values.astype(object), found["kept"]]).tolist()
    assert sorted(rows) == sorted(table.fillna("")[["a", "b", "c", "year", "kind"]].values.tolist())
    (folder / "_delta_log").mkdir()
    assert "Delta" in refusal(folder)


def test_parts_are_read_in_the_order_of_their_numbers(tmp_path, refusal):
    for number in range(12):
        pd.DataFrame({"a": [number or 0.5]}).to_parquet(tmp_path / f"part.{number}.parquet")
    assert read(tmp_path).values == [[number or 0.5] for number in range(12)]
    pd.DataFrame({"b": [1]}).to_parquet(tmp_path / "other.parquet")
    assert "has the column 'a'" in refusal(tmp_path)


def test_a_named_range_index_is_a_column_if_it_is_wanted(tmp_path, shrink):
    shrink(batch_bytes=72)
    frame().set_axis(pd.RangeIndex(100, 108, 2, name="key")).to_parquet(
        path := tmp_path / "t.parquet"
    )
    assert read(path, label="last", id="key") == (
        X,
        {"id": ["100", "102", "104", "106"], "label": KINDS},
    )
    assert read(path, label="kind").values == X


def save_10x(folder, prefix="", barcodes="wxyz"):
    folder.mkdir(exist_ok=True)
    with gzip.open(folder / f"{prefix}matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(np.transpose(X)))
    (folder / f"{prefix}barcodes.tsv").write_text("\n".join(barcodes))
    (folder / f"{prefix}genes.tsv").write_text("G1\ta\nG2\tb\nG3\ta\n")
    return folder / f"{prefix}matrix.mtx.gz"


def test_a_10x_matrix_has_a_cell_in_each_column(tmp_path, refusal, command, out):
    for source in (save_10x(tmp_path / "run").parent, matrix := save_10x(tmp_path, "GSM1_")):
        found = bd.read_features(source)
        assert dense(found) == X
        assert found["sample"].values.tolist() == list("wxyz")
        assert found["feature"].values.tolist() == ["G1", "G2", "G3"]
    command("ingest", matrix, out=out)
    save_10x(tmp_path, "GSM1_", "abcd")
    assert "has since changed" in command("ingest", matrix, out=out, status=2)
    assert "3 genes and 2 barcodes" in refusal(save_10x(tmp_path, barcodes="wx"))


def test_barcodes_that_several_samples_share_get_their_files_number(tmp_path):
    one, two, three = (
        save_10x(tmp_path / n, "", b) for n, b in zip("abc", ["wxyz", "wxyq", "ijkl"], strict=True)
    )
    assert bd.read_features(one, two)["sample"].values[[0, 4]].tolist() == ["w-0", "w-1"]
    assert bd.read_features(one, three)["sample"].values[[0, 4]].tolist() == ["w", "i"]


def test_libsvm_rows_without_labels(write):
    found = bd.read_features(write(" 1:1.5 3:2\n2:3.25 3:4\n 1:5 2:6\n 1:0.5 3:7.75\n", "t.svm"))
    assert dense(found) == X
    assert "label" not in found


def test_sparse_matlab_matrices(tmp_path):
    x, y = scipy.sparse.csc_matrix(X), [[1], [0], [1], [2]]
    scipy.io.savemat(tmp_path / "5.mat", {"fea": x, "gnd": scipy.sparse.csc_matrix(y)})
    save_mat_hdf5(tmp_path / "7.mat", {"gnd": y})
    with h5py.File(tmp_path / "7.mat", "r+") as file:
        file["fea/jc"], file["fea/ir"], file["fea/data"] = x.indptr, x.indices.astype("u8"), x.data
        file["fea"].attrs["MATLAB_sparse"] = 4
    for path in tmp_path.iterdir():
        found = bd.read_features(path, label="gnd")
        assert dense(found) == X
        assert found["label"].values.tolist() == ["1", "0", "1", "2"]


@pytest.mark.parametrize("order", [1, -1])
def test_arff_with_both_kinds_of_row_and_a_quoted_question_mark(write, refusal, order):
    top = "@relation r\n@attribute a real\n@attribute b real\n@attribute k {oak,'?'}\n@data\n"
    rows = ["1,2,'?'", "{1 5}", "{0 3, 2 '?'}"][::order]
    found = bd.read_features(write(top + "\n".join(rows), "t.arff"), label="k")
    assert found["label"].values.tolist() == ["?", "oak", "?"]
    values = found["features"].values.tolist() if order == 1 else dense(found)
    assert values == [[1, 2], [0, 5], [3, 0]][::order]
    assert "label is missing" in refusal(
        write(top + "\n".join([*rows, "1,2,?"]), "u.arff"), label="k"
    )
