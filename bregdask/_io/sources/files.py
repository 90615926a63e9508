"""Finding, opening and hashing input files, wherever fsspec can reach."""

import gzip
import hashlib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from glob import has_magic
from os import fspath
from typing import IO, Any

from bregdask._errors import InputError
from bregdask._io.paths import public_name, resolve
from bregdask._io.store import Location, read_attributes
from bregdask._options import Reading

_SIGNATURES = {b"PAR1": "parquet", b"\x93NUMPY": "npy", b"PK\x03\x04": "npz"}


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


def kind_of(url: str) -> str:
    """What a source is, going by its content: store, zarr, parquet, npy, npz or text."""
    filesystem, path = resolve(url)
    if not filesystem.isfile(path) and filesystem.isdir(path):
        return "store" if read_attributes(url) else "zarr"
    with open_bytes(url) as (stream, _):
        start = stream.read(8)
    return next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), "text")


@contextmanager
def open_bytes(url: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """A file's content, unpacked if it is gzipped, and the file itself."""
    filesystem, path = resolve(url)
    try:
        with filesystem.open(path, "rb") as file:
            gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield gzip.GzipFile(fileobj=file) if gzipped else file, file
    except FileNotFoundError:
        raise InputError(f"{public_name(url)} does not exist. Check the path.") from None
    except PermissionError:
        raise InputError(f"{public_name(url)} may not be read. Check its permissions.") from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(url, error) from None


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
        kind = kind_of(url)
        digest.update(role.encode())
        for part in sorted(filesystem.find(path)) if kind in ("store", "zarr") else [path]:
            key = part.removeprefix(path).lstrip("/")
            # The root metadata of a store of ours holds file names and timings.
            if (kind, key) != ("store", "zarr.json"):
                content = hashlib.sha256()
                with filesystem.open(part, "rb") as stream:
                    while block := stream.read(2**22):
                        content.update(block)
                digest.update(key.encode() + content.digest())
    return digest.hexdigest()
