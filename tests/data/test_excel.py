"""Workbooks as people lay them out."""

import datetime
import re
import zipfile
from contextlib import nullcontext

import openpyxl
import pandas as pd
import pytest
import xlwt
from trees import KINDS, X, read

import bregdask as bd

HEADER = ["a", "b", "c", "kind"]
ROWS = [[*row, kind] for row, kind in zip(X, KINDS, strict=True)]
TREES = X, {"label": KINDS}


def xlsx(path, sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)


def xls(path, sheets):
    book, dates = xlwt.Workbook(), xlwt.easyxf(num_format_str="YYYY-MM-DD")
    for title, rows in sheets.items():
        sheet = book.add_sheet(title)
        for at, row in enumerate(rows):
            for column, cell in enumerate(row):
                sheet.write(at, column, cell, *[dates] * isinstance(cell, datetime.date))
    book.save(str(path))


@pytest.fixture(params=[xlsx, xls])
def book(request, tmp_path):
    def book(**sheets):
        request.param(path := tmp_path / "book", sheets)
        return path

    return book


def indented(rows):
    return [[None, None, *row] for row in rows]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, *ROWS],
        ROWS,
        [["Trees of 2024"], ["Rate", 50], [], HEADER, [], *ROWS[:2], [], [" "], *ROWS[2:], []],
        [[], *indented([HEADER, *ROWS])],
        [["Trees"], ["Year", 2024], [], *indented([HEADER, *ROWS])],
        [["Trees", None, None, None, None, None, "page 1"], HEADER, *ROWS],
        [HEADER, *([str(cell) for cell in row] for row in ROWS)],
        [["v", "kind"], *([str(row), kind] for row, kind in zip(X, KINDS, strict=True))],
    ],
    ids=range(8),
)
def test_a_table_anywhere_on_its_sheet(book, rows):
    assert read(book(Notes=[["Measured in May"]], Trees=rows), label="last") == TREES


def test_numbers_keep_every_bit_and_whole_labels_have_no_point(book):
    path = book(Trees=[["a", "b", "kind"], [1 / 3, True, 1], [1e-300, False, 2.0]])
    expected = [[1 / 3, 1], [1e-300, 0]], {"label": ["1", "2"]}
    assert read(path, label="kind") == read(path, label="kind", decimal=",") == expected


def test_the_sheet_is_named_if_several_hold_tables(book, refusal):
    path = book(Old=[HEADER, *ROWS[:2]], Trees=[HEADER, *ROWS])
    assert "sheets 'Old', 'Trees'. Name one with features=" in refusal(path, label="kind")
    assert "Did you mean 'Trees'" in refusal(path, label="kind", features="Tree")
    assert read(path, label="kind", features="trees") == TREES


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([1, None, 3, "oak"], ", column 'b'"),
        ([1, datetime.datetime(2024, 5, 1), 3, "oak"], ", column 'b': '2024-05-01"),
        ([1, 2, 3], ", column 'kind': the label is missing"),
        ([1, 2, 3, "oak", "tall"], ": the row has 5 cell(s)"),
    ],
)
def test_a_bad_row_is_placed_by_its_number_on_the_sheet(book, refusal, row, expected):
    path = book(Trees=[["Trees"], [], HEADER, *ROWS * 60, row])
    assert f"row 240 (line 244){expected}" in refusal(path, label="kind")
    assert bd.read_features(path, label="kind", invalid="skip").sizes["sample"] == 240


def test_an_empty_workbook(book, refusal):
    assert "is empty" in refusal(book(Trees=[]))


def test_a_row_of_totals_is_skipped(book):
    total = [sum(column) for column in zip(*X, strict=True)]
    assert read(book(Trees=[HEADER, *ROWS, [], [*total, "Sum"]]), label="kind") == TREES


@pytest.mark.parametrize("last", [["=A2*2", "=B2*2", "=C2*2", "=D2"], [1, 2, "=C2*2", "oak"]])
@pytest.mark.parametrize("options", [{}, {"missing": "median"}, {"invalid": "skip"}])
def test_a_formula_with_no_saved_value_stops_the_run(tmp_path, refusal, last, options):
    xlsx(path := tmp_path / "t.xlsx", {"Trees": [HEADER, *ROWS, last]})
    message = refusal(path, label="kind", **options)
    assert "line 6" in message
    assert "the formula has no saved value" in message


def resaved(path, *changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            for pattern, new in changes:
                content = re.sub(pattern, new, content)
            archive.writestr(name, content)


def test_formulas_count_only_where_they_are_used_and_not_calculated(tmp_path, refusal):
    rows = [[*row, "=1-1"] for row in ROWS]
    xlsx(path := tmp_path / "t.xlsx", {"Trees": [[*HEADER, "d"], *rows]})
    assert read(path, label="kind", drop="d") == TREES
    resaved(path, (rb"</f><v ?(/>|></v>)", b"</f><v>0</v>"))  # as XlsxWriter saves them
    assert "no saved value" in refusal(path, label="kind")
    resaved(path, (rb'fullCalcOnLoad="1"', b""))  # as Excel does
    assert read(path, label="kind").values == [[*row, 0] for row in X]
    resaved(path, (rb"><f>1-1</f><v>0</v>", b' t="str"><f>""</f><v></v>'))
    kept = bd.read_features(path, label="kind", keep="d")
    assert kept["kept"].values.ravel().tolist() == [""] * 4


@pytest.mark.parametrize("first", [0, 2])
def test_a_formula_that_xlwt_wrote_stops_the_run(tmp_path, refusal, first):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Trees")
    for number, row in enumerate([HEADER, *ROWS, ROWS[0]]):
        for at, value in enumerate(row):
            sheet.write(number, at, xlwt.Formula("A2") if number == 5 and at >= first else value)
    book.save(path := tmp_path / "t.xls")
    assert f"line 6, column {first + 1} (from 1): the formula" in refusal(path, label="kind")


@pytest.mark.parametrize("style", ["0.0%", '0.0"%"'])
@pytest.mark.parametrize("old", [False, True])
def test_cells_shown_as_percentages_do_not_meet_plain_ones(tmp_path, old, style):
    rates, path = [0.089, 0.12, 0.05], str(tmp_path / "book")
    book = xlwt.Workbook() if old else openpyxl.Workbook()
    sheet = book.add_sheet("a") if old else book.active
    for at, cell in enumerate(["rate", *rates]):
        if old:
            sheet.write(at, 0, cell, xlwt.easyxf(num_format_str=style))
        else:
            sheet.cell(at + 1, 1, cell).number_format = style
    book.save(path)
    shown, plain = bd.read_features(path), pd.DataFrame({"rate": rates})
    assert not bd.nearest_neighbors(shown, "euclidean", queries=plain)["score"].any()
    for first, second in ((shown, plain * 100), (plain * 100, shown)):
        refusal = pytest.raises(bd.InputError, match=r"'rate' is in .* shows 8\.9% as 0\.089")
        with refusal if style == "0.0%" else nullcontext():
            bd.nearest_neighbors(first, queries=second)
