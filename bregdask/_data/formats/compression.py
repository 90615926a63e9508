"""Reading through gzip, bzip2, xz, Zstandard, or a zip archive of one file."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from typing import IO, Any

import pyarrow as pa

ERRORS = (EOFError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def unpacked(file: IO[bytes]) -> Any:
    """The content of a file. That is the file itself unless it is compressed."""
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=file)
    if re.match(rb"BZh[1-9]1AY&SY", start):
        return bz2.BZ2File(file)
    if start.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(file)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        return io.BufferedReader(_Zstandard(file))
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


class _Zstandard(io.RawIOBase):
    """Arrow's decoder, which only goes forward, with a way back to the start."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.seek(0)

    def readable(self) -> bool:
        return True

    seekable = readable

    def readinto(self, buffer: Any) -> int:
        count = self._decoder.readinto(buffer)
        self._position += count
        return count

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        if offset or whence:
            raise io.UnsupportedOperation("a Zstandard stream can only start again")
        self._position = self._file.seek(0)
        self._decoder = pa.CompressedInputStream(_Borrowed(self._file), "zstd")
        return 0


class _Borrowed(io.RawIOBase):
    """A file that stays open when Arrow closes this."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)
