"""Joining, choosing and storing rows, whatever kind of source they come from."""

import shutil
import tracemalloc
import warnings

import fsspec
import numpy as np
import pytest
import xarray as xr

import bregdask as bd
from bregdask._data.alignment import aligned
from bregdask._data.features import describe, locate, origin
from bregdask._data.formats import expand, hash_files, rows
from bregdask._data.formats.columns import Request
from bregdask._data.formats.text import delimited as text
from bregdask._data.ingest import in_place, ingest, peek
from bregdask._monitor import Monitor
from bregdask._options import Reading
from bregdask._store import store
from bregdask._store.paths import public_name

A = "key,x,y,kind\n007,1.5,2,a\nNA,3,0,b\n1.0,0.5,7,a\n"
B = "Kind,Y ,key,x\nc,8,p,9\nb,6,q,2.5\n"
OPTIONS = {"label": "kind", "id": "key"}


@pytest.fixture
def two(write):
    return [write(A, "a.csv"), write(B, "b.csv")]


def test_files_are_joined_in_sorted_order_and_by_column_name(two, tmp_path):
    for sources in (two[::-1], [tmp_path / "*.csv", two[0]]):
        features = bd.read_features(sources, group_by_file=True, **OPTIONS)
        assert features["features"].values.tolist() == [
            [1.5, 2],
            [3, 0],
            [0.5, 7],
            [9, 8],
            [2.5, 6],
        ]
        assert features["sample"].values.tolist() == ["007", "NA", "1.0", "p", "q"]
        assert features["group"].values.tolist() == [two[0]] * 3 + [two[1]] * 2


def test_rows_keep_their_numbers_through_classes(two):
    features = bd.read_features(two, label="kind", drop="key", classes="b,c", scale=0.1)
    assert features["sample"].values.tolist() == [1, 3, 4]
    np.testing.assert_array_equal(features["features"], np.array([[3, 0], [9, 8], [2.5, 6]]) * 0.1)
    files, numbers = origin(features, [0, 2])
    assert (files.tolist(), numbers.tolist()) == (two, [1, 1])
    assert locate(features, 2, 0) == f"{two[1]}, row 1 (line 3), column 'x'"
    assert describe(features) == (
        f"Read 3 rows × 2 features from {two[0]} and 1 more; "
        "label column 'kind', 2 classes: 'b', 'c'"
    )


def test_a_fault_in_a_class_that_was_not_chosen_is_none(write):
    features = bd.read_features(write(A + "z,oops,1,c\n"), classes=["a"], **OPTIONS)
    assert features.sizes == {"sample": 2, "feature": 2}


def test_scale_multiplies_in_float64(tmp_path, refusal):
    np.save(tmp_path / "x.npy", np.array([[1e30, 3]], "f4"))
    scaled = bd.read_features(tmp_path / "x.npy", scale=1e30)["features"].values
    assert scaled.tolist() == [[float(np.float32(1e30)) * 1e30, 3 * 1e30]]
    assert "overflows" in refusal(tmp_path / "x.npy", scale=1e300)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"label": "knid"}, "no column 'knid' for label=. Did you mean 'kind'?"),
        ({"label": 0}, "Positions run from 1 to 4"),
        ({"label": -1}, "Positions run from 1 to 4"),
        ({"drop": ["x", 3]}, "no feature columns"),
        ({"classes": ["a", "bb"]}, "class 'bb' that classes= asks for. Did you mean 'b'?"),
        ({"classes": "a", "label": None, "drop": "kind"}, "Add label="),
        ({"group": "x", "group_by_file": True}, "Keep one of them"),
        ({"scale": 0}, "every feature zero"),
        ({"invalid": "ignore"}, "invalid='ignore': Input should be 'error' or 'skip'"),
        ({"lable": "kind"}, "Did you mean 'label'?"),
        ({"id": "kind", "drop": "key"}, "row 0 (line 2) and again at"),
    ],
)
def test_bad_options(write, refusal, options, expected):
    assert expected in refusal(write(A), **OPTIONS | options)


