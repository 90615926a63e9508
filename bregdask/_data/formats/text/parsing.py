"""Turning the rows of a text table into numbers, once its layout is known.

Arrow parses a block in which every line is one clean row. Any other block goes row by row, which
names each fault and keeps count of the lines.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bregdask._data.formats.cells import is_value
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.lists import is_list, split_lists, whole_lists
from bregdask._data.formats.notation import (
    Notation,
    are_gaps,
    as_numbers,
    is_number,
    refuse_unclear_points,
)
from bregdask._data.formats.rows import Batch
from bregdask._data.formats.text.dialect import QuotingError, Row, bad_quoting
from bregdask._data.formats.text.layout import HEAD_ROWS, Layout
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name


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
    titles = dict(zip(columns.positions, columns.features, strict=True))
    types = {
        names[at]: pa.string() if title in layout.notation.units else pa.float64()
        for at, title in titles.items()
    }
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
                decimal_point=layout.notation.decimal,
            ),
        )
        numbers = table.select(range(len(titles)))
        for number, (at, title) in enumerate(titles.items()):
            if types[names[at]] == pa.string():
                read, faults = layout.notation.read(numbers[number].combine_chunks(), title)
                if faults or not (layout.missing or np.isfinite(read).all()):
                    return None
                numbers = numbers.set_column(number, names[at], pa.array(read))
        parts = numbers.to_batches()
        values = np.concatenate([part.to_tensor(layout.missing).to_numpy() for part in parts])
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
        return all(
            not cell or is_value(cell) or is_number(cell) or is_list(cell) for cell in features
        )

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
    if layout.listed:
        values = parse_lists(written, layout.listed, len(columns.features), faults, layout.missing)
    else:
        values = _numbers(
            written, len(lines), columns.features, layout.notation, faults, layout.missing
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
    values[whole] = _numbers(
        items, len(rows), list(range(1, width + 1)), Notation(), found, missing
    )
    faults.update({rows[at]: fault for at, fault in found.items()})
    return values


def _numbers(
    written: pa.Array,
    rows: int,
    names: Sequence[Name],
    notation: Notation,
    faults: dict[int, Fault],
    missing: bool,
) -> np.ndarray:
    """All at once as programs write them, and then each column that has anything else."""
    plain = written = pc.utf8_trim_whitespace(written)
    if notation.decimal == ",":  # a point is then no part of a plain number
        plain = pc.replace_substring(pc.replace_substring(written, ".", "?"), ",", ".")
    values, usable = (each.reshape(rows, len(names)).copy() for each in as_numbers(plain))
    gaps = are_gaps(written).reshape(usable.shape) & ~usable
    unusual = ~(usable | gaps).all(axis=0)
    unusual |= np.array([bool(notation.units.get(name)) for name in names], bool)
    found: dict[tuple[int, int], Fault] = {}
    for at in np.flatnonzero(unusual).tolist():
        values[:, at], own = notation.read(written[at :: len(names)], names[at])
        found |= {(row, at): fault for row, fault in own.items()}
    for row in [] if missing else np.flatnonzero(gaps.any(axis=1)).tolist():
        at = int(gaps[row].argmax())
        found[row, at] = notation.fault(written[row * len(names) + at].as_py(), names[at])
    for row, at in sorted(found):
        faults.setdefault(row, found[row, at])
    return values


def _batch(
    values: np.ndarray,
    texts: dict[str, pa.Array],
    faults: dict[int, Fault],
    lines: np.ndarray,
    layout: Layout,
) -> Batch:
    if unseen := layout.notation.unseen:  # Those that have had plain numbers by now are settled.
        filled = ~np.isnan(values).all(axis=0)
        unseen -= {
            title for title, some in zip(layout.columns.features, filled, strict=True) if some
        }
    if layout.dialect.padded:
        texts = {role: pc.utf8_trim_whitespace(text) for role, text in texts.items()}
    texts = {role: layout.dialect.with_gaps(text) for role, text in texts.items()}
    return Batch(values, texts, 0, faults, lines)
