"""Text tables as people save them: each gives the clean file's features, or names its fault."""

import csv
import gzip
import io
from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trees import read

import bregdask as bd

VALUES = [[5.1, -3.5, 0.25], [4.9, 3.0, 1e-05], [-6.2, 2.9, 14.0], [0.5, 3.1, -1.75]]
LABELS = ["café", "tea", "café", "tea"]
BODY = "5.1,-3.5,0.25,café\n4.9,3.0,1e-05,tea\n-6.2,2.9,14,café\n0.5,3.1,-1.75,tea\n"
CLEAN = "x,y,z,kind\n" + BODY


def european(table, separator):
    return table.replace(",", separator).replace(".", ",")


def quoted(table, separator=","):
    out = io.StringIO()
    rows = csv.reader(table.splitlines())
    csv.writer(out, delimiter=separator, quoting=csv.QUOTE_ALL).writerows(rows)
    return out.getvalue()


SAVED_AS = {
    "clean": lambda t: t,
    "semicolons": lambda t: t.replace(",", ";"),
    "tabs": lambda t: t.replace(",", "\t"),
    "bars": lambda t: t.replace(",", "|"),
    "aligned": lambda t: "".join(f"  {line} \n" for line in t.replace(",", " \t  ").splitlines()),
    "space after separator": lambda t: t.replace(",", ", "),
    "decimal commas and semicolons": lambda t: european(t, ";"),
    "decimal commas and tabs": lambda t: european(t, "\t"),
    "decimal commas and spaces": lambda t: european(t, "  "),
    "decimal commas in quotes": lambda t: quoted(t).replace(".", ","),
    "quoted": quoted,
    "quoted and spaced": lambda t: quoted(t, " "),
    "spaces at the ends of lines": lambda t: t.replace("\n", " \n"),
    "spaces but before quotes": lambda t: t.replace(",", ", ").replace(", 2.9", ',"2.9"'),
    "quoted after a space": lambda t: quoted(t).replace(",", ", "),
    "byte-order mark": lambda t: t.encode("utf-8-sig"),
    "utf-16": lambda t: t.replace(",", "\t").encode("utf-16"),
    "gzip": lambda t: gzip.compress(t.encode()),
    "CR": lambda t: t.replace("\n", "\r"),
    "CRLF": lambda t: t.replace("\n", "\r\n"),
    "CR CRLF": lambda t: t.replace("\n", "\r\r\n"),
    "no last line end": str.rstrip,
    "title": lambda t: "Tasting of 2024\n\n" + t,
    "title from a spreadsheet": lambda t: "Tasting,,,\n,,,\n" + t,
    "comments": lambda t: "# Exported: 2024-05-01\n# Rate, in Hz, of the sensor, or so, 50\n" + t,
    "separator line": lambda t: "sep=;\n" + t.replace(",", ";"),
    "empty rows": lambda t: "\n" + t.replace("tea\n", "tea\n\n  \n,,,\n"),
    "trailing separators": lambda t: t.replace("\n", ",\n"),
    "plus signs": lambda t: t.replace("5.1", "+5.1"),
}


def parse(path, **options):
    values, texts = read(path, **options)
    return values, texts["label"]


@pytest.mark.sweep
@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize(("table", "label"), [(CLEAN, "kind"), (CLEAN, "last"), (BODY, "4")])
def test_every_way_of_saving_gives_the_same_table(write, form, table, label):
    assert parse(write(SAVED_AS[form](table)), label=label) == (VALUES, LABELS)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "header",
    [
        " X , y,z , Kind ",
        "# x,y,z,kind",
        "Values,,,\nx,y,z,kind",
        "0,1,2,kind",
        "450,532,633,kind",
        "x,x,x,kind",
    ],
)
def test_a_named_column_finds_the_header(write, header):
    assert parse(write(f"{header}\n{BODY}"), label="kind") == (VALUES, LABELS)


def test_a_clean_table_draws_no_warning(write, caplog):
    features = bd.read_features(write(CLEAN), label="kind")
    assert features["feature"].values.tolist() == ["x", "y", "z"]
    assert features["sample"].values.tolist() == [0, 1, 2, 3]
    assert not caplog.text


