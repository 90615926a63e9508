"""How a text table is laid out, judged from its first lines."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import pyarrow as pa

from bregdask._data.formats.cells import (
    NUMBER,
    Cells,
    count_numbers,
    filled,
    show,
)
from bregdask._data.formats.columns import TYPED, Columns, Request, find, fold, is_position
from bregdask._data.formats.heads import with_types
from bregdask._data.formats.lists import (
    assign_with_lists,
    is_list,
    split_lists,
    usual_length,
    with_length,
)
from bregdask._data.formats.notation import Notation, is_boolean, refuse_unclear_points, spelt
from bregdask._data.formats.rows import Batch
from bregdask._data.formats.text.dialect import Dialect, QuotingError, bad_quoting, find_dialect
from bregdask._data.formats.text.header import find_start
from bregdask._data.formats.text.words import Words, find_words
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name, check_width

HEAD_ROWS = 200

log = logging.getLogger("bregdask")


@dataclass
class Layout:
    dialect: Dialect
    notation: Notation
    skip: int  # the lines before the first sample
    width: int  # the cells in a row, not counting empty ones that trail every row
    trailing: int  # those empty ones
    columns: Columns
    listed: Name | None = None  # the column whose lists are the features
    missing: bool = False  # whether a gap in a feature is NaN, and no fault
    rows: int | None = None  # if the file says how many it has
    parse_sparse: Callable[..., Batch] | None = None  # as `parse_rows`, if zeros are left out
    unclear_points: bool = False  # whether no cell so far has shown what a point stands for


def find_layout(lines: list[str], request: Request, name: str) -> Layout:
    """The layout of the table that starts with these lines."""
    dialect = find_dialect(lines, request.reading)
    if dialect.separator == " " and not (dialect.multiline or dialect.bare_lists):
        dialect = find_words(lines) or dialect
    rows, skips = _rows(lines, dialect, name)
    if not rows:
        raise InputError(f"{name} is empty. Export it again, with a row for each sample.")
    if not isinstance(dialect, Words) or not dialect.count:
        return layout_of(rows, skips, dialect, request, name)
    # Below a line of counts, the first column is known to hold the words, even if they are numbers.
    names = range(1, dialect.width + 2)
    if not (_picks_first(names, request) or is_position(request.reading.id or "")):
        request = request.changed(id="first")
    body = [cells for cells in rows[1:] if len(cells) == len(names)]
    layout = layout_with_names(names, body, dialect, skips[1], replace(request, width=None), name)
    return replace(layout, rows=dialect.count)


def layout_of(
    rows: list[Cells], skips: list[int], dialect: Dialect, request: Request, name: str
) -> Layout:
    """The layout of a table with these first rows, each of which has so many lines above it."""
    rows = _with_brackets(rows, request.reading.features)
    plain = rows
    if any(re.search(r"[\[({]", "".join(cells)) for cells in rows):
        plain = [["0.5" if is_list(cell) else cell for cell in cells] for cells in rows]
    plain, reading = _without_units(plain), request.reading
    worded = reading.infer or any(getattr(reading, each) for each in TYPED)
    typical = _typical(plain, worded or any(map(is_boolean, rows[-1])), name)
    width = len(typical)
    start, headed = find_start(plain, typical, dialect.separator == " ", request, name)
    header = rows[start] if headed else None
    if header and header[0] == "#" and len(header) > width:  # as numpy.savetxt writes it
        header = header[1:]
    body = [cells for cells in rows[start + headed :] if len(cells) == width]
    if not body:
        raise InputError(
            f"{name} has a header and no samples. If it is one, add {option('header', False)}."
        )

    used = max(filled(cells) for cells in [header or [], *body])
    names, index = _names(header, body, used, request, name) if header else (range(1, used + 1), [])
    if used < width and not header and "last" in (fold(spec) for _, spec in request.specs()):
        log.warning(f"{name}: column {width} is empty, so 'last' was taken for column {used}.")
    layout = layout_with_names(names, body, dialect, skips[start + headed], request, name, index)
    return replace(layout, trailing=width - used)


def layout_with_names(
    names: Sequence[Name],
    body: list[Cells],
    dialect: Dialect,
    skip: int,
    request: Request,
    name: str,
    index: Sequence[int] = (),
    decimal: str | None = None,
) -> Layout:
    """The layout of a table whose columns are known. `body` is its first samples."""

    def written(at: int) -> Cells:
        return [cells[at] for cells in body if cells[at].strip()]

    missing = bool(request.reading.missing)
    opening = {at for cells in body[:3] for at, cell in enumerate(cells) if is_list(cell)}
    lists = [at for at in sorted(opening) if 2 * sum(map(is_list, written(at))) > len(written(at))]
    columns, listed = assign_with_lists(names, lists, request, name, index)
    if listed is not None:
        title = names[listed]
        length = usual_length([split_lists(pa.array(written(listed)))], title, name)
        others = set(range(len(names))) - {listed, *index, *columns.roles.values()}
        numeric = [at for at in others if names[at] not in columns.dropped]
        if not request.reading.features and count_numbers([body[0][n] for n in numeric]) >= length:
            raise InputError(
                f"{name}: column {title!r} holds lists of {length} values, beside as many columns "
                f"of numbers or more. Name it with {option('features')} if the lists are the "
                f"features, or else with {option('drop')}."
            )
        columns = with_length(columns, length)
        return Layout(dialect, Notation(), skip, len(names), 0, columns, title, missing)
    advice = f" If it is several cells in one, set {option('separator')}."
    columns = with_types(
        columns, {at: written(at) for at in columns.positions}, request, name, advice
    )
    heads = {names[at]: written(at) for at in columns.positions}
    if "target" in columns.roles:
        heads[columns.titles["target"]] = written(columns.roles["target"])
    given = decimal or request.reading.decimal_beside(dialect.separator)
    notation = Notation.of(heads, given, name, request.wanted is not None)
    if unclear := dialect.separator == ";" and notation.decimal == "." and not notation.sure:
        refuse_unclear_points((cell for cells in heads.values() for cell in cells), name)
    return Layout(
        dialect, notation, skip, len(names), 0, columns, missing=missing, unclear_points=unclear
    )


def _rows(lines: list[str], dialect: Dialect, name: str) -> tuple[list[Cells], list[int]]:
    """The rows that are not empty, and the number of lines before each."""
    unread, rows, skips, before = iter(lines), [], [], 0
    try:
        for row in dialect.rows(unread):
            check_width(len(row.cells), name)
            if filled(row.cells):
                rows.append(row.cells)
                skips.append(before)
            before += len(row.lines)
    except QuotingError as error:
        # The lines may end within a quoted cell; whether it is closed shows when all is read.
        if next(unread, None) or len(rows) < 2:
            raise bad_quoting(name, before + 1, error) from None
    return rows, skips


def _with_brackets(rows: list[Cells], title: str | None) -> list[Cells]:
    """Under the header that is named for the features, numbers are a list without brackets too."""
    for top, header in enumerate(rows[:20] if title else []):
        if fold(title or "") in (folded := list(map(fold, header))):
            at = folded.index(fold(title or ""))
            rows = [cells.copy() for cells in rows]
            for cells in rows[top + 1 :]:
                if "".join(cells[at : at + 1]).strip() and not is_list(cells[at]):
                    cells[at] = f"[{cells[at]}]"
            break
    return rows


def _without_units(rows: list[Cells]) -> list[Cells]:
    """With plain numbers in the columns of money and the like, so that a header stands out."""
    last = rows[len(rows) // 2 :][-20:]
    unusual = {
        at
        for row in last
        for at, cell in enumerate(row)
        if not NUMBER.fullmatch(cell) and spelt(cell)
    }

    def bare(cell: str) -> str:
        found = None if NUMBER.fullmatch(cell) else spelt(cell)
        return re.sub(r"\D", "", found[0]) + ".5" if found else cell

    return (
        [[bare(c) if at in unusual else c for at, c in enumerate(row)] for row in rows]
        if unusual
        else rows
    )


def _picks_first(names: Sequence[Name], request: Request) -> bool:
    return any(0 in find(names, spec) for _, spec in request.specs())


def _typical(rows: list[Cells], categorical: bool, name: str) -> Cells:
    """A sample with the usual count of cells and of numbers."""
    numeric = [cells for cells in rows if count_numbers(cells)]
    if categorical and 2 * len(numeric) < len(rows):
        numeric = rows
    if not numeric:
        raise InputError(
            f"{name} has no rows of numbers; it starts with {show(rows[0])}. Give a table with a "
            f"row of features for each sample, add {option('infer', True)} for columns of text, "
            f"or set {option('separator')}."
        )
    # Later rows count twice, as they are clear of any title.
    widths = Counter(map(len, rows + numeric[len(numeric) // 2 :]))
    width = max(map(len, numeric), key=widths.__getitem__)
    usual = sorted((cells for cells in numeric if len(cells) == width), key=count_numbers)
    return usual[len(usual) // 2]


def _names(
    header: Cells, body: list[Cells], width: int, request: Request, name: str
) -> tuple[Sequence[Name], list[int]]:
    """The names of the columns, and the positions of those that only index the rows."""
    names = [cell.strip() for cell in header]
    names[0] = names[0].removeprefix("# ")
    if len(names) == width - 1 and (
        _picks_first(["column 1", *names], request)
        or _are_row_names([cells[0].strip() for cells in body])
    ):
        names.insert(0, "")  # R gives the row names no header
    if len(names) < width or filled(names) > len(body[0]):
        raise InputError(
            f"{name}: the header, {show(header)}, has {len(header)} cells, and the rows below "
            f"it have {len(body[0])}. Give each column a name, or set {option('separator')}."
            + f" If the first has none, add {option('label', 'first')} or {option('id', 'first')}."
            * (len(names) == width - 1)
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
