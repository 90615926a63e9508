"""Figures 1 to 3. The paper gives no coordinates, so the points here are our own choice."""

from io import BytesIO

import numpy as np
from matplotlib.figure import Figure

from bregdask._api.normals import normals
from bregdask._api.pairwise import pairwise
from bregdask._store.plain_files import PNG_METADATA

CENTRE = np.array([[0.5, 0.5]])
PANELS = {
    "euclidean": "Euclidean\ndistance",
    "cosine": "Cosine\nsimilarity",
    "angle-entropy": "Bregman angle\n(entropy)",
}


def figures() -> tuple[str, dict[str, bytes]]:
    """The captions, and the PNG files by name."""
    captions, files = [], {}
    for number, drawing in enumerate((surface_normals, circle, line), 1):
        figure, png = Figure(figsize=(10, 5), layout="constrained"), BytesIO()
        captions.append(f"Figure {number}. {drawing(figure)}")
        figure.suptitle(captions[-1])
        figure.savefig(png, format="png", dpi=120, metadata=PNG_METADATA)
        files[f"figure{number}.png"] = png.getvalue()
    return "\n".join(captions), files


def surface_normals(figure: Figure) -> str:
    x = np.array([[-0.2], [0.6]])
    units = normals(x, cost="l2").values
    cosine = float(pairwise(x[:1], x[1:], measure="angle-l2")[0, 0])
    surface, together = figure.subplots(1, 2, width_ratios=(3, 2))
    grid = np.linspace(-1.2, 1.2, 200)
    surface.plot(grid, grid**2, "k", label="$f(x) = x^2$")
    for number, (at, unit) in enumerate(zip(x[:, 0], units, strict=True), 1):
        colour, foot = f"C{number - 1}", np.array([at, at**2])
        tangent = foot + np.outer([-0.6, 0.6], [-unit[1], unit[0]])
        surface.plot(*tangent.T, "--", color=colour, label=f"tangent at $x_{number}$")
        surface.plot(*foot, "o", color=colour)
        surface.annotate(f"$x_{number}$", foot - 0.13 * unit, ha="center", va="center")
        for axes, start in ((surface, foot), (together, np.zeros(2))):
            axes.arrow(*start, *unit, color=colour, head_width=0.05, length_includes_head=True)
            axes.annotate(f"$e_{number}$", start + 1.1 * unit, ha="center", va="center")
    arc = np.linspace(*np.arctan2(units[:, 1], units[:, 0]))
    together.plot(0.3 * np.cos(arc), 0.3 * np.sin(arc), "k")
    together.annotate(
        f"{np.degrees(np.arccos(cosine)):.0f}°\n$C = {cosine:.3f}$", (0.12, -0.52), ha="center"
    )
    surface.set(aspect="equal", xlim=(-1.3, 2), ylim=(-1.1, 1.5), xlabel="$x$", ylabel="$f(x)$")
    surface.legend(loc="lower right")
    together.set(aspect="equal", xlim=(-0.8, 1.1), ylim=(-1.2, 0.2))
    together.set_axis_off()
    return "The similarity of two points is the cosine of the angle between their surface normals."


def circle(figure: Figure) -> str:
    turn = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    _compare(figure, CENTRE + 0.3 * np.c_[np.cos(turn), np.sin(turn)])
    return "On a circle, Euclidean distance is constant; cosine and the Bregman angle vary."


def line(figure: Figure) -> str:
    _compare(figure, CENTRE * np.linspace(0.2, 1.8, 16)[:, None])
    return "On a line through the origin, cosine is constant; the Bregman angle varies."


def _compare(figure: Figure, samples: np.ndarray) -> None:
    """The samples on the left, and on the right each measure between them and the centre."""
    axes = figure.subplot_mosaic([["samples", measure] for measure in PANELS])
    numbers = np.arange(1, len(samples) + 1)
    plane = axes["samples"]
    plane.plot(*samples.T, "o", label="samples")
    plane.plot(*CENTRE.T, "k*", markersize=11, label="centre")
    for number, sample in zip(numbers[::3], samples[::3], strict=True):
        plane.annotate(str(number), sample, (6, -11), textcoords="offset points")
    plane.set(aspect="equal", xlim=(0, 1), ylim=(0, 1), xlabel="feature 1", ylabel="feature 2")
    plane.set_title("(a) The samples")
    plane.legend(loc="upper left")
    for measure, label in PANELS.items():
        scores = pairwise(samples, CENTRE, measure=measure).values[:, 0]
        axes[measure].plot(numbers, scores, "o-", markersize=4)
        axes[measure].set(ylabel=label, xticks=numbers[::3])
        if np.ptp(scores) < 1e-9:  # Or the axis would zoom in on rounding errors.
            axes[measure].set_ylim(0.9 * scores[0], 1.1 * scores[0])
    axes["euclidean"].set_title("(b) Each sample against the centre")
    axes["angle-entropy"].set_xlabel("sample")
