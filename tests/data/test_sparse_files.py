"""Sparse files, as their own libraries write them, give the matrix that was written."""

import gzip
import re
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr
import zarr
from sklearn.datasets import dump_svmlight_file

import bregdask as bd

TABLE = np.array([[1.5, 0, 2], [0, 3.25, 4], [5, 6, 0], [0.5, 0, 7.75]])
X = np.round(np.random.default_rng(0).normal(size=(60, 12)) * 4) / 4
X = X * (np.random.default_rng(1).random(X.shape) < 0.3) * (np.arange(60) % 7 != 3)[:, None] + 0.0
LABELS = np.arange(60) % 3


@pytest.fixture(autouse=True)
def short_blocks(shrink, monkeypatch, tmp_path):
    """So that small files take several of them."""
    monkeypatch.chdir(tmp_path)
    shrink(sparse_values=150, text_block=700)


def written(name, text):
    with open(name, "w", newline="") as file:
        file.write(text)
    return name


def assert_holds(features, x, **texts):
    np.testing.assert_array_equal(features["features"].data.tocsr().toarray(), x)
    for name, values in texts.items():
        assert features[name].values.tolist() == list(map(str, values))


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
@pytest.mark.filterwarnings("ignore:Constructing a DIA")
def test_npz(form):
    sp.save_npz(
        "x.npz", sp.csr_array(X.astype(np.float32)).asformat(form), compressed=form != "csc"
    )
    np.save("y.npy", LABELS)
    features = bd.read_features("x.npz", labels="y.npy")
    assert_holds(features, X, label=LABELS)
    assert features["features"].dtype == np.float32


def test_a_store_keeps_the_rows_sparse_and_is_a_source_itself():
    sp.save_npz("x.npz", sp.csr_matrix(np.column_stack([X, LABELS])))
    bd.read_features("x.npz", label="last", out="all.zarr")
    stored = xr.open_zarr("all.zarr")
    parts = tuple(stored[f"features_{part}"].values for part in ("data", "indices", "indptr"))
    assert stored.sizes["nonzero"] == np.count_nonzero(X)
    np.testing.assert_array_equal(sp.csr_array(parts, (60, stored.sparse_columns)).toarray(), X)
    some = bd.read_features("all.zarr", classes="0,2", drop=2, scale=2)
    assert_holds(some, 2 * np.delete(X, 1, axis=1)[LABELS != 1], label=LABELS[LABELS != 1])


def test_sparse_and_dense_files_join_as_sparse_rows():
    np.save("a.npy", X[:20])
    sp.save_npz("b.npz", sp.csr_array(X[20:]))
    assert_holds(bd.read_features("a.npy", "b.npz"), X)


def test_a_matrix_without_any_value():
    sp.save_npz("x.npz", sp.csr_array((3, 2**24)))
    features = bd.read_features("x.npz")
    bd.save(features, "saved.zarr")
    assert bd.open_result("saved.zarr")["features"].data.tocsr().shape == (3, 2**24)


