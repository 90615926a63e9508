"""The report's figures, each as a data URL of an SVG image."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bregdask._results.scores import Scoring
from bregdask._results.statistics import wilson
from bregdask._results.wording import printable

BLUE, ORANGE, GREY, PALE = "#1f5fa8", "#e8a23c", "#5b6470", "#e9e6e1"
WIDTH = 4.6  # Inches: a phone shows this at nearly full size.
CHART_HEIGHT = 3.0
LABEL_LENGTH = 16
STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bregdask",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "grid.color": "#e4e7eb",
    "legend.frameon": False,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Our Matplotlib settings in place of the user's. A label such as `$x$` stays plain text."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        yield


def ranking_figure(ranking: pd.DataFrame) -> str:
    height = max(CHART_HEIGHT, 0.6 + 0.2 * len(ranking))
    figure, axes = canvas(height)
    rows = np.arange(len(ranking))
    worst, best = ranking["accuracy_worst"], ranking["accuracy_best"]
    if (tied := worst < best).any():
        axes.hlines(rows[tied], worst[tied], best[tied], ORANGE, lw=9, label="1-NN tie range")
    low, high = ranking["accuracy_low"], ranking["accuracy_high"]
    axes.hlines(rows, low, high, colors=BLUE, label="95% interval")
    axes.plot(ranking["accuracy"], rows, "o", color=BLUE, markersize=5)
    axes.set_yticks(rows, [shortened(name, 30) for name in ranking["measure"]])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=2)
    return address(figure)


def by_k_figure(
    curves: Mapping[str, pd.Series], winner: tuple[int, float] | None = None, shares: bool = True
) -> str:
    """Each curve is indexed by k. With a `winner`, k is on a logarithmic scale, as `tune` tries."""
    figure, axes = canvas(CHART_HEIGHT)
    for (name, rows), marker, size in zip(curves.items(), "os^Dv", (11, 8, 6, 3, 6), strict=False):
        axes.plot(
            rows.index,
            rows,
            label=shortened(name, 30),
            linewidth=1,
            marker=marker,
            markersize=size,  # Hollow and nested, so that equal curves all show.
            markerfacecolor="none",
            markevery=1 + len(rows) // 13,
        )
    axes.set_xlabel("k")
    if winner is None:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        axes.plot(*winner, "*", color="black", markersize=9, label="the winner")
        ks = next(iter(curves.values())).index
        ticks = ks[:: 1 + len(ks) // 13]
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    if shares:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)
    return address(figure)


def grid_figure(cells: pd.DataFrame, winner: tuple[str, str], scoring: Scoring) -> str:
    """`cells` has a `transform`, a `measure`, a `score` (NaN if left out) and `dropped`."""
    transforms, measures = (pd.Index(cells[name].unique()) for name in ("transform", "measure"))
    figure, axes = canvas(1.1 + 0.27 * len(measures))
    figure.set_figwidth(max(WIDTH, 1.9 + 0.5 * len(transforms)))
    low, high = cells["score"].min(), cells["score"].max()
    best = high if scoring.higher_is_better else low
    span = max(high - low, 0.01 if scoring.higher_is_better else 0.01 * high) or 1
    for transform, measure, score, dropped in cells.itertuples(index=False):
        x, y = transforms.get_loc(transform), measures.get_loc(measure)
        text = f"{100 * score:.1f}" if scoring.is_share else scoring.text(score)
        if np.isnan(score):
            text, colour = "left out", "white"
        elif dropped:
            text, colour = f"({text})", PALE
        else:  # Shades change fastest near the best, where the choice is made.
            shade = 0.5 - 0.42 * np.sqrt(abs(best - score) / span)
            colour = matplotlib.colormaps["Blues"](shade)
        axes.add_patch(Rectangle((x, y), 1, 1, facecolor=colour, edgecolor="white"))
        axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", fontsize=8)
    corner = transforms.get_loc(winner[0]), measures.get_loc(winner[1])
    outline = Rectangle(corner, 1, 1, fill=False, linewidth=1.5, clip_on=False, label="the winner")
    handles = [axes.add_patch(outline)]
    if cells["dropped"].any():
        handles.append(Patch(facecolor=PALE, label="(dropped by successive halving)"))
    axes.set_xticks(np.arange(len(transforms)) + 0.5, transforms, rotation=30, ha="left")
    axes.set_yticks(np.arange(len(measures)) + 0.5, [shortened(name, 24) for name in measures])
    axes.set(xlim=(0, len(transforms)), ylim=(len(measures), 0))
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(handles=handles, loc="outside lower center", ncols=2)
    return address(figure)


def reliability_figure(confidence: np.ndarray, right: np.ndarray) -> str:
    """In up to ten bins of equal size."""
    figure, axes = canvas(CHART_HEIGHT)
    bins = np.array_split(np.argsort(confidence), int(np.clip(len(right) // 30, 1, 10)))
    said, found = (np.array([each[own].mean() for own in bins]) for each in (confidence, right))
    low, high = np.transpose([wilson(right[own].sum(), len(own)) for own in bins])
    ends = min(said.min(), low.min()), 1
    axes.plot(ends, ends, color=GREY, linewidth=0.8, label="as promised")
    axes.vlines(said, low, high, BLUE, linewidth=1, label="95% interval")
    axes.plot(said, found, "o", color=BLUE, markersize=5)
    axes.set(xlabel="Confidence", ylabel="Right")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside lower center", ncols=2)
    return address(figure)


def residual_figure(predicted: np.ndarray, truth: np.ndarray, inside: np.ndarray) -> str:
    figure, axes = canvas(CHART_HEIGHT)
    axes.axhline(0, color=GREY, linewidth=0.8)
    for own, colour, name in ((inside, BLUE, "within"), (~inside, ORANGE, "outside")):
        dots = predicted[own], (predicted - truth)[own]
        axes.scatter(*dots, 7, colour, lw=0, rasterized=True, label=f"{name} its 90% interval")
    axes.set(xlabel="Predicted", ylabel="Predicted minus true")
    axes.xaxis.set_major_locator(MaxNLocator(5))
    figure.legend(loc="outside lower center", ncols=2, markerscale=2)
    return address(figure)


def histogram_figure(values: np.ndarray, name: str, noun: str, mark: float | None = None) -> str:
    """How these values are spread, with a line at any threshold `mark`."""
    figure, axes = canvas(CHART_HEIGHT * 0.8)
    low, high = values.min(), values.max()
    margin = (high - low <= 1e-12 * abs(high)) * max(1, abs(high)) / 100
    counts, edges = np.histogram(values, 50, (low - margin, high + margin))
    axes.stairs(counts, edges, fill=True, color=BLUE)
    if mark is not None:
        axes.axvline(mark, color=ORANGE, label=f"the threshold, {mark}")
        figure.legend(loc="outside lower center")
    axes.set(xlabel=shortened(name, 60), ylabel=noun)
    axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return address(figure)


def confusion_figures(matrices: np.ndarray, classes: Sequence[object]) -> list[str]:
    """Errors are shaded on one scale of their own, or the diagonal would drown them."""
    darkest = matrices.max(where=~np.eye(len(classes), dtype=bool), initial=1)
    return [_confusion_figure(counts, classes, darkest) for counts in matrices]


def _confusion_figure(counts: np.ndarray, classes: Sequence[object], darkest: int) -> str:
    figure, axes = canvas(min(3.9, 2 + 0.2 * len(classes)))
    colours = matplotlib.colormaps["OrRd"](0.08 + 0.5 * counts / darkest)
    colours[counts == 0] = 1
    colours[np.diag_indices(len(classes))] = (0.84, 0.9, 0.97, 1)
    axes.pcolormesh(colours, edgecolors="#eef0f3", linewidth=0.5)
    for row, column in np.argwhere(counts):
        text = _short(counts[row, column])
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8)
    middles, labels = np.arange(len(classes)) + 0.5, [shortened(name) for name in classes]
    if max(map(len, labels)) > 3:
        axes.set_xticks(middles, labels, rotation=45, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(middles, labels)
    axes.set_yticks(middles, labels)
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(classes), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return address(figure)


def canvas(height: float) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def shortened(name: object, length: int = LABEL_LENGTH) -> str:
    """Long names lose their middle, since they often differ only at one end."""
    text, half = printable(name), length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"


def _short(number: int) -> str:
    if number < 10_000:
        return str(number)
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"


def address(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", dpi=200, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
