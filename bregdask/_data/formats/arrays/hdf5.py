"""HDF5 files, such as those of ann-benchmarks and netCDF 4."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bregdask._data.formats.arrays.source import (
    Array,
    absent_chunks,
    in_blocks,
    unpacked,
    unreadable,
)
from bregdask._data.formats.files import naming_damage, open_seekable, require
from bregdask._errors import InputError
from bregdask._store.paths import public_name

TEXT = np.dtypes.StringDType()


def hdf5_arrays(url: str) -> dict[str, Array]:
    with open_file(url) as file:
        found: dict[str, Any] = {}
        file.visititems(found.__setitem__)  # at any depth, and through no link
        if any("pandas_type" in node.attrs for node in found.values()):
            raise InputError(
                f"{public_name(url)} is a pandas HDFStore, which splits a frame by type and "
                "pickles parts of it. Save the frame with to_parquet instead."
            )
        return {key: hdf5_array(node, url) for key, node in found.items() if is_dataset(node)}


@contextmanager
def open_file(url: str, what: str = "an HDF5 file") -> Iterator[Any]:
    h5py = require("h5py", public_name(url), what)
    errors = OSError, RuntimeError, KeyError, OverflowError
    with open_seekable(url) as stream, naming_damage(url, *errors), h5py.File(stream, "r") as file:
        yield file


def is_dataset(node: Any) -> bool:
    return hasattr(node, "shape")


def hdf5_array(dataset: Any, url: str, *, transposed: bool = False) -> Array:
    """A dataset of the file at `url`. Its blocks can be read after that is closed."""
    name, shape = public_name(url) + dataset.name, dataset.shape or ()
    shape = shape[::-1] if transposed else shape
    if problem := _problem(dataset, url):
        return unreadable(name, shape, problem)
    dtype = TEXT if dataset.dtype.kind in "OS" else dataset.dtype
    array = Array(name, shape, dtype, partial(_blocks, url, dataset.name, transposed))
    return unpacked(array._replace(absent=partial(_absent, url, dataset.name)), dataset.attrs)


def _problem(dataset: Any, url: str) -> str:
    h5py = require("h5py", url, "an HDF5 file")
    if dataset.is_virtual or dataset.external:  # the fingerprint would not cover them
        return "has its values in other files. Copy them into one"
    if dataset.dtype.kind in "OV" and not h5py.check_string_dtype(dataset.dtype):
        return "holds records, references or rows of unequal length. Save a plain array"
    storage = dataset.id.get_create_plist()
    for code, *_, title in map(storage.get_filter, range(storage.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            return f"needs the HDF5 filter {title.decode() or code}. Save it with gzip or lzf"
    return ""


def _absent(url: str, key: str) -> str:
    with open_file(url) as file:
        dataset = file[key]
        if not dataset.chunks:
            stored, grid = dataset.id.get_storage_size(), [min(dataset.size, 1)]
        else:
            stored = dataset.id.get_num_chunks()
            grid = [-(-size // n) for size, n in zip(dataset.shape, dataset.chunks, strict=True)]
        return absent_chunks(stored, math.prod(grid), dataset.fillvalue)


def _blocks(url: str, key: str, transposed: bool, step: int) -> Iterator[np.ndarray]:
    with open_file(url) as file:
        dataset = file[key]
        chunks = dataset.chunks or dataset.shape
        values = dataset.asstr("utf-8", "replace") if dataset.dtype.kind in "OS" else dataset
        if transposed:
            turned = np.broadcast_to(np.zeros((), dataset.dtype), dataset.shape[::-1])
            yield from in_blocks(lambda rows: values[..., rows].T, turned, chunks[-1], step)
        else:
            tall = chunks[0] if dataset.chunks else 1
            yield from in_blocks(values.__getitem__, dataset, tall, step)