def test_values_that_are_not_finite_are_named_or_skipped():
    x = X.copy()
    x[41, 5] = np.nan
    sp.save_npz("x.npz", sp.csc_array(x))
    with pytest.raises(bd.InputError, match=r"row 41 .*column 6 .*NaN is not a finite number"):
        bd.read_features("x.npz")
    assert_holds(bd.read_features("x.npz", invalid="skip"), np.delete(X, 41, axis=0))
    with pytest.raises(bd.InputError, match="is sparse, and missing= is for tables"):
        bd.read_features("x.npz", missing="median")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": np.array([0, 2, 1, 2, 0, 1, 0, 3])}, "the index 3 lies outside"),
        ({"indptr": np.array([0, 4, 2, 6, 8])}, "indptr does not fit"),
        ({"data": np.ones(7)}, "indptr does not fit"),
        ({"data": np.ones(8, complex)}, "must be real numbers"),
        ({"shape": np.array([4, 2**40])}, "the limit for sparse rows is 2,147,483,646"),
    ],
)
def test_a_malformed_npz_is_refused(changes, message):
    sp.save_npz("x.npz", sp.csr_array(TABLE))
    np.savez("bad.npz", **dict(np.load("x.npz")) | changes)
    with pytest.raises(bd.InputError, match=message):
        bd.read_features("bad.npz")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("x", "options"),
    [
        (X, {}),
        (X != 0, {"field": "pattern"}),
        ((4 * X).astype(int), {}),
        (X[:12] + X[:12].T, {"symmetry": "symmetric"}),
        (X[:12] - X[:12].T, {"symmetry": "skew-symmetric"}),
    ],
)
def test_matrix_market(x, options):
    scipy.io.mmwrite("x.mtx", sp.csc_array(x * 1).tocoo(), comment="Two\nlines", **options)
    with open("x.mtx", "rb") as plain, gzip.open("x.mtx.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    assert_holds(bd.read_features("x.mtx.gz"), x)


def test_matrix_market_in_its_dense_form():
    scipy.io.mmwrite("x.mtx", X)
    with open("x.mtx", "rb") as plain, pa.output_stream("x.mtx.zst") as packed:
        packed.write(plain.read())
    for name in ("x.mtx", "x.mtx.zst"):
        np.testing.assert_array_equal(bd.read_features(name)["features"], X)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("real general\n2 3 2\n1 1 1.5\n", "it has 1 entries, and line 2 says 2"),
        ("real general\n2 3 2\n1 1 1.5\n\n0 1 2\n", "line 5: '0 1 2' is no entry"),
        ("real general\n2 3 1\n1 1 1,5\n", "line 3: '1 1 1,5' is no entry"),
        ("real general\n2 3 1\n1 1\n", "line 3: '1 1' is no entry"),
        ("real general\n%\n2 3\n", "line 3: '2 3' should give the rows"),
        ("complex general\n2 3 1\n1 1 1 1\n", "a matrix of real numbers"),
    ],
)
def test_a_malformed_matrix_market_file_is_refused(rest, message):
    with pytest.raises(bd.InputError, match=message):
        bd.read_features(written("x.mtx", f"%%MatrixMarket matrix coordinate {rest}"))


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(zero_based):
    groups = np.arange(60) // 10
    dump_svmlight_file(X, LABELS, "x.txt", zero_based=zero_based, comment="A", query_id=groups)
    assert_holds(bd.read_features("x.txt", group="qid"), X, label=LABELS, group=groups)
    assert "group" not in bd.read_features("x.txt")


def test_libsvm_as_it_is_typed():
    text = "+1 3:2\t1:+1.5 # a note\r\n\r\n-1  2:3.25 3:4e0 \r\n+1 1:5 2:6\r\n-1 1:.5 3:7.75"
    features = bd.read_features(written("trees.libsvm", text), label="first")
    assert_holds(features, TABLE, label=["+1", "-1", "+1", "-1"])
    assert features["source_line"].values.tolist() == [1, 3, 4, 5]
    written("bad.libsvm", "1 1:1\n" * 6 + "1 2:x 3\n1 2:1\n")
    with pytest.raises(bd.InputError, match=r"row 6 \(line 7\): '2:x' is no pair"):
        bd.read_features("bad.libsvm")
    assert bd.read_features("bad.libsvm", invalid="skip").sizes["sample"] == 7


@pytest.mark.slow
def test_libsvm_files_agree_on_their_indices_whichever_ones_they_use():
    train = written("a.txt", "1 0:9\n1 1:5\n2 2:5\n2 2:7\n")
    test = written("b.txt", "2 2:5\n1 1:5 4:3\n")
    reference, queries = (
        np.eye(5)[[0, 1, 2, 2]] * [[9], [5], [5], [7]],
        [[0, 0, 5, 0, 0], [0, 5, 0, 0, 3]],
    )
    assert_holds(bd.read_features(train, test), np.vstack([reference, queries]))
    train, test = bd.read_features(train), bd.read_features(test)
    found = bd.nearest_neighbors(train, "euclidean", queries=test)
    assert found["score"].values.ravel().tolist() == [0, 3]
    bd.save(bd.tune(train, measures="euclidean", k=1), "model.zarr")
    assert bd.predict("model.zarr", test)["score"].values.ravel().tolist() == [0, 3]


