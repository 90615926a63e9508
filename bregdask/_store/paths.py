"""The file operations that fsspec lacks, or does differently on disks and object stores.

Paths and URLs are plain strings. They reach workers without a filesystem object, so each machine
uses its own credentials.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from bregdask._errors import InputError

_LOCAL = LocalFileSystem()


def public_name(url: str) -> str:
    """A URL without the user, password and query string that may hold credentials."""
    return re.sub(r"(?<=://)[^/]*@|\?[^/]*=.*", "", url) if "://" in url else url


def resolve(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The filesystem and the path in it. Cached listings are dropped, since others write too."""
    if ":" not in url:  # fsspec takes several times as long to find that out
        return _LOCAL, _LOCAL._strip_protocol(url)
    try:
        filesystem, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{public_name(url)} cannot be opened: {error}. Check the URL's scheme, and install "
            "the package that fsspec needs for it."
        ) from None
    filesystem.invalidate_cache()
    return filesystem, path


def is_local(url: str) -> bool:
    return isinstance(resolve(url)[0], LocalFileSystem)


def absolute(url: str) -> str:
    """A path or URL that also holds on workers, which start in other folders."""
    return resolve(url)[1] if is_local(url) else url.rstrip("/")


def contains(folder: str, url: str) -> bool:
    """Whether `url` is the folder or lies inside it."""
    outer, inner = (os.path.realpath(u) if is_local(u) else u for u in map(absolute, (folder, url)))
    return f"{inner}/".startswith(f"{outer}/")


def listdir(url: str) -> set[str]:
    """The names in a folder. A missing folder has none."""
    filesystem, folder = resolve(url)
    try:
        found = filesystem.ls(folder, detail=False)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return {path.rsplit("/", 1)[-1] for path in found if path.rstrip("/") != folder} - {""}


def read_json(url: str) -> Any:
    """None if the file is missing or cut short."""
    with suppress(FileNotFoundError, NotADirectoryError):
        filesystem, path = resolve(url)  # which opens the archive of a zip:// URL
        with suppress(ValueError):
            return json.loads(filesystem.cat_file(path))


def write_json(url: str, value: Any) -> None:
    content = json.dumps(value, indent=1).encode()
    with atomic_write(url) as file:
        file.write(content)


@contextmanager
def atomic_write(url: str) -> Iterator[IO[bytes]]:
    """Write a file that appears whole or not at all, and survives a power cut."""
    filesystem, path = resolve(url)
    if not isinstance(filesystem, LocalFileSystem):
        with filesystem.open(path, "wb") as file:
            yield file
        return
    partial = f"{path}.{uuid4().hex}.partial"
    try:
        with open(partial, "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


def makedirs(url: str) -> None:
    """Make a local folder. On an object store fsspec's `makedirs` would create a bucket."""
    if is_local(url):
        os.makedirs(absolute(url), exist_ok=True)


def remove_if_empty(url: str) -> None:
    """Remove a local folder. On an object store fsspec's `rmdir` would remove a bucket."""
    if is_local(url):
        with suppress(OSError):
            os.rmdir(absolute(url))


def remove(url: str) -> None:
    """Delete a file or a folder, if it is there. A refusal is raised."""
    filesystem, path = resolve(url)
    if is_local(url) and os.path.isdir(path):
        # A task of a dead run may still be writing here. What it leaves is never read.
        shutil.rmtree(path, ignore_errors=True)
        try:
            shutil.rmtree(path)
        except OSError as error:
            if isinstance(error, PermissionError):
                raise
        return
    files = filesystem.find(path)
    if len(files) > 1:
        with suppress(FileNotFoundError):
            filesystem.rm(files)
        # s3fs passes over the keys that a bulk delete refuses. One at a time, it gives the reason.
        filesystem.invalidate_cache()
        files = sorted(set(files).intersection(filesystem.find(path)))
    for file in files:
        with suppress(FileNotFoundError):
            filesystem.rm_file(file)


def rename_or_copy(source: str, target: str) -> None:
    """Rename a local folder, or copy one on an object store. If cut short, it can be repeated."""
    (filesystem, old), (_, new) = resolve(source), resolve(target)
    if is_local(source):
        os.rename(old, new)
    else:
        files = filesystem.find(old)
        filesystem.copy(files, [new + file.removeprefix(old) for file in files])
