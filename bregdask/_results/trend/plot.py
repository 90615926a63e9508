"""A trend as one image: a panel for each quantity, rings round changes, and lines at failures."""

import posixpath
from functools import partial
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bregdask._results.report.figures import house_style
from bregdask._results.scores import OTHERS
from bregdask._results.trend.summary import commonest_classes
from bregdask._results.trend.table import is_record
from bregdask._results.wording import printable
from bregdask._store.plain_files import PNG_MARK, PNG_METADATA, write_own

CLASSES_SHOWN = 8
LABEL_LENGTH = 32
MARK = "#c0262d"
_RING = "beyond chance"
_MOST_DOTS = 60
_EVENTS: dict[str, dict[str, Any]] = {
    "drift": {"color": "#d98e04", "linestyle": "-"},
    "failed": {"color": MARK, "linestyle": ":"},
}
_MEANS = {"predicted": "Mean prediction", "width": "Mean width of the intervals"}


def write_plot(frame: pd.DataFrame, url: str) -> None:
    with house_style():
        _draw(frame).savefig(image := BytesIO(), format="png", dpi=130, metadata=PNG_METADATA)
    write_own(url, image.getvalue(), PNG_MARK)


def _draw(frame: pd.DataFrame) -> Figure:
    events = frame.filter(_EVENTS).astype(object).fillna(False).astype(bool)
    marks = {str(name): frame["date"][happened] for name, happened in events.items()}
    frame = frame[~frame["path"].map(is_record)]
    folders = frame["path"].map(posixpath.dirname)
    names = folders.map(posixpath.basename) if folders.nunique() > 1 else ""
    frame = frame.assign(folder=folders, name=names)
    results = frame.drop_duplicates("path")
    panels: list[partial[None]] = []
    if frame["accuracy"].notna().any():
        panels.append(partial(_accuracy, frame.dropna(subset="accuracy")))
    titles = {each.variable: each.title[0].upper() + each.title[1:] for each in OTHERS}
    for name, title in (titles | _MEANS).items():
        if name in results and np.isfinite(results[name]).any():
            panels.append(partial(_amounts, results[np.isfinite(results[name])], name, title))
    for _, rows in results[results["kind"] == "predictions"].groupby("folder"):
        if "confidence" in rows and rows["confidence"].count():
            panels.append(partial(_shares, rows))
        panels.append(partial(_certainty, rows))
    panels += [partial(_counts, results, n) for n in ("rows", "classes") if results[n].count()]
    heights = [1 if panel.func is _counts else 2 for panel in panels]
    figure = Figure((9, 0.6 + 1.2 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for panel, axes in zip(panels, grid[:, 0], strict=True):
        panel(axes)
        axes.grid(axis="y")
        for name, dates in marks.items():
            for date in dates.unique():
                axes.axvline(date, linewidth=1, gid=name, **_EVENTS[name])
        lines = sorted(axes.lines, key=lambda line: line.get_gid() == _RING)
        if named := {line.get_gid(): line for line in lines if line.get_gid()}:
            axes.legend(named.values(), named, loc="upper left", bbox_to_anchor=(1, 1))
    axes.xaxis.set_major_locator(ticks := AutoDateLocator())
    axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    axes.set_xlabel("Created (UTC)")
    return figure


def _accuracy(frame: pd.DataFrame, axes: Axes) -> None:
    # A model's winner may change from one result to the next, and its line goes on.
    line = frame["measure"].where(frame["kind"] == "evaluate", "accuracy")
    for (*_, what), rows in frame.groupby(["folder", "kind", line], sort=False):
        colour = _line(axes, rows, rows["accuracy"], f"{rows['name'].iloc[0]} {what}", "accuracy")
        ends = rows["date"], rows["accuracy_low"], rows["accuracy_high"]
        band = axes.fill_between if len(rows) > 1 else axes.vlines
        band(*ends, color=colour, alpha=0.15, linewidth=0 if len(rows) > 1 else 6)
    _titled(axes, "Accuracy, with its 95% interval")


def _amounts(results: pd.DataFrame, column: str, title: str, axes: Axes) -> None:
    for _, rows in results.groupby(["folder", "kind"], sort=False):
        _line(axes, rows, rows[column], rows["name"].iloc[0], column)
    axes.set_title(title, loc="left")


def _shares(rows: pd.DataFrame, axes: Axes) -> None:
    for name, shares in commonest_classes(rows, CLASSES_SHOWN).items():
        _line(axes, rows, shares, str(name), "shares")
    _titled(axes, "Shares of the commonest predicted classes", rows["name"].iloc[0])


def _certainty(rows: pd.DataFrame, axes: Axes) -> None:
    names = list(rows.filter(["confidence", "novelty"]).dropna(axis="columns", how="all"))
    for name in map(str, names):
        _line(axes, rows, rows[name], name, name)
    _titled(axes, f"Mean {' and '.join(map(str, names))}", rows["name"].iloc[0])
    axes.set_ylim(0, 1.05)


def _counts(results: pd.DataFrame, column: str, axes: Axes) -> None:
    for _, rows in results.groupby(["folder", "kind"], sort=False):
        _line(axes, rows, rows[column].astype(float), rows["name"].iloc[0])
    axes.set_title(column.capitalize(), loc="left")
    axes.set_ylim(0, 1.15 * results[column].max())


def _line(axes: Axes, rows: pd.DataFrame, values: pd.Series, label: str, subject: str = "") -> str:
    """Returns its colour. The label goes in the id: a legend drops labels that start with `_`."""
    dots = "." if len(rows) <= _MOST_DOTS else None
    (line,) = axes.plot(rows["date"], values, marker=dots, linewidth=1.2, gid=_short(label))
    marked = np.array([bool(subject) and subject in each for each in rows["changed"]])
    if marked.any():
        ring = {"color": MARK, "fillstyle": "none", "markersize": 9, "gid": _RING}
        axes.plot(rows["date"][marked], values[marked], "o", **ring)  # type: ignore[arg-type]
    return to_hex(line.get_color())


def _titled(axes: Axes, title: str, folder: str = "") -> None:
    axes.set_title(f"{title} in {_short(folder)}" if folder else title, loc="left")
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _short(text: str) -> str:
    text = printable(text.strip())
    return text if len(text) <= LABEL_LENGTH else f"{text[: LABEL_LENGTH - 1]}…"
