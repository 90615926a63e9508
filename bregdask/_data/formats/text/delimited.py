"""Text with a row on each line as a source, such as CSV, TSV and space-aligned tables."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from bregdask._data.formats.columns import Request
from bregdask._data.formats.rows import Batch, Source
from bregdask._data.formats.text.dialect import MAX_LINE, Dialect, QuotingError, recorded
from bregdask._data.formats.text.layout import HEAD_ROWS, Layout, find_layout
from bregdask._data.formats.text.lines import open_lines
from bregdask._data.formats.text.parsing import parse_block
from bregdask._data.formats.text.words import Words
from bregdask._errors import InputError
from bregdask._store.paths import public_name

_HEAD_SIZE = 2**18


def table_layout(lines: Iterator[str], request: Request, name: str) -> Layout:
    return find_layout(read_head(lines), request, name)


def text_source(
    find: Callable[[Iterator[str], Request, str], Layout], url: str, request: Request
) -> Source:
    """A file whose layout `find` gives, from as many of its first lines as that needs."""
    name, encoding = public_name(url), request.reading.encoding
    head: list[str] = []
    with open_lines(url, encoding) as lines:
        layout = find(recorded(lines, head), request, name)
        more = lines.text.read(2**20)
        exact, share = not lines.text.read(1), lines.done()
    top, body = sum(map(len, head[: layout.skip])), "".join(head[layout.skip :]) + more
    rows = _count_rows(body, layout.dialect)
    if not exact:  # A header of many attributes may be much of what was read.
        rows = round(rows * ((top + len(body)) / share - top) / len(body))
    batches, dtype = partial(_batches, url, encoding, layout), np.dtype(np.float64)
    sparse = layout.parse_sparse is not None
    is_table = not sparse and not isinstance(layout.dialect, Words)
    columns = layout.columns
    return Source(
        name,
        columns,
        dtype,
        rows,
        batches,
        exact,
        batches,
        sparse,
        is_table=is_table,
        notation=layout.notation,
    )


def _batches(url: str, encoding: str | None, layout: Layout, after: int = 0) -> Iterator[Batch]:
    name, rows = public_name(url), 0
    with open_lines(url, encoding) as lines:
        before = sum(1 for _ in islice(lines.text if after else lines, after or layout.skip))
        # Each sparse value becomes Python objects on its way, which take room.
        for block in lines.blocks(0.25 if layout.parse_sparse else 1):
            batch, before = parse_block(block, iter(lines), layout, before, name)
            batch.done, batch.last_line, rows = lines.done(), before, rows + len(batch.values)
            yield batch
    if not after and layout.rows not in (None, rows):
        raise InputError(
            f"{name} has {rows:,} rows, and its first line says {layout.rows:,}. Copy or export it "
            "again or, if it was edited on purpose, correct that line."
        )


def read_head(lines: Iterator[str]) -> list[str]:
    """Enough lines to judge a layout by. Those inside a list in quotes count as one."""
    head: list[str] = []
    size = rows = 0
    inside = False
    for line in lines:
        head.append(line)
        size += len(line)
        if line.count('"') % 2:
            inside = not inside and "[" in line.rpartition('"')[2]
        rows += not inside
        if rows >= HEAD_ROWS or size >= (5 * MAX_LINE if rows < 5 or inside else _HEAD_SIZE):
            break
    return head


def _count_rows(text: str, dialect: Dialect) -> int:
    if not any(mark in text for mark in '"%#'):  # no cell spans lines, and no line is a comment
        return sum(bool(line.strip(f" \t{dialect.separator}")) for line in text.split("\n"))
    count = 0
    try:
        for row in dialect.rows(io.StringIO(text)):
            count += any(map(str.strip, row.cells))
    except QuotingError:  # the text ends inside a cell, or has a fault that reading it will name
        count += 1
    return count
