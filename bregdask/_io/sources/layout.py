"""How a text table is laid out, judged from its first lines."""

import csv
import logging
import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from bregdask._errors import InputError, option
from bregdask._io.sources.cells import NUMBER, count_numbers, decimal_mark, filled, is_value, show
from bregdask._io.sources.columns import Columns, Name, Request, assign, check_width, fold
from bregdask._io.sources.dialect import Dialect, bad_quoting, find_dialect
from bregdask._io.sources.header import Cells, find_start

log = logging.getLogger("bregdask")


@dataclass
class Layout:
    dialect: Dialect
    decimal: str
    skip: int  # the lines before the first sample
    width: int  # the cells in a row, not counting empty ones that trail every row
    trailing: int  # those empty ones
    columns: Columns


def find_layout(lines: list[str], request: Request, name: str) -> Layout:
    """The layout of the table that starts with these lines."""
    reading = request.reading
    dialect = find_dialect(lines, reading.separator)
    rows, skips = _rows(lines, dialect, name)
    if not rows:
        raise InputError(f"{name} is empty. Export it again, with a row for each sample.")
    typical = _typical(rows, name)
    width = len(typical)
    start, headed = find_start(rows, typical, dialect.separator == " ", request, name)
    header = rows[start] if headed else None
    if header and header[0] == "#" and len(header) > width:  # as numpy.savetxt writes it
        header = header[1:]
    body = [cells for cells in rows[start + headed :] if len(cells) == width]
    if not body:
        raise InputError(
            f"{name} has a header and no samples. If it is one, add {option('header', False)}."
        )

    used = max(filled(cells) for cells in [header or [], *body])
    names, index = _names(header, body, used, name) if header else (list(range(1, used + 1)), [])
    columns = assign(names, request, name, index)
    if used < width and not header and "last" in (fold(spec) for _, spec in request.specs()):
        log.warning(f"{name}: column {width} is empty, so 'last' was taken for column {used}.")
    for at, title in zip(columns.positions, columns.features, strict=True):
        cells = [row[at] for row in body if row[at].strip()]
        if cells and not any(map(is_value, cells)):
            raise InputError(
                f"{name}: column {title!r} holds text, such as {cells[0][:60]!r}, and features "
                f"must be numbers. Name it with {option('label')}, {option('id')} or "
                f"{option('group')}, or leave it out with "
                f"{option('drop')}. If it is several cells in one, set {option('separator')}."
            )
    decimal = reading.decimal or decimal_mark(
        [r[at] for r in body for at in columns.positions], name
    )
    return Layout(dialect, decimal, skips[start + headed], used, width - used, columns)


def _rows(lines: list[str], dialect: Dialect, name: str) -> tuple[list[Cells], list[int]]:
    """The rows that are not empty, and the number of lines before each."""
    reader, rows, skips, before = dialect.reader(lines, strict=True), [], [], 0
    try:
        for cells in reader:
            check_width(len(cells), name)
            if filled(cells):
                rows.append(cells)
                skips.append(before)
            before = reader.line_num
    except csv.Error as error:
        # The lines may end within a quoted cell; whether it is closed shows when all is read.
        if reader.line_num < len(lines) or len(rows) < 2:
            raise bad_quoting(name, before + 1, error) from None
    return rows, skips


def _typical(rows: list[Cells], name: str) -> Cells:
    """A sample with the usual count of cells and of numbers."""
    numeric = [cells for cells in rows if count_numbers(cells)]
    if not numeric:
        raise InputError(
            f"{name} has no rows of numbers; it starts with {show(rows[0])}. Give a table with a "
            f"row of features for each sample, or set {option('separator')}."
        )
    # Later rows count twice, as they are clear of any title.
    widths = Counter(map(len, rows + numeric[len(numeric) // 2 :]))
    width = max(map(len, numeric), key=widths.__getitem__)
    usual = sorted((cells for cells in numeric if len(cells) == width), key=count_numbers)
    return usual[len(usual) // 2]


def _names(header: Cells, body: list[Cells], width: int, name: str) -> tuple[list[Name], list[int]]:
    """The names of the columns, and the positions of those that only index the rows."""
    names = [cell.strip() for cell in header]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and _are_row_names([cells[0].strip() for cells in body]):
        names.insert(0, "")  # R gives the row names no header
    if len(names) < width or filled(names) > len(body[0]):
        raise InputError(
            f"{name}: the header, {show(header)}, has {len(header)} cells, and the rows below "
            f"it have {len(body[0])}. Give each column a name, or set {option('separator')}."
        )
    index = [
        at
        for at, title in enumerate(names[:width])
        if (at == 0 and not title) or re.fullmatch(r"Unnamed: 0(\.\d+)?", title)
    ]
    return [title or f"column {at + 1}" for at, title in enumerate(names[:width])], index


def _are_row_names(cells: Cells) -> bool:
    if all(cell.isdecimal() for cell in cells):
        return all(float(one) < float(other) for one, other in pairwise(cells))
    return len(set(cells)) == len(cells) and not any(map(NUMBER.fullmatch, cells))
