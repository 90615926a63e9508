"""CSV, TSV and space-aligned tables, and what all text formats share: reading whole lines."""

import io
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import IO

import numpy as np

from bregdask._data.formats.columns import Request
from bregdask._data.formats.files import decoded, open_bytes, size_of
from bregdask._data.formats.rows import Batch, Source
from bregdask._data.formats.text.dialect import MAX_LINE, Dialect, QuotingError
from bregdask._data.formats.text.layout import HEAD_ROWS, Layout, find_layout
from bregdask._data.formats.text.parsing import parse_block
from bregdask._data.formats.text.words import Words
from bregdask._errors import InputError
from bregdask._store.paths import public_name

BLOCK = 2**23
_HEAD_SIZE = 2**18
_TOTAL = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)

log = logging.getLogger("bregdask")


def open_text(url: str, request: Request) -> Source:
    return text_source(url, request, _table_layout)


def _table_layout(lines: Iterator[str], request: Request, name: str) -> Layout:
    return find_layout(read_head(lines), request, name)


def text_source(
    url: str, request: Request, find: Callable[[Iterator[str], Request, str], Layout]
) -> Source:
    """A file whose layout `find` gives, from as many of its first lines as that needs."""
    name, encoding = public_name(url), request.reading.encoding
    head: list[str] = []

    def lines() -> Iterator[str]:
        while line := read_line(text, name):
            head.append(line)
            yield line

    with open_lines(url, encoding) as (text, file):
        layout = find(lines(), request, name)
        more = text.read(2**20)
        exact = not text.read(1)
        share = 1 if exact else file.tell() / size_of(url)
    rows = _count_rows("".join(head[layout.skip :]) + more, layout.dialect)
    batches = partial(_batches, url, encoding, layout)
    return Source(
        name,
        layout.columns,
        np.dtype(np.float64),
        round(rows / share),
        batches,
        exact,
        after_line=batches,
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


@contextmanager
def open_lines(url: str, encoding: str | None) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """A file's text, and the file itself."""
    with open_bytes(url) as (stream, file):
        yield decoded(stream, encoding), file


def read_line(text: IO[str], name: str, begun: int = 0) -> str:
    """The next line, or the rest of one of which so many characters were read."""
    line = text.readline(MAX_LINE + 1)
    if begun + len(line) > MAX_LINE:
        raise InputError(
            f"{name} has a line of more than {MAX_LINE:,} characters, which is the limit. "
            "Put each sample on a line of its own, or save the table as Parquet or .npy."
        )
    return line


def read_blocks(text: IO[str], name: str) -> Iterator[str]:
    """The rest of a text, in blocks of whole lines."""
    while block := text.read(BLOCK):
        yield block + read_line(text, name, len(block) - block.rfind("\n") - 1)


def _batches(url: str, encoding: str | None, layout: Layout, after: int = 0) -> Iterator[Batch]:
    name, size, rows = public_name(url), size_of(url), 0
    with open_lines(url, encoding) as (text, file):
        further = iter(partial(read_line, text, name), "")
        before = sum(1 for _ in islice(text if after else further, after or layout.skip))
        for block in read_blocks(text, name):
            batch, before = parse_block(block, further, layout, before, name)
            batch.done, rows = file.tell() / size, rows + len(batch.values)
            batch.last_line = before
            yield batch
        if rows and not isinstance(layout.dialect, Words):
            warn_of_totals(batch, name)
    if not after and layout.rows not in (None, rows):
        log.warning(
            f"{name} has {rows:,} rows, and its first line says {layout.rows:,}. Unless it was "
            "edited on purpose, copy or export it again."
        )


def warn_of_totals(last: Batch, name: str) -> None:
    """A spreadsheet may end in a row that sums up the others."""
    for text in (texts[-1].as_py() for texts in last.texts.values() if len(texts)):
        if _TOTAL.fullmatch(text):
            log.warning(
                f"{name}: the last row is called {text!r}, and was read as a sample. If it sums "
                "up the others, delete it."
            )
