"""Excel workbooks. A sheet's cells become text, and are then read as those of a CSV file are."""

import io
import re
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from bregdask._data.formats.cells import Cells, count_numbers, filled
from bregdask._data.formats.columns import Request, fold
from bregdask._data.formats.files import naming_damage, open_seekable, require
from bregdask._data.formats.lists import is_list
from bregdask._data.formats.notation import FRACTIONS, spelt
from bregdask._data.formats.rows import Batch, Source, batch_rows
from bregdask._data.formats.text.dialect import Dialect, Row
from bregdask._data.formats.text.layout import HEAD_ROWS, layout_of
from bregdask._data.formats.text.parsing import parse_rows
from bregdask._data.wording import some
from bregdask._errors import InputError, option, suggest
from bregdask._store.paths import public_name


class Sheet(NamedTuple):
    height: int  # as the file states it
    values: Callable[[], Iterable[Iterable[Any]]]


class _Unsaved(str):
    """Stands for the value of a formula that was saved without one."""


class _Percentage(float):
    """A fraction that is shown as a percentage."""


class _PercentageText(str):
    pass


def _shown(value: Any, style: str) -> Any:
    """A sign in quotes or after a backslash is only text."""
    percent = "%" in style and "%" in re.sub(r'"[^"]*"|\\.', "", style)
    return _Percentage(value) if percent and type(value) in (int, float) else value


Opener = Callable[[str], AbstractContextManager[dict[str, Sheet]]]


@contextmanager
def _xlsx(url: str) -> Iterator[dict[str, Sheet]]:
    openpyxl = require("openpyxl", public_name(url), "an Excel workbook")

    def load(data_only: bool) -> Any:
        with warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(file, read_only=True, data_only=data_only)
        return stack.enter_context(closing(book))

    def rows(sheet: Any) -> Iterator[tuple[Any, ...]]:
        sheet.reset_dimensions()  # some programs state them wrongly, which would cut the table
        return sheet.iter_rows()

    def values(sheet: Any) -> Iterator[list[Any]]:
        """openpyxl gives either values or formulas. The latter are read only if there is doubt."""
        formulas = None
        for number, row in enumerate(rows(sheet)):
            found = [cell.value for cell in row]
            if number < HEAD_ROWS:
                found = [_shown(cell.value, cell.number_format or "") for cell in row]
            for at, cell in enumerate(row):
                if cell.value in unsaved and cell.data_type == "n" and hasattr(cell, "row"):
                    if formulas is None:
                        formulas, read = rows(with_formulas()[sheet.title]), -1
                    if read < number:
                        written, read = next(islice(formulas, number - read - 1, None)), number
                    found[at] = _Unsaved("0") if written[at].data_type == "f" else cell.value
            yield found

    errors = KeyError, IndexError, SyntaxError, ValueError, zipfile.BadZipFile
    with open_seekable(url) as file, naming_damage(url, *errors), ExitStack() as stack:
        with zipfile.ZipFile(file) as archive:
            uncalculated = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml"))
        # XlsxWriter saves 0 for each formula, and asks Excel to calculate them.
        unsaved = (None, 0) if uncalculated else (None,)
        with_formulas = cache(partial(load, False))
        yield {s.title: Sheet(s.max_row or 0, partial(values, s)) for s in load(True).worksheets}


@contextmanager
def _xls(url: str) -> Iterator[dict[str, Sheet]]:
    xlrd = require("xlrd", public_name(url), "an Office file, such as an .xls workbook")

    def value(cell: Any) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        # xlwt saves empty text for each formula, and for no other cell.
        if cell.ctype == xlrd.XL_CELL_TEXT and not cell.value and by_xlwt:
            return _Unsaved("0")
        if cell.ctype != xlrd.XL_CELL_NUMBER:
            return cell.value
        style = book.format_map.get(book.xf_list[cell.xf_index].format_key)
        return _shown(cell.value, style.format_str or "" if style else "")

    def values(sheet: Any) -> Iterable[Iterable[Any]]:
        return (map(value, row) for row in sheet.get_rows())

    with open_seekable(url) as file:
        content = file.read()
    by_xlwt = b"\x5c\x00\x70\x00None " in content[:4096]  # its record of who wrote the file
    try:
        book = xlrd.open_workbook(
            file_contents=content, logfile=io.StringIO(), formatting_info=True
        )
    except (xlrd.XLRDError, xlrd.compdoc.CompDocError, LookupError, struct.error) as error:
        raise InputError(
            f"{public_name(url)} is an Office file that cannot be read as a workbook ({error}). "
            "Save the table as .xlsx, with no password."
        ) from None
    yield {sheet.name: Sheet(sheet.nrows, partial(values, sheet)) for sheet in book.sheets()}