def test_sources_that_do_not_fit(two, write, refusal, tmp_path):
    other = write(B.replace(",x", ",w"), "c.csv")
    assert "it lacks 'x' and adds 'w'" in refusal(two[0], other, **OPTIONS)
    assert "has 3 features" in refusal(
        write("7,2\n3,9\n", "d.csv"), write("7,2,5\n3,9,1\n", "e.csv")
    )
    assert "matches no file" in refusal(tmp_path / "*.tsv")
    assert "does not exist" in refusal(tmp_path / "f.csv")
    assert "with a glob" in refusal(tmp_path)
    assert "None of the 2 rows" in refusal(write("x,y\n1,nan\n2,nan\n"), invalid="skip")


def test_a_number_is_a_header_first_and_an_integer_is_a_position(write, caplog):
    path = write("0,1,2\n7,4,9\n8,4,3\n")
    assert bd.read_features(path, label="1", header=True)["label"].values.tolist() == ["4", "4"]
    assert "write '#1'" in caplog.text
    assert bd.read_features(path, label=1, header=True)["label"].values.tolist() == ["7", "8"]


@pytest.mark.parametrize("pair", [("Rest", "rest"), ("a b", "a  b "), ("1", "1.0"), ("1e1", "10")])
def test_labels_that_look_alike_stay_apart_with_a_warning(write, caplog, pair):
    path = write("x,kind\n" + "".join(f"0.5,{label}\n" for label in (*pair, *pair, "lone")))
    assert bd.read_features(path, label="kind")["label"].values.tolist()[:2] == list(pair)
    assert f"{pair[0]!r} and {pair[1]!r}" in caplog.text
    assert "1 of 3 classes have one member" in caplog.text


