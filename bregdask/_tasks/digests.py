"""A hash of a feature set's content, whatever its chunks, computed where the data is."""

import hashlib
import json
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import google_crc32c
import numpy as np
import xarray as xr
from scipy.sparse import issparse

from bregdask._store.schema import ENCODING
from bregdask._tasks.graphs import for_each, task
from bregdask._tasks.rows import Rows, chunked, read

_BY_ROW = (
    "features",
    "sample",
    "label",
    "target",
    "group",
    "kept",
    "imputed",
    "cells",
    "index",
    "same",
    "time",
)
_CHECKSUM_VALUES = 2**21


class Digests:
    """The hashes of one run. Each chunk of a feature set is read once, however often it counts."""

    def __init__(self) -> None:
        # The set is held so that its id stays its own.
        self._known: dict[int, tuple[xr.Dataset, dict[range, bytes]]] = {}

    def of(self, features: xr.Dataset, rows: int | None = None) -> str:
        """Covers the values, ids, labels and every other column of the first `rows` rows.

        By default it covers all, and also the categories and medians that were learnt from them.
        """
        _, known = self._known.setdefault(id(features), (features, {}))
        positions = np.arange(features.sizes["sample"] if rows is None else rows)
        names = [name for name in _BY_ROW if name in features.variables]
        columns = [Rows(features.variables[name].to_base_variable(), positions) for name in names]
        columns[0] = replace(columns[0], sparse=columns[0].held_sparse)
        chunks = columns[0].chunks()
        new = [chunk for chunk in chunks if chunk not in known]
        sources = [[column.source(chunk) for column in columns] for chunk in new]
        known.update(zip(new, for_each("digest", partial(_digest, names), sources), strict=True))
        parts = [known[chunk] for chunk in chunks]
        if rows is None and (names := [n for n in (*ENCODING, "kept_column") if n in features]):
            parts.append(_digest(names, *(features[name].values for name in names)))
        return hashlib.sha256(b"".join(parts)).hexdigest()


def _digest(names: list[str], *sources: Any) -> bytes:
    total = hashlib.sha256()
    for name, source in zip(names, sources, strict=True):
        values: Any = read(source)
        total.update(f"{name} {values.shape}".encode())
        if issparse(values):
            total.update(values.dtype.str.encode())
            for part in (values.indptr.astype("<i8"), values.indices.astype("<i4"), values.data):
                total.update(np.ascontiguousarray(part).data)
        elif values.dtype.kind in "biuf":
            total.update(values.dtype.str.encode())
            total.update(np.ascontiguousarray(values).data)
        else:
            total.update(json.dumps(values.tolist(), default=str).encode())
    return total.digest()


def checksum(variable: xr.Variable) -> str:
    """Of a dense variable's values, whatever its chunks. It runs at the speed of memory."""
    parts = [variable]
    if variable.size > _CHECKSUM_VALUES:
        rows = chunked(0, len(variable), max(1, _CHECKSUM_VALUES * len(variable) // variable.size))
        parts = [variable[chunk.start : chunk.stop] for chunk in rows]
    if variable.chunks:
        sums = dask.compute(*(task("checksum", _crc, part.data) for part in parts))
    else:
        sums = tuple(_crc(part.values) for part in parts)
    return hashlib.sha256(repr((variable.shape, sums)).encode()).hexdigest()[:16]


def _crc(values: np.ndarray) -> int:
    if values.dtype.kind not in "biuf":
        return int(google_crc32c.value(json.dumps(values.tolist(), default=str).encode()))
    return int(google_crc32c.value(np.ascontiguousarray(values).reshape(-1).view(np.uint8)))
