"""Safetensors files: a JSON header, and then each tensor's bytes.

They are read directly, since the format's own package needs a local file, and PyTorch for bfloat16.
"""

import json
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from bregdask._data.formats.arrays.source import Array, raw_blocks, unreadable
from bregdask._data.formats.files import naming_damage, open_seekable
from bregdask._store.paths import public_name

_MAX_HEADER = 10**8  # as the format sets it
_TYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{sign}{8 * size}": f"<{sign.lower()}{size}" for sign in "IU" for size in (1, 2, 4, 8)
}


def safetensors_arrays(url: str) -> dict[str, Array]:
    name, arrays = public_name(url), {}
    with open_seekable(url) as file, naming_damage(url, ValueError, KeyError, TypeError):
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(size, _MAX_HEADER)))
        header.pop("__metadata__", None)
        for key, entry in sorted(header.items()):
            shape, kind = tuple(map(int, entry["shape"])), entry["dtype"]
            if kind not in _TYPES:
                problem = f"holds values of type {kind}. Convert them to float32"
                arrays[key] = unreadable(f"{name}/{key}", shape, problem)
                continue
            (start, end), dtype = entry["data_offsets"], np.dtype(_TYPES[kind])
            if min(start, *shape, 0) < 0 or end - start != math.prod(shape) * dtype.itemsize:
                raise ValueError(f"the size of {key!r} does not fit its shape")
            blocks = partial(_blocks, url, 8 + size + start, shape, kind)
            dtype = np.dtype(np.float32) if kind == "BF16" else dtype
            arrays[key] = Array(f"{name}/{key}", shape, dtype, blocks)
    return arrays


def _blocks(
    url: str, offset: int, shape: tuple[int, ...], kind: str, step: int
) -> Iterator[np.ndarray]:
    with open_seekable(url) as file:
        file.seek(offset)
        for block in raw_blocks(file, url, shape, np.dtype(_TYPES[kind]), step):
            # A bfloat16 is the upper half of a float32.
            yield (block.astype(np.uint32) << 16).view(np.float32) if kind == "BF16" else block