ARFF = """% Trees
@relation trees
@attribute a numeric
@attribute 'b b' {0, 3.25, 6}
@attribute c REAL
@attribute kind {oak, 'mountain ash'}
@attribute note string
@data
{0 1.5, 2 2, 4 'tall, and }'}
% a comment
{1 3.25,2 4,3 'mountain ash'}, {2}

5,6,0,oak,full
{ 0 0.5, 2 7.75, 3 "mountain ash", 4 ? }
"""


def test_sparse_arff():
    features = bd.read_features(written("x.arff", ARFF), label="kind", keep="note")
    assert_holds(features, TABLE, label=["oak", "mountain ash"] * 2, feature=["a", "b b", "c"])
    assert features["kept"].values.ravel().tolist() == ["tall, and }", "", "full", ""]
    with pytest.raises(bd.InputError, match=r"the attribute 'kind' is .*oak.* Name it with label"):
        bd.read_features("x.arff")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{0 ?}", r"row 4 \(line 15\), column 'a': '\?' is not a number"),
        ("{5 1}", "the index 5 is past that of the last attribute, 4"),
        ("{0 1, 2}", "an index and a value, or }, should stand at ' 2}'"),
    ],
)
def test_a_faulty_row_of_sparse_arff_is_named(row, message):
    with pytest.raises(bd.InputError, match=message):
        bd.read_features(written("x.arff", ARFF + row), label="kind", drop="note")


def cells(maker):
    """An AnnData, or something with the same parts. The project does not depend on anndata."""
    obs = {
        "kind": pd.Categorical.from_codes(LABELS, pd.Index(["T", "B", "NK"], object)),
        "donor": np.arange(60) // 20,
        "age": pd.array([None, *range(59)], "Int64"),
    }
    obs = pd.DataFrame(obs, pd.Index([f"cell-{n}" for n in range(60)], object))
    var = pd.DataFrame(index=pd.Index(list("abcdefghijkl"), object))
    parts = {"X": sp.csr_matrix(X), "obs": obs, "var": var}
    parts |= {"layers": {"counts": sp.csc_matrix(np.abs(X))}, "obsm": {"X_pca": X[:, :2].copy()}}
    if maker == "anndata":
        data = pytest.importorskip("anndata").AnnData(**parts)
    else:
        data = SimpleNamespace(**parts, obs_names=obs.index, var_names=var.index)
    data.raw = data
    return data


def write_element(group, key, value):
    """As AnnData's specification lays it out."""
    attributes = {}
    if sp.issparse(value):
        attributes = {"encoding-type": f"{value.format}_matrix", "shape": list(value.shape)}
        value = {part: getattr(value, part) for part in ("data", "indices", "indptr")}
    elif isinstance(value, pd.DataFrame):
        attributes = {"_index": "_index", "column-order": list(value)}
        value = {"_index": value.index} | {title: value[title].array for title in value}
    elif isinstance(value, pd.Categorical):
        value = {"codes": value.codes, "categories": value.categories}
    elif isinstance(value, pd.arrays.IntegerArray):
        value = {"values": value.to_numpy(int, na_value=0), "mask": value.isna()}
    if not isinstance(value, dict):
        values = np.asarray(value)
        group[key] = values.astype("T") if values.dtype == object else values
        return
    (own := group.create_group(key)).attrs.update(attributes)
    for name, part in value.items():
        write_element(own, name, part)


def write_cells(data, name):
    if not isinstance(data, SimpleNamespace):
        return (data.write_h5ad if name.endswith("h5ad") else data.write_zarr)(name)
    parts = {key: getattr(data, key) for key in ("X", "obs", "var", "layers", "obsm")}
    with h5py.File(name, "w") if name.endswith("h5ad") else nullcontext(zarr.group(name)) as root:
        for key, value in (parts | {"raw": {"X": data.X, "var": data.var}}).items():
            write_element(root, key, value)


