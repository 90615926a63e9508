"""ARFF, .ts, word vectors, cells that hold lists, and tables whose quotes or tabs mislead."""

import csv

import numpy as np
import pandas as pd
import pytest
from trees import KINDS, X, frame, lines, read

import bregdask as bd

TREES = X, {"label": KINDS}
ARFF = (
    "% four trees\n@RELATION trees\n@ATTRIBUTE a REAL\n@attribute 'b b' numeric\n"
    "@attribute\tc\treal [0.0, 8.0]\n@attribute kind{oak, ash}\n\n@DATA\n"
)
TS = "#Four trees\n@problemName Trees\n@univariate true\n@classLabel true oak ash\n@data\n"


@pytest.fixture(params=[2**23, 1], ids=["one block", "a block for each line"])
def _blocks(request, shrink):
    """A line by itself is parsed by Arrow if it can be, so both parsers see every form."""
    shrink(text_block=request.param)


pytestmark = pytest.mark.usefixtures("_blocks")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "content",
    [
        ARFF + lines(X, KINDS, "{},{}"),
        ARFF + lines(X, KINDS, " {} , {} ", ", "),
        ARFF + lines(X, KINDS, "{}\t{}", " "),
        ARFF + lines(X, KINDS, "{},'{}'"),
        ARFF + lines(X, KINDS, "'{}', '{}'", "','"),
        ARFF + lines(X, KINDS, '{},"{}"'),
        ARFF + lines(X, KINDS, "{},{}, {{0.5}}"),
        ARFF + lines(X, KINDS, "% it's 1,2,3,elm\n\n{},{} % a remark, of sorts") + "%\n%\n",
        "% a long remark\n" * 500 + ARFF + lines(X, KINDS, "{},{}"),
        ARFF.replace("@DATA", "@inputs a, b, c\n@outputs kind\n@data") + lines(X, KINDS, "{},{}"),
        (ARFF + lines(X, KINDS, "{},{}")).replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=range(11),
)
def test_arff(write, content):
    assert read(write(content), label="kind") == TREES


def test_arff_strings_keep_their_commas_and_escapes(write):
    labels = ["it's, so", 'a "b" 5%', " two\nlines", "tall tree"]
    written = [r"'it\'s, so'", r'"a \"b\" 5%"', r"' two\nlines'", "tall tree"]
    assert read(write(ARFF + lines(X, written, "{},{}")), label="last") == (X, {"label": labels})


def test_arff_columns_have_their_names(write):
    features = bd.read_features(write(ARFF + lines(X, KINDS, "{},{}")), label="kind", drop="a")
    assert features["feature"].values.tolist() == ["b b", "c"]


def test_arff_with_a_table_in_each_row(write):
    header = (
        "@relation r\n@attribute series relational\n@attribute t1 numeric\n@attribute t2 numeric\n"
        "@end series\n@attribute kind {oak,ash}\n@data\n"
    )
    found = read(write(header + "'1,2\\n3,4',oak\n'5,6\\n7,8.5',ash\n"), label="kind")
    assert found == ([[1, 2, 3, 4], [5, 6, 7, 8.5]], {"label": ["oak", "ash"]})


def test_a_numeric_class_that_is_not_named_stops_the_run(write, refusal):
    path = write(ARFF.replace("oak, ash", "1,2") + lines(X, [1, 2, 1, 2], "{},{}"))
    assert "Add label='last'" in refusal(path)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,?,3,oak", "row 4 (line 13), column 'b b'"),
        ("1,2,3,?", "row 4 (line 13), column 'kind': the label is missing"),
        ("1,2,oak", "row 4 (line 13): the row has 3 cell(s)"),
        ("1,2,3,'oak", "row 4 (line 13): a quotation mark is not closed"),
        ("{0 1, 9 oak}", "row 4 (line 13): the index 9 is past"),
    ],
)
def test_a_bad_row_of_arff(write, refusal, row, expected):
    assert expected in refusal(write(ARFF + lines(X, KINDS, "{},{}") + row), label="kind")


