"""A result as one HTML page, whose size does not grow with the data."""

from os import fspath
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, either
from bregdask._results.report import figures
from bregdask._results.report.contents import CONTENTS
from bregdask._results.summaries.summary import provenance
from bregdask._results.wording import as_text, printable
from bregdask._store.plain_files import write_own
from bregdask._store.store import Location

LIST_ITEMS = 20
_LONG_TEXT, _PHONE_WIDTH = 30, 42  # characters
_MARK = b'<link rel="icon" href="data:,">\n<title>bregdask: '  # as in page.html.jinja


def write_report(dataset: xr.Dataset, out: Location, **more: Any) -> int:
    """Write the page and return its size in bytes. `more` is for its kind's contents."""
    if not fspath(out).lower().endswith((".html", ".htm")):
        raise InputError(f"{either('path', '--out')} is {out}. Give a name that ends in .html.")
    page = _render(dataset, more).encode()
    write_own(fspath(out), page, _MARK)
    return len(page)


def _render(dataset: xr.Dataset, more: dict[str, Any]) -> str:
    kind = dataset.attrs["kind"]
    with figures.house_style():
        contents = CONTENTS[kind](dataset, **more)
    contents["summary"].with_omissions(dataset)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(printable=printable, as_text=as_text, is_wordy=_is_wordy)
    template = environment.get_template(f"{kind}.html.jinja")
    return template.render(contents, kind=kind, sizes=dataset.sizes, record=_record(dataset))


def _is_wordy(table: pd.DataFrame) -> bool:
    """Whether it has long text, or more columns than fit a phone. Headings wrap there."""
    widths = [max(map(len, [*cells, *str(name).split(), ""])) for name, cells in table.items()]
    return max(widths) > _LONG_TEXT or sum(widths) + 2 * len(widths) > _PHONE_WIDTH


def _record(dataset: xr.Dataset) -> dict[str, dict[str, str]]:
    """How the result was made, by heading."""
    attributes = provenance(dataset)
    sections = {
        "Parameters": attributes.get("parameters", {}),
        "Reading": attributes.get("reading", {}),
        "Run": {name: value for name, value in attributes.items() if not isinstance(value, dict)},
        "Versions": attributes.get("versions", {}),
        "Seconds": attributes.get("timings", {}),
    }
    return {
        heading: {name: text for name, value in entries.items() if (text := _entry(value))}
        for heading, entries in sections.items()
        if entries
    }


def _entry(value: Any) -> str:
    if isinstance(value, list):
        more = f", and {len(value) - LIST_ITEMS:,} more" if len(value) > LIST_ITEMS else ""
        return ", ".join(map(printable, value[:LIST_ITEMS])) + more
    return "" if value is None else printable(value)