def test_a_title_is_left_out_aloud(write, caplog):
    parse(write("Tasting\n" + CLEAN), label="kind")
    assert "'Tasting'" in caplog.text


def test_numpy_savetxt_with_a_header(tmp_path):
    np.savetxt(tmp_path / "x.txt", VALUES, header="x y z")
    features = bd.read_features(tmp_path / "x.txt")
    assert features["features"].values.tolist() == VALUES
    assert features["feature"].values.tolist() == ["x", "y", "z"]


def test_windows_text_needs_its_encoding(write, refusal):
    path = write(CLEAN.encode("cp1252"))
    assert "encoding='cp1252'" in refusal(path, label="kind")
    assert "give its encoding" in refusal(path, label="kind", encoding="utf-16")
    assert "no encoding 'ansi-1'" in refusal(path, label="kind", encoding="ansi-1")
    assert parse(path, label="kind", encoding="cp1252") == (VALUES, LABELS)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_needs_its_encoding(write, refusal, encoding):
    path, labels = write(CLEAN.encode(encoding)), write("a\nb\na\nb".encode(encoding), "y.txt")
    assert "give its encoding" in refusal(path, label="kind")
    assert "give its encoding" in refusal(write(CLEAN, "x.csv"), drop="kind", labels=labels)
    assert parse(path, label="kind", encoding=encoding) == (VALUES, LABELS)


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_outranks_the_option(write, marked):
    assert parse(write(CLEAN.encode(marked)), label="kind", encoding="cp1252") == (VALUES, LABELS)


def test_a_point_between_semicolons_that_could_mark_thousands_is_not_guessed(write, refusal):
    path = write("x;y;kind\n1.200;7;a\n950;3;b\n")
    assert "the point in '1.200' could mark decimals or thousands" in refusal(path, label="kind")
    assert parse(path, label="kind", decimal=",")[0] == [[1200, 7], [950, 3]]
    assert parse(path, label="kind", decimal=".")[0] == [[1.2, 7], [950, 3]]
    late = write("x;y;kind\n" + "950;3;b\n" * 300 + "1.200;7;a\n")
    assert "the point in '1.200'" in refusal(late, label="kind")


def test_another_cell_shows_that_a_point_marks_decimals(write):
    path = write("x;y;kind\n1.200;7;a\n950;0.5;b\n")
    assert parse(path, label="kind")[0] == [[1.2, 7], [950, 0.5]]


def test_a_comma_that_could_mark_thousands_is_not_guessed(write, refusal):
    path = write("x;y;kind\n1,250;7;a\n12,500;3;b\n")
    assert "decimal=','" in refusal(path, label="kind")
    assert parse(path, label="kind", decimal=",")[0] == [[1.25, 7], [12.5, 3]]


def test_a_point_among_decimal_commas_is_no_number(write, refusal):
    message = refusal(write("x;kind\n1,5;a\n2,25;a\n1.250;b\n"), label="kind")
    assert "(line 4), column 'x': '1.250' is not a number" in message


def test_decimal_commas_without_quotes_are_not_split_into_features(write, refusal):
    assert "has 2 cells, and the rows below it have 4" in refusal(write("x,y\n1,5,2,5\n3,5,4,25\n"))


def test_any_separator_can_be_given(write):
    path = write(CLEAN.replace(",", ":"))
    assert parse(path, label="kind", separator=":") == (VALUES, LABELS)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        *product([["Class 1", "Class 2"], ["a;1", "b;2"], ["gi|7", "gi|8"]], ",\t"),
        *product([["1,5 kg", "2,5 kg"], ["a,b,c,d", "e,f,g,h"], ["Smith, J", "Doe"]], ";\t|"),
    ],
)
def test_labels_do_not_decide_the_separator(write, labels, separator):
    rows = [[labels[0], "16", "110", "0"], [labels[1], "3", "255", "128"]] * 2
    path = write("".join(separator.join(row) + "\n" for row in rows))
    assert parse(path, label="first") == ([[16, 110, 0], [3, 255, 128]] * 2, labels * 2)


