"""CSV, TSV and space-aligned tables.

The text is read in blocks of whole lines. Arrow parses a block in which every line is one clean
row. Any other block goes row by row, which names each fault and keeps count of the lines.
"""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bregdask._errors import InputError, option
from bregdask._io.paths import public_name
from bregdask._io.sources.columns import Request
from bregdask._io.sources.dialect import bad_quoting
from bregdask._io.sources.files import open_bytes, size_of
from bregdask._io.sources.layout import Layout, find_layout
from bregdask._io.sources.rows import Batch, Fault, Source

MAX_LINE = 2**24
BLOCK = 2**23
_HEAD_LINES, _HEAD_SIZE = 200, 2**18

_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"


def open_text(url: str, request: Request) -> Source:
    name, encoding = public_name(url), request.reading.encoding
    with open_lines(url, encoding) as (text, file):
        head: list[str] = []
        size = 0
        while len(head) < _HEAD_LINES and (size < _HEAD_SIZE or len(head) < 5):
            if not (line := read_line(text, name)):
                break
            head.append(line)
            size += len(line)
        more = text.read(2**20)
        exact = not text.read(1)
        share = 1 if exact else file.tell() / size_of(url)
    if "\0" in "".join(head):
        raise _not_text(name, "it holds zero bytes")
    layout = find_layout(head, request, name)
    seen = "".join(head[layout.skip :]) + more
    rows = sum(bool(line.strip(f" \t{layout.dialect.separator}")) for line in seen.split("\n"))
    batches = partial(_batches, url, encoding, layout)
    if exact and '"' in seen:  # a cell may span lines
        rows = sum(len(batch.values) for batch in batches())
    return Source(name, layout.columns, np.dtype(np.float64), round(rows / share), batches, exact)


@contextmanager
def open_lines(url: str, encoding: str | None) -> Iterator[tuple[IO[str], IO[bytes]]]:
    """A file's text with every line end as \\n, and the file itself."""
    with open_bytes(url) as (stream, file):
        marked = json.detect_encoding(stream.read(4))  # UTF-8, unless a byte-order mark differs
        stream.seek(0)
        try:
            text = io.TextIOWrapper(stream, (marked == "utf-8" and encoding) or marked)
        except LookupError:
            raise InputError(
                f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16."
            ) from None
        try:
            yield text, file
        except UnicodeError as error:
            raise _not_text(public_name(url), str(error)) from None


def _not_text(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} cannot be read as text: {cause}. Give its encoding, such as "
        f"{option('encoding', 'cp1252')} "
        "for Windows text. If it is no text file, save it as CSV, Parquet, .npy or Zarr."
    )


def read_line(text: IO[str], name: str, begun: int = 0) -> str:
    """The next line, or the rest of one of which so many characters were read."""
    line = text.readline(MAX_LINE + 1)
    if begun + len(line) > MAX_LINE:
        raise InputError(
            f"{name} has a line of more than {MAX_LINE:,} characters, which is the limit. "
            "Put each sample on a line of its own, or save the table as Parquet or .npy."
        )
    return line


def _batches(url: str, encoding: str | None, layout: Layout) -> Iterator[Batch]:
    name, size = public_name(url), size_of(url)
    with open_lines(url, encoding) as (text, file):
        further = iter(partial(read_line, text, name), "")
        for _ in range(layout.skip):
            next(further)
        before = layout.skip
        while block := text.read(BLOCK):
            block += read_line(text, name, len(block) - block.rfind("\n") - 1)
            if batch := _parse_clean(block, layout, before):
                before += len(batch.values)
            else:
                batch, before = _parse_rows(block, further, layout, before, name)
            batch.done = file.tell() / size
            yield batch


def _parse_clean(block: str, layout: Layout, before: int) -> Batch | None:
    """The block's rows, or None unless each line is one row with a number for every feature."""
    (separator, padded), columns = layout.dialect, layout.columns
    content = block.encode()
    if b'"' in content and (padded or content.count(b'"') % 2):
        return None
    lines = content.count(b"\n") + (not content.endswith(b"\n"))
    if separator == " ":
        content = b"\n".join(b" ".join(line.split()) for line in content.split(b"\n"))
    names = [str(at) for at in range(layout.width + layout.trailing)]
    types = {names[at]: pa.float64() for at in columns.positions}
    types |= {names[at]: pa.string() for at in columns.roles.values()}
    types |= dict.fromkeys(names[layout.width :], pa.null())
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(content),
            pyarrow.csv.ReadOptions(column_names=names, block_size=max(2**21, 512 * len(names))),
            pyarrow.csv.ParseOptions(delimiter=separator),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=[""],
                decimal_point=layout.decimal,
            ),
        )
        numbers = table.select(range(len(columns.positions))).to_batches()
        values = np.concatenate([part.to_tensor().to_numpy() for part in numbers])
    except (pa.ArrowException, ValueError):
        return None
    if len(values) != lines:
        return None
    texts = {role: table[names[at]].combine_chunks() for role, at in columns.roles.items()}
    return _batch(values, texts, {}, np.arange(before + 1, before + 1 + lines), layout)


def _parse_rows(
    block: str, further: Iterator[str], layout: Layout, before: int, name: str
) -> tuple[Batch, int]:
    """The block's rows with their faults, and the lines read in all.

    A quoted cell that runs past the end of the block is completed from `further`.
    """
    own = io.StringIO(block).readlines()
    reader = layout.dialect.reader(chain(own, further), strict=True)
    width, columns = layout.width, layout.columns
    cells: list[str] = []
    lines: list[int] = []
    faults = {}
    while reader.line_num < len(own):
        line = before + reader.line_num + 1
        try:
            row = next(reader)
        except csv.Error as error:
            raise bad_quoting(name, line, error) from None
        if any(map(str.strip, row)):
            if len(row) < width or any(map(str.strip, row[width:])):
                start = layout.dialect.separator.join(row)[:40]
                faults[len(lines)] = Fault(
                    f"the row has {len(row)} cell(s) where the others have {width} ({start!r}...)"
                )
                row = [""] * width
            cells += row[:width]
            lines.append(line)

    table = pa.array(cells, pa.string())
    starts = np.arange(len(lines)) * width
    written = pc.utf8_trim_whitespace(table.take(np.add.outer(starts, columns.positions).ravel()))
    plain = written
    if layout.decimal == ",":  # a point is then no part of a number
        plain = pc.replace_substring(pc.replace_substring(written, ".", "?"), ",", ".")
    valid = pc.match_substring_regex(plain, _FLOAT)
    shape = len(lines), len(columns.positions)
    values = pc.if_else(valid, plain, "nan").cast(pa.float64()).to_numpy().reshape(shape)
    wrong = ~valid.to_numpy(zero_copy_only=False).reshape(shape)
    for at in np.flatnonzero(wrong.any(axis=1)).tolist():
        column = int(wrong[at].argmax())
        cell = written[at * shape[1] + column].as_py()
        faults.setdefault(at, _not_a_number(cell, columns.features[column], layout.decimal))
    texts = {role: table.take(starts + at) for role, at in columns.roles.items()}
    return _batch(values, texts, faults, np.array(lines, int), layout), before + reader.line_num


def _not_a_number(cell: str, column: str | int, decimal: str) -> Fault:
    if not cell:
        return Fault(
            "the cell is empty", column, f"Fill it in, leave the column out with {option('drop')}"
        )
    other = "," if decimal == "." else "."
    remedy = f"Correct it, leave the column out with {option('drop')}"
    if other in cell and cell.strip("+-").replace(other, "").replace(decimal, "").isdecimal():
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
    return Batch(values, texts, 0, faults, lines)