@pytest.mark.sweep
@pytest.mark.parametrize(
    "content",
    [
        TS + lines(X, KINDS, "{}:{}"),
        TS.upper() + lines(X, KINDS, "{} : {} \n", ", "),
        TS.replace("#", "%") + lines(X, KINDS, "{}:{}\n# a remark"),
        "@problemName Trees\n@data\n" + lines(X, KINDS, "{}:{}"),
        TS.replace("classLabel true oak ash", "targetlabel true") + lines(X, KINDS, "{}:{}"),
        "@equalLength false\n@seriesLength 3\n@missing false\n" + TS + lines(X, KINDS, "{}:{}"),
        "@dimensions 3\n" + TS + lines(X, KINDS, "{}:{}", ":"),
        "@timeStamps true\n"
        + TS
        + lines([[f"({t},{v})" for t, v in enumerate(row)] for row in X], KINDS, "{}:{}"),
        "@timeStamps true\n"
        + TS
        + lines([[f"(2007-01-01 00:0{v}:00,{v})" for v in row] for row in X], KINDS, "{}:{}"),
    ],
    ids=range(9),
)
def test_ts(write, content):
    assert read(write(content)) == TREES


@pytest.mark.parametrize("end", ["", ":"])
def test_ts_without_labels(write, end):
    content = "@problemName Trees\n@classLabel false\n@data\n" + lines(X, KINDS, "{}" + end)
    assert read(write(content)) == (X, {})


def test_ts_keeps_its_own_labels_beside_a_table_that_needs_the_option(write):
    assert read(write(TS + lines(X, KINDS, "{}:{}")), label="first") == TREES


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("@equalLength false\n", "1,2:oak\n1,2,3:ash\n", "series of unequal length"),
        ("", "1,2:oak\n3,4:oak\n1,2,3:ash\n", "(line 8): the series has 3 values where"),
        ("", "1,2:3,4:oak\n1,2:3,4:oak\n1:2,3,4:ash\n", "has 1 + 3 values where the others"),
        ("", "(0,1),(1,2):oak\n(0,1),(5,2):ash\n", "other timestamps"),
        ("", "1,2:oak\n1,?:ash\n", "row 1 (line 7), column 2"),
        ("", "1,2:oak\n1,2\n", "row 1 (line 7), column 'label': the label is missing"),
        ("", "", "no rows"),
    ],
)
def test_series_that_do_not_fit(write, refusal, header, rows, expected):
    assert expected in refusal(write(header + TS + rows))


@pytest.mark.sweep
@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize(
    "words",
    [
        ["the", '"', ",", "it's"],
        ['"', '"a', 'b"', '"c"'],
        ["</s>", "#", ";", "|"],
        [",", "2024", "nan", "1,5"],
        ["name", "id", '""', "\N{NO-BREAK SPACE}a"],
    ],
)
def test_words_stay_as_they_are(write, caplog, words, counted):
    content = "4 3\n" * counted + lines(X, words, "{1} {0}" + " " * counted, " ")
    assert read(write(content), id="first") == (X, {"id": words})
    assert not caplog.text


def test_a_quotation_mark_far_down_is_a_word_too(write):
    words = [*(f"w{n}" for n in range(300)), '"', "and", 'so"', "on"]
    assert read(write(lines(X * 76, words, "{1} {0}", " ")), id="1") == (X * 76, {"id": words})


@pytest.mark.parametrize("words", [["a", ". . .", "at a@b.c", "d"], ["7", "3", "12", "0"]])
def test_below_a_line_of_counts_the_words_are_the_ids(write, words):
    assert read(write("4 3\n" + lines(X, words, "{1} {0}", " "))) == (X, {"id": words})


def test_a_space_that_is_not_ascii_is_a_word(write):
    words = ["a", "\N{NO-BREAK SPACE}", "\x85", "d"]
    features = bd.read_features(write("4 3\n" + lines(X, words, "{1} {0}", " ")))
    assert features["sample"].values.tolist() == words


