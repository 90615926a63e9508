"""How the lines of a text table split into cells. `csv.Sniffer` proposes the separator."""

import csv
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from bregdask._errors import InputError, option
from bregdask._io.sources.cells import NUMBER

_DECIMAL_COMMA = re.compile(r"(?<![^;\t|]) *[-+]?\d+,\d+([eE][-+]?\d+)? *(?![^;\t|])")


class Dialect(NamedTuple):
    separator: str  # a space stands for any run of spaces and tabs
    padded: bool  # whether spaces around a cell belong to the layout, not to the cell

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, strict=strict
        )


def find_dialect(lines: list[str], separator: str | None) -> Dialect:
    with_digits = [line for line in lines if re.search(r"\d", line)]
    last = with_digits[len(with_digits) // 2 :][-20:]  # clear of any title
    separator = separator or _sniff(last)
    separator = {"tab": "\t", "space": " "}.get(separator, separator)
    padded = all(f"{separator} " in line for line in last) and not any(
        re.search(f"{re.escape(separator)}[^ \n]", re.sub(r'"[^"]*"', '""', line)) for line in last
    )
    return Dialect(separator, padded or separator == " ")


def _digits_read(lines: list[str], separator: str) -> int:
    """How much of the start of these lines would be numbers with this separator."""
    dialect = Dialect(separator, padded=True)
    cells = (cell for line in lines for cell in next(dialect.reader([line[:2000]])))
    return sum(len(cell.strip()) for cell in cells if NUMBER.fullmatch(cell))


def _sniff(lines: list[str]) -> str:
    """The separator that `csv.Sniffer` picks from those that leave most of the numbers readable."""
    digits = {mark: _digits_read(lines, mark) for mark in ",;\t| "}
    # Punctuation in labels would mislead the sniffer, and it knows no runs of spaces.
    marks = "".join(mark for mark in ",;\t|" if 2 * digits[mark] >= max(digits.values()))
    bare = (re.sub(r'"[^"]*"', "0", line.strip("\n"))[:20_000] for line in lines)
    bare = (_DECIMAL_COMMA.sub("0", line) if re.search(r"[;\t|]", line) else line for line in bare)
    sample = "\n".join("".join(re.findall(r"[,;\t|]", line)[:31]) for line in bare)
    try:
        return csv.Sniffer().sniff(sample, marks).delimiter
    except csv.Error:
        return marks[:1] or " "


def bad_quoting(name: str, line: int, error: csv.Error) -> InputError:
    return InputError(
        f"{name}, line {line}: the cells cannot be told apart ({error}). Look for a quotation "
        f"mark that is not closed, or set {option('separator')}."
    )
