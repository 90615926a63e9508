"""Reading and writing our Zarr stores, so that a lost or damaged chunk never passes for zeros.

Every chunk is written, even one that holds only the fill value, and ends in a CRC-32C. A store
counts as finished once its root metadata says so, and that is written last.
"""

import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike, fspath
from typing import Any
from uuid import uuid4

import google_crc32c
import numpy as np
import pandas as pd
import xarray as xr
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from bregdask._errors import InputError, option
from bregdask._store import paths
from bregdask._store.migrations import migrated, migrated_attributes
from bregdask._store.schema import FORMAT_VERSION
from bregdask._store.sparse import WIDTH, decoded, encoded

Location = str | PathLike[str]
CHUNK_BYTES = 8 * 2**20
CHUNK_ROWS = 2**16
INDEX_ROWS = 2**12  # in a chunk of a model's index, whose cells are read a few at a time


def zarr_store(url: Location, *, read_only: bool = False) -> Store:
    """The Zarr store at a path or URL. Local ones replace each file atomically."""
    if paths.is_local(fspath(url)):
        return LocalStore(paths.absolute(fspath(url)), read_only=read_only)
    return FsspecStore.from_url(fspath(url), read_only=read_only)


def passes_checksum(chunk: np.ndarray) -> bool:
    return bool(google_crc32c.value(chunk[:-4]).to_bytes(4, "little") == bytes(chunk[-4:]))


