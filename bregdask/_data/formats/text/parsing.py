"""Turning the rows of a text table into numbers, once its layout is known.

Arrow parses a block in which every line is one clean row. Any other block goes row by row, which
names each fault and keeps count of the lines.
"""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bregdask._data.formats.cells import is_value, refuse_unclear_points
from bregdask._data.formats.lists import is_list, split_lists, whole_lists
from bregdask._data.formats.rows import Batch, Fault, gap_fault
from bregdask._data.formats.text.dialect import QuotingError, Row, bad_quoting
from bregdask._data.formats.text.layout import HEAD_ROWS, Layout
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name

_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_GROUPED = r"^\s*[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?\s*$"


def parse_block(
    block: str, further: Iterator[str], layout: Layout, before: int, name: str
) -> tuple[Batch, int]:
    """The rows of some whole lines, and the lines read in all, of which so many came before.

    A quoted cell that runs past the end of the block is completed from `further`.
    """
    if layout.unclear_points and "." in block:
        lines = islice((line for line in io.StringIO(block) if "." in line), HEAD_ROWS)
        whole = (cells for cells in map(layout.dialect.cells, lines) if len(cells) >= layout.width)
        refuse_unclear_points([row[at] for row in whole for at in layout.columns.positions], name)
    if not layout.parse_sparse and (batch := _parse_clean(block, layout, before)):
        return batch, before + len(batch.values)
    own = io.StringIO(block).readlines()
    read, rows = before, layout.dialect.rows(chain(own, further))

    def numbered() -> Iterator[tuple[int, Row]]:
        nonlocal read
        while read < before + len(own):
            try:
                row = next(rows)
            except QuotingError as error:
                raise bad_quoting(name, read + 1, error) from None
            if len(row.lines) > 1 and layout.dialect.multiline is None:
                _refuse_swallowed_rows(row.lines, read + 1, layout, name)
            if any(map(str.strip, row.cells)):
                yield read + 1, row
            read += len(row.lines)

    return (layout.parse_sparse or parse_rows)(numbered(), layout), read


def _parse_clean(block: str, layout: Layout, before: int) -> Batch | None:
    """The block's rows, or None unless each line is one row with a number for every feature."""
    dialect, columns = layout.dialect, layout.columns
    if layout.listed or not columns.positions or not (content := dialect.plain(block.encode())):
        return None
    lines = block.count("\n") + (not block.endswith("\n"))
    names = [str(at) for at in range(layout.width + layout.trailing)]
    types = {names[at]: pa.float64() for at in columns.positions}
    types |= {names[at]: pa.string() for at in columns.roles.values()}
    types |= dict.fromkeys(names[layout.width :], pa.null())
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**21, 512 * len(names))),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, quote_char=dialect.quote),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=GAPS if layout.missing else [""],
                decimal_point=layout.decimal,
            ),
        )
        numbers = table.select(range(len(columns.positions))).to_batches()
        values = np.concatenate([part.to_tensor(layout.missing).to_numpy() for part in numbers])
    except (pa.ArrowException, ValueError):
        return None
    if len(values) != lines or (layout.missing and np.isnan(values).all(axis=1).any()):
        return None
    texts = {role: table[names[at]].combine_chunks() for role, at in columns.roles.items()}
    return _batch(values, texts, {}, np.arange(before + 1, before + 1 + lines), layout)


def _refuse_swallowed_rows(lines: list[str], first: int, layout: Layout, name: str) -> None:
    """Two stray quotation marks make valid CSV, with the rows between them inside one cell."""

    def is_row(line: str) -> bool:
        cells = layout.dialect.cells(line)
        if len(cells) < layout.width or any(map(str.strip, cells[layout.width :])):
            return False
        features = (cells[at].strip() for at in layout.columns.positions)
        return all(not cell or is_value(cell) or is_list(cell) for cell in features)

    whole = [is_row(line) for line in lines if line.strip()]
    if whole[0] and whole[-1] and 2 * sum(whole) > len(whole):
        raise InputError(
            f"{name}, lines {first} to {first + len(lines) - 1}: a quoted cell spans these lines, "
            f"yet each could be a row. If they are rows and the quotation marks are part of the "
            f"text, add {option('multiline', False)}. If they are one row, add "
            f"{option('multiline', True)}."
        )