def test_labels_that_a_program_quoted_are_no_words(write):
    labels = ["oak", "tall ash", 'a"b', "oak"]
    table = frame(kinds=labels)[["kind", *"abc"]].to_csv(sep=" ", index=False, header=False)
    assert read(write(table), label="first") == (X, {"label": labels})


def test_vectors_that_do_not_fit_their_counts(write, refusal):
    content = "9 3\n" + lines(X, "abcd", "{1} {0}", " ")
    assert "has 4 rows, and its first line says 9" in refusal(write(content))
    assert "row 4 (line 6): the row has 5 cell(s)" in refusal(write(content + "e 1 2 3 4\n"))


@pytest.mark.sweep
@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize(
    "printed",
    [
        str,
        lambda row: str(row).replace(" ", ""),
        lambda row: str(tuple(row)),
        lambda row: str([row]),
        lambda row: str(np.array(row)),
        lambda row: repr(np.array(row, "f4")),
        lambda row: str(list(np.array(row))),
        lambda row: np.array2string(np.array(row), max_line_width=8),
        lambda row: f"tensor({row}, device='cuda:0')",
        lambda row: "{" + ",".join(map(str, row)) + "}",
    ],
    ids=range(10),
)
def test_cells_that_hold_a_list(write, printed, separator):
    table = pd.DataFrame({"name": list("wxyz"), "v": map(printed, X), "kind": KINDS})
    for header in (True, False):
        path = write(table.to_csv(sep=separator, index=False, header=header))
        assert read(path, label="last", id="first") == (X, {"label": KINDS, "id": list("wxyz")})


def test_lists_without_quotes_or_without_brackets(write):
    assert read(write("v,kind\n" + lines(X, KINDS, "[{}],{}", ", ")), label="kind") == TREES
    assert read(write(lines(X, KINDS, "[{}]", ", "))) == (X, {})
    pixels = "kind,pixels,use\n" + lines(X, KINDS, "{1},{0},train", " ")
    assert read(write(pixels), label="kind", features="pixels") == TREES


def test_long_arrays_that_numpy_prints_on_many_lines(write, refusal, shrink):
    shrink(text_head=52_000)  # which ends inside a list
    x = np.random.default_rng(0).integers(-999, 999, (8, 1001)) / 8
    table = pd.DataFrame({"v": list(x[:, :1000]), "kind": KINDS * 2})
    assert read(write(table.to_csv(index=False)), label="kind").values == x[:, :1000].tolist()
    assert "tolist()" in refusal(write(table.assign(v=list(x)).to_csv(index=False)), label="kind")


def test_which_column_of_lists(write, refusal, caplog):
    path = write(frame().assign(v=X, w=[row[:2] for row in X]).to_csv(index=False))
    assert "list columns 'v' and 'w'" in refusal(path, label="kind")
    assert "Name it with features=" in refusal(path, label="kind", drop="v")
    assert read(path, label="kind", drop=["v", "w"]) == read(path, label="kind", features="V")
    assert read(path, label="kind", drop=["w", "a", "b"]) == TREES
    assert "left out 'c'" in caplog.text


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[1, 2]", "column 'v': the list has 2 values, not 3"),
        ("", "column 'v': the list has 0 values, not 3"),
        ("[1, x, 3]", "column 2 (from 1): 'x' is not a number"),
        ("[1,5, 2]", "column 'v': the list has 2 values, not 3"),
    ],
)
def test_a_bad_list(write, refusal, cell, expected):
    path = write("v,kind\n" + lines(X, KINDS, '"[{}]",{}') + f'"{cell}",oak\n')
    assert f"row 4 (line 6), {expected}" in refusal(path, label="kind")
    assert bd.read_features(path, label="kind", invalid="skip")["features"].values.tolist() == X


