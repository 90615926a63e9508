"""Finding, opening and hashing input files, wherever fsspec can reach."""

import hashlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from glob import has_magic
from os import fspath
from typing import IO, Any

from bregdask._data.formats import compression
from bregdask._errors import InputError, option
from bregdask._options import Reading
from bregdask._store.paths import public_name, resolve
from bregdask._store.store import Location, read_attributes


def expand(sources: Iterable[Location]) -> list[str]:
    """The files that these paths, URLs and globs name: each once, sorted."""
    found: dict[str, str] = {}
    for source in (fspath(source) for source in sources):
        filesystem, path = resolve(source)
        if source and filesystem.exists(path):
            found.setdefault(filesystem.unstrip_protocol(path), source)
        elif has_magic(path) and (matches := filesystem.glob(path)):
            prefix = source.removesuffix(path) if source.endswith(path) else ""
            found |= {filesystem.unstrip_protocol(match): prefix + match for match in matches}
        else:
            what = "matches no file" if has_magic(path) else "does not exist"
            raise InputError(f"{public_name(source) or repr('')} {what}. Check the path.")
    if not found:
        raise InputError("There is no source to read. Give a table, an array or a feature store.")
    return [found[key] for key in sorted(found)]


def folder_kind(url: str) -> str | None:
    """Gives "store" for a store of ours, "zarr" for any other folder, and None for a file."""
    filesystem, path = resolve(url)
    if not filesystem.isfile(path) and filesystem.isdir(path):
        return "store" if read_attributes(url) else "zarr"
    return None


@contextmanager
def open_bytes(url: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """A file's content, unpacked if it is compressed, and the file itself."""
    filesystem, path = resolve(url)
    try:
        with filesystem.open(path, "rb") as file:
            stream = compression.unpacked(file)
            try:
                yield stream, file
            except OSError as error:  # as bzip2 and Zstandard report damage
                if stream is file or type(error) is not OSError or error.errno:
                    raise
                raise damaged(url, error) from None
    except FileNotFoundError:
        raise InputError(f"{public_name(url)} does not exist. Check the path.") from None
    except PermissionError:
        raise InputError(f"{public_name(url)} may not be read. Check its permissions.") from None
    except compression.ERRORS as error:
        raise damaged(url, error) from None
    except UnicodeError as error:
        raise no_table(url, error) from None


@contextmanager
def open_seekable(url: str) -> Iterator[IO[bytes]]:
    """A file's content, for reading out of order. A compressed one is unpacked to disk."""
    with open_bytes(url) as (stream, file):
        if stream is file:
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, 2**22)
            copy.seek(0)
            yield copy


def decoded(stream: Any, encoding: str | None, errors: str = "strict") -> io.TextIOWrapper:
    """The text, with every line end as \\n. A byte-order mark outranks `encoding`."""
    content = io.BufferedReader(stream)
    if (marked := json.detect_encoding(content.peek())) in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = marked
    try:
        return io.TextIOWrapper(content, encoding or "utf-8", errors)
    except LookupError:
        raise InputError(
            f"There is no encoding {encoding!r}. Common ones are utf-8, cp1252 and utf-16."
        ) from None


def no_table(url: str, cause: object) -> InputError:
    return InputError(
        f"{public_name(url)} is no table that bregdask reads ({cause}). If it is text, give its "
        f"encoding, such as {option('encoding', 'cp1252')} for Windows text, or utf-16-le. "
        "Otherwise save the features as CSV, Parquet, .npy or Zarr. Pickles are never read."
    )


def damaged(url: str, cause: object) -> InputError:
    return InputError(
        f"{public_name(url)} is damaged or cut short ({cause}). Copy or export it again."
    )


def size_of(url: str) -> int:
    filesystem, path = resolve(url)
    return filesystem.size(path) or 1


def hash_files(sources: Iterable[Location], reading: Reading) -> str:
    """A hash of the bytes of every input. It survives moving, renaming and touching them."""
    digest = hashlib.sha256()
    inputs = [("source", url) for url in expand(sources)]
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
