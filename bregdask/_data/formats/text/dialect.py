"""How the lines of a text table split into cells. `csv.Sniffer` proposes the separator."""

import csv
import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.cells import NUMBER, Cells, filled
from bregdask._data.formats.columns import fold
from bregdask._data.formats.lists import is_list
from bregdask._data.formats.notation import spelt
from bregdask._errors import InputError, option
from bregdask._options import Reading

MAX_LINE = 2**24

# The limit on a cell's length is a setting of the parser's module, which the whole process shares.
# A second instance of that module has its own.
_spec: Any = importlib.util.find_spec("_csv")
_spec.loader.exec_module(_parser := importlib.util.module_from_spec(_spec))
_parser.field_size_limit(MAX_LINE)
QuotingError = _parser.Error

_DECIMAL_COMMA = re.compile(r"(?<![^;\t|]) *[-+]?\d+,\d+([eE][-+]?\d+)? *(?![^;\t|])")
_QUOTED = re.compile(r'"([^"]*)"')
_BRACKETED = re.compile(
    r"""(?<![^,;|\s])(?:array|tensor)?(?:
        \[ (?:[^\[\]"\n]++ | \[[^\[\]"\n]*+\])*+ \] | \{[^{}"\n]*+\} | \([^()"\n]*+\)
    )(?![^,;|\s])""",
    re.VERBOSE,
)


class Row(NamedTuple):
    cells: Cells
    lines: list[str]  # that it was made from
    problem: str = ""


class RowError(ValueError):
    """A line that a dialect cannot take for a row."""


