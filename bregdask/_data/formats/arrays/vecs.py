"""The .fvecs, .ivecs and .bvecs files of TEXMEX: each row is its length, and then its values."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bregdask._data.formats.arrays.source import Array, raw_blocks
from bregdask._data.formats.files import damaged, open_bytes, size_of
from bregdask._options import MAX_COLUMNS
from bregdask._store.paths import public_name


def vecs_array(dtype: str, url: str) -> Array:
    with open_bytes(url) as (stream, file):
        width = int.from_bytes(stream.read(4), "little")
        if not 0 < width <= MAX_COLUMNS:
            raise damaged(url, f"its first row has {width:,} values, not 1 to {MAX_COLUMNS:,}")
        chunks = iter(partial(stream.read, 2**22), b"")
        size = size_of(url) if stream is file else 4 + sum(map(len, chunks))
    row = np.dtype([("width", "<i4"), ("values", dtype, (width,))])
    if size % row.itemsize:
        raise damaged(url, f"its {size:,} bytes are not whole rows of {width:,} values")
    rows = size // row.itemsize

    def blocks(step: int) -> Iterator[np.ndarray]:
        with open_bytes(url) as (stream, _):
            for number, block in enumerate(raw_blocks(stream, url, (rows,), row, step)):
                widths = block["width"].ravel()
                for at in np.flatnonzero(widths != width)[:1]:
                    cause = f"row {number * step + at} has {widths[at]:,} values, not {width:,}"
                    raise damaged(url, cause)
                yield block["values"][:, 0]

    return Array(public_name(url), (rows, width), np.dtype(dtype), blocks)
