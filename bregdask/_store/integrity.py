"""Whether a finished store is whole, and whether it stays the same while a run reads it.

Every chunk ends in its checksum. Those, noted when a store is opened, say what it held then, and
any worker can tell by itself that a chunk is no longer the same. Noted when it is finished, they
tell whether it has been edited since, for four bytes a chunk.
"""

import hashlib
import math
from collections.abc import Collection, Iterator
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import Any

import dask
import numpy as np
import xarray as xr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import FsspecStore

from bregdask._errors import ChangedError
from bregdask._store import copies, paths, store

_CHUNKS_A_TASK = 16
_COPIED_BYTES = 2**20  # the least that is worth one of the few copies


class _PinnedStore(store.CheckedStore):
    def __init__(self, inner: Store, name: str, checksums: dict[str, Any]) -> None:
        super().__init__(inner)
        self._name, self._checksums = name, checksums

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """A job reads its source in several passes, and a copy is of the chunk as it was pinned."""
        if byte_range is not None or not isinstance(self._store, FsspecStore):
            return await super().get(key, prototype, byte_range)
        kept = copies.get(url := f"{self._name}/{key}#{self._opening}")
        if kept is not None and store.passes_checksum(kept):
            return prototype.buffer.from_array_like(kept)
        found = await super().get(key, prototype)
        if found is not None and len(found) >= _COPIED_BYTES:
            copies.put(url, found.as_numpy_array())
        return found

    def check(self, key: str, chunk: Buffer | None) -> None:
        array, _, *index = key.split("/")
        known, at = self._checksums.get(array), tuple(map(int, index))
        ending = None if chunk is None else chunk.as_numpy_array()[-4:].tobytes()
        if array not in self._checksums or (known is not None and known[at] != _checksum(ending)):
            raise ChangedError.of(self._name)
        super().check(key, chunk)


def open_pinned(url: str, only: Collection[str] | None = None, **how: bool) -> xr.Dataset:
    """As `open_store`, but a chunk that has changed since then raises `ChangedError`.

    That holds for all the arrays, or `only` for these.
    """
    name, root = paths.public_name(url), _root(url)
    checksums = {
        array: _checksums(url, array, grid) if only is None or array in only else None
        for array, grid in _grids(root).items()
    }
    try:
        return store.open_store(
            url, wrap=partial(_PinnedStore, name=name, checksums=checksums), **how
        )
    finally:
        if _root(url) != root:
            raise ChangedError.of(name)


def array_checksums(url: str, names: Collection[str] | None = None) -> dict[str, str]:
    """For these arrays of a finished store, or all, a hash of their chunks' checksums."""
    return {
        array: hashlib.sha256(_checksums(url, array, grid).tobytes()).hexdigest()[:16]
        for array, grid in _grids(_root(url)).items()
        if names is None or array in names
    }


def record_checksums(url: str) -> None:
    """Note in a store that has just been finished what it holds."""
    root = _root(url)
    root["attributes"]["checksums"] = array_checksums(url)
    paths.write_json(f"{url}/zarr.json", root)


def was_edited(url: str) -> bool:
    """Whether a store's arrays differ from those that it recorded, if it did."""
    recorded = _root(url)["attributes"].get("checksums", {})
    return bool(array_checksums(url, recorded) != recorded)


def written_since_finished(url: str) -> bool:
    """Whether a chunk is newer than the store's root, by more than a copy would make it."""
    filesystem, path = paths.resolve(paths.absolute(url))
    keys = (key for array, grid in _grids(_root(url)).items() for key in _keys(array, grid))
    last = filesystem.modified(f"{path}/zarr.json") + timedelta(minutes=1)
    return any(filesystem.modified(f"{path}/{key}") > last for key in keys)


def unedited(dataset: xr.Dataset, names: Collection[str]) -> set[str]:
    """Those of these variables that are known, unread, to be as their store was finished."""
    graphs, recorded = dataset.encoding.get("graphs", {}), dataset.attrs.get("checksums", {})
    unread = [n for n in names if n in graphs and graphs[n] == store.graph_of(dataset.variables[n])]
    found = array_checksums(dataset.encoding["sources"][0], unread) if unread else {}
    return {name for name, checksum in found.items() if checksum == recorded.get(name)}


def _checksums(url: str, array: str, grid: tuple[int, ...]) -> np.ndarray:
    filesystem, path = paths.resolve(paths.absolute(url))
    files = [f"{path}/{key}" for key in _keys(array, grid)]
    endings = filesystem.cat_ranges(files, [-4] * len(files), [None] * len(files))
    for each in endings:
        if isinstance(each, Exception) and not isinstance(each, FileNotFoundError):
            raise each
    return np.array(list(map(_checksum, endings)), "<u4").reshape(grid)


def _checksum(ending: object) -> int:
    return int.from_bytes(ending, "little") if isinstance(ending, bytes) else 0


def chunk_count(url: str) -> int:
    return sum(map(math.prod, _grids(_root(url)).values()))


def damage(url: str) -> str | None:
    """What is wrong with a finished store, if anything. Every chunk is read."""
    keys = [key for array, grid in _grids(_root(url)).items() for key in _keys(array, grid)]
    if not (harmed := unsound(url, keys)):
        return None
    more = f", like {len(harmed) - 1:,} more" if harmed[1:] else ""
    return f"its chunk {harmed[0]} is missing or damaged{more}"


def unsound(url: str, keys: list[str]) -> list[str]:
    """Those of a folder's chunks that are missing or fail their checksums. Workers read them."""
    runs = (keys[start : start + _CHUNKS_A_TASK] for start in range(0, len(keys), _CHUNKS_A_TASK))
    folder = paths.absolute(url)
    checks = [dask.delayed(partial(_unsound, folder, run), pure=False)() for run in runs]
    return list(chain.from_iterable(dask.compute(*checks)))


def _unsound(url: str, keys: list[str]) -> list[str]:
    filesystem, path = paths.resolve(url)

    def sound(key: str) -> bool:
        try:
            chunk = filesystem.cat_file(f"{path}/{key}")
        except FileNotFoundError:
            return False
        return store.passes_checksum(np.frombuffer(chunk, np.uint8))

    return [key for key in keys if not sound(key)]


def _root(url: str) -> Any:
    return paths.read_json(f"{paths.absolute(url)}/zarr.json") or {}


def _grids(root: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """For each array, the number of chunks along each dimension."""
    grids = {}
    for name, array in (root.get("consolidated_metadata") or {}).get("metadata", {}).items():
        chunk = array["chunk_grid"]["configuration"]["chunk_shape"]
        grids[name] = tuple(-(-size // n) for size, n in zip(array["shape"], chunk, strict=True))
    return grids


def _keys(array: str, grid: tuple[int, ...]) -> Iterator[str]:
    return ("/".join([array, "c", *map(str, index)]) for index in np.ndindex(grid))
