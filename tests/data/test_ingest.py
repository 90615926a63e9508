"""Joining, choosing and storing rows, whatever kind of source they come from."""

import logging
import re
import shutil
import tracemalloc
import warnings
from uuid import uuid4

import fsspec
import numpy as np
import pytest
import xarray as xr

import bregdask as bd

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


def test_rows_keep_their_numbers_through_classes(two, caplog):
    caplog.set_level(logging.INFO, "bregdask")
    features = bd.read_features(two, label="kind", drop="key", classes="b,c", scale=0.1)
    assert features["sample"].values.tolist() == [1, 3, 4]
    np.testing.assert_array_equal(features["features"], np.array([[3, 0], [9, 8], [2.5, 6]]) * 0.1)
    assert caplog.messages[-1] == (
        f"Read 3 rows × 2 features from {two[0]} and 1 more; "
        "label column 'kind', 2 classes: 'b', 'c'"
    )


def test_a_row_is_traced_to_its_own_file(write):
    files = [write(A.replace("3,0", "-3,0"), "a.csv"), write(B.replace("2.5", "-2.5"), "b.csv")]
    features = bd.read_features(files, label="kind", drop="key")
    found = bd.nearest_neighbors(features, "hellinger", invalid="skip")
    assert found["skipped_source"].values.tolist() == files
    assert found["skipped_row"].values.tolist() == [1, 1]
    with pytest.raises(bd.InputError) as negative:
        bd.nearest_neighbors(features.isel(sample=slice(2, None)), "hellinger")
    assert str(negative.value).startswith(f"{files[1]}, row 1 (line 3), column 'x'")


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
def test_labels_that_look_alike_stay_apart_only_if_asked(write, caplog, pair):
    path = write("x,kind\n" + "".join(f"0.5,{label}\n" for label in (*pair, *pair, "lone")))
    assert len(set(bd.read_features(path, label="kind")["label"].values.tolist()[:4])) == 1
    assert "1 of 2 classes have one member" in caplog.text
    exact = bd.read_features(path, label="kind", exact_labels=True)
    assert exact["label"].values.tolist()[:2] == list(pair)
    assert "1 of 3 classes have one member" in caplog.text


@pytest.mark.parametrize(
    ("name", "column", "advice"),
    [
        ("n", np.arange(60), "drop='n'"),
        ("t", 1.7e9 + np.arange(60) ** 1.5, "drop='t'"),
        ("ID", np.arange(60) * 7 % 60, "drop='ID'"),
    ],
)
def test_a_column_that_is_likely_no_feature(write, caplog, name, column, advice):
    table = "".join(f"{value},{np.sin(n)}\n" for n, value in enumerate(column))
    bd.read_features(write(f"{name},x\n{table}"))
    assert [advice in record.message for record in caplog.records] == [True]


@pytest.mark.sweep
@pytest.mark.parametrize("count", [1, 4, 8, 21])
def test_the_store_opens_in_plain_xarray_and_is_checked(tmp_path, shrink, count):
    shrink(chunk_rows=4)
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
    same = bd.read_features(out, **reading)
    assert same.sizes == {"sample": 2, "feature": 2}
    # A copy names the store as its source, and the store itself names the table.
    assert same.attrs["files"][0]["name"] == two[0]
    for change in ({"scale": 2}, {"classes": ["a"]}, {"drop": ["x"]}, {"group": "x"}):
        assert bd.read_features(out, **change).attrs["files"][0]["name"] == out
    again = bd.read_features(out, label="kind", drop="x")
    assert again["features"].values.tolist() == [[2], [7]]
    assert again["sample"].values.tolist() == [0, 2]
    assert again["label"].values.tolist() == ["a", "a"]


NAMED = "x,y,time,kind\n5.5,4,7,a\n2,9,3,a\n1,1,5,b\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "table", "options", "labels"),
    [
        (NAMED, "y,x\n4,5.5\n9,2\n", {"label": "kind", "drop": "time", "classes": "a"}, None),
        (NAMED, "y,kind,x\n4,a,5.5\n9,,2\n", {"label": "kind", "drop": "time"}, ["a", ""]),
        ("5.5,4,3\n2,9,3\n", "5.5,4\n2,9\n", {"label": "last"}, None),
        ("5.5,4,3\n2,9,3\n", "5.5,4,1\n2,9,1\n", {"label": "last"}, ["1", "1"]),
        ("3,9,5.5,4\n3,1,2,9\n", "77,5.5,4\n78,2,9\n", {"label": "first", "drop": "2"}, None),
    ],
)
def test_a_query_set_may_lack_the_label(write, result, reference, table, options, labels):
    source = write(reference, "reference.csv")
    found = result("knn", source, queries=write(table), measure="euclidean", **options)
    assert found["neighbor"].values.ravel().tolist() == [0, 1]
    assert not found["score"].values.any()
    assert (found["label"].values.tolist() if "label" in found else None) == labels


