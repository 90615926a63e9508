"""The rows of a trend. Only the latest result of each series is held in memory."""

import logging
import posixpath
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError
from bregdask._results.lookup import measure_names, one_measure, parameter, plain
from bregdask._results.queries.history import runs
from bregdask._results.scores import OTHERS, estimate_column
from bregdask._results.statistics import holm, wilson
from bregdask._results.summaries.drift import moved
from bregdask._results.summaries.ranking import INTERVAL
from bregdask._results.trend import significance
from bregdask._store.series import FAILED
from bregdask._store.store import Location, open_store

LEVEL = 0.01  # A nightly job then gets a few false marks a year.
SHARE = "share_"
_COLUMNS_NAMED = 3
_COLUMNS = [
    *("path", "kind", "date", "rows", "classes", "measure", "accuracy", *INTERVAL),
    *("accuracy_change", "p_value", "changed"),
]
_OF_PREDICTIONS = ["model", "confidence", "predicted", "width", "novelty", "drift", "drifted"]
_ENDS = ("", "_low", "_high")

logger = logging.getLogger("bregdask")


@dataclass
class _Point:
    """A row of the table, with what the next result's is tested against."""

    row: dict[str, Any]
    key: str = ""  # tells a result's rows apart
    correct: pd.Series | None = None
    counts: pd.Series | None = None
    values: dict[str, np.ndarray] = field(default_factory=dict)


def is_record(path: str) -> bool:
    """Whether it stands for a run that failed without a result."""
    return posixpath.basename(posixpath.dirname(path)) == FAILED


def folder_of(path: str) -> str:
    return posixpath.dirname(posixpath.dirname(path) if is_record(path) else path)


def trend_table(folder: Location) -> pd.DataFrame:
    found, rows = runs(folder), []
    latest: dict[tuple[str, str], dict[str, _Point]] = {}
    for result in found[found["state"] != "unfinished"].to_dict("records"):
        common = {name: result[name] for name in ("path", "kind", "date", "rows")}
        common |= {"failed": result["reason"]} if result["state"] == "failed" else {}
        if is_record(result["path"]):
            rows.append(common | {"changed": ""})
            continue
        try:
            points = _points(open_store(result["path"]))
        except InputError as error:  # Damaged, or pruned meanwhile.
            logger.warning("Leaving out a result: %s", error.marked)
            continue
        earlier = latest.setdefault((folder_of(result["path"]), result["kind"]), {})
        _mark(points, earlier)
        earlier |= {point.key: point for point in points}
        rows += [common | point.row for point in points]
    shares = sorted({name for row in rows for name in row if name.startswith(SHARE)})
    optional = [each.variable + end for each in OTHERS for end in _ENDS]
    optional += [*_OF_PREDICTIONS, "failed"]
    present = [name for name in optional if any(name in row for row in rows)]
    frame = pd.DataFrame(rows, columns=_COLUMNS + present + shares)
    predictions = [("confidence" in row) for row in rows]
    frame.loc[predictions, shares] = frame.loc[predictions, shares].fillna(0)
    numbers = dict.fromkeys(["accuracy", *INTERVAL, "accuracy_change", "p_value"], float)
    return frame.astype({"rows": "Int64", "classes": "Int64"} | numbers)


def _points(result: xr.Dataset) -> list[_Point]:
    match result.attrs["kind"]:
        case "evaluate":
            return [_of_measure(*one_measure(result, name)) for name in measure_names(result)]
        case "model":
            name = estimate_column(result)
            ends = {name + end: float(result[f"estimate{end}"]) for end in _ENDS}
            row = {"classes": result.attrs.get("classes"), "measure": measure_names(result)[0]}
            return [_Point(row | ends)]
        case "predictions":
            point = _of_classes(result) if "confidence" in result else _of_numbers(result)
            if "drift" in result:
                drifted = ", ".join(moved(result)["column"].head(_COLUMNS_NAMED))
                point.row |= {"drift": bool(result["drift"]), "drifted": drifted}
            return [point]
    labels = result.get("label")
    return [_Point({"classes": None if labels is None else len(pd.unique(plain(labels.values)))})]


