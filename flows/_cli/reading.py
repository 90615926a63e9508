"""The commands that read a result.

`bregdask --help` imports this module, so it imports nothing heavy.
"""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import bregdask
from bregdask._interface import EXPLAINED, as_csv, as_record, summarise, summarise_trend

from .printing import print_json, print_line, print_summary, print_table
from .terminal import say

if TYPE_CHECKING:
    import pandas as pd

TABLE_ROWS = 25
_EXPORT = "bregdask export RESULT --out FILE.csv"
_ALL_INSIDE = "Every target lies in its interval."


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


Store = Annotated[str, Argument(help="A result: a path or an fsspec URL.")]
As = Annotated[Format, Option("--format", help="How to print the answer.")]
Measure = Annotated[str | None, Option(help="The measure. Default: the most accurate.")]
Limit = Annotated[
    int | None,
    Option(min=0, help=f"Most samples to list. Default: {TABLE_ROWS} in a table, otherwise all."),
]


def show(
    result: Store,
    measure: Annotated[
        str | None, Option(help="Whose classes to list. Default: the most accurate measure's.")
    ] = None,
    form: As = Format.table,
) -> None:
    """Summarise a store: an evaluation's ranking or a model's winner, and how far to trust it.

    Example: bregdask show digits.zarr
    """
    if form is Format.table:
        print_summary(summarise(result, measure), details=True)
    elif form is Format.csv:
        name, table = next(iter(summarise(result, measure).tables.items()))
        print(as_csv(table), end="")
        if name != "measures":
            say(f"This is the table of {name.replace('_', ' ')}. For every row: {_EXPORT}")
    else:
        print_json(as_record(result, measure))


def neighbors(
    result: Store,
    samples: Annotated[list[str], Argument(help="Sample ids, or else row numbers from 0.")],
    measure: Measure = None,
    limit: Annotated[
        int | None,
        Option(
            min=0,
            help=f"Most neighbours of each sample. Default: {EXPLAINED} in a table of predictions, "
            "otherwise all.",
        ),
    ] = None,
    form: As = Format.table,
) -> None:
    """List the neighbours of some samples, with scores, labels, and what makes each near or far.

    Example: bregdask neighbors digits.zarr 5 37 --measure cosine
    """
    frame = bregdask.neighbors(result, samples, measure=measure, limit=limit)
    if limit is None and form is Format.table and frame.attrs["weighted"]:
        frame = bregdask.neighbors(result, samples, measure=measure, limit=EXPLAINED)
    if form is Format.table and frame.attrs["explained"] and len(frame):
        # Side by side, they would not fit a terminal.
        print_table(frame[["sample", "neighbor", "near", "far"]].dropna(subset="near"))
        print_line()
        frame = frame.drop(columns=["near", "far"])
    _print_rows(frame, form, "No neighbour is stored for these samples.")
    if form is Format.table and (rest := frame.attrs["tied_weight"]) > 0.001:
        print_line(
            f"Further rows tie with the last neighbour, and have up to {rest:.1%} of the weight."
        )


def errors(
    result: Store,
    measure: Measure = None,
    classes: Annotated[
        list[str] | None, Option("--class", help="Only samples with this label. May be repeated.")
    ] = None,
    limit: Limit = None,
    form: As = Format.table,
    every: Annotated[
        bool, Option("--every", help="Rank all of a model's samples, misclassified or not.")
    ] = False,
) -> None:
    """List the samples that evaluate, tune or predict got wrong, the likeliest bad label first.

    Example: bregdask errors digits.zarr --class 8 --format csv
    """
    most = _rows(limit, form)
    frame = bregdask.errors(result, measure=measure, classes=classes, limit=most, every=every)
    _print_rows(frame, form, "No sample is misclassified." if "label" in frame else _ALL_INSIDE)


