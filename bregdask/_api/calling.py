"""Running a command as a Python function: in memory, or into a store if it is given `out`."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

from bregdask._api.command import Command
from bregdask._errors import InputError
from bregdask._monitor import collected_warnings, with_warnings

if TYPE_CHECKING:
    import xarray as xr

_OBJECT = "(given in Python)"


def call(
    command: type[Command], arguments: dict[str, Any], *, lazy: bool = False, **renamed: str
) -> xr.Dataset:
    """Run a command on the current Dask client if there is one, and on threads otherwise.

    `arguments` are a function's own, from `locals()`. `renamed` gives the option for each argument
    that has another name. With `lazy`, a result that is not stored is left uncomputed.
    """
    from bregdask._runtime.cluster import as_it_is
    from bregdask._runtime.job.previous import open_previous
    from bregdask._runtime.progress import ProgressBar
    from bregdask._runtime.timekeeper import watched

    arguments = dict(arguments)
    arguments |= arguments.pop("options")
    job = _job(command, {renamed.get(name, name): value for name, value in arguments.items()})
    if arguments["out"] is not None:
        from bregdask._store.store import open_result

        job.run(ProgressBar(), cluster=as_it_is)
        return open_result(job.out)

    data = {each.option: each.given for each in job.inputs() if each.given is not None}
    with (
        collected_warnings() as warned,
        watched(partial(as_it_is, job, []), **job.search_options()) as context,
    ):
        result = job.result(data | open_previous(job), context)
        if not lazy:
            result = context.monitor.stage("collect the result", lambda: job.collect(result))
    result.attrs |= with_warnings(result.attrs, warned)
    job.judge(result)
    return result


def with_columns(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `tune`, with those that name columns applied to its frames."""
    from bregdask._data.features import as_features, as_features_like
    from bregdask._data.memory.arrays import as_frame, is_frame, is_plain

    arguments = dict(arguments)
    label, target, group, key, drop, keep = (
        arguments.pop(name) for name in ("label", "target", "group", "id", "drop", "keep")
    )
    filters = {name: arguments.pop(name) for name in ("same", "time")}
    x = as_frame(arguments["features"])
    # Rows of plain numbers with gaps are skipped, if that is asked for.
    skips = (
        arguments["options"]["invalid"] == "skip" and is_frame(x) and all(map(is_plain, x.dtypes))
    )
    how = {"ids": key, "groups": group, "drop": drop, "keep": keep} | filters
    how["infer"] = arguments["infer"] and not skips
    make: Any = _with_known_targets if arguments["options"]["invalid"] == "skip" else as_features
    arguments["features"] = first = make(x, label, target=target, **how)
    if arguments["test"] is not None:
        arguments["test"] = as_features_like(
            arguments["test"], first.attrs.get("reading", {}), grouped=True
        )
    return arguments


def _with_known_targets(x: Any, label: Any, *, target: Any, **how: Any) -> xr.Dataset:
    """`as_features`, less the rows whose target is missing."""
    import numpy as np

    from bregdask._data.features import as_features
    from bregdask._data.memory.arrays import as_frame, is_frame
    from bregdask._data.memory.frames import as_targets, without_rows

    named = isinstance(target, str) and is_frame(x) and target in x
    given = np.asarray(x[target] if named else target)
    if given.ndim != 1 or not (gaps := np.isnan(values := as_targets(given, optional=True))).any():
        return as_features(x, label, target=target, **how)
    if named:
        x = as_frame(x, lazy=False).assign(**{target: np.nan_to_num(values)})
    found = as_features(x, label, target=target if named else np.nan_to_num(values), **how)
    if gaps.all():
        raise InputError("Every target is missing. Give rows that have one.")
    return without_rows(found, gaps, "the target is missing")


def _job(command: type[Command], values: dict[str, Any]) -> Command:
    """The job for these values. Objects that no field can hold travel beside the fields."""
    import xarray as xr

    from bregdask._data.features import as_features, as_features_like
    from bregdask._data.formats.columns import FILTERS, LISTED
    from bregdask._tasks.reach import within_reach

    objects: dict[str, Any] = {}
    filters = {name: value for name in FILTERS if (value := values.pop(name, None)) is not None}
    for name, value in values.items():
        traits = command.traits(name)
        if traits.feature_set and (value is not None or traits.positional):
            first = next((each for each in objects.values() if isinstance(each, xr.Dataset)), None)
            how = {} if first is None else first.attrs.get("reading", {})
            as_table = how.keys() & {*LISTED, *FILTERS, "missing", "features", "exact_labels"}
            own = filters if first is None else {}
            objects[name] = as_features_like(value, how) if as_table else as_features(value, **own)
            values[name] = [_OBJECT] if traits.positional else _OBJECT
        elif traits.measure:
            values[name] = list(map(_name, value)) if isinstance(value, list) else _name(value)
            if values[name] != value:
                objects[name] = value
        elif isinstance(value, xr.Dataset):
            objects[name], values[name] = within_reach(value), _OBJECT
        elif isinstance(value, PathLike):
            values[name] = fspath(value)
    job = command.checked(values | {"out": "" if values["out"] is None else values["out"]})
    job._objects.update(objects)
    return job


def _name(spec: object) -> str:
    """The name of a measure or a cost. Anything else is refused when the job resolves it."""
    from bregdask._metrics.costs import Cost, CostMeasure

    if isinstance(spec, CostMeasure):
        return f"{spec.family}-{spec.cost.name}"
    return spec.name if isinstance(spec, Cost) else str(spec)


def listed(values: Any) -> list[Any]:
    """One value, several or None, as a list."""
    from bregdask._metrics.costs import CostMeasure

    if isinstance(values, Iterable) and not isinstance(values, str | CostMeasure):
        return list(values)
    return [] if values is None else [values]
