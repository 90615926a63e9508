"""Reading through gzip, bzip2, xz, Zstandard, or a zip archive of one file."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from typing import IO, Any

import pyarrow as pa

ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def unpacked(file: IO[bytes]) -> Any:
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
        names = members(archive)
        if len(names) == 1 and not names[0].endswith((".npy", *ZARR_METADATA)):
            try:
                return archive.open(names[0])
            except RuntimeError as error:  # a password, or a method that Python lacks
                raise zipfile.BadZipFile(error) from None
        file.seek(0)
    return file


def members(archive: zipfile.ZipFile) -> list[str]:
    """The files in an archive, less those that macOS adds."""
    names = dict.fromkeys(archive.namelist())
    return [name for name in names if not re.search(r"^__MACOSX/|\.DS_Store$|/$", name)]
