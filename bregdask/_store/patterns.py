"""The files that a pattern matches, as a shell finds them.

fsspec's own `glob` and `find` take hidden files, and pass over a folder that cannot be listed.
"""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import takewhile
from typing import Any

from fsspec import AbstractFileSystem

from bregdask._errors import InputError
from bregdask._store.paths import public_name

Entry = dict[str, Any]  # as `ls` gives it


def glob(filesystem: AbstractFileSystem, pattern: str) -> list[str]:
    parts = pattern.split("/")
    plain = list(takewhile(lambda part: not has_magic(part), parts))
    folder = "/".join(plain) or "/" * bool(plain)
    if "**" in parts and filesystem.async_impl:
        filesystem.find(folder)  # An object store lists all at once, and answers `ls` from that.
    rest = [*filter(None, parts[len(plain) :]), *["*"] * (parts[-1] == "**")]
    return sorted({entry["name"].rstrip("/") for entry in matching(filesystem, folder, rest)})


def matching(filesystem: AbstractFileSystem, folder: str, parts: Sequence[str]) -> Iterator[Entry]:
    """What lies at these parts of a path below the folder. ** does not follow links."""
    part, *rest = parts
    if part == "**":
        yield from matching(filesystem, folder, rest)
    elif rest and not has_magic(part):
        yield from matching(filesystem, f"{folder.rstrip('/')}/{part}", rest)
        return
    for entry in _listing(filesystem, folder):
        path = entry["name"].rstrip("/")
        name = path.rpartition("/")[2]
        if not fnmatchcase(name, part) or (name.startswith(".") and not part.startswith(".")):
            continue
        if not rest:
            yield entry
        elif entry["type"] == "directory" or (entry["type"] != "file" and part != "**"):
            yield from matching(filesystem, path, parts if part == "**" else rest)


def _listing(filesystem: AbstractFileSystem, folder: str) -> list[Entry]:
    try:
        entries = filesystem.ls(folder, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except PermissionError:
        raise InputError(
            f"The folder {public_name(folder)} may not be listed, so files could be missed. Check "
            "its permissions, or give a pattern that leaves it out."
        ) from None
    # A file lists itself, and so does a folder that an object store has a marker for.
    return [entry for entry in entries if entry["name"].strip("/") != folder.strip("/")]
