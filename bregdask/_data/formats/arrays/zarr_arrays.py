"""Zarr arrays and groups that other programs wrote, as folders or zipped."""

import base64
import json
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from bregdask._data.formats.arrays.source import (
    Array,
    absent_chunks,
    array_source,
    in_blocks,
    unpacked,
)
from bregdask._data.formats.columns import Request
from bregdask._data.formats.files import (
    UNPACKING_ERRORS,
    ZARR_METADATA,
    archived,
    damaged,
    naming_damage,
)
from bregdask._data.formats.rows import Source
from bregdask._errors import InputError
from bregdask._store.paths import public_name, resolve
from bregdask._store.store import zarr_store


def open_zarr(url: str, request: Request) -> Source:
    name, node = public_name(url), zarr_node(url)
    if isinstance(node, zarr.Array):
        return array_source(zarr_array(node, name, url), request, name)
    if node.attrs.get("software") == "bregdask":
        raise InputError(f"{name} is a zipped bregdask store. Unpack it, and give the folder.")
    specs = [request.reading.features or "", *(spec for _, spec in request.specs())]
    nested = "/" in "".join(specs) or not any(array.ndim > 1 for array in node.array_values())
    arrays = {
        key: zarr_array(member, f"{name}/{key}", url)
        for key, member in sorted(node.members(max_depth=None if nested else 0))
        if isinstance(member, zarr.Array)
    }
    return array_source(arrays, request, name)


def _folder(url: str) -> str:
    """The URL of the root, which a zip archive may hold inside a folder."""
    filesystem, path = resolve(url)
    if not filesystem.isfile(path):
        return url
    parts = (name.rpartition("/") for name in archived(url))
    root = min((folder for folder, _, file in parts if file in ZARR_METADATA), key=len)
    return f"zip://{root}::{url}"


def zarr_node(url: str) -> zarr.Array | zarr.Group:
    name, folder = public_name(url), _folder(url)
    try:
        return zarr.open(zarr_store(folder, read_only=True), mode="r")
    except (NodeNotFoundError, FileNotFoundError):
        raise InputError(
            f"{name} is a folder, and no Zarr array. Name the files in it with a glob, such as "
            f"'{name.rstrip('/')}/*.parquet'."
        ) from None
    except (ValueError, TypeError, KeyError, *UNPACKING_ERRORS) as error:
        raise InputError(
            f"{name} cannot be read as a Zarr array of numbers or text ({error}). Save it again."
        ) from None


def zarr_array(array: zarr.Array, name: str, url: str) -> Array:
    """An array at or under `zarr_node(url)`."""
    metadata = array.metadata.to_dict()
    codecs = json.dumps([metadata.get(k) for k in ("filters", "compressor", "codecs")], default=str)
    dtype = np.dtype(object) if "pickle" in codecs.lower() else array.dtype
    attributes: dict[str, Any] = dict(array.attrs)
    # xarray keeps its mark for a missing value in one way for each version of Zarr.
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value is not None:
        attributes["_FillValue"] = array.fill_value
    elif isinstance(mark := attributes.get("_FillValue"), str) and dtype.kind == "f":
        attributes["_FillValue"] = (
            np.frombuffer(base64.b64decode(mark), "<f8") if mark.endswith("=") else float(mark)
        )
    blocks, absent = partial(_blocks, array, name), partial(_absent, array, url)
    return unpacked(Array(name, array.shape, dtype, blocks, absent=absent), attributes)


def _blocks(array: zarr.Array, name: str, step: int) -> Iterator[np.ndarray]:
    with naming_damage(name, ValueError, RuntimeError, *UNPACKING_ERRORS):
        yield from in_blocks(array.__getitem__, array, array.chunks[0], step)


def _absent(array: Any, url: str) -> str:
    """One listing shows the files, so an object store is not asked for each."""
    filesystem, root = resolve(_folder(url))
    folder = "/".join(filter(None, [root, array.path]))
    grid, files = (
        [-(-size // chunk) for size, chunk in zip(array.shape, chunks, strict=True)]
        for chunks in (array.chunks, array.shards or array.chunks)
    )
    listed = set(filesystem.find(folder))
    keys = ((place, array.metadata.encode_chunk_key(place)) for place in np.ndindex(*files))
    paths = ((place, f"{folder}/{key}" if folder else key) for place, key in keys)
    found = {place: path for place, path in paths if path in listed}
    stored = _stored_in_shards(array, url, grid, found) if array.shards else len(found)
    return absent_chunks(stored, math.prod(grid), array.fill_value)


def _stored_in_shards(
    array: Any, url: str, grid: list[int], shards: dict[tuple[int, ...], str]
) -> int:
    """Only a shard's index says which chunks it has."""
    filesystem, _ = resolve(_folder(url))
    (codec,) = (c for c in array.metadata.to_dict()["codecs"] if c["name"] == "sharding_indexed")
    layout = codec["configuration"]
    inner = [shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True)]
    size = 16 * math.prod(inner)
    checksum = 4 * any(each["name"] == "crc32c" for each in layout["index_codecs"])
    limits = (0, size) if layout["index_location"] == "start" else (-size - checksum, None)
    stored = 0
    for place, path in shards.items():
        index = filesystem.cat_file(path, *limits)[:size]
        if len(index) < size:
            raise damaged(url, f"the shard {path!r} has no index")
        present = np.frombuffer(index, "<i8")[::2].reshape(inner) != -1
        within = (slice(count - at * n) for count, at, n in zip(grid, place, inner, strict=True))
        stored += int(present[tuple(within)].sum())
    return stored