def _of_measure(name: str, one: xr.Dataset) -> _Point:
    row = {key: float(one[key]) for key in ("accuracy", *INTERVAL)}
    right = plain(one["predicted"].values) == plain(one["label"].values)
    correct = pd.Series(right, plain(one["sample"].values))
    if not correct.index.is_unique:
        correct = correct.reset_index(drop=True)
    return _Point(row | {"classes": one.sizes["true_class"], "measure": name}, name, correct)


def _of_numbers(result: xr.Dataset) -> _Point:
    values = {name: result[name].values for name in ("predicted", "novelty")}
    values["width"] = (result["high"] - result["low"]).values
    row = {"measure": measure_names(result)[0], "model": parameter(result, "model")}
    if "mae" in result:
        sizes = np.abs(values["predicted"] - result["target"].values)
        values["mae"], row["r2"] = sizes[~np.isnan(sizes)], float(result["r2"])
    return _Point(row | {name: float(each.mean()) for name, each in values.items()}, values=values)


def _of_classes(result: xr.Dataset) -> _Point:
    counts = pd.Series(plain(result["predicted"].values)).value_counts().rename(index=str)
    values = {name: result[name].values for name in ("confidence", "novelty")}
    row = {"classes": len(counts), "measure": measure_names(result)[0]}
    row["model"] = parameter(result, "model")
    row |= {name: float(each.mean()) for name, each in values.items()}
    row |= {SHARE + str(name): share for name, share in (counts / counts.sum()).items()}
    point = _Point(row, counts=counts, values=values)
    if "accuracy" in result:
        accuracy, labelled = float(result["accuracy"]), int(result["labelled_rows"])
        right = round(accuracy * labelled)
        row["accuracy"] = accuracy
        row |= dict(zip(INTERVAL, map(float, wilson(np.array(right), labelled)), strict=True))
        point.correct = pd.Series(np.arange(labelled) < right)
    return point


def _mark(points: list[_Point], earlier: dict[str, _Point]) -> None:
    """Fill in a result's changes. Holm's correction covers all of its tests."""
    tests = [
        (point, subject, p)
        for point in points
        if point.key in earlier
        for subject, p in _tests(earlier[point.key], point).items()
    ]
    adjusted = holm(np.array([p for *_, p in tests]))
    for point in points:
        own = {s: p for (of, s, _), p in zip(tests, adjusted, strict=True) if of is point}
        point.row["changed"] = ", ".join(subject for subject, p in own.items() if p < LEVEL)
        if "accuracy" in own:
            change = point.row["accuracy"] - earlier[point.key].row["accuracy"]
            point.row |= {"accuracy_change": change, "p_value": own["accuracy"]}


def _tests(old: _Point, new: _Point) -> dict[str, float]:
    tests = {}
    if old.correct is not None and new.correct is not None:
        # Each batch of predictions has other samples, whatever their ids.
        before = old.correct if old.counts is None else old.correct.set_axis(-1 - old.correct.index)
        tests["accuracy"] = significance.of_accuracy(before, new.correct)
    for name in ("accuracy", *(each.variable for each in OTHERS)):
        if name not in tests and f"{name}_low" in old.row and f"{name}_low" in new.row:
            intervals = [(each.row[f"{name}_low"], each.row[f"{name}_high"]) for each in (old, new)]
            tests[name] = significance.of_estimates(new.row[name] - old.row[name], *intervals)
    if old.counts is not None and new.counts is not None:
        tests["shares"] = significance.of_shares(old.counts, new.counts)
    shared = (name for name in new.values if name in old.values)
    return tests | {n: significance.of_values(old.values[n], new.values[n]) for n in shared}