@pytest.mark.sweep
@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("form", ["{0},{1}", "{1},{0}"])
def test_rows_between_two_stray_quotation_marks(write, refusal, form, separator):
    rows = [["a", "b", "c"], *X]
    notes = ["note,kind", '"tall,oak', "thin,ash", '12",oak', '"old",ash']
    path = write(lines(rows, notes, form).replace(",", separator))
    options = {"label": "kind", "drop": ["note"]}
    message = refusal(path, invalid="skip", **options)
    assert all(part in message for part in ("lines 2 to 4", "multiline=False", "multiline=True"))
    assert read(path, multiline=False, **options) == TREES
    assert len(read(path, multiline=True, **options).values) == 2


@pytest.mark.sweep
@pytest.mark.parametrize("order", [["note", *"abc", "kind"], [*"abc", "kind", "note"]])
def test_ordinary_cells_of_several_lines_and_long_ones(write, order):
    notes = ["one, two\nthree", "n" * 200_000, "1,2\n3,4\n5", 'said "so"\n\n']
    path = write(frame().assign(note=notes)[order].to_csv(index=False))
    assert read(path, label="kind", drop=["note"]) == TREES


def test_the_process_keeps_its_own_limit_on_a_cell(write):
    notes = ["n" * 200_000, "b", "c", "d"]
    path = write(frame().assign(note=notes).to_csv(index=False))
    before = csv.field_size_limit(1000)
    try:
        found = read(path, label="kind", id="note", groups=write("\n".join(notes), "groups.csv"))
    finally:
        after = csv.field_size_limit(before)
    assert (found, after) == ((X, {"label": KINDS, "id": notes, "group": notes}), 1000)


@pytest.mark.sweep
@pytest.mark.parametrize("top", ["", "a\tb\t\tc\tkind\n", "Trees of 2024\n\na\t\tb\tc\tkind\n"])
def test_runs_of_tabs_that_align_columns(write, top):
    rows = "1.5\t0\t2\toak\n0\t3.25\t4\told ash\n5\t\t6\t0\toak\n\t0.5\t0\t\t\t7.75\told ash\n"
    assert read(write(top + rows), label="last") == (X, {"label": ["oak", "old ash"] * 2})


def test_a_run_of_tabs_among_rows_of_equal_length_is_an_empty_cell(write, refusal):
    message = refusal(write("1.5\t\t2\toak\n0\t3\t\tash\n5\t\t6\toak\n"), label="last")
    assert "row 0 (line 1), column 2" in message


@pytest.mark.sweep
@pytest.mark.parametrize("separator", ",\t ")
@pytest.mark.parametrize("labels", [KINDS, ["2", "1", "2", "1"]])
def test_a_first_column_with_no_name(write, refusal, labels, separator):
    path = write(("a,b,c\n" + lines(X, labels, "{1},{0}")).replace(",", separator))
    assert read(path, label="first") == (X, {"label": labels})
    assert "label='first'" in refusal(path)


def test_gunpoint_as_ts_has_the_published_error(tmp_path, data):
    for part in ("TRAIN", "TEST"):
        rows = np.loadtxt(data / f"gunpoint/GunPoint_{part}.txt")
        content = lines(rows[:, 1:].tolist(), rows[:, 0].astype(int), "{}:{}")
        (tmp_path / part).write_text(TS.replace("oak ash", "1 2") + content)
    train, test = (bd.read_features(tmp_path / part) for part in ("TRAIN", "TEST"))
    assert round(1 - bd.evaluate(train, "euclidean", test=test)["accuracy"].item(), 4) == 0.0867


def test_an_arff_date_is_no_number_unless_it_is_said_to_be(write, refusal):
    header = "@relation r\n@attribute day date yyyyMMdd\n@attribute x real\n@data\n"
    path = write(f"{header}20240131,1.5\n20240201,0\n", "t.arff")
    assert "'day' is a date" in refusal(path)
    assert read(path, drop="day").values == [[1.5], [0]]
    assert read(path, numeric="day").values == [[20240131, 1.5], [20240201, 0]]
