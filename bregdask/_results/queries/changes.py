"""What differs between two results, with samples and neighbours aligned by id."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._results.lookup import (
    Result,
    measure_names,
    one_measure,
    opened,
    plain,
    require_unique,
    take,
)
from bregdask._results.statistics import mcnemar

BATCH_ENTRIES = 2**22
OUTCOMES = np.array(["broken", "fixed", "flipped", "neighbors"], object)
GONE = -2


def compare(before: Result, after: Result, *, measure: str | None = None) -> xr.Dataset:
    """What changed between two results of `evaluate` or `knn`.

    Measures are matched by name; two results of one measure each are compared whatever the names.

    Parameters
    ----------
    before
        The earlier result, or its path.
    after
        The later result, or its path. Its samples are matched to the earlier ones by id.
    measure
        The one measure to compare. Default: all that both results hold.

    Returns
    -------
    Along `measure`: `neighbors_changed` and, for evaluations, `accuracy_before`, `accuracy_after`,
    `accuracy_change`, and the counts `fixed`, `broken` and `flipped` with McNemar's `p_value`.
    Along `change`: each shared sample that differs `under` a measure, with its `outcome`. The
    attributes count the samples `shared`, `added` and `removed`, and the `ranks` compared.

    Examples
    --------
    >>> changes = bd.compare(bd.evaluate(digits, "angle-tv"), bd.evaluate(digits, "cosine"))
    >>> changes["accuracy_change"].round(4).item()
    0.0634
    """
    old, new = (opened(result, "evaluate", "knn") for result in (before, after))
    pairs = _pair_measures(measure_names(old), measure_names(new), measure)
    rows = _positions(old["sample"], new["sample"])
    if not (shared := int((rows >= 0).sum())):
        raise InputError(
            f"The results share no sample id. Make both with the same {option('id')} column."
        )
    moved_to = _translation(old["gallery_id"], new["gallery_id"])
    ranks = min(old.sizes["rank"], new.sizes["rank"])
    old, new = old.isel(rank=slice(ranks)), new.isel(rank=slice(ranks))
    totals, changes = [], []
    for old_name, new_name in pairs:
        name = old_name if old_name == new_name else f"{old_name} to {new_name}"
        total, changed = _differences(
            one_measure(old, old_name)[1], one_measure(new, new_name)[1], rows, moved_to
        )
        totals.append({"measure": name} | total)
        changes.append({"under": np.full(len(changed["sample"]), name, object)} | changed)
    outcomes = pd.Index(OUTCOMES).get_indexer(np.concatenate([part["outcome"] for part in changes]))
    return xr.Dataset(
        {key: ("measure", [total[key] for total in totals]) for key in totals[0]}
        | {key: ("change", np.concatenate([part[key] for part in changes])) for key in changes[0]},
        attrs={
            "shared": shared,
            "added": new.sizes["sample"] - shared,
            "removed": old.sizes["sample"] - shared,
            "ranks": ranks,
        },
    ).isel(change=np.argsort(outcomes, kind="stable"))  # the worst first, under any measure


def _pair_measures(old: list[str], new: list[str], only: str | None) -> list[tuple[str, str]]:
    if only is not None:
        return [(only, only)]
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    if shared := [(name, name) for name in old if name in new]:
        return shared
    raise InputError(
        f"The results share no measure: the first has {', '.join(old)}, and the second "
        f"{', '.join(new)}. Evaluate one of them again with a measure of the other."
    )


def _positions(old: xr.DataArray, new: xr.DataArray) -> np.ndarray:
    """Where each old id lies among the new ones, or -1. The text "7" matches the number 7."""
    first, second = pd.Index(plain(old.values)), pd.Index(plain(new.values))
    require_unique(first)
    require_unique(second)
    if first.dtype != second.dtype:
        first, second = first.astype(str), second.astype(str)
    return second.get_indexer(first)


def _translation(old: xr.DataArray, new: xr.DataArray) -> np.ndarray:
    """A table from old positions to new ones, in which -1, for none, stays -1."""
    moved = _positions(old, new)
    return np.append(np.where(moved < 0, GONE, moved), -1)


def _differences(
    old: xr.Dataset, new: xr.Dataset, samples_to: np.ndarray, moved_to: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """One measure's totals and changed samples, given where old samples and neighbours went."""
    old_rows, new_rows = np.flatnonzero(samples_to >= 0), samples_to[samples_to >= 0]
    step, moved = max(1, BATCH_ENTRIES // old.sizes["rank"]), np.empty(len(old_rows), bool)
    for start in range(0, len(moved), step):
        batch = slice(start, start + step)
        was, now = take(old["neighbor"], old_rows[batch]), take(new["neighbor"], new_rows[batch])
        moved[batch] = (moved_to[was] != now).any(axis=1)
    broken = fixed = flipped = np.zeros_like(moved)
    totals: dict[str, Any] = {}
    classes = {}
    if "predicted" in old and "predicted" in new:
        was_right = np.isnan(take(old["suspicion"], old_rows))
        is_right = np.isnan(take(new["suspicion"], new_rows))
        was, now = _predicted(old, old_rows), _predicted(new, new_rows)
        broken, fixed = was_right & ~is_right, is_right & ~was_right
        flipped = _translation(old["true_class"], new["true_class"])[was] != now
        totals = {
            "accuracy_before": float(old["accuracy"]),
            "accuracy_after": float(new["accuracy"]),
            "accuracy_change": float(new["accuracy"]) - float(old["accuracy"]),
            "fixed": int(fixed.sum()),
            "broken": int(broken.sum()),
            "p_value": mcnemar(was_right, is_right),
            "flipped": int(flipped.sum()),
        }
        classes = {
            "label": take(new["label"], new_rows),
            "predicted_before": take(old["true_class"], was),
            "predicted_after": take(new["true_class"], now),
        }
    outcome = np.select([broken, fixed, flipped, moved], range(len(OUTCOMES)), -1)
    rows = np.flatnonzero(outcome >= 0)
    return totals | {"neighbors_changed": int(moved.sum())}, {
        "sample": take(new["sample"], new_rows[rows]),
        "outcome": OUTCOMES[outcome[rows]],
        **{key: column[rows] for key, column in classes.items()},
        "nearest_before": _nearest(old, old_rows[rows]),
        "nearest_after": _nearest(new, new_rows[rows]),
    }


def _predicted(dataset: xr.Dataset, rows: np.ndarray) -> np.ndarray:
    """Positions along the classes, or -1 for no prediction."""
    classes = pd.Index(plain(dataset["true_class"].values))
    return classes.get_indexer(take(dataset["predicted"], rows))


def _nearest(dataset: xr.Dataset, rows: np.ndarray) -> np.ndarray:
    return take(dataset["gallery_id"], take(dataset["neighbor"].isel(rank=0), rows))
