"""An AnnData that the user already holds. It is known by its parts, without anndata."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from bregdask._data.formats.sparse.anndata import chosen_matrix
from bregdask._data.memory.arrays import from_array
from bregdask._data.memory.sparse import from_sparse, is_sparse
from bregdask._errors import InputError, suggest
from bregdask._store.schema import build


def is_anndata(x: Any) -> bool:
    return all(hasattr(x, part) for part in ("obs_names", "var_names", "obsm"))


def from_anndata(data: Any, wanted: str | None) -> xr.Dataset:
    """Its matrix X or the one `wanted`, with obs_names as ids unless they repeat."""
    tables = {"X": data, "raw/X": data.raw}
    keys = [key for key, table in tables.items() if table is not None and table.X is not None]
    keys += [f"{part}/{key}" for part in ("layers", "obsm") for key in getattr(data, part) if key]
    key = chosen_matrix(keys, wanted, "The AnnData")
    part, _, name = key.partition("/")
    x = tables[key].X if key in tables else getattr(data, part)[name]
    x = x.to_memory() if hasattr(x, "to_memory") else x  # if it is backed by its file
    features = from_sparse(x) if is_sparse(x) else from_array(x)
    names = {"sample": data.obs_names} if data.obs_names.is_unique else {}
    if part != "obsm":
        names["feature"] = tables.get(key, data).var_names
    named = build("features", {dim: np.asarray(each, object) for dim, each in names.items()})
    return features.assign_coords(named.coords)


def obs_column(data: Any, given: Any) -> Any:
    """The column of obs that is named, or else the values as they were given."""
    if not isinstance(given, str):
        return given
    if given not in data.obs:
        raise InputError(f"obs has no column {given!r}. {suggest(given, map(str, data.obs))}")
    return data.obs[given]


def obs_columns(data: Any, given: Any) -> Any:
    """Those that are named, by their titles, or else the mapping that was given."""
    titles = [given] if isinstance(given, str) else given or ()
    return given if isinstance(given, Mapping) else {t: obs_column(data, t) for t in titles}
