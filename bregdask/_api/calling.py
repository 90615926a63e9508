"""Running a command as a Python function: in memory, or into a store if it is given `out`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from inspect import cleandoc
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, TypeVar

from bregdask._api.command import Command
from bregdask._options import Planning

if TYPE_CHECKING:
    import xarray as xr

F = TypeVar("F", bound=Callable[..., Any])
Location = str | PathLike[str]

_OBJECT = "(given in Python)"
_SHARED_PARAMETERS = {
    "measure": """A name such as ``"angle-entropy"``, or the `angle`, `tangent` or `divergence` of a
        `Cost`.""",
    "taps": "The filter of the ``filtered-variation`` cost. Default: (-1, 2, -1).",
    "transform": """Applied to the features before the measure, and fitted on the gallery:
        ``"standard"``, ``"range"``, ``"rank"``, ``"relevance"`` or ``"within-class"``.""",
    "temperature": "The temperature of the ``softmax`` vote.",
    "invalid": """``"skip"`` leaves out the rows on which a measure is undefined and records them.
        ``"error"`` raises `InputError` at the first.""",
    "block_rows": "Rows in a block. It never changes the result. Default: planned from memory.",
    "strategy": """How to search, such as ``"brute"`` or ``"pruned"``. It never changes the result.
        Default: the one that should be quickest.""",
    "out": """A path or fsspec URL to store the result at. The result is then read lazily from
        there. An interrupted call resumes, and a finished one is not computed again.""",
    "overwrite": "Replace the bregdask store at `out`. Nothing else is ever replaced.",
    "previous": """A result that was made with `out`, or its path. If rows were only appended since,
        `nearest_neighbors` and `evaluate` search just the pairs with a new row. Otherwise the
        call warns and runs in full.""",
}


def shares_parameters(function: F) -> F:
    """Fill in each line of the docstring that is only a shared parameter's name in braces."""
    entries = {
        f"{{{name}}}": f"{name}\n{cleandoc(text)}".replace("\n", "\n    ")
        for name, text in _SHARED_PARAMETERS.items()
    }
    lines = cleandoc(function.__doc__ or "").splitlines()
    function.__doc__ = "\n".join(entries.get(line, line) for line in lines)
    return function


def call(
    command: type[Command], arguments: dict[str, Any], *, lazy: bool = False, **options: str
) -> xr.Dataset:
    """Run a command on the current Dask client if there is one, and on threads otherwise.

    `arguments` are a function's own, from `locals()`. `options` gives the option for each argument
    that has another name. With `lazy`, a result that is not stored is left uncomputed.
    """
    from bregdask._runtime.job.previous import open_previous
    from bregdask._runtime.progress import ProgressBar, reporting_graphs
    from bregdask._runtime.timekeeper import Timekeeper
    from bregdask._tasks.context import Context

    job = _job(command, {options.get(name, name): value for name, value in arguments.items()})
    if arguments["out"] is not None:
        from bregdask._store.store import open_result

        job.run(ProgressBar(), cluster=lambda job, needed, report: reporting_graphs(report))
        return open_result(job.out)
    keeper = Timekeeper(ProgressBar())
    data = {each.option: each.given for each in job.inputs() if each.given is not None}
    planning = Planning.of(job)
    context = Context(monitor=keeper, block_rows=planning.block_rows, strategy=planning.strategy)
    with reporting_graphs(keeper.graph_progress):
        result = job.compute(data | open_previous(job), context)
        if not lazy:
            result = keeper.stage("collect the result", lambda: job.collect(result))
    job.judge(result)
    return result


def _job(command: type[Command], values: dict[str, Any]) -> Command:
    """The job for these values. Objects that no field can hold travel beside the fields."""
    import xarray as xr

    from bregdask._data.features import as_features, as_features_like

    objects: dict[str, Any] = {}
    for name, value in values.items():
        traits = command.traits(name)
        if traits.feature_set and (value is not None or traits.positional):
            first = next((each for each in objects.values() if isinstance(each, xr.Dataset)), None)
            how = {} if first is None else first.attrs.get("reading", {})
            as_table = how.keys() & {"keep", "categorical", "missing"}
            objects[name] = as_features_like(value, how) if as_table else as_features(value)
            values[name] = [_OBJECT] if traits.positional else _OBJECT
        elif traits.measure:
            values[name] = list(map(_name, value)) if isinstance(value, list) else _name(value)
            if values[name] != value:
                objects[name] = value
        elif isinstance(value, xr.Dataset):
            objects[name], values[name] = value, _OBJECT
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
