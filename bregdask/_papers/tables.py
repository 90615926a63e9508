"""Tables 1 and 2: the paper's figure beside ours, and the reason where they differ."""

import textwrap
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._api.evaluate import evaluate
from bregdask._api.normals import normals
from bregdask._data.features import read_features
from bregdask._monitor import Monitor
from bregdask._preprocess.textures.features import feature_names
from bregdask._preprocess.textures.folder import feature_set

# Percentages as printed.
TABLE_1 = {"angle-entropy": 97.5, "angle-tv": 99.0, "cosine": 98.0}
TABLE_2 = {"euclidean": 95.25, "cosine": 95.0, "angle-modified-entropy": 94.75, "angle-l2": 95.0}
GESTURE_ROWS = 202
SPLITS = 20
LEVELS = (1, 3)
BINS = 16


def gesture(csv: str, monitor: Monitor) -> tuple[str, dict[str, bytes]]:
    """Table 1, from a1_raw.csv of the Gesture Phase Segmentation data."""
    features = monitor.stage(
        "Read the gestures",
        lambda: read_features(
            csv, label="phase", drop=["timestamp"], classes=["Preparation", "Hold"], scale=1e7
        ).load(),
    )
    result = monitor.stage(
        "Leave one out", lambda: evaluate(features, measures=[*TABLE_1, "tangent-entropy"]).load()
    )
    rows = result.sizes["sample"]
    table = pd.DataFrame(
        _gesture_row(name, result.sel(measure=name), features) for name in result["measure"].values
    )
    shown = {
        "Measure": table["measure"],
        "Paper": [f"{value:.1f}%" if value > 0 else "none" for value in table["paper_percent"]],
        "Ours": [f"{row.percent:.1f}% ({row.correct}/{rows})" for row in table.itertuples()],
        "Any tie rule": [f"{row.worst} to {row.best}" for row in table.itertuples()],
    }
    notes = [
        f"Leave-one-out 1-NN on the {rows:,} rows of the classes Preparation and Hold, times 1e7.",
        *(f"{row.measure}: {row.reason}" for row in table.itertuples() if row.reason),
    ]
    return _published(1, "gesture phases", table, shown, notes)


def _gesture_row(measure: str, result: xr.Dataset, features: xr.Dataset) -> dict[str, object]:
    rows, paper = result.sizes["sample"], TABLE_1.get(measure, np.nan)
    correct, worst, best, expected = (
        rows * float(result[f"accuracy{rule}"]) for rule in ("", "_worst", "_best", "_expected")
    )
    if measure not in TABLE_1:
        reason = "The paper prints no figure; it says only that this is a little below the angle."
    elif rows != GESTURE_ROWS:
        reason = f"This is other data: the paper uses the {GESTURE_ROWS} such rows of a1_raw.csv."
    elif round(100 * correct / rows, 1) == paper:
        reason = ""
    elif measure == "angle-tv" and worst <= paper / 100 * rows <= best:
        distinct = len(np.unique(normals(features, cost="tv").values, axis=0))
        reason = (
            f"The paper's {paper:.1f}% rests on the tie rule. The rows have only {distinct} "
            f"distinct normals, so {int((result['ties'] > 1).sum())} of them have tied nearest "
            f"neighbours. Breaking the ties gives anything from {worst:.0f} to {best:.0f} correct: "
            f"{correct:.0f} by taking the earliest row, as here, and {expected:.1f} at random."
        )
    else:
        reason = "No tie rule explains this. Check that the file is a1_raw.csv as published."
    return {
        "measure": measure,
        "paper_percent": paper,
        "percent": 100 * correct / rows,
        "correct": round(correct),
        "of": rows,
        "worst": round(worst),
        "best": round(best),
        "expected": expected,
        "reason": reason,
    }


def textures(folder: str, monitor: Monitor) -> tuple[str, dict[str, bytes]]:
    """Table 2, from the KTH-TIPS images, as mean and standard deviation over random splits."""
    lazy = feature_set(folder, max(LEVELS), BINS, monitor)
    features = monitor.stage("Compute texture features", lazy.load)
    classes = len(np.unique(features["label"]))
    reason = (
        f"The paper has one unstated split of 800 images in 10 classes; this is {SPLITS} splits of "
        f"{features.sizes['sample']:,} images in {classes:,} classes. It also leaves out its "
        "wavelet depth and histogram bins. So compare the measures, not the two sets of figures."
    )
    parts = []
    shown = {"Measure": list(TABLE_2), "Paper": [f"{value:.2f}%" for value in TABLE_2.values()]}
    for levels in LEVELS:
        # A shallower transform is the first levels of a deeper one.
        subset = features.sel(feature=feature_names(levels, BINS))
        heading = f"{levels} level{'s' * (levels > 1)}"
        runs = monitor.stage(f"Split and classify, {heading}", partial(_splits, subset, monitor))
        mean, spread = runs.mean(axis=0), runs.std(axis=0, ddof=1)
        shown[f"Ours, {heading}"] = list(map("{:.1f}% ± {:.1f}".format, mean, spread))
        part = {"measure": list(TABLE_2), "paper_percent": list(TABLE_2.values()), "levels": levels}
        parts.append(pd.DataFrame(part | {"percent": mean, "std": spread, "splits": SPLITS}))
    notes = [
        f"1-NN on half of each class against the other half, with {BINS} bins for each of H, S and "
        f"V. Ours is the mean and standard deviation over the seeds 0 to {SPLITS - 1}.",
        reason,
        "angle-modified-entropy stands for the paper's entropy row, since entropy is undefined "
        "at an empty histogram bin.",
    ]
    return _published(2, "textures", pd.concat(parts).assign(reason=reason), shown, notes)


def _splits(features: xr.Dataset, monitor: Monitor) -> np.ndarray:
    """Accuracy in percent, as splits × measures."""
    runs = []
    for seed in range(SPLITS):
        result = evaluate(features, measures=list(TABLE_2), holdout=0.5, seed=seed)
        runs.append(100 * result["accuracy"].values)
        monitor.progress(seed + 1, SPLITS)
    return np.array(runs)


def _published(
    number: int, subject: str, table: pd.DataFrame, shown: dict[str, list[str]], notes: list[str]
) -> tuple[str, dict[str, bytes]]:
    """The text to print, and the files by name."""
    columns = [[heading, "---", *cells] for heading, cells in shown.items()]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in zip(*padded, strict=True))
    paragraphs = [textwrap.fill(note, 88, break_on_hyphens=False) for note in notes]
    text = "\n\n".join([f"# Table {number}: {subject}", grid, *paragraphs])
    csv = table.to_csv(index=False, float_format="%.6g")
    return text, {f"table{number}.md": f"{text}\n".encode(), f"table{number}.csv": csv.encode()}