class CheckedStore(WrapperStore[Store]):
    """Names a chunk that is missing or fails its checksum."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        # Dask names chunks after this object. A cluster may hold those of before an edit.
        self._opening = uuid4()

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await super().get(key, prototype, byte_range)
        if byte_range is None and "c" in key.split("/")[1:] and not key.endswith(".json"):
            self.check(key, found)
        return found

    def check(self, key: str, chunk: Buffer | None) -> None:
        if chunk is None:
            raise self._fault(key, "is missing")
        if not passes_checksum(chunk.as_numpy_array()):
            raise self._fault(key, "is damaged")

    def _fault(self, key: str, what: str) -> InputError:
        return InputError(
            f"{self._store}: chunk {key} {what}. Restore the store from a copy, "
            "or run the command that made it again."
        )


def read_attributes(url: Location) -> dict[str, Any] | None:
    """The root attributes of a store of ours, finished or not. None for anything else."""
    try:
        attributes = paths.read_json(f"{paths.absolute(fspath(url))}/zarr.json")["attributes"]
        return migrated_attributes(attributes) if attributes["software"] == "bregdask" else None
    except (KeyError, TypeError):
        return None


def open_store(
    url: Location,
    *,
    dask: bool = False,
    indexes: bool = False,
    wrap: Callable[[Store], Store] = CheckedStore,
) -> xr.Dataset:
    """A finished store, read lazily. Without `indexes` not even the ids are loaded.

    Its encoding has the `sources` that it came from, and the `graphs` that read its variables.
    """
    attributes = read_attributes(url)
    if attributes is None:
        raise InputError(
            f"{url} is not a bregdask store. Give the {option('out')} of an earlier run."
        )
    if attributes["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{url} has store format {attributes['format_version']}, and this bregdask reads up "
            f"to format {FORMAT_VERSION}. Upgrade bregdask."
        )
    if not attributes.get("finished"):
        raise InputError(f"{url} is unfinished. Run the command that started it again to resume.")
    store: Any = wrap(zarr_store(url, read_only=True))
    opened = partial(
        xr.open_dataset,
        store,
        engine="zarr",
        cache=False,  # or every task that read a slice would keep it
        consolidated=True,
        zarr_format=3,
    )
    dataset = plain = opened(create_default_indexes=False)
    if dask or indexes:
        long = [str(n) for n, v in plain.coords.items() if indexes and _is_long_text(v.variable)]
        dataset = opened(
            chunks={} if dask else None, create_default_indexes=indexes, drop_variables=long
        )
        for name in long:
            dataset = dataset.assign_coords(_indexed(name, plain.variables[name]))
    dataset = migrated(decoded(dataset, plain) if WIDTH in attributes else dataset)
    graphs = {name: graph_of(dataset.variables[name]) for name in dataset.data_vars}
    dataset.encoding |= {"sources": [paths.absolute(fspath(url))], "graphs": graphs}
    return dataset


def graph_of(variable: xr.Variable) -> str | None:
    """The name of a Dask array, which any selection, assignment or loading changes."""
    return str(variable.data.name) if variable.chunks else None


def _is_long_text(variable: xr.Variable) -> bool:
    return variable.dtype.kind == "T" and variable.encoding["chunks"][0] < variable.size


def _indexed(name: str, texts: xr.Variable) -> xr.Coordinates:
    """A chunk at a time, since xarray would hold five copies of the whole on the way."""
    (step,) = texts.encoding["chunks"]
    first, *others = (
        pd.Index(texts[start : start + step].values.astype(object))
        for start in range(0, len(texts), step)
    )
    index = xr.indexes.PandasIndex(first.append(others), name, texts.dtype)
    return xr.Coordinates(index.create_variables({name: texts}), {name: index})


def open_result(path: Location) -> xr.Dataset:
    """Open a finished store as a lazy dataset.

    Unlike `xarray.open_zarr`, this refuses an unfinished store, and raises `InputError` on
    reading a chunk that is missing or damaged.

    Parameters
    ----------
    path
        The path or fsspec URL of a store, from `save`, from ``out=`` or from the command line.

    Examples
    --------
    >>> bd.save(bd.nearest_neighbors(digits, k=3), "nearest.zarr")
    >>> bd.open_result("nearest.zarr")["neighbor"].shape
    (1797, 3)
    """
    return open_store(path, dask=True, indexes=True)


def chunk_rows(row_bytes: int) -> int:
    """How many rows of this size make one stored chunk."""
    return int(np.clip(CHUNK_BYTES // max(row_bytes, 1), 1, CHUNK_ROWS))


def codecs(dtype: np.dtype) -> list[Any]:
    """Floats hardly compress and are read again and again, so they only get the checksum."""
    return [Crc32cCodec()] if dtype.kind == "f" else [ZstdCodec(level=1), Crc32cCodec()]


def write_dataset(dataset: xr.Dataset, url: Location, *, lazy_chunks: bool = True) -> None:
    """Write a dataset to an empty folder, without finishing it.

    A Dask-backed variable is stored with one chunk for each of its blocks, by the workers.
    Without `lazy_chunks` it only gets its metadata, and the folder may hold its chunks already.
    """
    dataset, variables, encoding = encoded(dataset), {}, {}
    for name, variable in dataset.variables.items():
        plain = variable.to_base_variable()
        if plain.dtype.kind in "OUT":
            plain = plain.astype(np.dtypes.StringDType())
        if plain.chunks is None:
            most = {
                "index_row": INDEX_ROWS,
                "measure": 1 if plain.size > CHUNK_ROWS else CHUNK_ROWS,
            }
            if plain.dtype.kind == "T" and plain.size and plain.ndim:
                letters = int(np.strings.str_len(plain.values).sum())
                most.setdefault(str(plain.dims[0]), chunk_rows(letters // len(plain)))
            chunks = tuple(
                min(size, most.get(str(dim), CHUNK_ROWS)) or 1 for dim, size in plain.sizes.items()
            )
        else:
            chunks = tuple(max(1, *sizes) for sizes in plain.chunks)
            plain = plain.chunk(dict(zip(plain.dims, chunks, strict=True)))
        plain.encoding = {}
        variables[name] = plain
        encoding[name] = {"chunks": chunks, "compressors": codecs(plain.dtype), "_FillValue": None}
    coords = xr.Coordinates({name: variables.pop(name) for name in dataset.coords}, indexes={})
    compute: Any = lazy_chunks  # xarray's overloads take only literals
    xr.Dataset(variables, coords, dataset.attrs).to_zarr(
        zarr_store(url),
        mode="w-" if lazy_chunks else "a",
        compute=compute,
        encoding=encoding,
        consolidated=False,
        zarr_format=3,
        write_empty_chunks=True,
    )


def finish(url: Location, **attributes: Any) -> None:
    """Add the last attributes, consolidate the metadata and mark the store finished."""
    store = zarr_store(url)
    with warnings.catch_warnings():
        # Zarr warns that consolidated metadata is an extension; xarray warns without it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store).update_attributes(attributes | {"finished": True})
