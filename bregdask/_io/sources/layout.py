"""How a text table is laid out, judged from its first lines.

DuckDB's sniffer finds the separator. Where the samples begin is decided here, from the one thing
known about a feature table, that it is mostly numbers: the sniffer takes a numeric header for a
sample, and passes over a short first row in silence.
"""

import csv
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import numpy as np

from bregdask._errors import InputError
from bregdask._io.sources.columns import (
    Columns,
    Name,
    Request,
    assign,
    check_width,
    fold,
    is_position,
)

_NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
_NO_VALUE = re.compile(r"\s*([-+]?(nan|inf|infinity)|#?n/?a|null|none|\?)\s*", re.IGNORECASE)
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")
_SURE = 8  # so many numbers are not in order by chance

log = logging.getLogger("bregdask")


class Dialect(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    padded: bool  # whether spaces around a cell belong to the layout, not to the cell

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, strict=strict
        )


class Row(NamedTuple):
    line: int  # the lines before it
    cells: list[str]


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
    dialect = _dialect(lines, reading.separator, name)
    rows = list(_rows(lines, dialect, name))
    if not rows:
        raise InputError(f"{name} is empty. Export it again, with a row for each sample.")
    check_width(max(len(row.cells) for row in rows), name)
    numeric = [row for row in rows if _count_numbers(row.cells)]
    if not numeric:
        raise InputError(
            f"{name} has no rows of numbers; it starts with {_show(rows[0].cells)}. Give a table "
            "with a row of features for each sample, or set --separator."
        )
    width = Counter(len(row.cells) for row in numeric[len(numeric) // 2 :]).most_common(1)[0][0]
    header, samples = _split(rows, numeric, width, request, name)
    body = [row.cells for row in samples if len(row.cells) == width]
    if not body:
        raise InputError(f"{name} has a header and no samples. If it is one, add --no-header.")

    used = max(_filled(cells) for cells in [header or [], *body])
    names, index = _names(header, body, used, name) if header else (list(range(1, used + 1)), [])
    columns = assign(names, request, name, index)
    for at, title in zip(columns.positions, columns.features, strict=True):
        cells = [row[at] for row in body]
        if not any(_NUMBER.fullmatch(cell) or _NO_VALUE.fullmatch(cell) for cell in cells):
            example = next(filter(str.strip, cells), None)
            if example or len(body) == len(samples) < len(lines) - samples[0].line + 1 <= 100:
                raise InputError(
                    f"{name}: column {title!r} holds {f'text, such as {example[:60]!r}' if example else 'nothing'}, "
                    "and features must be numbers. Name it with --label, --id or --group, or "
                    "leave it out with --drop."
                )
    decimal = reading.decimal or _decimal([r[at] for r in body for at in columns.positions], name)
    return Layout(dialect, decimal, samples[0].line, used, width - used, columns)


def _dialect(lines: list[str], separator: str | None, name: str) -> Dialect:
    last = [line for line in lines if re.search(r"\d", line)][-20:]
    if separator:
        separator = {"tab": "\t", "space": " "}.get(separator, separator)
    elif not last:
        separator = ","
    else:
        separator = _sniff(last)
        start = [line[:2000] for line in last]
        spaced = sum(_count_numbers(line.split()) for line in start)
        split = sum(_count_numbers(line.replace('"', "").split(separator)) for line in start)
        if spaced > split and not all(f" {separator} " in line for line in start):
            separator = " "
    padded = all(f"{separator} " in line for line in last) and not any(
        re.search(f"{re.escape(separator)}[^ \n]", re.sub(r'"[^"]*"', '""', line)) for line in last
    )
    return Dialect(separator, padded or separator == " ")


def _sniff(lines: list[str]) -> str:
    """Ask DuckDB for the separator, showing it no decimal commas and only the first columns."""
    shown = []
    for line in lines:
        line = re.sub(r'"[^"]*"', "0", line.strip("\n"))[:20_000]
        if re.search(r"\d *[;\t|] *[-+]?\d", line) or re.fullmatch(
            r"[^,]*[;\t|][^,]*,\d+\D*", line
        ):
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)
        shown.append("".join(re.split(r"([,;\t|])", line.replace('"', ""), maxsplit=32)[:63]))
    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(shown) + "\n", encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
        return database.execute(query, [str(sample)]).fetchall()[0][0]


def _rows(lines: list[str], dialect: Dialect, name: str) -> Iterator[Row]:
    reader, before = dialect.reader(lines), 0
    try:
        for cells in reader:
            if _filled(cells):
                yield Row(before, cells)
            before = reader.line_num
    except csv.Error as error:
        raise bad_quoting(name, before + 1, error) from None


def bad_quoting(name: str, line: int, error: csv.Error) -> InputError:
    return InputError(
        f"{name}, line {line}: the cells cannot be told apart ({error}). Look for a quotation "
        "mark that is not closed, or set --separator."
    )


def _split(
    rows: list[Row], numeric: list[Row], width: int, request: Request, name: str
) -> tuple[list[str] | None, list[Row]]:
    """The header, if there is one, and the samples. What stands above both is a title."""
    usual = np.median([_count_numbers(row.cells) for row in numeric[len(numeric) // 2 :]])
    first = next(at for at, row in enumerate(rows) if _is_numeric(row.cells, usual))
    named = {fold(spec) for _, spec in request.specs() if not is_position(spec)}
    forced = request.reading.header

    def distinct(at: int) -> int:
        return len({cell.strip() for cell in rows[at].cells[1:]} - {""}) + 1

    above = [at for at in range(first) if 2 * distinct(at) > width]
    naming = [at for at in [*above, first] if named & set(map(fold, rows[at].cells))]
    if naming or above:
        start, headed = max(naming or above, key=distinct), forced is not False
    elif forced is None:
        start, headed = first, _is_numeric_header(rows[first:], width, name)
    else:
        start, headed = first, forced
    if start:
        log.warning(
            f"{name}: took {start} row(s) above the table for a title, and left them out. "
            f"The first is {_show(rows[0].cells)}."
        )
    return (rows[start].cells, rows[start + 1 :]) if headed else (None, rows[start:])


def _is_numeric(cells: list[str], usual: float) -> bool:
    """Whether a row holds about as many values as a sample, or else nothing but values."""
    values = _count_numbers(cells) + sum(bool(_NO_VALUE.fullmatch(cell)) for cell in cells)
    return 2 * values >= usual or values == sum(bool(cell.strip()) for cell in cells)


def _is_numeric_header(rows: list[Row], width: int, name: str) -> bool:
    """Whether a first row of numbers names the columns, as 0,1,2,... or wavelengths do."""
    top, *rest = (row.cells for row in rows)
    below = [cells for cells in rest if len(cells) == width][:20]
    if len(top) != width or not below:
        return False
    at_numbers = [at for at, cell in enumerate(top) if _NUMBER.fullmatch(cell)]
    words = [at for at, cell in enumerate(top) if not _NUMBER.fullmatch(cell)]
    if any(top[at] == cells[at] != "" for at in words for cells in rest if len(cells) == width):
        return False  # its label comes again
    heads_numbers = any(
        (top[at].strip() or at == 0)
        and not _NO_VALUE.fullmatch(top[at])
        and all(_NUMBER.fullmatch(cells[at]) for cells in below)
        for at in words
    )
    steps, *steps_below = (_steps([cells[at] for at in at_numbers]) for cells in [top, *below])
    even = _is_even(steps) and not (len(steps) > 1 and all(map(_is_even, steps_below)))
    counts = even and steps[0] == 1 and top[at_numbers[0]].strip() in ("0", "1")
    long = len(at_numbers) >= _SURE
    if (even and long) or (counts and heads_numbers):
        log.warning(
            f"{name}: took the first row, {_show(top)}, for a header. "
            "If it is a sample, add --no-header."
        )
        return True
    fractions = all(any(re.search(r"[.,]", cells[at]) for at in at_numbers) for cells in below)
    in_order = long and _is_ordered(steps) and not any(map(_is_ordered, steps_below))
    if in_order or (counts and fractions) or (even and len(steps) > 1 and heads_numbers):
        raise InputError(
            f"{name}: the first row, {_show(top)}, could be a header of numbers or a sample. "
            "Add --header or --no-header."
        )
    if counts or (even and len(steps) > 1):
        log.warning(
            f"{name}: took the first row, {_show(top)}, for a sample. "
            "If it is a header, add --header."
        )
    return False


def _steps(cells: list[str]) -> np.ndarray:
    plain = (cell.replace(",", ".") for cell in cells)
    values = [float(c) if _NUMBER.fullmatch(c) and c.count(".") < 2 else np.nan for c in plain]
    with np.errstate(all="ignore"):
        return np.diff(values)


def _is_ordered(steps: np.ndarray) -> bool:
    return len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())


def _is_even(steps: np.ndarray) -> bool:
    return _is_ordered(steps) and np.allclose(steps, steps[0], rtol=1e-6, atol=0)


def _names(
    header: list[str], body: list[list[str]], width: int, name: str
) -> tuple[list[Name], list[int]]:
    """The names of the columns, and the positions of those that only index the rows."""
    names = [cell.strip() for cell in header]
    if names[0] == "#" and _filled(names) > len(body[0]):  # as numpy.savetxt writes a header
        del names[0]
    names[0] = names[0].removeprefix("# ")
    keys = [cells[0] for cells in body]
    if (
        len(names) == width - 1
        and len(set(keys)) == len(keys)
        and not re.search(r"\d[.,]\d", keys[0])
    ):
        names.insert(0, "")  # R gives the row names no header
    if len(names) < width or _filled(names) > len(body[0]):
        raise InputError(
            f"{name}: the header, {_show(header)}, has {len(header)} cells, and the rows below "
            f"it have {len(body[0])}. Give each column a name, or set --separator."
        )
    index = [
        at
        for at, title in enumerate(names[:width])
        if (at == 0 and not title) or re.fullmatch(r"Unnamed: 0(\.\d+)?", title)
    ]
    return [title or f"column {at + 1}" for at, title in enumerate(names[:width])], index


def _decimal(cells: list[str], name: str) -> str:
    commas = [cell for cell in cells if "," in cell and _NUMBER.fullmatch(cell)]
    if not commas or sum("." in cell for cell in cells) > len(commas):
        return "."
    if all(map(_THOUSANDS.fullmatch, commas)):
        raise InputError(
            f"{name}: the comma in {commas[0]!r} could mark decimals or thousands. For decimals "
            "add --decimal ','; otherwise export the numbers without thousands separators."
        )
    return ","


def _count_numbers(cells: list[str]) -> int:
    return sum(map(bool, map(_NUMBER.fullmatch, cells)))


def _filled(cells: list[str]) -> int:
    """The cells up to the last one that is not empty."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _show(cells: list[str]) -> str:
    text = ",".join(cells[: _filled(cells)][:40])
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
