"""What can be done with the result of any command."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from os import fspath
from typing import TYPE_CHECKING, Any

from bregdask._api import COMMANDS
from bregdask._api.parameters import Location
from bregdask._errors import InputError, either
from bregdask._options import Running
from bregdask._store.schema import INDEX, KINDS, build

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import xarray as xr

    from bregdask._results.summaries.summary import Summary


def summarise(result: xr.Dataset | Location, measure: str | None = None) -> Summary:
    """The summary of a result, by the first command that stores its kind."""
    from bregdask._results.lookup import opened

    dataset = opened(result, *KINDS)
    command = next(each for each in COMMANDS.values() if dataset.attrs["kind"] in each.kinds)
    return command.summary(dataset, measure).with_omissions(dataset)


def as_record(path: Location, measure: str | None = None) -> dict[str, Any]:
    """How a store was made, its sizes and scalars, and its summary, as one mapping."""
    from bregdask._results.summaries.summary import provenance
    from bregdask._store.store import open_store

    summary = summarise(dataset := open_store(path), measure)
    scalars = {str(name): v.values[()] for name, v in dataset.variables.items() if not v.ndim}
    text = {key: value for key, value in vars(summary).items() if key not in ("tables", "sections")}
    return provenance(dataset) | {"sizes": dict(dataset.sizes)} | scalars | text | summary.tables


def save(result: Any, path: Location, *, overwrite: bool = False) -> None:
    """Store a result or a feature set, so that `open_result` and the command line can read it.

    Parameters
    ----------
    result
        A dataset from one of the functions here. `pairwise` and `normals` return a bare array,
        so give those `out` instead. A fitted classifier or regressor of `bregdask.sklearn` is
        stored as a model, which `bregdask.sklearn.load` opens.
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
    from bregdask._store.migrations import migrated

    result = result._as_model() if hasattr(type(result), "_as_model") else result
    if not isinstance(result, xr.Dataset) or result.attrs.get("kind") not in KINDS:
        raise InputError(
            f"This {type(result).__name__} is no bregdask result. Give a dataset that a bregdask "
            "function returned, or give out= to pairwise and normals."
        )
    result = migrated(result)
    for name, declared in KINDS[result.attrs["kind"]].items():
        if name in result.variables and result.variables[name].dims != declared.dims:
            raise InputError(
                f"{name} has the dimensions {result.variables[name].dims}, and a store needs "
                f"{declared.dims}. Save the whole result, or select with a list to keep them."
            )
    if result.attrs["kind"] == "model":
        result = _with_index(result)
    save_dataset(result, Running.checked({"out": fspath(path), "overwrite": overwrite}))


def _with_index(model: xr.Dataset) -> xr.Dataset:
    from bregdask._model.stored import StoredModel
    from bregdask._neighbors.staleness import is_harmless
    from bregdask._tasks.context import Context

    # What cannot predict here, for want of a variable or a user's cost, can still be stored.
    with suppress(InputError, KeyError):
        if "index_size" in (indexed := StoredModel(model).with_index(Context())):
            return indexed
    # A stale index would give away the rows as they were before an edit.
    return model if is_harmless(model) else model.drop_vars(INDEX, errors="ignore")


def neighbors(
    result: xr.Dataset | Location,
    samples: Any,
    *,
    measure: str | None = None,
    limit: int | None = None,
) -> pd.DataFrame:
    """The stored neighbours of some samples: nearest first, or for predictions heaviest first.

    Parameters
    ----------
    result
        A result of `nearest_neighbors`, `evaluate`, `tune` or `predict`, or its path. A model holds
        the nearest few of each of its own rows, under its winner or a blend's heaviest member.
    samples
        One id, or a list of them.
    measure
        Whose neighbours to list. Default: the most accurate measure's.
    limit
        The most neighbours to list for each sample. Default: all.

    Returns
    -------
    A frame with the columns `measure`, `sample`, `label`, `rank` (from 1), `neighbor` (its id),
    `neighbor_label` and `score`, less the labels where the data has none. Any kept columns stand
    beside the ids. Numbers have `target` and `neighbor_target`, and predictions add `weight`. For a
    model of a table, and the five heaviest neighbours of each of its predictions, `near` and `far`
    name the columns that make the neighbour so.

    Examples
    --------
    >>> bd.neighbors(bd.nearest_neighbors(digits, k=3), 0)["neighbor"].tolist()
    [877, 464, 1365]
    """
    from bregdask._results.lookup import opened
    from bregdask._results.queries.samples import neighbors_of

    dataset = opened(result, "knn", "evaluate", "model", "predictions")
    return neighbors_of(dataset, samples, measure, limit, partial(_near_far, dataset))