def parse_rows(rows: Iterable[tuple[int, Row]], layout: Layout) -> Batch:
    """These rows with their faults. Each comes with the number of its first line."""
    width, columns = layout.width, layout.columns
    cells: list[str] = []
    lines: list[int] = []
    faults = {}
    for line, (row, _, problem) in rows:
        if not problem and (len(row) < width or any(map(str.strip, row[width:]))):
            start = layout.dialect.separator.join(row)[:40]
            problem = f"the row has {len(row)} cell(s) where the others have {width} ({start!r}...)"
        if problem:
            faults[len(lines)], row = Fault(problem), [""] * width
        cells += row[:width]
        lines.append(line)

    table = pa.array(cells, pa.string())
    starts = np.arange(len(lines)) * width
    written = table.take(np.add.outer(starts, np.array(columns.positions, int)).ravel())
    if layout.thousands:
        grouped = pc.match_substring_regex(written, _GROUPED)
        written = pc.if_else(grouped, pc.replace_substring(written, ".", ""), written)
    if layout.listed:
        values = parse_lists(written, layout.listed, len(columns.features), faults, layout.missing)
    else:
        values = _numbers(
            written, len(lines), columns.features, layout.decimal, faults, layout.missing
        )
    texts = {role: table.take(starts + at) for role, at in columns.roles.items()}
    return _batch(values, texts, faults, np.array(lines, int), layout)


def parse_lists(
    texts: pa.Array, title: Name, width: int, faults: dict[int, Fault], missing: bool = False
) -> np.ndarray:
    """The numbers in the text of each list. What is wrong with one is added to `faults`."""
    lists = split_lists(texts)
    whole = whole_lists(lists, title, width, faults)
    items, rows = lists.filter(whole).flatten(), np.flatnonzero(whole).tolist()
    values = np.full((len(texts), width), np.nan)
    with suppress(pa.ArrowInvalid):
        values[whole] = items.cast(pa.float64()).to_numpy().reshape(-1, width)
        return values
    found: dict[int, Fault] = {}
    values[whole] = _numbers(items, len(rows), list(range(1, width + 1)), ".", found, missing)
    faults.update({rows[at]: fault for at, fault in found.items()})
    return values


def _numbers(
    written: pa.Array,
    rows: int,
    names: Sequence[Name],
    decimal: str,
    faults: dict[int, Fault],
    missing: bool,
) -> np.ndarray:
    plain = written = pc.utf8_trim_whitespace(written)
    if decimal == ",":  # a point is then no part of a number
        plain = pc.replace_substring(pc.replace_substring(written, ".", "?"), ",", ".")
    (values, usable), shape = as_numbers(plain), (rows, len(names))
    if missing:
        usable |= pc.is_in(written, pa.array(GAPS, written.type)).to_numpy(zero_copy_only=False)
    wrong = ~usable.reshape(shape)
    for at in np.flatnonzero(wrong.any(axis=1)).tolist():
        column = int(wrong[at].argmax())
        cell = written[at * shape[1] + column].as_py()
        faults.setdefault(at, _not_a_number(cell, names[column], decimal))
    return values.reshape(shape)


def as_numbers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The number that each text spells, or else NaN; and whether it spells one."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64()).to_numpy(), np.ones(len(texts), bool)
    valid = pc.match_substring_regex(texts, _FLOAT)
    values = pc.if_else(valid, texts, "nan").cast(pa.float64())
    return values.to_numpy(), valid.to_numpy(zero_copy_only=False)


def _not_a_number(cell: str, column: Name, decimal: str) -> Fault:
    if cell in GAPS:
        return gap_fault(f"{cell!r} is not a number" if cell else "the cell is empty", column)
    other = "," if decimal == "." else "."
    remedy = (
        f"Correct it, give the column to {option('categorical')}, {option('keep')} or "
        f"{option('drop')}"
    )
    if cell == "...":
        remedy = "NumPy leaves out the middle of a long array: save its tolist() instead"
    elif decimal == "," and re.match(_GROUPED, cell):
        remedy = f"If the point marks thousands, add {option('decimal', ',')}. Otherwise correct it"
    elif other in cell and cell.strip("+-").replace(other, "").replace(decimal, "").isdecimal():
        remedy = f"Use no thousands separators, and one {option('decimal')} mark (now {decimal!r})"
    return Fault(f"{cell[:60]!r} is not a number", column, remedy)


def _batch(
    values: np.ndarray,
    texts: dict[str, pa.Array],
    faults: dict[int, Fault],
    lines: np.ndarray,
    layout: Layout,
) -> Batch:
    if layout.dialect.padded:
        texts = {role: pc.utf8_trim_whitespace(text) for role, text in texts.items()}
    if absent := layout.dialect.absent:
        texts = {role: pc.if_else(pc.equal(text, absent), "", text) for role, text in texts.items()}
    return Batch(values, texts, 0, faults, lines)
