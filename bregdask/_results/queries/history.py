"""The stores under a folder."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from os import fspath
from typing import Any

import fsspec
import pandas as pd

from bregdask._errors import InputError
from bregdask._results.lookup import measure_names, one_measure
from bregdask._results.scores import OTHERS, estimate_column
from bregdask._store import paths
from bregdask._store.series import FAILED
from bregdask._store.store import Location, open_store, read_attributes

DEPTH = 3
COLUMNS = ["path", "kind", "date", "rows", "best_measure", "accuracy", "state"]


def runs(root: Location) -> pd.DataFrame:
    """The bregdask stores up to three folders below `root`, oldest first.

    Parameters
    ----------
    root
        The path or fsspec URL of a folder.

    Returns
    -------
    A frame with the columns `path`, `kind`, `date` (UTC: when it finished, or else began), `rows`,
    `best_measure`, `accuracy` and `state`: finished, unfinished, unreadable or failed. A model has
    its winner's measure and its estimate, and predictions have an accuracy if their rows had
    labels. Other scores add the columns `log_loss`, `r2` and `mae`. A scheduled run that failed
    adds its `reason`. If it stored no result, its `path` is that of a JSON record.

    Examples
    --------
    >>> result = bd.evaluate(digits, "cosine", out="results/monday.zarr")
    >>> bd.runs("results")[["path", "state"]].values.tolist()
    [['results/monday.zarr', 'finished']]
    """
    filesystem, path = fsspec.url_to_fs(fspath(root))
    filesystem.invalidate_cache()
    if not filesystem.isdir(path):
        raise InputError(f"{root} is not a folder. Give the folder that holds the results.")
    rows = list(_walk(fspath(root), DEPTH))
    others = [each.variable for each in OTHERS if any(each.variable in row for row in rows)]
    reasons = ["reason"] * any("reason" in row for row in rows)
    frame = pd.DataFrame(rows, columns=[*COLUMNS[:-1], *others, COLUMNS[-1], *reasons])
    frame["date"] = pd.to_datetime(frame["date"], utc=True, format="ISO8601")
    frame = frame.astype({"rows": "Int64", "accuracy": float})
    return frame.sort_values(["date", "path"], ignore_index=True)


def _walk(url: str, depth: int) -> Iterator[dict[str, Any]]:
    with suppress(PermissionError, FileNotFoundError):  # Not ours to read, or just removed.
        if attributes := read_attributes(url):
            yield _describe(url, attributes)
        elif depth:
            filesystem, path = fsspec.url_to_fs(url)
            folders = [e for e in filesystem.ls(path, detail=True) if e["type"] == "directory"]
            names = {posixpath.basename(entry["name"].rstrip("/")) for entry in folders}
            failed = _failures(url) if FAILED in names else {}
            for name in names - {FAILED}:
                inner = posixpath.join(url, name)
                for row in () if name.startswith(".") else _walk(inner, depth - 1):
                    failure = failed.pop(row["path"], {})
                    yield row | {key: failure[key] for key in ("state", "reason") if failure}
            yield from failed.values()


def _failures(root: str) -> dict[str, dict[str, Any]]:
    """A job's failed runs, by the path of the result that one stored or else of its record."""
    found = {}
    for name in paths.listdir(posixpath.join(root, FAILED)):
        match paths.read_json(url := posixpath.join(root, FAILED, name)):
            case {"kind": kind, "date": date, "reason": reason, "result": result}:
                row = {"path": url, "kind": kind, "date": date, "state": "failed", "reason": reason}
                found[posixpath.join(root, result) if result else url] = row
    return found


def _describe(url: str, attributes: dict[str, Any]) -> dict[str, Any]:
    date = attributes.get("created", attributes.get("started"))
    row = {"path": url, "kind": attributes.get("kind"), "date": date}
    if not attributes.get("finished"):
        return row | {"state": "unfinished"}
    try:
        dataset = open_store(url)
        if row["kind"] == "evaluate":
            name, best = one_measure(dataset, None)
            row |= {"best_measure": name, "accuracy": float(best["accuracy"])}
        elif row["kind"] == "model":
            row["best_measure"] = measure_names(dataset)[0]
            row[estimate_column(dataset)] = float(dataset["estimate"])
        elif row["kind"] == "predictions":
            row["best_measure"] = measure_names(dataset)[0]
            row |= {n: float(dataset[n]) for n in ("accuracy", "r2", "mae") if n in dataset}
    except InputError:
        return row | {"state": "unreadable"}
    return row | {"rows": dataset.sizes.get("sample"), "state": "finished"}
