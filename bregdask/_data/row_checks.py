"""Finding the rows of a feature set that cannot be used, and where they came from."""

from bisect import bisect_right
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import zarr
from scipy.sparse import issparse

from bregdask._data.formats.rows import row_location
from bregdask._errors import InputError, option


def refuse_repeated_ids(group: zarr.Group, files: list[dict[str, Any]]) -> None:
    """Only the ids' hashes are in memory, so ids with equal hashes are read back to compare."""
    stored: Any = group
    ids = stored["sample"]
    chunks = (ids.blocks[number].astype(object) for number in range(ids.nchunks))
    hashes = np.concatenate([pd.util.hash_array(each, categorize=False) for each in chunks])
    ordered = np.sort(hashes)
    for shared in np.unique(ordered[1:][ordered[1:] == ordered[:-1]]):
        seen: dict[str, int] = {}
        for at in np.flatnonzero(hashes == shared).tolist():
            key = str(stored["sample"][at : at + 1][0])
            if seen.setdefault(key, at) != at:
                where = [
                    row_location(
                        *file_row(files, int(stored["source_row"][p])),
                        int(stored["source_line"][p]),
                    )
                    for p in (seen[key], at)
                ]
                raise InputError(
                    f"The id {key!r} is at {where[0]} and again at {where[1]}. Ids must be "
                    f"unique: correct them, or give the column to {option('group')} or "
                    f"{option('drop')} instead."
                )


def file_row(files: list[dict[str, Any]], row: int) -> tuple[str, int]:
    """The file that a row of the joined sources came from, and its number there."""
    file = files[bisect_right(files, row, key=lambda file: file["start"]) - 1]
    return file["name"], row - file["start"]


def not_finite(x: Any, allow_nan: bool) -> list[tuple[int, int]]:
    """Each row that has such a value, with the first one's column."""
    values = x.data if issparse(x) else x
    if x.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return []
    if issparse(x):
        rows, columns = (each[~finite] for each in x.tocoo().coords)
    else:
        rows, columns = np.nonzero(np.isinf(values) if allow_nan else ~finite)
    rows, first = np.unique(rows, return_index=True)
    return list(zip(rows.tolist(), columns[first].tolist(), strict=True))


def is_blank(texts: pa.Array) -> np.ndarray:
    """A no-break space is not: it is a word in some files of word vectors."""
    return pc.or_(pc.equal(texts, ""), pc.ascii_is_space(texts)).to_numpy(zero_copy_only=False)