@pytest.mark.slow
def test_a_dry_run_counts_a_short_table_and_estimates_a_long_one(two, write, command, out):
    plan = command("knn", *two, out=out, dry_run=True, **OPTIONS)
    assert re.search(r"Input +5 rows × 2 features", plan)
    plan = command("knn", write("x,y\n" + "0.125,-17.5\n" * 400_000), out=out, dry_run=True)
    count = re.search(r"Input +about ([\d,]+) rows × 2 features", plan)[1]
    assert int(count.replace(",", "")) == pytest.approx(400_000, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["csv", "npy"])
def test_memory_is_bounded_and_progress_is_told(tmp_path, shrink, command, out, suffix):
    shrink(text_block=2**18, batch_bytes=2**18, chunk_bytes=2**18, seconds_between_progress_lines=0)
    path, count = tmp_path / f"x.{suffix}", 12_000
    np.save(tmp_path / "x.npy", np.ones((count, 200)))
    (tmp_path / "x.csv").write_text(("0.50000," * 199 + "7\n") * count)
    printed = command("ingest", path, out=out)
    told = list(map(int, re.findall(r"^Read.*: (\d+)%", printed, re.MULTILINE)))
    assert (len(told) > 10, told, told[-1]) == (True, sorted(told), 100)

    tracemalloc.start()
    try:
        bd.read_features(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.slow
def test_the_fingerprint_follows_content_alone(two, write, tmp_path):
    def fingerprint(*sources, **options):
        return bd.read_features(*sources, out=tmp_path / uuid4().hex, **options).attrs[
            "fingerprint"
        ]

    labelled = {"drop": "key,kind", "labels": write("a\nb\na\nb\na\n", "y.txt")}
    before = fingerprint(*two, **labelled)
    assert fingerprint(shutil.copy(two[0], tmp_path / "another.csv"), two[1], **labelled) == before
    write("a\nb\na\nb\nb\n", "y.txt")
    assert fingerprint(*two, **labelled) != before
    assert fingerprint(*two, **OPTIONS) != fingerprint(
        write(A[:-2] + "b\n", "aa"), two[1], **OPTIONS
    )

    stores = [str(tmp_path / name) for name in ("f.zarr", "g.zarr", "h.zarr")]
    bd.read_features(two[0], out=stores[0], **OPTIONS)
    bd.read_features(tmp_path / "another.csv", out=stores[1], **OPTIONS)
    bd.read_features(two[0], out=stores[2], scale=2, **OPTIONS)
    f, g, h = map(fingerprint, stores)
    assert f == g != h


def test_urls_and_names_with_brackets(write):
    memory = fsspec.filesystem("memory")
    memory.pipe({"/sources/a.csv": A.encode(), "/sources/b.csv": B.encode()})
    try:
        features = bd.read_features("memory://sources/*.csv", out="memory://sources/f", **OPTIONS)
        assert features["features"].values[:, 0].tolist() == [1.5, 3, 0.5, 9, 2.5]
    finally:
        memory.rm("/sources", recursive=True)
    assert bd.read_features(write(A, "table[1].csv"), **OPTIONS).sizes["sample"] == 3


@pytest.mark.parametrize(
    "url", ["nowhere://me:se@cret@host/a@b.csv", "nowhere://host/a@b.csv?sig=se/cret"]
)
def test_an_unknown_scheme_is_named_without_the_credentials(refusal, url):
    message = refusal(url)
    assert message.startswith("nowhere://host/a@b.csv cannot be opened")
    assert "cret" not in message


@pytest.mark.parametrize("role", ["label", "group", "id"])
def test_a_store_does_not_stand_in_its_own_column_for_another(role, write, tmp_path):
    features = bd.read_features(write("x,y,own\n1.5,2,a\n3.5,1,b\n"), **{role: "own"})
    bd.save(features, tmp_path / "f.zarr")
    assert bd.read_features(tmp_path / "f.zarr", **{role: "Own"}).sizes["sample"] == 2
    with pytest.raises(bd.InputError, match=f"no column 'other'. Its {role}s are from 'own'"):
        bd.read_features(tmp_path / "f.zarr", **{role: "other"})
