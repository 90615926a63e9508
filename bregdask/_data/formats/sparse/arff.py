"""ARFF whose rows list only their values that are not 0, as in {0 1.5, 2 2, 3 oak}."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import coo_array

from bregdask._data.formats.cells import NUMBER
from bregdask._data.formats.columns import Columns, Request
from bregdask._data.formats.files import size_of
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.rows import Batch, Fault, Source
from bregdask._data.formats.sparse.source import assign_sparse, split
from bregdask._data.formats.text.arff import QUOTED, Arff, Attribute, read_header, unquoted
from bregdask._data.formats.text.delimited import BLOCK, open_lines, read_line
from bregdask._data.formats.text.dialect import RowError
from bregdask._data.formats.text.parsing import as_numbers
from bregdask._errors import InputError, option
from bregdask._store.paths import public_name

_ENTRY = re.compile(rf"""\s*(\d{{1,18}})\s+({QUOTED}|[^\s,'"{{}}]+)\s*(?:,|(?=\}}))""")
_END = re.compile(r"\s*\}\s*(,?\s*\{[^{}]*\})?\s*(%.*)?")  # perhaps with a weight or a comment


class _Layout(NamedTuple):
    names: list[str]
    columns: Columns
    omitted: dict[str, str]  # by role, what stands where a row gives nothing
    top: int  # lines above the rows


def open_sparse_arff(url: str, request: Request) -> Source:
    name, encoding = public_name(url), request.reading.encoding
    refuse_features(request, name, "is ARFF")
    with open_lines(url, encoding) as (text, file):
        lines = iter(partial(read_line, text, name), "")
        attributes, top = read_header(lines, name, sparse=True)
        start = file.tell()
        rows = sum(map(_is_row, text.read(2**20).split("\n")))
        exact = not text.read(1)
        share = 1 if exact else max(file.tell() - start, 1) / (size_of(url) - start + 1)
    names = [each.name for each in attributes]
    columns = assign_sparse(names, request, name)
    for at in columns.positions:
        omitted = _omitted(attributes[at])
        if not NUMBER.fullmatch(omitted) or float(omitted.replace(",", ".")):
            raise InputError(
                f"{name}: the attribute {names[at]!r} is {attributes[at].kind[:40]}, and a sparse "
                f"feature must be a number that is 0 where it is omitted. Name it with "
                f"{option('label')}, {option('id')}, {option('group')} or {option('keep')}, or "
                f"leave it out with {option('drop')}."
            )
    omitted_texts = {role: _omitted(attributes[at]) for role, at in columns.roles.items()}
    batches = partial(_batches, url, encoding, _Layout(names, columns, omitted_texts, top))
    dtype = np.dtype(np.float64)
    return Source(name, columns, dtype, round(rows / share), batches, exact, sparse=True)


def _omitted(attribute: Attribute) -> str:
    """A nominal attribute's first value, 0 for a number, and nothing for text."""
    if first := re.match(rf"\{{\s*({QUOTED}|[^,}}]*)", attribute.kind):
        return unquoted(first[1].strip())
    return "0" if re.match("numeric|real|integer", attribute.kind, re.IGNORECASE) else ""


def _is_row(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "%")


def _batches(url: str, encoding: str | None, layout: _Layout) -> Iterator[Batch]:
    name, size, held, rows = public_name(url), size_of(url), 0, {}
    with open_lines(url, encoding) as (text, file):
        for number, line in enumerate(iter(partial(read_line, text, name), ""), 1):
            if number > layout.top and _is_row(line):
                rows[number], held = line.strip(), held + len(line)
            if held >= BLOCK // 4:
                yield _batch(rows, layout, file.tell() / size)
                held, rows = 0, {}
    if rows:
        yield _batch(rows, layout, 1)


def _entries(line: str, width: int) -> list[tuple[int, str]]:
    if not line.startswith("{"):  # A file may have full rows as well.
        if len(cells := Arff(",").cells(line)) != width:
            raise RowError(f"the row has {len(cells)} cell(s), and there are {width} attributes")
        return list(enumerate(map(str.strip, cells)))
    entries, at = [], 1
    while entry := _ENTRY.match(line, at):
        if (index := int(entry[1])) >= width:
            raise RowError(f"the index {index} is past that of the last attribute, {width - 1}")
        entries.append((index, unquoted(entry[2])))
        at = entry.end()
    if not _END.fullmatch(line, at):
        raise RowError(f"an index and a value, or }}, should stand at {line[at : at + 40]!r}")
    return entries


def _batch(lines: dict[int, str], layout: _Layout, done: float) -> Batch:
    names, columns, omitted, _ = layout
    faults, entries, counts = {}, [], []
    for row, line in enumerate(lines.values()):
        try:
            own = _entries(line, len(names))
        except RowError as error:
            faults[row], own = Fault(str(error)), []
        entries += own
        counts.append(len(own))
    rows = np.repeat(np.arange(len(lines)), counts)
    indices = np.array([index for index, _ in entries], np.int64)
    cells = pa.array([cell for _, cell in entries], pa.string())
    texts = {}
    for role, at in columns.roles.items():
        column = np.full(len(lines), omitted[role], object)
        column[rows[indices == at]] = cells.filter(indices == at).to_pylist()
        texts[role] = pa.array(np.where(column == "?", "", column), pa.string())
    wanted = np.flatnonzero(np.isin(indices, np.asarray(columns.positions)))
    values, valid = as_numbers(cells.take(wanted))
    for at in wanted[~valid][::-1].tolist():
        faults[int(rows[at])] = Fault(
            f"{entries[at][1][:60]!r} is not a number", names[indices[at]]
        )
    places = rows[wanted], indices[wanted]
    x, _ = split(coo_array((values, places), (len(lines), len(names))), columns)
    return Batch(x, texts, done, faults, np.array(list(lines)))
