"""A path on any fsspec filesystem, with the few operations that disks and object stores share."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bregdask._errors import InputError


@dataclass(frozen=True)
class Place:
    """It travels to workers as its URL alone, so each machine uses its own credentials."""

    url: str

    @classmethod
    def of(cls, location: str) -> "Place":
        """A relative path is made absolute, since workers start in other folders."""
        try:
            filesystem, path = fsspec.url_to_fs(location)
        except (ImportError, ValueError) as error:
            raise InputError(f"{location} cannot be opened: {error}") from error
        return cls(path if isinstance(filesystem, LocalFileSystem) else location.rstrip("/"))

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.url}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def filesystem(self) -> fsspec.AbstractFileSystem:
        """Without cached listings: other processes write here too."""
        filesystem = fsspec.url_to_fs(self.url)[0]
        filesystem.invalidate_cache()
        return filesystem

    @property
    def path(self) -> str:
        return fsspec.url_to_fs(self.url)[1]

    @property
    def local(self) -> bool:
        return isinstance(self.filesystem, LocalFileSystem)

    def holds(self, other: "Place") -> bool:
        """Whether the other place is this one or lies inside it."""
        outer, inner = (os.path.realpath(p.url) if p.local else p.url for p in (self, other))
        return f"{inner}/".startswith(f"{outer}/")

    def children(self) -> set[str]:
        try:
            paths = self.filesystem.ls(self.path, detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return set()
        return {path.rsplit("/", 1)[-1] for path in paths if path.rstrip("/") != self.path} - {""}

    def read_json(self) -> Any:
        """None if the file is missing or cut short."""
        try:
            return json.loads(self.filesystem.cat_file(self.path))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None

    def write_json(self, value: Any) -> None:
        content = json.dumps(value, indent=1).encode()
        with self.replacing() as file:
            file.write(content)

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """A file that appears whole or not at all, and outlasts a power cut."""
        if not self.local:
            with self.filesystem.open(self.path, "wb") as file:
                yield file
            return
        partial = f"{self.path}.{uuid4().hex}.partial"
        try:
            with open(partial, "wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)

    def make_folder(self) -> None:
        """Object stores have no folders, and asking for one there would create a bucket."""
        if self.local:
            os.makedirs(self.path, exist_ok=True)

    def remove_if_empty(self) -> None:
        if self.local:
            with suppress(OSError):
                os.rmdir(self.path)

    def remove(self) -> None:
        """Delete a file or a folder, if it is there."""
        if self.local and os.path.isdir(self.path):
            # A task of a dead run may still be writing here. What it leaves is never read.
            shutil.rmtree(self.path, ignore_errors=True)
        elif files := self.filesystem.find(self.path):
            with suppress(FileNotFoundError):
                self.filesystem.rm(files)

    def hand_to(self, target: "Place") -> None:
        """Put this folder's files at the target: renamed on a disk, copied on an object store."""
        if self.local:
            os.rename(self.path, target.path)
        else:
            files = self.filesystem.find(self.path)
            self.filesystem.copy(files, [target.path + f.removeprefix(self.path) for f in files])
