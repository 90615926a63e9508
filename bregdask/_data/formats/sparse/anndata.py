"""AnnData as .h5ad or as Zarr, read from its documented layout without the anndata package."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr

from bregdask._data.formats.arrays import hdf5, zarr_arrays
from bregdask._data.formats.arrays.source import (
    Array,
    complete,
    from_matrix,
    read_vector,
    unreadable,
)
from bregdask._data.formats.columns import ROLES, Request, fold, is_position
from bregdask._data.formats.rows import Source, as_text
from bregdask._data.formats.sparse.compressed_rows import checked_shape, compressed
from bregdask._errors import InputError, option, suggest
from bregdask._preprocess.columns import option_of
from bregdask._store.paths import public_name

log = logging.getLogger("bregdask")


def matrices_called(keys: list[str], wanted: str) -> list[str]:
    """Those of the keys, such as X or obsm/X_pca, that are this or else end in it."""
    path = fold(wanted).strip("/")
    found = [key for key in keys if key == wanted] or [key for key in keys if fold(key) == path]
    return found or [key for key in keys if fold(key).rpartition("/")[2] == path and path != "x"]


def chosen_matrix(keys: list[str], wanted: str | None, name: str) -> str:
    """One of the keys. The last part will do if no other key has it."""
    found = matrices_called(keys, wanted or "X")
    if len(found) != 1:
        raise InputError(
            f"{name} has {'several matrices' if found else 'no matrix'} called {wanted or 'X'!r}. "
            f"Give {option('features')} one of {', '.join(found or keys) or 'which it has none'}."
        )
    return found[0]


def other_matrices(keys: list[str], wanted: str | None) -> list[str]:
    """Those that were passed over, if X was taken only for want of a name."""
    return [] if wanted else [key for key in keys if key != "X"]


class AnnDataFile:
    """`root` is a group of h5py or of Zarr, which give their members alike."""

    def __init__(self, root: Any, url: str, request: Request) -> None:
        self.root, self.url, self.name, self.request = root, url, public_name(url), request

    def array_of(self, node: Any) -> Array:
        return complete(self._stored(node), self.request.reading)

    def _stored(self, node: Any) -> Array:
        if isinstance(node, zarr.Array):
            return zarr_arrays.zarr_array(node, f"{self.name}/{node.path}", self.url)
        return hdf5.hdf5_array(node, self.url)

    def source(self) -> Source:
        root, request, reading = self.root, self.request, self.request.reading
        if "obs" not in root or "_index" not in root["obs"].attrs:
            raise InputError(
                f"{self.name} has no obs table as AnnData has written it since version 0.7. Read "
                "it with the anndata package, and write it again."
            )
        keys = [key for key in ("X", "raw/X") if key in root]
        keys += [f"{g}/{key}" for g in ("layers", "obsm") if g in root for key in sorted(root[g])]
        matrix = self._matrix(chosen_matrix(keys, reading.features, self.name))
        titles = [str(title) for title in root["obs"].attrs.get("column-order", [])]
        index = str(root["obs"].attrs["_index"])
        known = (
            {fold(t): t for t in [index, *titles]} | {"obs_names": index} | {t: t for t in titles}
        )
        features, beside, dropped = set(map(fold, matrix.names or ())), {}, []
        for role, spec in request.specs():
            parts = [spec] if role in ROLES or spec in known else spec.split(",")
            for part in parts:
                title = known.get(part) or known.get(fold(part).removeprefix("obs/"))
                spared = request.optional or (request.width and option_of(role) == "keep")
                if not (title or spared or is_position(part) or fold(part) in features):
                    raise InputError(
                        f"{self.name} has no column {part!r} in obs for {option(option_of(role))}. "
                        + suggest(part, titles)
                    )
                if title and role == "drop":
                    dropped.append(spec)
                elif title:
                    own = role if part == spec else f"{option_of(role)}:{part}"
                    beside[own] = self._column("obs", title)
                    request = request.without(role)
        barcodes: list[str] = []
        if not (reading.id or reading.ids):
            ids = self._column("obs", index)
            if pd.Index(names := _whole(ids)).is_unique:
                beside["id"], barcodes = ids, names
            else:
                log.warning(f"{self.name}: obs_names repeat, so the ids are the row numbers.")
        source = from_matrix(matrix, beside, request.without(drop=dropped))
        return replace(
            source, barcodes=barcodes, other_matrices=other_matrices(keys, reading.features)
        )

    def _matrix(self, key: str) -> Array:
        node, name = self.root[key], f"{self.name}/{key}"
        form = str(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", "")))[:3]
        if hdf5.is_dataset(node):
            matrix = self.array_of(node)
        elif form in ("csr", "csc"):
            shape = checked_shape(node.attrs.get("shape", node.attrs.get("h5sparse_shape")), name)
            parts = [self.array_of(node[part]) for part in ("indptr", "indices", "data")]
            matrix = compressed(name, shape, form == "csr", parts)
        else:
            return unreadable(name, (), "is no matrix. Store it as an array, with to_numpy()")
        table = "raw/var" if key == "raw/X" else "var"
        if key.startswith("obsm/") or table not in self.root:
            return matrix
        names = _whole(self._column(table, str(self.root[table].attrs["_index"])))
        return matrix._replace(names=names if (len(names),) == matrix.shape[1:] else None)

    def _column(self, table: str, title: str) -> Array:
        """With the empty string for a missing value."""
        node, name = self.root[table][title], f"{self.name}/{table}/{title}"
        if hdf5.is_dataset(node) and "categories" not in node.attrs:
            return self.array_of(node)
        if "values" in getattr(node, "keys", tuple)():
            # Zarr stores no chunk of a mask where no value is missing.
            values, mask = self.array_of(node["values"]), self._stored(node["mask"])
            return Array(name, values.shape, hdf5.TEXT, partial(_masked, values, mask))
        old = hdf5.is_dataset(node)  # as version 0.7 wrote categories
        names = self.root[table][f"__categories/{title}"] if old else node["categories"]
        names = names if hdf5.is_dataset(names) else names["values"]
        texts = np.array([*_whole(self.array_of(names)), ""], object)  # A missing one is -1.
        read = self.array_of if len(texts) > 2 else self._stored  # nor of a sole category's codes
        codes = read(node if old else node["codes"])
        return Array(name, codes.shape, hdf5.TEXT, lambda n: map(texts.take, read_vector(codes, n)))


def _whole(array: Array) -> list[str]:
    blocks = read_vector(array) if array.shape != (0,) else ()
    return [text for block in blocks for text in as_text(block, array.name).to_pylist()]


def _masked(values: Array, mask: Array, step: int) -> Iterator[np.ndarray]:
    for block, missing in zip(read_vector(values, step), read_vector(mask, step), strict=True):
        yield np.where(missing, "", as_text(block, values.name).to_numpy(zero_copy_only=False))
