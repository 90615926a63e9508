"""A hash of a feature set's content, whatever its chunks, computed where the data is."""

import hashlib
import json
from functools import partial
from typing import Any

import dask
import numpy as np
import xarray as xr

from bregdask._engine.rows import Rows, read, task


def digest(features: xr.Dataset, rows: int | None = None) -> str:
    """Covers the values, ids, labels and groups of the first `rows` rows, by default of all."""
    positions = np.arange(features.sizes["sample"] if rows is None else rows)
    names = [
        name for name in ("features", "sample", "label", "group") if name in features.variables
    ]
    columns = [Rows(features.variables[name].to_base_variable(), positions) for name in names]
    parts = [
        task("digest", partial(_digest, names), *(column.source(span) for column in columns))
        for span in columns[0].pieces()
    ]
    return hashlib.sha256(b"".join(dask.compute(*parts))).hexdigest()


def _digest(names: list[str], *sources: Any) -> bytes:
    total = hashlib.sha256()
    for name, source in zip(names, sources, strict=True):
        values = read(source)
        total.update(f"{name} {values.shape}".encode())
        if values.dtype.kind in "biuf":
            total.update(values.dtype.str.encode())
            total.update(np.ascontiguousarray(values).data)
        else:
            total.update(json.dumps(values.tolist(), default=str).encode())
    return total.digest()
