"""Tables on standard output, in which users' text stays text."""

import csv
import json
import math
import re
import sys
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from bregdask._analysis.summary import OTHER_STATISTICS, Summary, ranking_for_reading
from bregdask._analysis.wording import as_text, printable

# What a spreadsheet would run. A signed number, such as the label -1, is no formula.
FORMULA = re.compile(r"(?![-+]\d+\.?\d*$)(\s*[-=+@]|[\t\r])")
WIDE = 100_000
CLASSES_SHOWN = 12
RANKS_SHOWN = 7


def _console() -> Console:
    """Piped output is not folded to a width, so that a row stays one line."""
    return Console(width=None if sys.stdout.isatty() else WIDE)


def print_line(text: str = "", style: str = "") -> None:
    _console().print(Text(printable(text), style))


def print_table(frame: pd.DataFrame, title: str = "") -> None:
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
        for column, heading in zip(table.columns, text, strict=True):
            column.max_width = max(map(cell_len, [*heading.split(), *text[heading]]))
    if title:
        print_line()
        print_line(title, "bold")
    console.print(table)


def _plain(value: Any) -> Any:
    """A value made of JSON's own types, with None for what is missing."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if value is pd.NaT or value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value.isoformat() if isinstance(value, datetime) else value


def print_json(value: Any) -> None:
    print(json.dumps(_plain(value), allow_nan=False))


def print_csv(frame: pd.DataFrame) -> None:
    safe, has_return = frame.copy(), False
    for name in frame.select_dtypes(exclude=["number", "bool", "datetimetz"]):
        cells = [f"'{c}" if isinstance(c, str) and FORMULA.match(c) else c for c in frame[name]]
        safe[name] = pd.Series(cells, frame.index, dtype=object)
        has_return |= any(isinstance(cell, str) and "\r" in cell for cell in cells)
    # Minimal quoting would leave a carriage return bare, where it starts a new row.
    quoting: Any = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    safe.to_csv(sys.stdout, index=False, lineterminator="\n", quoting=quoting)


def print_overview(summary: Summary, samples: int, *, details: bool) -> None:
    """A store's summary. The sentences come last, where a terminal leaves them in view."""
    print_line(summary.headline)
    tables = dict(summary.tables)
    classes = tables.pop("classes", None)  # In full it may have thousands of rows.
    if "measures" in tables:
        measures, by_k = tables.pop("measures"), tables.pop("by_k")
        print_line()
        print_table(ranking_for_reading(measures, samples))
        if details:
            _print_details(measures, by_k, classes)
    for name, table in tables.items():
        if details or name != "variables":
            print_table(table, name.replace("_", " ").capitalize())
    if summary.verdict or summary.warnings or summary.notes:
        print_line()
    if summary.verdict:
        print_line(summary.verdict, "bold")
    for warning in summary.warnings:
        print_line(f"Warning: {warning}", "yellow")
    for note in summary.notes:
        print_line(note)


def _print_details(measures: pd.DataFrame, by_k: pd.DataFrame, classes: pd.DataFrame) -> None:
    k = by_k["k"].max()
    print_table(measures[["measure", *OTHER_STATISTICS]], f"Other statistics, at k = {k}")
    if k > 1:
        ranks = range(1, k + 1) if k <= RANKS_SHOWN else np.geomspace(1, k, RANKS_SHOWN).round()
        wide = by_k[by_k["k"].isin(ranks)].pivot(index="measure", columns="k", values="accuracy")
        print_table(wide.loc[measures["measure"]].add_prefix("k=").reset_index(), "Accuracy by k")
    which = "Classes" if len(classes) <= CLASSES_SHOWN else f"The {CLASSES_SHOWN} weakest classes"
    print_table(
        classes.drop(columns="measure").head(CLASSES_SHOWN),
        f"{which} under {classes['measure'].iloc[0]}",
    )
