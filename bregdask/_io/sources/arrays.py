"""NumPy files and Zarr arrays. Nothing here unpickles."""

import json
import logging
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from bregdask._errors import InputError, option
from bregdask._io.paths import public_name
from bregdask._io.sources.columns import Columns, Request, assign, check_width, fold
from bregdask._io.sources.files import damaged, open_bytes
from bregdask._io.sources.rows import Batch, Source, as_text, batch_rows, feature_dtype
from bregdask._io.store import zarr_store

_MAX_READ = 2**28

log = logging.getLogger("bregdask")


class Array(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    blocks: Callable[[int], Iterator[np.ndarray]]  # given the rows in a block


def open_npy(url: str, request: Request) -> Source:
    return _source(npy_array(url), {}, request)


def open_npz(url: str, request: Request) -> Source:
    with open_bytes(url) as (stream, _), zipfile.ZipFile(stream) as archive:
        members = sorted(member for member in archive.namelist() if member.endswith(".npy"))
    if not members:
        raise InputError(
            f"{public_name(url)} is a zip archive or a workbook, with no NumPy arrays in it. "
            "Unpack it, or save the sheet as CSV."
        )
    arrays = {member.removesuffix(".npy"): npy_array(url, member) for member in members}
    return _from_several(arrays, request, public_name(url))


def open_zarr(url: str, request: Request) -> Source:
    name, node = public_name(url), zarr_node(url)
    if isinstance(node, zarr.Array):
        return _source(zarr_array(node, name), {}, request)
    arrays = {key: zarr_array(array, f"{name}/{key}") for key, array in sorted(node.arrays())}
    return _from_several(arrays, request, name)


def _from_several(arrays: dict[str, Array], request: Request, name: str) -> Source:
    """The one matrix among named arrays. Options pick the others as they would columns."""
    keys = {fold(key): key for key in arrays} | {key: key for key in arrays}
    picks = [(o, spec, keys.get(spec) or keys.get(fold(spec))) for o, spec in request.specs()]
    beside = {option: arrays[key] for option, _, key in picks if key and option != "drop"}
    rest = [key for key in arrays if key not in {picked for _, _, picked in picks}]
    matrices = [key for key in rest if len(arrays[key].shape) > 1]
    if len(matrices) != 1:
        listed = ", ".join(f"{key!r} {arrays[key].shape}" for key in rest[:12]) or "nothing"
        raise InputError(
            f"{name} must hold one array of samples × features, and holds {listed}. Name the "
            f"labels with {option('label')}, and leave other arrays out with {option('drop')}."
        )
    if unused := [repr(key) for key in rest if key not in matrices]:
        log.warning(
            f"{name}: the features are {matrices[0]!r}; left out {', '.join(unused[:8])}. "
            f"Name such an array with {option('label')}, {option('id')} or {option('group')} to "
            f"use it."
        )
    dropped = [spec for option, spec, key in picks if key and option == "drop"]
    return _source(arrays[matrices[0]], beside, request.without(*beside, drop=dropped))


def _source(matrix: Array, beside: dict[str, Array], request: Request) -> Source:
    dtype = feature_dtype(_checked(matrix).dtype, matrix.name)
    if len(matrix.shape) != 2 or not matrix.shape[1]:
        raise InputError(
            f"{matrix.name} has shape {matrix.shape}, and features must be samples × features. "
            "Save x.reshape(len(x), -1) instead, or x.reshape(1, -1) for a single sample."
        )
    rows, width = matrix.shape
    check_width(width, matrix.name)
    for array in beside.values():
        if _checked(array).shape not in ((rows,), (rows, 1)):
            raise InputError(
                f"{array.name} has shape {array.shape}, and needs one value for each of the "
                f"{rows:,} rows of {matrix.name}. Choose another array."
            )
    columns = assign(range(1, width + 1), request, matrix.name)
    columns.titles |= {role: array.name.rpartition("/")[2] for role, array in beside.items()}
    return Source(matrix.name, columns, dtype, rows, partial(_batches, matrix, beside, columns))


def _batches(matrix: Array, beside: dict[str, Array], columns: Columns) -> Iterator[Batch]:
    step, done = batch_rows(matrix.shape[1]), 0
    whole = len(columns.positions) == matrix.shape[1]
    streams = [array.blocks(step) for array in (matrix, *beside.values())]
    for block, *others in zip(*streams, strict=True):
        texts = {role: block[:, at] for role, at in columns.roles.items()}
        texts |= {role: other.ravel() for role, other in zip(beside, others, strict=True)}
        done += len(block)
        yield Batch(
            block if whole else block[:, columns.positions],
            {role: as_text(values, matrix.name) for role, values in texts.items()},
            done / matrix.shape[0],
        )


def read_vector(array: Array) -> Iterator[np.ndarray]:
    """The values of an array with one for each sample."""
    if not _checked(array).shape or array.shape[1:] not in ((), (1,)):
        raise InputError(
            f"{array.name} has shape {array.shape}, and must hold one value for each sample. "
            "For one-hot labels, save y.argmax(axis=1) instead."
        )
    return (block.ravel() for block in array.blocks(batch_rows(1)))


def _checked(array: Array) -> Array:
    if array.dtype.hasobject and array.dtype.kind != "T":
        raise InputError(
            f"{array.name} holds pickled Python objects, which are never read since they can run "
            "code. Save it again with astype(float) or astype(str)."
        )
    return array


def npy_array(url: str, member: str | None = None) -> Array:
    name = public_name(url) + (f"/{member.removesuffix('.npy')}" if member else "")
    with _open_npy(url, member) as (_, shape, _, dtype):
        return Array(name, shape, dtype, partial(_npy_blocks, url, member))


@contextmanager
def _open_npy(url: str, member: str | None) -> Iterator[tuple[IO[bytes], Any, bool, np.dtype]]:
    """A stream at the first value, the shape, whether columns come first, and the type."""
    with (
        open_bytes(url) as (file, _),
        zipfile.ZipFile(file).open(member) if member else file as stream,
    ):
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            formats = np.lib.format
            header = (formats.read_array_header_1_0 if old else formats.read_array_header_2_0)(
                stream
            )
        except ValueError as error:
            raise damaged(url, error) from None
        yield stream, *header


def _npy_blocks(url: str, member: str | None, step: int) -> Iterator[np.ndarray]:
    with _open_npy(url, member) as (stream, shape, by_column, dtype):
        rows, width = shape[0], math.prod(shape[1:])

        def read(file: IO[bytes], count: int) -> np.ndarray:
            content = file.read(count * dtype.itemsize)
            if len(content) < count * dtype.itemsize:
                raise damaged(url, f"it ends before its {rows:,} rows do")
            return np.frombuffer(content, dtype)

        if not by_column:
            for start in range(0, rows, step):
                yield read(stream, min(step, rows - start) * width).reshape(-1, width)
            return
        # Each block takes a piece of every column, and only a local file seeks cheaply.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, 2**22)
            for start in range(0, rows, step):
                block = np.empty((width, min(step, rows - start)), dtype)
                for column in range(width):
                    copy.seek((column * rows + start) * dtype.itemsize)
                    block[column] = read(copy, block.shape[1])
                yield block.T


def zarr_node(url: str) -> zarr.Array | zarr.Group:
    name = public_name(url)
    try:
        return zarr.open(zarr_store(url, read_only=True), mode="r")
    except (NodeNotFoundError, FileNotFoundError):
        raise InputError(
            f"{name} is a folder, and no Zarr array. Name the files in it with a glob, such as "
            f"'{name.rstrip('/')}/*.parquet'."
        ) from None
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{name} cannot be read as a Zarr array of numbers or text ({error}). Save it again."
        ) from None


def zarr_array(array: zarr.Array, name: str) -> Array:
    metadata = array.metadata.to_dict()
    codecs = json.dumps([metadata.get(k) for k in ("filters", "compressor", "codecs")], default=str)
    dtype = np.dtype(object) if "pickle" in codecs.lower() else array.dtype
    return Array(name, array.shape, dtype, partial(_zarr_blocks, array, name))


def _zarr_blocks(array: zarr.Array, name: str, step: int) -> Iterator[np.ndarray]:
    if absent := array.nchunks - min(array.nchunks_initialized, array.nchunks):
        log.warning(
            f"{name}: {absent:,} of {array.nchunks:,} chunks are not stored, and read as "
            f"{array.fill_value}. Unless they held only that value, the array is incomplete."
        )
    # Tall chunks are read in tall batches, so that each is decoded once or twice, not per block.
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    tall = step * math.ceil(min(array.chunks[0], _MAX_READ // row_bytes) / step)
    for start in range(0, array.shape[0], tall):
        try:
            batch = np.asarray(array[start : start + tall])
        except (ValueError, RuntimeError) as error:
            raise damaged(name, error) from None
        yield from (batch[at : at + step] for at in range(0, len(batch), step))