def _open(opener: Opener, url: str, request: Request) -> Source:
    name, decimal = public_name(url), request.reading.decimal or "."
    with opener(url) as sheets:
        title = next((t for t in sheets if fold(t) == fold(request.reading.features or "")), "")
        heads = {
            each: list(islice(_rows(sheets[each], decimal), HEAD_ROWS))
            for each in ([title] if title else sheets)
        }
    if title:
        request = request.changed(features=None)
    else:
        title = _only_table(heads, request, name)
    name += f", sheet {title!r}" if len(sheets) > 1 else ""
    numbers, rows = [number for number, _ in heads[title]], [cells for _, cells in heads[title]]
    # A table may stand anywhere on its sheet, and a title to the left of it.
    starts = [_start(cells) for cells in rows if _has_numbers(cells)]
    margin, width = min(starts[len(starts) // 2 :], default=0), max(map(len, rows), default=0)
    margin = min([margin, *(_start(cells) for cells in rows if len(cells) == width)])
    rows = [_placed(cells, margin, width - margin) for cells in rows]
    layout = layout_of(rows, [number - 1 for number in numbers], Dialect(","), request, name)
    for at, column in zip(layout.columns.positions, layout.columns.features, strict=True):
        if any(isinstance(cells[at], _PercentageText) for cells in rows):
            layout.notation.units.setdefault(column, FRACTIONS)
    exact = len(rows) < HEAD_ROWS
    count = sum(number > layout.skip for number in numbers)
    count = count if exact else max(count, sheets[title].height - layout.skip)
    step = batch_rows(16 * max(layout.width, len(layout.columns.features)))

    used = {margin + at for at in (*layout.columns.positions, *layout.columns.roles.values())}

    def calculated(row: tuple[int, Cells]) -> tuple[int, Cells]:
        number, cells = row
        for at, cell in enumerate(cells if _Unsaved in map(type, cells) else ()):
            if isinstance(cell, _Unsaved) and at in used:
                raise InputError(
                    f"{name}, line {number}, column {at + 1} (from 1): the formula has no saved "
                    "value. Open the workbook in a spreadsheet program, recalculate and save it, "
                    "or write values in place of formulas."
                )
        return row

    def batches() -> Iterator[Batch]:
        with opener(url) as sheets:
            rows = (
                (number, Row(_placed(cells, margin, layout.width), [], _stray(cells, margin)))
                for number, cells in map(calculated, _rows(sheets[title], decimal))
                if number > layout.skip
            )
            for first in rows:
                batch = parse_rows(chain([first], islice(rows, step - 1)), layout)
                batch.done = (first[0] - layout.skip + len(batch.values) - 1) / count
                yield batch

    return Source(
        name,
        layout.columns,
        np.dtype(np.float64),
        count,
        batches,
        exact,
        is_table=True,
        notation=layout.notation,
    )


open_xlsx, open_xls = partial(_open, _xlsx), partial(_open, _xls)


def _only_table(heads: dict[str, list[tuple[int, Cells]]], request: Request, name: str) -> str:
    """The one sheet with numbers, or else the one with anything."""
    wanted = request.reading.features
    headers = (fold(cell) for head in heads.values() for _, cells in head[:20] for cell in cells)
    if wanted and request.for_reference and fold(wanted) not in headers:
        raise InputError(
            f"{name} has no sheet or column {wanted!r} for {option('features')}. "
            + suggest(wanted, heads)
        )
    tables = [title for title, head in heads.items() if any(_has_numbers(c) for _, c in head)]
    tables = tables or [title for title, head in heads.items() if head]
    if not tables:
        raise InputError(f"{name} is empty. Export it again, with a row for each sample.")
    if len(tables) > 1:
        raise InputError(
            f"{name} has tables on the sheets {some(tables, 12)}. "
            f"Name one with {option('features')}."
        )
    return tables[0]


def _rows(sheet: Sheet, decimal: str) -> Iterator[tuple[int, Cells]]:
    """The rows that are not empty, each with its number from 1."""

    def text(value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, float):
            digits = repr(value).removesuffix(".0").replace(".", decimal)
            return _PercentageText(digits) if isinstance(value, _Percentage) else digits
        return "" if value is None else str(int(value) if isinstance(value, bool) else value)

    for number, values in enumerate(sheet.values(), 1):
        cells = list(map(text, values))
        if length := filled(cells):
            yield number, cells[:length]


def _has_numbers(cells: Cells) -> bool:
    return bool(count_numbers(cells)) or any(is_list(cell) or spelt(cell) for cell in cells)


def _start(cells: Cells) -> int:
    return next(at for at, cell in enumerate(cells) if cell.strip())


def _placed(cells: Cells, margin: int, width: int) -> Cells:
    cells = cells[min(margin, _start(cells)) :]
    return cells + [""] * (width - len(cells))


def _stray(cells: Cells, margin: int) -> str:
    at = _start(cells)
    return f"{cells[at][:40]!r} stands to the left of the table" if at < margin else ""
