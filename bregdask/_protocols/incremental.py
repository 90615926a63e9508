"""Whether an earlier result can be built on, because rows were only appended since."""

import hashlib
import logging
from typing import Any

import numpy as np
import xarray as xr

from bregdask._errors import either
from bregdask._metrics.measure import Measure
from bregdask._neighbors.found import STORED, Earlier
from bregdask._protocols.prepare import Prepared
from bregdask._protocols.subset import Subset
from bregdask._tasks.context import Context
from bregdask._tasks.digests import Digests

log = logging.getLogger("bregdask")
_IN_FULL = "Running %s in full, without the previous result: %s."


def earlier_neighbours(
    prepared: Prepared,
    k: int,
    previous: xr.Dataset | None,
    context: Context,
    obstacle: str | None = None,
) -> tuple[dict[str, Earlier], dict[str, Any]]:
    """By measure, the neighbours that still stand; and attributes for this result.

    `obstacle` is a reason why this kind of run can neither build on a result nor be built on.
    """
    sides = [side for side in (prepared.reference, prepared.queries) if side is not None]
    attributes: dict[str, Any] = {}
    if (context.stored or previous is not None) and obstacle is None:
        attributes["basis"] = basis = {
            "sets": context.monitor.stage(
                "digest the rows", lambda: [_summary(side, context.digests) for side in sides]
            ),
            "k": k,
            "taps": {measure.name: list(measure.taps) for measure in prepared.measures},
        }
    if previous is None:
        return {}, attributes
    then = previous.attrs.get("basis")
    obstacle = obstacle or context.monitor.stage(
        "verify the previous result", lambda: _mismatch(sides, basis, then, context.digests)
    )
    if obstacle is not None:
        log.warning(_IN_FULL, "the search", obstacle)
        return {}, attributes

    earlier = {}
    for measure in prepared.measures:
        if reason := _unusable(measure, previous.attrs["basis"]["taps"]):
            log.warning(_IN_FULL, measure.name, reason)
        else:
            earlier[measure.name] = _stored(previous, measure.name)
    if earlier:
        old = previous.sizes["gallery"]
        new = len(prepared.reference) - old
        log.info("Building on the previous result: %s old rows, %s new.", f"{old:,}", f"{new:,}")
        attributes["incremental"] = {"measures": list(earlier), "old_rows": old}
    return earlier, attributes


def _summary(side: Subset, digests: Digests, rows: int | None = None) -> dict[str, Any]:
    """The first rows of a feature set, and which of them take part."""
    rows = side.features.sizes["sample"] if rows is None else rows
    kept = side.positions[: np.searchsorted(side.positions, rows)].astype("<i8")
    return {
        "rows": rows,
        "digest": digests.of(side.features, rows),
        "kept": hashlib.sha256(kept.data).hexdigest(),
    }


def _mismatch(
    sides: list[Subset], now: dict[str, Any], then: dict[str, Any] | None, digests: Digests
) -> str | None:
    if then is None or len(then["sets"]) != len(sides):
        unstored = either(", or without out=", "")
        return f"it was made under another protocol, classifier or recall{unstored}"
    if then["k"] != now["k"]:
        return f"it has k = {then['k']}"
    for side, old, new in zip(sides, then["sets"], now["sets"], strict=True):
        if old["rows"] > new["rows"]:
            return "rows were removed"
        same_rows = _summary(side, digests, old["rows"])
        if old["digest"] != same_rows["digest"]:
            return "earlier rows, or their ids, labels or groups, have changed"
        if old["kept"] != same_rows["kept"]:
            return "other rows are skipped now"
    return None


def _unusable(measure: Measure, taps: dict[str, list[float]]) -> str | None:
    if measure.varies:
        return measure.varies
    if measure.name not in taps:
        return "it does not hold this measure"
    return None if taps[measure.name] == list(measure.taps) else "it has other taps"


def _stored(previous: xr.Dataset, name: str) -> Earlier:
    found = previous
    if "measure" in previous.dims:
        found = previous.isel(measure=previous["measure"].values.tolist().index(name))
    variables = {key: found.variables[key] for key, _ in STORED.values() if key in found}
    return Earlier(xr.Dataset(variables), previous.sizes["gallery"])