@pytest.mark.sweep
@pytest.mark.parametrize("maker", ["specification", "anndata"])
@pytest.mark.parametrize("name", ["cells.h5ad", "cells.zarr"])
def test_anndata_files(name, maker):
    write_cells(data := cells(maker), name)
    features = bd.read_features(name, label="kind", group="donor", keep="age")
    texts = {"label": data.obs["kind"], "group": data.obs["donor"], "sample": data.obs_names}
    assert_holds(features, X, feature=data.var_names, **texts)
    assert features["kept"].values[:3, 0].tolist() == ["", "0", "1"]
    assert_holds(
        bd.read_features(name, features="layers/counts", drop="b"), np.delete(abs(X), 1, 1)
    )
    assert_holds(bd.read_features(name, features="raw/X"), X, feature=data.var_names)
    np.testing.assert_array_equal(bd.read_features(name, features="X_pca")["features"], X[:, :2])
    with pytest.raises(bd.InputError, match="one of X, raw/X, layers/counts, obsm/X_pca"):
        bd.read_features(name, features="umap")
    with pytest.raises(bd.InputError, match=r"no column 'kinds' in obs for label.*'kind'"):
        bd.read_features(name, label="kinds")


@pytest.mark.parametrize("maker", ["specification", "anndata"])
def test_anndata_in_memory(maker):
    data = cells(maker)
    features = bd.as_features(data, "kind", groups="donor", keep="age")
    assert_holds(features, X, label=data.obs["kind"], sample=data.obs_names, feature=data.var_names)
    assert features["group"].values.tolist() == data.obs["donor"].tolist()
    assert features["kept"].values[:3, 0].tolist() == ["", "0", "1"]
    np.testing.assert_array_equal(bd.as_features(data, features="obsm/X_pca")["features"], X[:, :2])
    features = bd.as_features(data, "kind", features="layers/counts")
    assert_holds(features, abs(X))
    found = bd.predict(bd.tune(features, measures="euclidean", k=1), data)
    assert (found["score"].values.max(), found["labelled_rows"]) == (0, 60)
    with pytest.raises(bd.InputError, match=r"obs has no column 'kinds'.*'kind'"):
        bd.as_features(data, "kinds")


def test_queries_come_from_the_layer_of_the_reference_set(result):
    write_cells(data := cells("specification"), "cells.h5ad")
    counts = bd.read_features("cells.h5ad", features="counts", out="counts.zarr")
    assert bd.nearest_neighbors(counts, "euclidean", queries=data)["score"].max() == 0
    assert (
        result("knn", "counts.zarr", queries="cells.h5ad", measure="euclidean")["score"].max() == 0
    )
    for queries in (bd.read_features("cells.h5ad"), bd.as_features(data)):
        with pytest.raises(bd.InputError, match=r"from X.*features='layers/counts'"):
            bd.nearest_neighbors(counts, "euclidean", queries=queries)
    meant = bd.as_features(data, features="X")
    assert bd.nearest_neighbors(counts, "euclidean", queries=meant)["score"].max() > 0


@pytest.mark.parametrize("lost", ["X/data", "obs/kind/codes", "obs/age/mask"])
def test_anndata_that_lacks_a_chunk(refusal, lost):
    write_cells(cells("specification"), "cells.zarr")
    Path("cells.zarr", lost, "c/0").unlink()
    if lost.endswith("mask"):  # as wherever no value is missing
        assert bd.read_features("cells.zarr", keep="age").sizes["sample"] == 60
    else:
        assert f"{lost}: 1 of 1 chunks are not stored" in refusal("cells.zarr", label="kind")


@pytest.mark.slow
def test_a_long_arff_header_does_not_count_in_the_estimate_of_rows(write, command, out):
    header = "".join(f"@attribute word_number_{n} real\n" for n in range(40_000))
    path = write(f"@relation r\n{header}@data\n" + "{7 1.5, 39999 2}\n" * 200_000, "x.arff")
    count = re.search(r"about ([\d,]+) ", command("knn", path, out=out, dry_run=True))[1]
    assert int(count.replace(",", "")) == pytest.approx(200_000, rel=0.05)


def test_sparse_arff_with_a_block_of_nothing_but_comments(write, shrink):
    shrink(text_block=40)
    rows = "{0 1.5}\n" + "% a note\n" * 20 + "{1 2}\n"
    found = bd.read_features(write(f"@attribute a real\n@attribute b real\n@data\n{rows}"))
    assert found["features"].values.tolist() == [[1.5, 0], [0, 2]]
    assert found["source_line"].values.tolist() == [4, 25]
