"""The report's figures, each as the address of an SVG image that a page can carry."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bregdask._analysis.wording import printable

BLUE, ORANGE, GREY = "#1f5fa8", "#e8a23c", "#5b6470"
WIDTH = 4.6  # Inches: a phone shows this at nearly full size.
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
    """Draw within this. It keeps `$x$` text, whatever the user's Matplotlib settings."""
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        yield


def ranking_figure(ranking: pd.DataFrame) -> str:
    figure, axes = _canvas(1.1 + 0.25 * len(ranking))
    rows = np.arange(len(ranking))
    worst, best = ranking["accuracy_worst"], ranking["accuracy_best"]
    if (tied := worst < best).any():
        style = {"colors": ORANGE, "linewidth": 9, "label": "1-NN tie range"}
        axes.hlines(rows[tied], worst[tied], best[tied], **style)
    low, high = ranking["accuracy_low"], ranking["accuracy_high"]
    axes.hlines(rows, low, high, colors=BLUE, label="95% interval")
    axes.plot(ranking["accuracy"], rows, "o", color=BLUE, markersize=5)
    axes.set_yticks(rows, [_label(name, 30) for name in ranking["measure"]])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=2)
    return _address(figure)


def by_k_figure(by_k: pd.DataFrame, measures: Sequence[str]) -> str:
    figure, axes = _canvas(4.1)
    for name, marker in zip(measures, "os^Dv", strict=False):
        rows = by_k[by_k["measure"] == name]
        style = {"marker": marker, "markersize": 4, "markevery": 1 + len(rows) // 20}
        axes.plot(rows["k"], rows["accuracy"], label=_label(name, 30), **style)
    axes.set_xlabel("k")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    figure.legend(loc="outside lower center", ncols=2)
    return _address(figure)


def confusion_figure(counts: np.ndarray, classes: Sequence[object]) -> str:
    """Errors are shaded on a scale of their own, or the diagonal would drown them."""
    figure, axes = _canvas(min(4.4, 2 + 0.3 * len(classes)))
    right = np.eye(len(classes), dtype=bool)
    wrong = np.where(right, 0, counts)
    colours = matplotlib.colormaps["OrRd"](0.08 + 0.5 * wrong / max(wrong.max(), 1))
    colours[counts == 0] = 1
    colours[right] = (0.84, 0.9, 0.97, 1)
    axes.pcolormesh(colours, edgecolors="#eef0f3", linewidth=0.5)
    for row, column in np.argwhere(counts):
        text = _short(counts[row, column])
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8)
    middles, labels = np.arange(len(classes)) + 0.5, [_label(name) for name in classes]
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(middles, labels, **(slanted if max(map(len, labels)) > 3 else {}))
    axes.set_yticks(middles, labels)
    axes.set(xlabel="Predicted", ylabel="Label", ylim=(len(classes), 0))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return _address(figure)


def _canvas(height: float) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots()


def _label(name: object, length: int = LABEL_LENGTH) -> str:
    """Long names lose their middle, since they often differ only at one end."""
    text, half = printable(name), length // 2
    return text if len(text) <= length else f"{text[: half - 1]}…{text[-half:]}"


def _short(number: int) -> str:
    if number < 10_000:
        return str(number)
    return f"{number / 1e3:.0f}k" if number < 999_500 else f"{number / 1e6:.1f}M"


def _address(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
