"""Weka's ARFF, as OpenML, KEEL and the UCR archive write it.

Its rows go through the parser of text tables. SciPy's reader takes no strings, and does not stream.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.cells import Cells
from bregdask._data.formats.columns import Columns, Request
from bregdask._data.formats.text.delimited import read_head
from bregdask._data.formats.text.dialect import Dialect, RowError
from bregdask._data.formats.text.layout import Layout, layout_with_names
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import check_width

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ESCAPE = "\0"  # which no text file has
_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_CELL = {
    ",": re.compile(rf"""\s*({QUOTED}|(?!['"\s])[^,]*?)\s*(,|(?<![^\s'"])%.*|$)"""),
    " ": re.compile(rf"""\s*({QUOTED}|[^\s'"]\S*)(\s*$|\s+%.*|\s)"""),
}


_ENTRY = re.compile(rf"""\s*(\d{{1,18}})\s+({QUOTED}|[^\s,'"{{}}]+)\s*(?:,|(?=\}}))""")
_END = re.compile(r"\s*\}\s*(,?\s*\{[^{}]*\})?\s*(%.*)?")  # perhaps with a weight or a comment


class Attribute(NamedTuple):
    name: str
    kind: str  # as written, such as real, string or {oak, ash}


@dataclass(frozen=True)
class Arff(Dialect):
    relational: tuple[int, ...] = ()  # the columns that hold a table of numbers in each cell
    omitted: tuple[str, ...] = ()  # what each column holds where a sparse row leaves it out

    quote = "'"
    absent = "?"

    def cells(self, line: str) -> Cells:
        line, cells, at = line.strip(), [], 0
        if not line or line.startswith("%"):
            return []
        if line.startswith("{"):
            given = dict(sparse_entries(line, len(self.omitted)))
            return [given.get(at, value) for at, value in enumerate(self.omitted)]
        if not re.search(r"""['"%]""", line):
            cells = list(map(str.strip, line.split(self.separator.strip() or None)))
            at = len(line)
        while at < len(line):
            if not (cell := _CELL[self.separator].match(line, at)):
                raise RowError(f"a quotation mark is not closed ({line[at : at + 40]!r}...)")
            cells.append(_value(cell[1]))
            at = cell.end()
        if re.fullmatch(r"\{[\d.eE+-]+\}", cells[-1]):  # the row's weight
            cells.pop()
        for at in self.relational:
            cells[at : at + 1] = ["[" + ",".join(cell.split()) + "]" for cell in cells[at : at + 1]]
        return cells

    def with_gaps(self, texts: pa.Array) -> pa.Array:
        return pc.replace_substring(super().with_gaps(texts), _ESCAPE, "")

    def plain(self, content: bytes) -> bytes | None:
        content = content if b"'" in content else content.replace(b", ", b",")
        marks = (b'"', b"\\", b"%", b"{", b"\t", b"''", b"'?'", b", ", b" ,", b" \n", b"\n ")
        unusual = any(mark in content for mark in marks) or content != content.strip(b" ")
        return None if unusual or content.count(b"'") % 2 or self.separator != "," else content


def omitted_value(attribute: Attribute) -> str:
    """A nominal attribute's first value, 0 for a number, and nothing for text."""
    if first := re.match(rf"\{{\s*({QUOTED}|[^,}}]*)", attribute.kind):
        return unquoted(first[1].strip())
    return "0" if re.match("numeric|real|integer", attribute.kind, re.IGNORECASE) else ""


def sparse_entries(line: str, width: int) -> list[tuple[int, str]]:
    """Those of a row such as {0 1.5, 3 oak}."""
    entries, at = [], 1
    while entry := _ENTRY.match(line, at):
        if (index := int(entry[1])) >= width:
            raise RowError(f"the index {index} is past that of the last attribute, {width - 1}")
        entries.append((index, _value(entry[2])))
        at = entry.end()
    if not _END.fullmatch(line, at):
        raise RowError(f"an index and a value, or }}, should stand at {line[at : at + 40]!r}")
    return entries


def _value(cell: str) -> str:
    """In quotes, a question mark is no gap."""
    return _ESCAPE + "?" if cell in ("'?'", '"?"') else unquoted(cell)


def unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    escapes = {"n": "\n", "r": "\r", "t": "\t"}
    return re.sub(r"\\(.)", lambda escape: escapes.get(escape[1], escape[1]), cell[1:-1])


def read_header(
    lines: Iterator[str], name: str, *, sparse: bool = False
) -> tuple[list[Attribute], int]:
    """The attributes, and how many lines were read up to and with that of @data."""
    attributes: list[Attribute] = []
    nested = False
    for count, line in enumerate(map(str.strip, lines), 1):
        if line.lower().startswith("@data") and attributes:
            return attributes, count
        if nested:
            nested = not line.lower().startswith("@end")
        elif found := _ATTRIBUTE.fullmatch(line):
            attributes.append(Attribute(unquoted(found[1]), found[2]))
            nested = found[2].lower().startswith("relational")
            check_width(0 if sparse else len(attributes), name)
    raise InputError(
        f"{name} is ARFF with no @data line below its attributes. Copy or export it again."
    )


def arff_layout(lines: Iterator[str], request: Request, name: str) -> Layout:
    attributes, skip = read_header(lines, name)
    head = read_head(lines)
    bare = (re.sub(rf"{QUOTED}|%.*|\{{.*", "", line) for line in head)
    dialect = Arff(
        "," if len(attributes) == 1 or any("," in line for line in bare) else " ",
        omitted=tuple(map(omitted_value, attributes)),
        relational=tuple(
            at for at, each in enumerate(attributes) if each.kind.lower().startswith("relational")
        ),
    )
    names = [each.name for each in attributes]
    body = [row.cells for row in dialect.rows(head) if len(row.cells) == len(names)]
    layout = layout_with_names(names, body, dialect, skip, request, name, decimal=".")
    columns = layout.columns
    for title, kind in (attributes[at] for at in columns.positions if request.for_reference):
        if kind.lower().startswith("date") and title not in columns.numeric:
            raise InputError(
                f"{name}: the attribute {title!r} is a date, whose digits say little of how far "
                f"apart two dates are. Leave it out with {option('drop')} or {option('keep')}, or "
                f"take the digits as a number with {option('numeric')}."
            )
    refuse_class(attributes[-1], columns, request, name)
    return layout


def refuse_class(last: Attribute, columns: Columns, request: Request, name: str) -> None:
    """By custom, a last attribute that is nominal is the class."""
    labelled = request.answer in columns.roles or request.reading.labels
    unsettled = last.name in columns.features and last.name not in columns.numeric
    if request.for_reference and not labelled and unsettled and last.kind.startswith("{"):
        raise InputError(
            f"{name}: the last attribute, {last.name!r}, is nominal, as a class is. Add "
            f"{option('label', 'last')}, or if it is a feature, {option('numeric', 'last')}."
        )
