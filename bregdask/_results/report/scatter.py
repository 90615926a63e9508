"""The map of a sample of the rows, coloured by class, with the suspect labels marked."""

from typing import Any

import matplotlib
import numpy as np
import pandas as pd
import xarray as xr

from bregdask._results.lookup import take
from bregdask._results.queries.mistakes import suspects
from bregdask._results.report.figures import address, canvas, shortened
from bregdask._results.wording import SUSPECTS, amount

_COLOURS = [*matplotlib.colormaps["tab20"](np.r_[0:14:2, 16:20:2, 1:14:2, 17:20:2])]  # no greys
_OTHERS = "#c4c8ce"


def map_of(result: xr.Dataset) -> dict[str, Any] | None:
    """Of one measure's part of a result."""
    if "map_point" not in result:
        return None
    rows, points = result["map_position"].values, result["map_point"].values
    if not points.any():
        return None
    marked, by = np.isin(rows, suspects(result)[:SUSPECTS]), "label"
    if "label" in result:
        labels, colours = pd.Series(take(result["label"], rows)), _COLOURS
    else:
        labels, by = _ranges(take(result["target"], rows)), "target"
        colours = [*matplotlib.colormaps["viridis"](np.linspace(0.05, 0.9, labels.nunique()))]
    image = _figure(points, labels, marked, colours)
    return {"image": image, "points": len(rows), "marked": int(marked.sum()), "by": by}


def _ranges(values: np.ndarray) -> pd.Series:
    """Each value's fifth of them all, named by its start."""
    starts = np.quantile(values, np.arange(5) / 5, method="lower")
    names = np.array([f"from {amount(start)}" for start in starts])
    return pd.Series(
        pd.Categorical(names[np.searchsorted(starts, values, "right") - 1], pd.unique(names), True)
    )


def _figure(points: np.ndarray, labels: pd.Series, marked: np.ndarray, colours: list[Any]) -> str:
    named = labels.value_counts().index[: len(_COLOURS)]
    named = named[np.argsort(named.astype(str) if named.dtype == object else named)]
    figure, axes = canvas(3.9 + 0.17 * (len(named) // 4))
    dots: dict[str, Any] = {"marker": "o", "markersize": 3.5, "markeredgewidth": 0, "linestyle": ""}
    axes.set_rasterization_zorder(2.5)  # As shapes, the dots would outweigh the rest of the page.
    handles = [
        axes.plot(*points[labels == name].T, color=colour, **dots)[0]
        for name, colour in zip(named, colours, strict=False)
    ]
    titles = [shortened(name) for name in named]
    if (others := ~labels.isin(named)).any():
        handles += axes.plot(*points[others].T, color=_OTHERS, zorder=1, **dots)
        titles.append("other classes")
    if marked.any():
        dots |= {"markersize": 8, "markeredgewidth": 0.8, "markerfacecolor": "none"}
        handles += axes.plot(*points[marked].T, color="black", zorder=3, **dots)
        titles.append("suspect")
    axes.set_axis_off()
    columns = 3 if max(map(len, titles)) > 13 else 4 if max(map(len, titles)) > 7 else 6
    spacing = {"handletextpad": 0.1, "columnspacing": 0.6, "fontsize": 8}
    figure.legend(handles, titles, loc="outside lower center", ncols=columns, **spacing)
    return address(figure)
