"""Tables on standard output, in which users' text stays text."""

import json
import math
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bregdask._interface import as_text, printable

from .terminal import was_printed

if TYPE_CHECKING:
    import pandas as pd

    from bregdask._interface import Summary

WIDE = 100_000


def _console() -> Console:
    """Piped output is not folded to a width, so that a row stays one line."""
    return Console(width=None if sys.stdout.isatty() else WIDE)


def print_line(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style))


def print_table(frame: "pd.DataFrame") -> None:
    text = as_text(frame)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading, numeric in zip(text, text.attrs["numeric"], strict=True):
        justify: Any = "right" if numeric else "left"
        table.add_column(Text(heading), justify=justify, overflow="fold")
    for row in text.itertuples(index=False):
        table.add_row(*map(Text, row))
    console = _console()
    if console.measure(table, options=console.options.update_width(WIDE)).maximum > console.width:
        table.padding = 0  # Give up spacing and one-line headings before any value is folded.
        for column, (heading, cells) in zip(table.columns, text.items(), strict=True):
            column.max_width = max(map(cell_len, [*str(heading).split(), *cells]))
    console.print(table)


def print_json(whole: Any) -> None:
    import numpy as np
    import pandas as pd

    def plain(value: Any) -> Any:
        """A value made of JSON's own types, with None for what is missing."""
        if isinstance(value, pd.DataFrame):
            value = value.to_dict("records")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if pd.isna(value) is True or (isinstance(value, float) and math.isinf(value)):
            return None
        return value.isoformat() if isinstance(value, datetime) else value

    print(json.dumps(plain(whole), allow_nan=False))


def print_summary(summary: "Summary", *, details: bool) -> None:
    """A store's summary. The sentences come last, where a terminal leaves them in view."""
    print_line(summary.headline)
    for title, table, detail in summary.sections:
        if details or not detail:
            print_line()
            if title:
                print_line(title, "bold")
            print_table(table)
    warnings = [warning for warning in summary.warnings if not was_printed(warning)]
    if summary.verdict or warnings or summary.notes:
        print_line()
    if summary.verdict:
        print_line(summary.verdict, "bold")
    for warning in warnings:
        print_line(f"Warning: {warning}", "yellow")
    for note in summary.notes:
        print_line(note)