@pytest.mark.parametrize(
    ("name", "column", "advice"),
    [
        ("n", np.arange(60), "drop='n'"),
        ("t", 1.7e9 + np.arange(60) ** 1.5, "drop='t'"),
        ("ID", np.arange(60) * 7 % 60, "drop='ID'"),
        ("class", np.arange(60) % 3, "label='class'"),
    ],
)
def test_a_column_that_is_likely_no_feature(write, caplog, name, column, advice):
    table = "".join(f"{value},{np.sin(n)}\n" for n, value in enumerate(column))
    bd.read_features(write(f"{name},x\n{table}"))
    assert [advice in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize("count", [1, 4, 8, 21])
def test_the_store_opens_in_plain_xarray_and_is_checked(tmp_path, monkeypatch, count):
    monkeypatch.setattr(store, "CHUNK_ROWS", 4)
    x = np.r_[np.zeros((min(count, 4), 3)), np.ones((max(count - 4, 0), 3))]
    np.save(tmp_path / "x.npy", x)
    bd.read_features(tmp_path / "x.npy", group_by_file=True, out=tmp_path / "f.zarr")
    with warnings.catch_warnings(action="error"):
        plain = xr.open_zarr(tmp_path / "f.zarr").compute()
    np.testing.assert_array_equal(plain["features"], x)
    assert plain["sample"].values.tolist() == list(range(count))
    (tmp_path / "f.zarr/features/c/0/0").unlink()
    with pytest.raises(bd.InputError, match="is missing"):
        bd.read_features(tmp_path / "f.zarr")["features"].compute()


def test_out_is_never_harmed_and_a_failure_leaves_nothing(two, tmp_path, refusal):
    assert "already exists" in refusal(two, out=tmp_path, **OPTIONS)
    assert "already exists" in refusal(two, out=two[0], **OPTIONS)
    assert "class 'z'" in refusal(two, out=tmp_path / "f.zarr", classes="z", **OPTIONS)
    assert sorted(map(str, tmp_path.iterdir())) == two


def test_a_feature_store_as_a_source(two, tmp_path):
    out, reading = str(tmp_path / "f.zarr"), {"label": "last", "drop": ["key"]}
    bd.read_features(two[0], out=out, classes="a", **reading)
    assert in_place([out], Request(Reading(**reading))).sizes == {"sample": 2, "feature": 2}
    for change in ({"scale": 2}, {"classes": ["a"]}, {"drop": ["x"]}, {"group": "x"}):
        assert in_place([out], Request(Reading(**change))) is None
    assert in_place(two[:1], Request(Reading(**reading))) is None
    again = bd.read_features(out, label="kind", drop="x")
    assert again["features"].values.tolist() == [[2], [7]]
    assert again["sample"].values.tolist() == [0, 2]
    assert again["label"].values.tolist() == ["a", "a"]


@pytest.mark.parametrize(
    ("table", "options", "labelled"),
    [
        ("y,x\n4,5.5\n9,2\n", {"label": "kind", "drop": ["time"], "classes": ["a"]}, False),
        ("y,kind,x\n4,a,5.5\n9,,2\n", {"label": "kind"}, True),
        ("5.5,4\n2,9\n", {"label": "last"}, False),
        ("5.5,4,1\n2,9,1\n", {"label": "last"}, True),
        ("77,5.5,4\n78,2,9\n", {"label": "first", "drop": ["2"]}, False),
    ],
)
def test_a_query_set_may_lack_the_label(write, tmp_path, table, options, labelled):
    out = str(tmp_path / "q.zarr")
    ingest([write(table)], Reading(**options), out, optional_label=True, width=2)
    store.finish(out)
    reference = bd.read_features(write(A, "a.csv"), **OPTIONS)
    queries = aligned(bd.open_result(out), reference)
    assert queries["features"].values.tolist() == [[5.5, 4], [2, 9]]
    assert ("label" in queries) == labelled


def test_peek_counts_a_short_table_and_estimates_a_long_one(two, write):
    assert peek(two, Request(Reading(**OPTIONS))) == (5, 2, True)
    count, width, exact = peek([write("x,y\n" + "0.125,-17.5\n" * 400_000)], Request(Reading()))
    assert (count, width, exact) == (pytest.approx(400_000, rel=0.05), 2, False)


@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_memory_is_bounded_and_progress_is_told(tmp_path, monkeypatch, suffix):
    for module, name in ((text, "BLOCK"), (rows, "BATCH_BYTES"), (store, "CHUNK_BYTES")):
        monkeypatch.setattr(module, name, 2**18)
    path, count, told = tmp_path / f"x.{suffix}", 10_000, []
    np.save(tmp_path / "x.npy", np.ones((count, 200)))
    (tmp_path / "x.csv").write_text(("0.50000," * 199 + "7\n") * count)

    class Listener(Monitor):
        def progress(self, done, total):
            if not told:
                tracemalloc.start()
            told.append(done / total)

    try:
        ingest([str(path)], Reading(), str(tmp_path / "f.zarr"), Listener())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4
    assert (len(told) > 10, told, told[-1]) == (True, sorted(told), 1)


def test_the_fingerprint_follows_content_alone(two, write, tmp_path):
    labels = Reading(labels=write("a\nb\n", "y.txt"))
    before = hash_files(two, labels)
    assert hash_files([shutil.copy(two[0], tmp_path / "another.csv"), two[1]], labels) == before
    write("a\nc\n", "y.txt")
    assert hash_files(two, labels) != before
    assert hash_files(two, Reading()) != hash_files(
        [write(A[:-2] + "b\n", "aa"), two[1]], Reading()
    )

    stores = [str(tmp_path / name) for name in ("f.zarr", "g.zarr", "h.zarr")]
    bd.read_features(two[0], out=stores[0], **OPTIONS)
    bd.read_features(tmp_path / "another.csv", out=stores[1], **OPTIONS)
    bd.read_features(two[0], out=stores[2], scale=2, **OPTIONS)
    f, g, h = (hash_files([url], Reading()) for url in stores)
    assert f == g != h


def test_urls_and_names_with_brackets(write):
    memory = fsspec.filesystem("memory")
    memory.pipe({"/sources/a.csv": A.encode(), "/sources/b.csv": B.encode()})
    try:
        features = bd.read_features("memory://sources/*.csv", out="memory://sources/f", **OPTIONS)
        assert features["features"].values[:, 0].tolist() == [1.5, 3, 0.5, 9, 2.5]
    finally:
        memory.rm("/sources", recursive=True)
    assert expand([path := write(A, "table[1].csv")]) == [path]


@pytest.mark.parametrize(
    "url", ["https://me:se@cret@example.org/a@b.csv", "https://example.org/a@b.csv?sig=se/cret"]
)
def test_credentials_are_no_part_of_a_name(url):
    assert public_name(url) == "https://example.org/a@b.csv"
