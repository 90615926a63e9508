"""NumPy's .npy and .npz files. Nothing here unpickles."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from bregdask._data.formats.arrays.source import Array, raw_blocks
from bregdask._data.formats.files import archived, damaged, naming_damage, open_bytes, open_seekable
from bregdask._store.paths import public_name


def npz_arrays(url: str) -> dict[str, Array]:
    members = sorted(member for member in archived(url) if member.endswith(".npy"))
    return {member.removesuffix(".npy"): npy_array(url, member) for member in members}


def npy_array(url: str, member: str | None = None) -> Array:
    name = public_name(url) + (f"/{member.removesuffix('.npy')}" if member else "")
    with _open_npy(url, member) as (_, shape, _, dtype):
        return Array(name, shape, dtype, partial(_npy_blocks, url, member))


@contextmanager
def _open_npy(url: str, member: str | None) -> Iterator[tuple[IO[bytes], Any, bool, np.dtype]]:
    """A stream at the first value, the shape, whether columns come first, and the type."""
    with ExitStack() as stack:
        if member:
            archive = zipfile.ZipFile(stack.enter_context(open_seekable(url)))
            stream = stack.enter_context(archive.open(member))
        else:
            stream, _ = stack.enter_context(open_bytes(url))
        with naming_damage(url, ValueError):
            read = read_array_header_1_0 if read_magic(stream) == (1, 0) else read_array_header_2_0
            header = read(stream)
        yield stream, *header


def _npy_blocks(url: str, member: str | None, step: int) -> Iterator[np.ndarray]:
    with _open_npy(url, member) as (stream, shape, by_column, dtype):
        if not by_column:
            yield from raw_blocks(stream, url, shape, dtype, step)
            return
        # Each block takes a part of every column, and only a local file seeks cheaply.
        rows, width = shape[0], math.prod(shape[1:])
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy, 2**22)
            if copy.tell() < rows * width * dtype.itemsize:
                raise damaged(url, f"it ends before its {rows:,} rows do")
            for start in range(0, rows, step):
                block = np.empty((width, min(step, rows - start)), dtype)
                for at, column in enumerate(block):
                    copy.seek((at * rows + start) * dtype.itemsize)
                    copy.readinto(column.view(np.uint8).data)
                yield block.T
