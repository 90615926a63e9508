"""What a model's report says of its columns: how much each matters, and its learned curve."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bregdask._data.column_types import column_name
from bregdask._preprocess.encoding import Encoding
from bregdask._results.lookup import candidate_of, member_suffix, parameter
from bregdask._results.report import figures
from bregdask._results.scores import SCORES, Scoring
from bregdask._results.summaries.models import main_columns
from bregdask._results.wording import amount

_BARS, _CURVES = 12, 6
_FIELDS = ("knots", "heights", "matrix", "effects")


def of_columns(model: xr.Dataset) -> dict[str, Any]:
    if not len(main := main_columns(model).head(_BARS)):
        return {"importances": None}
    curves = _curves(model)
    drawn = {name: curves[name] for name in [n for n in main.index if n in curves][:_CURVES]}
    return {
        "importances": _importance_figure(main, SCORES[parameter(model, "score")]),
        "minor_columns": int((model["column_type"].values != "unused").sum()) - len(main),
        "curves": _curves_figure(drawn) if drawn else None,
    }


def _curves(model: xr.Dataset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each column of numbers, its knots, and how far a row has moved by the time it is at each.

    They are those of the heaviest member that learned any. One with two values has no shape.
    """
    for number, candidate in enumerate(model["member_candidate"].values.tolist()):
        names = [f"transform_{name}{member_suffix(number)}" for name in _FIELDS]
        if names[0] in model and candidate_of(model, candidate)["measure"] == "euclidean":
            break
    else:
        return {}
    knots, heights, matrix, effects = (model[name].values for name in names)
    mixed = np.diff(heights) * np.linalg.norm(matrix, axis=1, keepdims=True)
    steps = np.hypot(mixed, np.linalg.norm(np.diff(effects, axis=1), axis=2))
    lengths, scale = (
        np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)]),
        model.attrs["reading"].get("scale"),
    )
    return {
        column_name(title): (knots[at] / (scale or 1), lengths[at])
        for at, (title, level) in enumerate(Encoding.of(model).pairs())
        if not level and len(set(knots[at])) > 2
    }


def _importance_figure(main: pd.Series, scoring: Scoring) -> str:
    figure, axes = figures.canvas(0.7 + 0.25 * len(main))
    bars = axes.barh(range(len(main)), main, 0.7, color=figures.BLUE)
    axes.bar_label(bars, [scoring.text(each) for each in main], padding=3, fontsize=8)
    axes.set_yticks(range(len(main)), [figures.shortened(name, 24) for name in main.index])
    axes.set(xlim=(0, 1.2 * main.max()), ylim=(len(main) - 0.4, -0.6))
    axes.set_xlabel(f"{'Fall' if scoring.higher_is_better else 'Rise'} in {scoring.title}")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    if scoring.is_share:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figures.address(figure)


def _curves_figure(curves: dict[str, tuple[np.ndarray, np.ndarray]]) -> str:
    across = min(len(curves), 2)
    down = -(-len(curves) // across)
    figure = Figure((figures.WIDTH, 0.7 + 1.2 * down), layout="constrained")
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for axes, (name, (knots, lengths)) in zip(panels, curves.items(), strict=False):
        axes.plot(knots, lengths, ".-", color=figures.BLUE, markersize=3, linewidth=1.2)
        axes.set_xlabel(figures.shortened(name, 28))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}" if abs(x) < 1e4 else amount(x))
        axes.yaxis.set_major_locator(MaxNLocator(3))
    for axes in panels[len(curves) :]:
        axes.remove()
    figure.supylabel("Distance", fontsize="medium")
    return figures.address(figure)
