"""The stores and files that an object in Python was read from, or is yet to be read from."""

import io
import pickle
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from zarr.storage import FsspecStore, LocalStore


def origins(value: Any) -> list[str]:
    """Their paths and URLs. No values are read or copied."""
    return [*getattr(value, "encoding", {}).get("sources", []), *stores_behind(value)]


def stores_behind(value: Any) -> set[str]:
    """Those that it has yet to read from."""
    finder = _StoreFinder()
    with suppress(TypeError, AttributeError, pickle.PicklingError):  # such as an open HDF5 file
        finder.dump(value)
    return finder.found


class _StoreFinder(pickle.Pickler):
    """Pickling is the one walk that goes through the lazy arrays of xarray, Dask and Zarr alike."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.found: set[str] = set()

    def persistent_id(self, obj: Any) -> bool | None:
        """The walk does not enter what this returns a value for."""
        if isinstance(obj, LocalStore):
            self.found.add(str(obj.root))
        elif isinstance(obj, FsspecStore):
            self.found.add(obj.fs.unstrip_protocol(obj.path))
        elif not isinstance(obj, np.ndarray | pd.Index | FunctionType):
            return None
        return True
