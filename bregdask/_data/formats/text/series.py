"""The .ts format of the UCR and UEA archives, aeon and sktime.

A row is a series for each channel and then any label, with colons between them. The features are
the channels one after another.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from bregdask._data.formats.cells import Cells
from bregdask._data.formats.columns import Request, assign, fold
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.notation import Notation
from bregdask._data.formats.text.delimited import read_head
from bregdask._data.formats.text.dialect import Dialect, RowError
from bregdask._data.formats.text.layout import Layout
from bregdask._errors import InputError, option

_TIMED = re.compile(r"\(([^()]*),([^(),]*)\)")

log = logging.getLogger("bregdask")


@dataclass(frozen=True)
class Series(Dialect):
    labelled: bool = True
    lengths: tuple[int, ...] = ()  # of the channels
    steps: tuple[str, ...] = ()  # the timestamps, if they are whole numbers

    quote = False
    absent = "?"

    def cells(self, line: str) -> Cells:
        if not _is_row(line):
            return []
        channels, label = _split(line, self.labelled)
        if (lengths := tuple(map(len, channels))) != self.lengths:
            raise RowError(
                f"the series has {_shown(lengths)} values where the others have "
                f"{_shown(self.lengths)}"
            )
        if self.steps and _steps(line) != self.steps:
            raise RowError("the series has other timestamps than the first")
        return [value for channel in channels for value in channel] + label

    def plain(self, content: bytes) -> bytes | None:
        lines = content.count(b"\n") + (not content.endswith(b"\n"))
        simple = len(self.lengths) == 1 and b"(" not in content
        if simple and content.count(b":") == lines * self.labelled:
            return content.replace(b":", b",")
        return None


def _is_row(line: str) -> bool:
    return line.strip()[:1] not in ("", "#", "%")


def _split(line: str, labelled: bool) -> tuple[list[Cells], Cells]:
    """The values of each channel, and the label if there is one."""
    parts = (_TIMED.sub(r"\2", line) if line.lstrip()[0] == "(" else line).strip().split(":")
    label = [parts.pop() if len(parts) > 1 else ""] if labelled else []
    return [part.strip().removesuffix(",").split(",") for part in parts if part.strip()], label


def _steps(line: str) -> tuple[str, ...]:
    times = tuple(time.strip() for time, _ in _TIMED.findall(line))
    return times if all(map(str.isdecimal, times)) else ()


def _shown(lengths: tuple[int, ...]) -> str:
    return " + ".join(f"{length:,}" for length in lengths[:8]) + " + ..." * (len(lengths) > 8)


def ts_layout(lines: Iterator[str], request: Request, name: str) -> Layout:
    refuse_features(request, name, "is a .ts file, which has none")
    header, skip = _read_header(lines, name)
    rows = list(filter(_is_row, read_head(lines)))
    if not rows:
        raise InputError(f"{name} has no rows below @data. Copy or export it again.")
    said = [header[key] for key in ("@classlabel", "@targetlabel") if key in header]
    labelled = "true" in said if said else "," not in rows[0].rpartition(":")[2]
    shapes = Counter(tuple(map(len, _split(row, labelled)[0])) for row in rows)
    (lengths, _), *others = shapes.most_common(2)
    if others and header.get("@equallength") == "false":
        raise InputError(
            f"{name} has series of unequal length, such as {_shown(lengths)} and "
            f"{_shown(others[0][0])} values. Resample or pad them to one length."
        )
    if header.get("@timestamps") == "true" and not _steps(rows[0]):
        log.warning(f"{name}: the series are compared value by value, whatever their timestamps.")

    width, wanted = sum(lengths), getattr(request.reading, role := request.answer)
    if labelled and wanted and fold(wanted) not in ("label", "class", "target", "last"):
        log.warning(f"{name} has its own labels, so {option(role, wanted)} was not used.")
    columns = assign(range(1, width + 1), request.without(role) if labelled else request, name)
    if labelled:
        columns.roles[role], columns.titles[role] = width, role
    dialect = Series(",", padded=True, labelled=labelled, lengths=lengths, steps=_steps(rows[0]))
    return Layout(
        dialect,
        Notation(),
        skip,
        width + labelled,
        0,
        columns,
        missing=bool(request.reading.missing),
    )


def _read_header(lines: Iterator[str], name: str) -> tuple[dict[str, str], int]:
    """The first word after each key, and how many lines were read up to and with that of @data."""
    header: dict[str, str] = {}
    for count, line in enumerate(lines, 1):
        key, value, *_ = [*line.lower().split(), "", ""]
        if key == "@data":
            return header, count
        header[key] = value
    raise InputError(f"{name} is a .ts file with no @data line. Copy or export it again.")
