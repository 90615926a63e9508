"""A block of arrays as one file: their layout and CRC-32Cs in JSON, and then their bytes.

A block is read once for every block that it is compared with, so reading must cost little more
than one pass through memory. The file goes into one buffer, and the arrays are aligned views of it.
That is twice as fast as an .npz file, and five times as fast as a Zarr group. A task that needs
only some of the arrays reads only their bytes.
"""

import json
import struct
import sys

import google_crc32c
import numpy as np

from bregdask._runtime.faults import retried
from bregdask._store import copies, paths
from bregdask._tasks.checkpoints import Arrays

FORMAT = 2  # of these files; a run takes up no others
ALIGNMENT = 64
PIECE_BYTES = 16 * 2**20
_START = struct.Struct("<II")  # where the layout ends, and its checksum
_USUAL_LAYOUT = 2**15  # bytes


class DamagedBlockError(Exception):
    """Its one argument is the URL of a block that is missing or fails its checksum."""


@retried
def write_block(block: Arrays, url: str) -> None:
    layout, pieces, place = {}, [], 0
    for name, array in block.items():
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        padding = np.zeros(-len(content) % ALIGNMENT, np.uint8)
        checksum = google_crc32c.extend(google_crc32c.value(content), padding)
        end = place + len(content) + len(padding)
        layout[name], place = (array.dtype.str, array.shape, place, end, checksum), end
        pieces += [content[at : at + PIECE_BYTES] for at in range(0, len(content), PIECE_BYTES)]
        pieces.append(padding)
    text = json.dumps(layout).encode()
    text += b" " * (-(_START.size + len(text)) % ALIGNMENT)
    with paths.atomic_write(url) as file:
        file.write(_START.pack(_START.size + len(text), google_crc32c.value(text)) + text)
        for piece in pieces:
            file.write(piece.data)


@retried
def read_block(url: str, prefix: str = "") -> Arrays:
    """The arrays whose names start with the prefix."""
    try:
        if prefix:
            return _arrays(url, _read(url, 0, _USUAL_LAYOUT), prefix)
        if paths.is_local(url):
            return _arrays(url, _read(url), "")
        content = _read(url) if (kept := copies.get(url)) is None else kept
        block = _arrays(url, content, "")
        if kept is None:
            copies.put(url, content)
        return block
    except FileNotFoundError:
        raise DamagedBlockError(url) from None
    except DamagedBlockError:
        copies.forget(url)
        raise


def _arrays(url: str, head: np.ndarray, prefix: str) -> Arrays:
    """`head` is the start of the file, or all of it."""

    def part(start: int, stop: int) -> np.ndarray:
        return head[start:stop] if stop <= len(head) else _read(url, start, stop)

    def checked(content: np.ndarray, checksum: int) -> np.ndarray:
        if google_crc32c.value(content) != checksum:
            raise DamagedBlockError(url)
        return content

    if len(head) < ALIGNMENT:
        raise DamagedBlockError(url)
    first, checksum = _START.unpack_from(head.data)
    layout = json.loads(checked(part(_START.size, first), checksum).tobytes())
    wanted = {name: entry for name, entry in layout.items() if name.startswith(prefix)}
    low = min((entry[2] for entry in wanted.values()), default=0)
    content = part(first + low, first + max((entry[3] for entry in wanted.values()), default=0))
    block = {}
    for name, (dtype, shape, start, stop, checksum) in wanted.items():
        padded = checked(content[start - low : stop - low], checksum)
        block[name] = np.ndarray(shape, dtype, padded)
    return block


def _read(url: str, start: int = 0, stop: int = sys.maxsize) -> np.ndarray:
    """As many of these bytes as there are."""
    filesystem, path = paths.resolve(url)
    with filesystem.open(path, "rb", cache_type="none") as file:
        size = max(min(stop, file.size) - start, 0)
        room = np.empty(size + ALIGNMENT, np.uint8)
        content = room[-room.ctypes.data % ALIGNMENT :][:size]
        file.seek(start)
        # An object store copies what it reads, so chunks keep a block from being held twice.
        for at in range(0, size, PIECE_BYTES):
            file.readinto(content[at : at + PIECE_BYTES].data)
    return content