def _near_far(result: xr.Dataset, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Only a model holds the rows that this takes."""
    if result.attrs["kind"] == "model" and "features" in result:
        from bregdask._model.near_far import of_own_rows
        from bregdask._model.stored import StoredModel

        with suppress(InputError):  # Its measure has a cost that is not installed here.
            return of_own_rows(StoredModel(result), rows)
    return {}


def report(
    result: xr.Dataset | Location, path: Location, *, rows: Any = None, against: Any = None
) -> int:
    """Write a result as one HTML page that needs no network.

    Parameters
    ----------
    result
        A result of `nearest_neighbors`, `evaluate`, `tune`, `predict`, `duplicates` or
        `close_pairs`, or its path.
    path
        The file to write: a path or an fsspec URL that ends in ``.html``. An earlier report is
        replaced, and any other file is refused.
    rows
        For `duplicates`, the rows that it searched, so that the page shows the values of 20 copies.
        Default: the local files that a command read, if they have not changed.
    against
        With `rows`, the other set that they were looked up in.

    Returns
    -------
    The size of the page in bytes.

    Examples
    --------
    >>> size = bd.report(bd.evaluate(digits, ["cosine", "euclidean"]), "report.html")
    """
    from bregdask._api.duplicates import searched_rows
    from bregdask._results.lookup import opened
    from bregdask._results.report import write_report
    from bregdask._results.report.contents import CONTENTS

    dataset = opened(result, *CONTENTS)
    if dataset.attrs["kind"] == "model":
        from bregdask._model.stored import StoredModel
        from bregdask._results.overview import map_variables

        with suppress(InputError):  # Its measure has a cost that is not installed here.
            index = StoredModel(dataset).model().indexes[0]
            found = map_variables(dataset, index.reference.rows, index.measure)
            dataset = dataset.assign(build("evaluate", found).variables)
        return write_report(dataset, path, near_far=partial(_near_far, dataset))
    if dataset.attrs["kind"] == "duplicates":
        return write_report(dataset, path, sources=searched_rows(dataset, rows, against))
    return write_report(dataset, path)


def export(
    result: xr.Dataset | Location,
    path: Location,
    *,
    measure: str | None = None,
    overwrite: bool = False,
) -> int:
    """Write any result as one table, with ids and kept columns in place of positions.

    It has a row for each sample; or for each neighbour, pair or class, where the result is made of
    those. It is written a chunk at a time, so it may be larger than memory.

    Parameters
    ----------
    result
        A result or a feature set, or its path.
    path
        The file to write: a path or an fsspec URL that ends in ``.csv`` or ``.parquet``. In CSV,
        text that a spreadsheet would run as a formula gets a leading ``'``.
    measure
        Whose predictions to list, of an evaluation. Default: the most accurate measure's.
    overwrite
        Replace the file at `path`.

    Returns
    -------
    The number of rows in the table.

    Examples
    --------
    >>> bd.export(bd.nearest_neighbors(digits, k=3), "neighbours.csv")
    5391
    """
    from bregdask._results.export import tables_of
    from bregdask._results.lookup import opened
    from bregdask._results.tables import ENDINGS, require_free, write_table
    from bregdask._runtime.faults import explained
    from bregdask._store.paths import contains

    if not (url := fspath(path)).lower().endswith(ENDINGS):
        raise InputError(
            f"{either('path', '--out')} is {url}. Give a name that ends in .csv or .parquet."
        )
    dataset = opened(result, *KINDS)
    with explained(url):
        if any(contains(url, source) for source in dataset.encoding.get("sources", [])):
            raise InputError(f"{url} is an input, and the table would replace it. Choose another.")
        require_free(url, overwrite)
        return write_table(tables_of(dataset, measure), url)