@pytest.mark.sweep
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("width", [3, 12])
@pytest.mark.parametrize("index", [False, True])
def test_pandas_default_header_and_index(tmp_path, caplog, whole, width, index):
    random = np.random.default_rng(0)
    values = random.integers(0, 17, (9, width)) if whole else random.normal(size=(9, width))
    pd.DataFrame(values).assign(y=list("abc") * 3).to_csv(tmp_path / "t.csv", index=index)
    assert parse(str(tmp_path / "t.csv"), label="last") == (values.tolist(), list("abc") * 3)
    assert ("row index" in caplog.text) == index


@pytest.mark.parametrize("header", [",x,y,z,kind", "Unnamed: 0,x,y,z,kind", "x,y,z,kind"])
def test_an_index_column_is_no_feature_and_can_give_the_ids(write, header):
    rows = [f"{10 * n},{line}" for n, line in enumerate(BODY.splitlines())]
    path = write("\n".join([header, *rows]))
    assert parse(path, label="kind") == (VALUES, LABELS)
    ids = bd.read_features(path, label="kind", id="first")["sample"]
    assert ids.values.tolist() == ["0", "10", "20", "30"]


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("0,1,2,3", "0.5,0.25,7.5,1"),
        ("450,532,633,y", "0.5,0.25,7.5,1"),
        ("401,405,420,431,460,462,500,511,512", "9,2,7,4,5,8,3,1,1"),
    ],
)
def test_a_first_row_that_could_be_either_is_not_guessed(write, refusal, top, row):
    path = write(f"{top}\n{row}\n{row}\n")
    assert "Add header=True or header=False" in refusal(path, label="last")
    assert len(parse(path, label="last", header=True)[0]) == 2
    assert len(parse(path, label="last", header=False)[0]) == 3


def test_a_short_count_among_whole_numbers_is_a_sample_aloud(write, caplog):
    assert len(parse(write("1,2,3,a\n7,2,5,b\n"), label="last")[0]) == 2
    assert "add header=True" in caplog.text


@pytest.mark.parametrize(
    "first",
    [
        "?,?,?,tea",
        "5.1",
        "5.1,oops,3,tea",
        "NA,NA,2,tea",
        ",,,tea",
        "#DIV/0!,2,3,tree",
        "###,2,3,tree",
    ],
)
def test_a_broken_first_sample_is_not_taken_for_a_header(write, refusal, first):
    assert "row 0 (line 1)" in refusal(write(f"{first}\n{BODY}"), label="last")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("1,nan,3,tea", ", column 'y': NaN is not a finite number"),
        ("1,2,-inf,tea", ", column 'z': -inf is not a finite number"),
        ("1,2,1e999,tea", ", column 'z': inf is not a finite number"),
        ("1,,3,tea", ", column 'y': the cell is empty"),
        ("1,#DIV/0!,3,tea", ", column 'y': '#DIV/0!' is not a number"),
        ("1,1_000,3,tea", ", column 'y': '1_000' is not a number"),
        ("1,0x1F,3,tea", ", column 'y': '0x1F' is not a number"),
        ('1,"1.234,5",3,tea', ", column 'y': '1.234,5' is not a number. Use one decimal"),
        ("1,2,3, ", ", column 'kind': the label is missing"),
        ("1,2,tea", ": the row has 3 cell(s) where the others have 4"),
        ("1,2,3,4,tea", ": the row has 5 cell(s) where the others have 4"),
        ("x,y,z,kind", ", column 'x': 'x' is not a number"),
    ],
)
def test_a_bad_row_is_placed_or_skipped(write, refusal, row, expected):
    path = write(f"{CLEAN}\n{row}\n{BODY}")
    message = refusal(path, label="kind")
    assert message.startswith(f"{path}, row 4 (line 7){expected}")
    assert "invalid='skip'" in message

    features = bd.read_features(path, label="kind", invalid="skip").compute()
    assert features["features"].values.tolist() == VALUES * 2
    assert features["sample"].values.tolist() == [0, 1, 2, 3, 5, 6, 7, 8]
    assert (features["skipped_source"].item(), features["skipped_row"].item()) == (path, 4)
    assert features["source_line"].values.tolist() == [2, 3, 4, 5, 8, 9, 10, 11]
    with pytest.raises(bd.InputError) as negative:
        bd.nearest_neighbors(features.isel(sample=slice(4, None)), "hellinger")
    assert str(negative.value).startswith(f"{path}, row 5 (line 8), column 'y'")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("x,y,kind\n", "has no rows of numbers"),
        ("x,note,kind\n1,fine,a\n2,good,b\n", "column 'note' holds text, such as 'fine'"),
        ('x,kind\n1,"a\n2,b\n3,"c"\n', "line 2: the cells cannot be told apart"),
        ('x,kind\n"1,a\n2,b\n', "line 2: the cells cannot be told apart"),
        ('"Title\n1,a\n2,"b"\n3,a\n', "line 1: the cells cannot be told apart"),
        (gzip.compress(CLEAN.encode())[:-12], "is damaged or cut short"),
        (b"\x80\x04\x95\x07", "Pickles are never read"),
    ],
    ids=range(9),
)
def test_a_file_that_is_no_table(write, refusal, content, expected):
    assert expected in refusal(write(content), label="last")