def runs(
    root: Annotated[str, Argument(help="A folder of results: a path or an fsspec URL.")],
    form: As = Format.table,
) -> None:
    """List the results under a folder, oldest first, with unfinished and failed runs.

    Example: bregdask runs results
    """
    frame = bregdask.runs(root)
    reasons = frame.pop("reason").dropna() if form is Format.table and "reason" in frame else {}
    _print_rows(frame, form, f"There is no bregdask store under {root}.")
    for row, reason in list(reasons.items())[-TABLE_ROWS:]:
        print_line(f"{frame['date'][row]:%Y-%m-%d %H:%M} failed: {reason}")


def trend(
    folder: Annotated[str, Argument(help="A folder of results, such as a scheduled job's.")],
    out: Annotated[str | None, Option(metavar="FILE.png", help="Also draw it here.")] = None,
    form: As = Format.table,
) -> None:
    """Follow accuracy, class shares, novelty and drift over time, and mark real changes.

    Example: bregdask trend results/nightly --out trend.png
    """
    frame = bregdask.trend(folder, out=out)
    if form is Format.table:
        print_summary(summarise_trend(frame), details=True)
    else:
        _print_rows(frame, form)


def compare(
    before: Store,
    after: Store,
    measure: Annotated[str | None, Option(help="One measure. Default: all in both.")] = None,
    limit: Limit = None,
    form: As = Format.table,
) -> None:
    """Show what changed between two results of evaluate or knn, aligned by id.

    Example: bregdask compare monday.zarr tuesday.zarr
    """
    found = bregdask.compare(before, after, measure=measure)
    measures = found.drop_dims("change").to_dataframe().reset_index()
    changes = found.drop_dims("measure").isel(change=slice(_rows(limit, form))).to_dataframe()
    changes = changes.rename(columns={"under": "measure"})
    changes.attrs["total"] = found.sizes["change"]
    if form is Format.json:
        print_json(found.attrs | {"measures": measures, "changes": changes})
        return
    if form is Format.table:
        counts = "Samples: {shared:,} in both, {added:,} added, {removed:,} removed."
        print_line(f"{counts} Neighbours compared up to rank {{ranks}}.".format(**found.attrs))
        print_line()
        print_table(measures)
        print_line()
    _print_rows(changes, form, "No shared sample changed.")


def report(
    result: Store,
    out: Annotated[str, Option(help="The HTML file to write: a path or an fsspec URL.")],
    form: As = Format.table,
) -> None:
    """Write neighbours, an evaluation, a model, predictions, duplicates or pairs as one HTML page.

    Example: bregdask report digits.zarr --out digits.html
    """
    _print_row(form, report=out, bytes=bregdask.report(result, out))


def export(
    result: Store,
    out: Annotated[
        str, Option(metavar="FILE", help="The table to write: a name ending in .csv or .parquet.")
    ],
    measure: Annotated[
        str | None, Option(help="Of an evaluation, the measure. Default: the most accurate.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a file that is already there.")
    ] = False,
    form: As = Format.table,
) -> None:
    """Write any result as one table, with ids and kept columns in place of positions.

    Example: bregdask export knn.zarr --out neighbours.csv
    """
    rows = bregdask.export(result, out, measure=measure, overwrite=overwrite)
    _print_row(form, table=out, rows=rows)


def _rows(limit: int | None, form: Format) -> int | None:
    return TABLE_ROWS if limit is None and form is Format.table else limit


def _print_row(form: Format, **cells: object) -> None:
    import pandas as pd

    _print_rows(pd.DataFrame([cells]), form)


def _print_rows(frame: "pd.DataFrame", form: Format, if_none: str = "") -> None:
    total = frame.attrs.get("total", len(frame))
    if form is Format.json:
        print_json(frame)
    elif form is Format.csv:
        print(as_csv(frame), end="")
    elif not total:
        print_line(if_none)
    else:
        print_table(frame)
        if total > len(frame):
            print_line(f"The first {len(frame):,} of {total:,}. For more, give --limit.")


COMMANDS = (show, neighbors, errors, runs, trend, compare, report, export)