@dataclass(frozen=True)
class Dialect:
    """CSV and its relatives. A format with a row on each line overrides `cells` and `plain`."""

    separator: str  # a space stands for any run of spaces and tabs
    padded: bool = False  # whether spaces around a cell belong to the layout, not to the cell
    multiline: bool | None = False  # whether a cell may span lines; None if that is to be checked
    aligned: bool = False  # whether a run of tabs is one separator
    bare_lists: bool = False  # whether lists in brackets stand without quotes

    quote: ClassVar[str | bool] = '"'  # in what `plain` gives
    absent: ClassVar[str | None] = None  # stands for a missing id, label or group

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Every line is in one row, which may be empty. Bad quoting raises `QuotingError`."""
        taken: list[str] = []
        if self.multiline is not False:
            for cells in self._reader(recorded(lines, taken), strict=True):
                yield Row(cells, taken.copy())
                taken.clear()
            return
        for line in lines:
            try:
                yield Row(self.cells(line), [line])
            except RowError as error:
                yield Row([line], [line], str(error))

    def cells(self, line: str) -> Cells:
        """The cells of a line by itself. Quotation marks that do not pair up are characters."""
        try:
            return next(self._reader([line], strict=True))
        except QuotingError:
            return next(self._reader([line], quoting=csv.QUOTE_NONE))

    def with_gaps(self, texts: pa.Array) -> pa.Array:
        """With the empty string for those that are `absent`."""
        return pc.if_else(pc.equal(texts, self.absent), "", texts) if self.absent else texts

    def plain(self, content: bytes) -> bytes | None:
        """Whole lines as Arrow can parse them, or None if they must go row by row."""
        unusual = self.padded or self.multiline is False
        if self.bare_lists or (b'"' in content and (unusual or content.count(b'"') % 2)):
            return None
        if self.aligned:
            return re.sub(rb"(?m)^\t+|\t+$|(\t)\t+", rb"\1", content)
        return single_spaced(content) if self.separator == " " else content

    def _reader(self, lines: Iterable[str], **options: Any) -> Iterator[Cells]:
        if self.bare_lists:
            lines = (
                _BRACKETED.sub(lambda c: f'"{c[0]}"' if is_list(c[0]) else c[0], line)
                for line in lines
            )
        if self.aligned:
            lines = (re.sub(r"^\t+|\t+$|(\t)\t+", r"\1", line) for line in lines)
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return _parser.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, **options
        )


def recorded(lines: Iterable[str], taken: list[str]) -> Iterator[str]:
    """The lines, each added to `taken` as it is read."""
    for line in lines:
        taken.append(line)
        yield line


def lenient_rows(lines: list[str], separator: str, name: str) -> list[Cells]:
    """The cells of a short table, in which a stray quotation mark is no fault."""
    try:
        return list(Dialect(separator)._reader(lines))
    except QuotingError as error:
        raise bad_quoting(name, 1, error) from None


def single_spaced(content: bytes) -> bytes:
    return b"\n".join(b" ".join(line.split()) for line in content.split(b"\n"))


def find_dialect(lines: list[str], reading: Reading) -> Dialect:
    lines, bare_lists = _without_lists(lines)
    with_digits = [line for line in lines if re.search(r"\d", line)] or lines
    last = with_digits[len(with_digits) // 2 :][-20:]  # clear of any title
    separator = reading.separator or _around(reading.features, lines) or _sniff(last)
    if separator == " " and not reading.separator:
        separator = _between_words(lines) or separator
    separator = {"tab": "\t", "space": " "}.get(separator, separator)
    bare = [_QUOTED.sub('""', line) for line in last]
    padded = all(line.endswith(" \n") for line in bare[:-1] or bare) or all(
        f"{separator} " in line and not re.search(f'{re.escape(separator)}[^ \n"]', line)
        for line in bare
    )
    return Dialect(
        separator,
        padded or separator == " ",
        reading.multiline,
        aligned=separator == "\t" and _is_aligned(with_digits),
        bare_lists=bare_lists and separator in ", ",
    )


def _without_lists(lines: list[str]) -> tuple[list[str], bool]:
    """The lines with a number in place of each list, and whether lists stand without quotes."""
    text = "".join(lines)
    if not re.search(r"[\[({]", text):
        return lines, False
    text = _QUOTED.sub(lambda cell: '"0.125"' if is_list(cell[1]) else cell[0], text)
    bare = sum(map(is_list, _BRACKETED.findall(_QUOTED.sub("", text))))
    if bare_lists := 2 * bare >= text.count("\n") - 1 and bare > 0:
        text = _BRACKETED.sub("0.125", text)
    return [f"{line}\n" for line in text.split("\n")], bare_lists


def _around(title: str | None, lines: list[str]) -> str | None:
    """The separator beside this header. Its column may hold numbers with spaces between them."""
    for line in lines[:20] if title else []:
        for mark in "\t;|,":
            if mark in line and fold(title or "") in map(fold, Dialect(mark, True).cells(line)):
                return mark
    return None


def _is_aligned(lines: list[str]) -> bool:
    """Whether the rows are of equal length only if a run of tabs is one separator."""
    if not any(re.search(r"^\t|\t\t.*\S", line) for line in lines):
        return False
    rows = [cells for cells in map(Dialect("\t").cells, lines) if any(map(NUMBER.fullmatch, cells))]
    counts = [sum(map(bool, cells)) for cells in rows]
    rows = rows[counts.index(counts[-1]) :] if rows else []  # those above are a title
    return (
        len(rows) > len(counts) / 2
        and len(set(counts[-len(rows) :])) == 1
        and len(set(map(len, rows))) > 1
        and len(set(map(filled, rows))) > 1
    )


def _between_words(lines: list[str]) -> str | None:
    """Prose has numbers between spaces too, but only the separator makes its rows equally long."""

    def evenness(mark: str) -> float:
        rows = [cells for cells in Dialect(mark, mark == " ")._reader(lines) if filled(cells)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        return max(widths.values(), default=0) / max(len(rows), 1)

    if (spaces := evenness(" ")) > 0.8:
        return None
    best = max("\t;|,", key=evenness)
    return best if evenness(best) > max(0.9, spaces) else None


def _digits_read(lines: list[str], separator: str) -> int:
    """How much of the start of these lines would be numbers with this separator."""
    dialect = Dialect(separator, padded=True)
    cells = (cell for line in lines for cell in next(dialect._reader([line[:2000]])))
    return sum(len(cell.strip()) for cell in cells if _is_one_number(cell))


def _is_one_number(cell: str) -> bool:
    """253 364 is more likely two."""
    found = None if NUMBER.fullmatch(cell) else spelt(cell)
    return " " not in found[0] if found else bool(NUMBER.fullmatch(cell))


def _sniff(lines: list[str]) -> str:
    """The separator that `csv.Sniffer` picks from those that leave most of the numbers readable."""
    digits = {mark: _digits_read(lines, mark) for mark in ",;\t| "}
    # Punctuation in labels would mislead the sniffer, and it knows no runs of spaces.
    marks = "".join(mark for mark in ",;\t|" if 2 * digits[mark] >= max(digits.values()))
    if len(marks) < 2:
        return marks or " "
    bare = (_QUOTED.sub("0", line.strip("\n"))[:20_000] for line in lines)
    bare = (_DECIMAL_COMMA.sub("0", line) if re.search(r"[;\t|]", line) else line for line in bare)
    sample = "\n".join("".join(re.findall(r"[,;\t|]", line)[:31]) for line in bare)
    try:
        return csv.Sniffer().sniff(sample, marks).delimiter
    except csv.Error:
        return marks[0]


def bad_quoting(name: str, line: int, error: Exception) -> InputError:
    return InputError(
        f"{name}, line {line}: the cells cannot be told apart ({error}). Look for a quotation "
        f"mark that is not closed, or set {option('separator')}. If each line is a row and the "
        f"mark is part of the text, add {option('multiline', False)}."
    )
