"""A first pass over tables, which settles the types of their columns and the order in dates."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from bregdask._data.formats import expand, open_source
from bregdask._data.formats.columns import Request
from bregdask._data.formats.rows import Source
from bregdask._data.inference import Survey
from bregdask._preprocess.columns import option_of


def surveyed(
    sources: list[str], request: Request, batches: int | None = None
) -> dict[str, Any] | None:
    """The outcome of a `Survey`, unless the options leave nothing open.

    For a forecast it may see just the first `batches` of each file, and the order in dates is moot.
    """
    reading = request.reading
    if not reading.infer and not ((reading.date or reading.time) and reading.day_first is None):
        return None
    opened = [open_source(url, request) for url in expand(sources)]
    mixed = any(map(_is_mixed, opened))
    # Rows of plain numbers with gaps are skipped, if that is asked for.
    fills = reading.infer and (mixed or reading.invalid == "error")
    fills &= not any(source.sparse for source in opened)
    timed = reading.day_first is None and any("time" in each.columns.titles for each in opened)
    if not (mixed or timed or (fills and not reading.missing)):
        return None
    survey, lenient = Survey(), request.changed(missing="median")
    for url, source in zip(expand(sources), opened, strict=True):
        if source.is_table or _is_mixed(source) or timed:
            source = open_source(url, lenient) if fills or _is_mixed(source) else source
            for batch in islice(source.batches(), batches):
                survey.add(batch.texts, source.columns.titles)
                if fills:
                    sound = np.delete(batch.values, list(batch.faults), axis=0)
                    survey.has_gaps |= bool(np.isnan(sound).any())
    outcome = survey.outcome(
        bool(reading.day_first) if batches else reading.day_first, opened[0].name
    )
    return outcome | {"fills": fills and outcome["fills"]}


def _is_mixed(source: Source) -> bool:
    return any(option_of(role) in ("infer", "date") for role in source.columns.titles)


def settled(request: Request, outcome: dict[str, Any] | None) -> Request:
    """With the options that a survey found, in place of --infer."""
    if outcome is None:
        return request.changed(infer=False)
    changes: dict[str, Any] = {"infer": False, "day_first": outcome["day_first"]}
    for title, name, _ in outcome["columns"]:
        if name != "numeric":
            spec = title if isinstance(title, str) else f"#{title}"
            changes[name] = [*changes.get(name, getattr(request.reading, name)), spec]
    if outcome["fills"]:
        changes["missing"] = "median"
    numbers, dates = (
        [t for t, name, _ in outcome["columns"] if name == n] for n in ("numeric", "date")
    )
    return replace(request.changed(**changes), numbers=numbers, dates=dates)