@pytest.mark.slow
def test_a_column_that_changes_after_many_rows(write, refusal):
    start = "x,kind\n" + "1,007\n" * 120_000
    values, labels = parse(write(start + "2.5,NA\n"), label="kind")
    assert (values[-2:], labels[-2:]) == ([[1], [2.5]], ["007", "NA"])
    assert "row 120000 (line 120002)" in refusal(write(start + "high,NA\n"), label="kind")


@pytest.mark.parametrize("block", [1, 17, 40])
def test_blocks_may_end_anywhere(write, shrink, block):
    shrink(text_block=block)
    table = 'x,kind\n1,a\n2,"two\n3,lines\n"\n\n4,5" disk\n5,"say ""so"""\n6,a'
    features = bd.read_features(write(table), label="kind")
    assert features["features"].values.ravel().tolist() == [1, 2, 4, 5, 6]
    assert features["label"].values.tolist() == ["a", "two\n3,lines\n", '5" disk', 'say "so"', "a"]
    assert features["source_line"].values.tolist() == [2, 3, 7, 8, 9]


HARD = [
    "9007199254740993",
    "2.2250738585072011e-308",
    "1.00000000000000011102230246251565404236317",
]
DECIMALS = st.from_regex(r"-?[0-9]{1,25}\.[0-9]{1,25}(e-?[0-9]{1,2})?", fullmatch=True)


@pytest.mark.slow
@settings(max_examples=10)
@given(st.lists(DECIMALS, min_size=20, max_size=20))
def test_decimals_are_correctly_rounded_by_both_parsers(tmp_path_factory, decimals):
    path, cells = tmp_path_factory.mktemp("decimals") / "t.csv", HARD + decimals
    for ending in ("\n", "\n\n"):  # an empty line sends the block to the row-by-row parser
        path.write_text("x,kind\n" + "".join(f"{cell},a{ending}" for cell in cells))
        assert parse(str(path), label="kind")[0] == [[float(Fraction(cell))] for cell in cells]


def test_a_long_line_far_into_a_file(write, refusal, shrink):
    shrink(longest_line=100, text_block=90)
    assert "which is the limit" in refusal(write("7,2\n" * 300 + "7," + "2" * 99 + "\n"))


def test_limits(write, refusal):
    assert "the limit is 100,000" in refusal(write("1," * 100_000 + "1\n"))
    assert "which is the limit" in refusal(write(gzip.compress(b"1" * (2**24 + 1), 1)))


@pytest.mark.parametrize(
    ("file", "label", "shape", "reference"),
    [
        ("gesture/a1_raw.csv", "phase", (1747, 19), {}),
        ("gesture/b1_raw.csv", "last", (1073, 19), {}),
        ("gesture/a1_va3.csv", "last", (1743, 32), {}),
        ("gunpoint/GunPoint_TRAIN.txt", "first", (50, 150), {"header": None, "sep": r"\s+"}),
        ("letter/letter-recognition.data", "first", (20000, 16), {"header": None}),
        ("optdigits/optdigits.tra", "last", (3823, 64), {"header": None}),
    ],
)
def test_public_tables_read_as_published(data, file, label, shape, reference):
    cells = pd.read_csv(data / file, dtype=str, **reference).to_numpy().tolist()
    labels = [row.pop(0 if label == "first" else -1) for row in cells]
    assert np.shape(cells) == shape
    assert parse(str(data / file), label=label) == ([list(map(float, r)) for r in cells], labels)
