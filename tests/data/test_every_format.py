"""What holds for all formats: compression, URLs, several files, damage, and other files."""

import bz2
import gzip
import io
import lzma
import pickle
import re
import sqlite3
import sys
import tarfile
import zipfile
from contextlib import closing

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from trees import KINDS, LABELLED, UNLABELLED, X, read, vecs

import bregdask as bd

SAVERS = LABELLED | UNLABELLED


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for member in members.items():
            archive.writestr(*member)
    return out.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": lambda content: zipped({"set/": "", "set/trees": content, "__MACOSX/._trees": ""}),
}


def saved(folder, form, x=X, kinds=KINDS, stem="trees"):
    SAVERS[form](path := folder / f"{stem}.{form}", x, kinds)
    return path


def options(form):
    return {"label": "kind"} if form in LABELLED else {}


@pytest.mark.sweep
@pytest.mark.parametrize("form", SAVERS)
def test_compressed_and_at_a_url(tmp_path, form):
    content = saved(tmp_path, form).read_bytes()
    copies = {f"{form}.{suffix}": pack(content) for suffix, pack in PACKERS.items()}
    for suffix, copy in ({form: content} | ({} if form == "zarrzip" else copies)).items():
        fsspec.filesystem("memory").pipe(url := f"memory://{tmp_path.name}/x.{suffix}", copy)
        values, texts = read(url, **options(form))
        assert (values, texts.get("label", KINDS)) == (X, KINDS), suffix


@pytest.mark.sweep
@pytest.mark.parametrize("form", SAVERS)
def test_several_files_are_joined(tmp_path, form):
    saved(tmp_path, form, X[:2], KINDS[:2], "part1")
    saved(tmp_path, form, X[2:], KINDS[2:], "part2")
    features = bd.read_features(tmp_path / "part*", **options(form))
    assert features["features"].values.tolist() == X
    assert form in UNLABELLED or features["label"].values.tolist() == KINDS


@pytest.mark.parametrize("form", sorted(set(SAVERS) - {"csv", "lists", "arff", "ts", "vec"}))
def test_a_file_cut_short_is_refused(tmp_path, refusal, form):
    path = saved(tmp_path, form)
    path.write_bytes(path.read_bytes()[:-21])
    assert "is damaged or cut short" in refusal(path, **options(form))


@pytest.mark.parametrize("suffix", PACKERS)
def test_compression_cut_short_is_refused(write, refusal, suffix):
    packed = PACKERS[suffix]("".join(f"{n},{n**2}.5\n" for n in range(5000)).encode())
    assert "is damaged or cut short" in refusal(write(packed[:-40]))


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVERS)
@pytest.mark.sweep
def test_a_query_set_need_not_have_what_the_options_name(tmp_path, result, form):
    reference = tmp_path / "reference.npz"
    np.savez(reference, train=X[::-1], kind=KINDS, name=list("wxyz"), note=X)
    reading = {"label": "kind", "id": "name", "features": "train", "drop": "note"}
    found = result("knn", reference, queries=saved(tmp_path, form), measure="euclidean", **reading)
    assert found["neighbor"].values.ravel().tolist() == [3, 2, 1, 0]
    assert not found["score"].values.any()


@pytest.mark.sweep
@pytest.mark.parametrize("form", SAVERS)
def test_a_dry_run_counts_the_rows(tmp_path, command, out, form):
    plan = command("knn", saved(tmp_path, form), out=out, dry_run=True, **options(form))
    assert re.search(r"Input +4 rows × 3 features", plan)


@pytest.mark.sweep
@pytest.mark.parametrize("form", SAVERS)
def test_features_that_the_source_lacks(tmp_path, refusal, form):
    assert "features=" in refusal(saved(tmp_path, form), features="other", **options(form))


@pytest.mark.slow
def test_a_model_of_one_format_tests_and_predicts_on_others(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "mat", [np.add(row, step) for step in (0.1, 0.2, 0.3) for row in X], KINDS * 3)
    for form in ("arff", "fvecs"):
        saved(tmp_path, form)
    members = {form: (tmp_path / f"trees.{form}").read_bytes() for form in ("mat", "arff")}
    (tmp_path / "set.zip").write_bytes(zipped(members))
    tune = "tune zip://mat::set.zip --features x --label kind --test zip://arff::set.zip -k 1"
    command(*tune.split(), out="m.zarr", measure="euclidean", transform="none", vote="uniform")
    command("predict", "m.zarr", "trees.fvecs", out="p.zarr")
    assert bd.open_result("p.zarr")["predicted"].values.tolist() == KINDS


@pytest.mark.parametrize(
    ("form", "package"), [("xlsx", "openpyxl"), ("hdf5", "h5py"), ("mat73", "h5py")]
)
def test_without_the_extra_the_message_says_how_to_install_it(
    tmp_path, refusal, monkeypatch, form, package
):
    path = saved(tmp_path, form)
    monkeypatch.setitem(sys.modules, package, None)
    assert "pip install 'bregdask[formats]'" in refusal(path)


def image(form):
    Image.new("L", (4, 4)).save(out := io.BytesIO(), form)
    return out.getvalue()


def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table t (a)")
        return connection.serialize()


OTHER_FILES = {
    "pickle": pickle.dumps(X),
    "old pickle": pickle.dumps(["a", "b"], 2),
    "packed pickle": gzip.compress(pickle.dumps(np.array(X))),
    "PyTorch": zipped({"x/data.pkl": pickle.dumps(X), "x/version": "3"}),
    **{form: image(form) for form in ("png", "jpeg", "tiff", "pdf")},
    "SQLite": database(),
    "tar": tarfile.TarInfo("x.csv").tobuf() + bytes(1024),
    "word2vec": b"4 3\nthe " + np.array(X, "f4").tobytes(),
    "fvecs by another name": vecs(X, "f4"),
    "floats": np.array(X).tobytes(),
    "integers": np.arange(1, 99, dtype="i2").tobytes(),
    "noise": np.random.default_rng(0).bytes(300),
}


@pytest.mark.parametrize("kind", OTHER_FILES)
def test_a_file_of_another_kind_is_refused_with_the_remedy(write, refusal, kind):
    message = refusal(path := write(OTHER_FILES[kind]))
    assert message.startswith((f"{path} is no table that bregdask reads", f"{path} is a zip"))
    assert "save the features as CSV, Parquet, .npy or Zarr" in message


def test_one_file_of_an_archive_can_be_named_as_the_message_says(write, refusal):
    path = write(zipped({"a.csv": "x,y\n1.5,2\n", "b.csv": "3"}), "set.zip")
    assert "a zip archive of 2 files ('a.csv', 'b.csv')" in refusal(path)
    assert f"'zip://a.csv::{path}'" in refusal(path)
    assert bd.read_features(f"zip://a.csv::{path}")["features"].values.tolist() == [[1.5, 2]]


@pytest.mark.sweep
@pytest.mark.parametrize("title", ["PAR1", "FEA1", "ARROW1", "RIFF", "BZh9", "MATLAB 7.3"])
def test_a_header_that_starts_like_a_binary_format_is_text(write, title):
    assert read(write(f"{title},b\n1.5,2\n")).values == [[1.5, 2]]


@pytest.mark.parametrize("encoding", ["cp037", "utf-16-le", "utf-32"])
def test_text_in_any_encoding_is_not_taken_for_binary(write, encoding):
    assert read(write("a,b\n1.5,2\n".encode(encoding)), encoding=encoding).values == [[1.5, 2]]
