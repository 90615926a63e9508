"""What can be done with the result of any command."""

from __future__ import annotations

from os import fspath
from typing import TYPE_CHECKING, Any

from bregdask._commands import COMMANDS
from bregdask._commands.calling import Location
from bregdask._errors import InputError
from bregdask._io.schema import KINDS
from bregdask._options import Running

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._analysis.summary import Summary


def summarise(result: xr.Dataset | Location, measure: str | None = None) -> Summary:
    """The summary of a result, by the first command that stores its kind."""
    from bregdask._analysis.lookup import opened

    dataset = opened(result, *KINDS)
    command = next(each for each in COMMANDS.values() if dataset.attrs["kind"] in each.kinds)
    return command.summary(dataset, measure).with_omissions(dataset)


def as_record(path: Location, measure: str | None = None) -> dict[str, Any]:
    """How a store was made, its sizes and scalars, and its summary, as one mapping."""
    from bregdask._analysis.summary import provenance
    from bregdask._io.store import open_store

    summary = summarise(dataset := open_store(path), measure)
    scalars = {str(name): v.values[()] for name, v in dataset.variables.items() if not v.ndim}
    text = {key: value for key, value in vars(summary).items() if key not in ("tables", "sections")}
    return provenance(dataset) | {"sizes": dict(dataset.sizes)} | scalars | text | summary.tables


def save(result: xr.Dataset, path: Location, *, overwrite: bool = False) -> None:
    """Store a result or a feature set, so that `open_result` and the command line can read it.

    Parameters
    ----------
    result
        A dataset from one of the functions here. `pairwise` and `normals` return a bare array,
        so give those `out` instead.
    path
        A path or an fsspec URL for the store.
    overwrite
        Replace the bregdask store at `path`. Nothing else is ever replaced.

    Examples
    --------
    >>> result = bd.evaluate(digits, ["cosine", "euclidean"])
    >>> bd.save(result, "result.zarr")
    >>> bd.open_result("result.zarr")["correct"].values
    array([1777, 1776])
    """
    import xarray as xr

    from bregdask._runtime.saving import save_dataset

    if not isinstance(result, xr.Dataset) or result.attrs.get("kind") not in KINDS:
        raise InputError(
            f"This {type(result).__name__} is no bregdask result. Give a dataset that a bregdask "
            "function returned, or give out= to pairwise and normals."
        )
    for name, declared in KINDS[result.attrs["kind"]].items():
        if name in result.variables and result.variables[name].dims != declared.dims:
            raise InputError(
                f"{name} has the dimensions {result.variables[name].dims}, and a store needs "
                f"{declared.dims}. Save the whole result, or select with a list to keep them."
            )
    save_dataset(result, Running.checked({"out": fspath(path), "overwrite": overwrite}))


def report(result: xr.Dataset | Location, path: Location) -> int:
    """Write an evaluation or a model as one HTML page that needs no network.

    Parameters
    ----------
    result
        A result of `evaluate` or `tune`, or its path.
    path
        The file to write: a path or an fsspec URL that ends in ``.html``.

    Returns
    -------
    The size of the page in bytes.

    Examples
    --------
    >>> size = bd.report(bd.evaluate(digits, ["cosine", "euclidean"]), "report.html")
    """
    from bregdask._analysis.report import write_report

    return write_report(result, path)
