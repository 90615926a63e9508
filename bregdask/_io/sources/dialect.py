"""How the lines of a text table split into cells. DuckDB's sniffer proposes the separator."""

import csv
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from bregdask._errors import InputError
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
    if separator:
        separator = {"tab": "\t", "space": " "}.get(separator, separator)
    elif not last:
        separator = ","
    else:
        separator = _sniff(last)
        # DuckDB knows no runs of spaces, and can be led astray by punctuation in labels.
        rival = max(";\t, ", key=lambda other: _digits_read(last, other))
        if _digits_read(last, rival) > 2 * _digits_read(last, separator):
            separator = rival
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
    """Ask DuckDB for the separator, showing it no decimal commas and only the first columns."""
    shown = []
    for line in lines:
        line = re.sub(r'"[^"]*"', "0", line.strip("\n"))[:20_000]
        if re.search(r"[;\t|]", line):
            line = _DECIMAL_COMMA.sub("0", line)
        shown.append("".join(re.split(r"([,;\t|])", line.replace('"', ""), maxsplit=32)[:63]))
    offline: Any = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=offline) as database:
        sample = Path(folder, "sample.csv")
        sample.write_text("\n".join(shown) + "\n", encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
        return database.execute(query, [str(sample)]).fetchall()[0][0]


def bad_quoting(name: str, line: int, error: csv.Error) -> InputError:
    return InputError(
        f"{name}, line {line}: the cells cannot be told apart ({error}). Look for a quotation "
        "mark that is not closed, or set --separator."
    )
