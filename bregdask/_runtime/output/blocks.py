"""A block of arrays as one file: their layout in JSON, their bytes, and a CRC-32C.

A block is read once for every block that it is compared with, so reading must cost little more
than one pass through memory. The file goes into one buffer, and the arrays are aligned views of it.
That is twice as fast as an .npz file, and five times as fast as a Zarr group.
"""

import json
import math
from collections.abc import Iterator

import google_crc32c
import numpy as np

from bregdask._runtime.faults import retried
from bregdask._store import paths
from bregdask._tasks.checkpoints import Arrays

ALIGNMENT = 64
PIECE_BYTES = 16 * 2**20


class DamagedBlockError(Exception):
    """Its one argument is the URL of a block that is missing or fails its checksum."""


@retried
def write_block(block: Arrays, url: str) -> None:
    checksum = 0
    with paths.atomic_write(url) as file:
        for chunk in _chunks(block):
            checksum = google_crc32c.extend(checksum, chunk)
            file.write(chunk.data)
        file.write(checksum.to_bytes(4, "little"))


@retried
def read_block(url: str) -> Arrays:
    try:
        content = _read(url)
    except FileNotFoundError:
        raise DamagedBlockError(url) from None
    if len(content) < ALIGNMENT or _checksum(content[:-4]) != bytes(content[-4:]):
        raise DamagedBlockError(url)
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    block = {}
    for name, (dtype, shape) in json.loads(content[8:start].tobytes()).items():
        start += -start % ALIGNMENT
        size = np.dtype(dtype).itemsize * math.prod(shape)
        block[name] = content[start : start + size].view(dtype).reshape(shape)
        start += size
    return block


def _checksum(content: np.ndarray) -> bytes:
    return google_crc32c.value(content).to_bytes(4, "little")


def _chunks(block: Arrays) -> Iterator[np.ndarray]:
    layout = json.dumps({name: (a.dtype.str, a.shape) for name, a in block.items()}).encode()
    header = np.frombuffer(len(layout).to_bytes(8, "little") + layout, np.uint8)
    for array in (header, *block.values()):
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        for start in range(0, len(content), PIECE_BYTES):
            yield content[start : start + PIECE_BYTES]
        yield np.zeros(-len(content) % ALIGNMENT, np.uint8)


def _read(url: str) -> np.ndarray:
    filesystem, path = paths.resolve(url)
    with filesystem.open(path, "rb", cache_type="none") as file:
        room = np.empty(file.size + ALIGNMENT, np.uint8)
        content = room[-room.ctypes.data % ALIGNMENT :][: file.size]
        # An object store copies what it reads, so chunks keep a block from being held twice.
        for start in range(0, len(content), PIECE_BYTES):
            file.readinto(content[start : start + PIECE_BYTES].data)
    return content
