"""Making sure that the files which were read are the files that were fingerprinted."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from fsspec.implementations.local import LocalFileSystem

from bregdask._data.formats.files import expand, folder_kind
from bregdask._data.formats.folders import names_beside
from bregdask._errors import ChangedError
from bregdask._options import Reading
from bregdask._store.paths import public_name, resolve
from bregdask._store.store import Location

_VERSION_KEYS = ("ETag", "etag", "VersionId", "generation", "LastModified", "mtime")


def stamp(url: str) -> dict[str, Any]:
    """By path, the size and the times or version of a file, or of each file in a folder.

    Any write changes it, even one that restores the old bytes. A missing file has none.
    """
    filesystem, path = resolve(url)
    try:
        if isinstance(filesystem, LocalFileSystem):
            files = filesystem.find(path) if os.path.isdir(path) else [path]
            states = {file: os.stat(file) for file in files}
            return {
                file: {"size": state.st_size, "times": [state.st_mtime_ns, state.st_ctime_ns]}
                for file, state in states.items()
            }
        info = filesystem.info(path)
        found = {path: info} if info["type"] == "file" else filesystem.find(path, detail=True)
    except FileNotFoundError:
        return {}
    return {
        file: {"size": info["size"] or 0} | {k: str(info[k]) for k in _VERSION_KEYS if k in info}
        for file, info in found.items()
    }


class Snapshot:
    """The files that some sources and their options name, as they are now.

    A file that matches a source's glob only later is left for the next run.
    """

    def __init__(self, sources: list[str], reading: Reading) -> None:
        self.urls, self._reading = expand(sources), reading
        beside = (url for file in reading.files().values() for url in expand([file]))
        names = (file for url in self.urls for file in names_beside(url))
        self.stamps = {url: stamp(url) for url in (*self.urls, *names, *beside)}
        files = [file for each in self.stamps.values() for file in each.values()]
        self.size = sum(file["size"] for file in files)
        # Times can miss a write, through a memory map or within one tick of the clock.
        self._conclusive = all("ETag" in file for file in files)

    @cached_property
    def digest(self) -> str:
        with self.unchanged():
            return hash_files(self.urls, self._reading)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Raise `ChangedError` at the end, unless all that was read is what `digest` describes."""
        digest = self.digest
        with self.unchanged():
            yield
            same = self._conclusive or hash_files(self.urls, self._reading) == digest
        if not same:
            name, *others = map(public_name, self.stamps)
            raise ChangedError.of(f"{name} or another input" if others else name)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise `ChangedError` at the end if a stamp differs, in place of any other fault.

        A file that is being written may well seem damaged.
        """
        try:
            yield
        except Exception:
            self._compare()
            raise
        self._compare()

    def _compare(self) -> None:
        for url, before in self.stamps.items():
            if stamp(url) != before:
                raise ChangedError.of(public_name(url)) from None


def hash_files(sources: Iterable[Location], reading: Reading) -> str:
    """A hash of the bytes of every input. It survives moving, renaming and touching them."""
    digest = hashlib.sha256()
    inputs = [("source", url) for url in expand(sources)]
    inputs += [("names", file) for _, url in inputs for file in names_beside(url)]
    for role, file in reading.files().items():
        inputs += [(f"{role}s", url) for url in expand([file])]
    for role, url in inputs:
        filesystem, path = resolve(url)
        kind = folder_kind(url)
        digest.update(role.encode())
        for part in sorted(filesystem.find(path)) if kind in ("store", "zarr") else [path]:
            key = part.removeprefix(path).lstrip("/")
            # The root metadata of a store of ours holds file names and timings.
            if (kind, key) != ("store", "zarr.json"):
                with filesystem.open(part, "rb") as stream:
                    content = hashlib.file_digest(stream, "sha256")
                digest.update(key.encode() + content.digest())
    return digest.hexdigest()
