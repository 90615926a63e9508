"""Finding and opening input files, wherever fsspec can reach and however they are compressed."""

import bz2
import gzip
import io
import json
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from glob import has_magic
from importlib import import_module
from os import fspath
from typing import IO, Any

import pyarrow as pa

from bregdask._errors import InputError, option
from bregdask._store.paths import public_name, resolve
from bregdask._store.patterns import glob
from bregdask._store.store import Location, read_attributes

UNPACKING_ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


class NoFileError(InputError):
    """A path that does not exist, or a pattern that matches nothing."""


def expand(sources: Iterable[Location]) -> list[str]:
    """The files that these paths, URLs and globs name: each once, sorted."""
    found: dict[str, str] = {}
    for source in (fspath(source) for source in sources):
        filesystem, path = resolve(source)
        if source and filesystem.exists(path):
            found.setdefault(filesystem.unstrip_protocol(path), source)
        elif has_magic(path) and (matches := glob(filesystem, path)):
            prefix = source.removesuffix(path) if source.endswith(path) else ""
            found |= {filesystem.unstrip_protocol(match): prefix + match for match in matches}
        else:
            what = "matches no file" if has_magic(path) else "does not exist"
            raise NoFileError(f"{public_name(source) or repr('')} {what}. Check the path.")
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
        with naming_damage(url, *UNPACKING_ERRORS), filesystem.open(path, "rb") as file:
            stream = _unpacked(file)
            # bzip2 and Zstandard report damage as a bare OSError.
            with nullcontext() if stream is file else naming_damage(url, OSError):
                yield stream, file
    except FileNotFoundError:
        raise InputError(f"{public_name(url)} does not exist. Check the path.") from None
    except PermissionError:
        raise InputError(f"{public_name(url)} may not be read. Check its permissions.") from None
    except UnicodeError as error:
        raise no_table(url, error) from None


def _unpacked(file: IO[bytes]) -> Any:
    """The content of a file, to be read forward. That is the file itself unless it is packed."""
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if re.match(rb"BZh[1-9]1AY&SY", start):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(file)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return pa.CompressedInputStream(file, "zstd")
    if start.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(file)
        names = _members(archive)
        if len(names) == 1 and not names[0].endswith((".npy", *ZARR_METADATA)):
            try:
                return archive.open(names[0])
            except RuntimeError as error:  # a password, or a method that Python lacks
                raise zipfile.BadZipFile(error) from None
        file.seek(0)
    return file


def _members(archive: zipfile.ZipFile) -> list[str]:
    """The files in an archive, less those that macOS adds."""
    names = dict.fromkeys(archive.namelist())
    return [name for name in names if not re.search(r"^__MACOSX/|\.DS_Store$|/$", name)]


def archived(url: str) -> list[str]:
    """The files in a zip archive."""
    with open_seekable(url) as file, zipfile.ZipFile(file) as archive:
        return _members(archive)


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


@contextmanager
def naming_damage(url: str, *kinds: type[Exception]) -> Iterator[None]:
    """Take these errors of a library that reads the file for a sign that it is damaged."""
    try:
        yield
    except kinds as error:
        # An error of the disk or the network is worth a retry.
        passing = isinstance(error, OSError) and (error.errno or type(error) not in kinds)
        if passing or isinstance(error, InputError):
            raise
        raise damaged(url, str(error).strip()) from None


def size_of(url: str) -> int:
    filesystem, path = resolve(url)
    return filesystem.size(path) or 1


def require(package: str, name: str, what: str) -> Any:
    """The package of the `formats` extra that reads the file `name`, which is `what`."""
    try:
        return import_module(package)
    except ImportError:
        raise InputError(
            f"{name} is {what}, and reading it needs {package}. Install that with the formats "
            "extra: pip install 'bregdask[formats]'"
        ) from None
