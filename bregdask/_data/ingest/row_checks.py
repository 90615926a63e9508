"""Finding the rows that cannot be used."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import issparse

from bregdask._data.formats.faults import Fault
from bregdask._data.formats.notation import Notation, is_number
from bregdask._data.formats.rows import file_row, row_location
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name


def refuse_repeated_ids(stored: Any, files: list[dict[str, Any]]) -> None:
    """Only the ids' hashes are in memory, so ids with equal hashes are read back to compare."""
    ids, rows, lines = (stored[name] for name in ("sample", "source_row", "source_line"))
    chunks = (ids.blocks[number].astype(object) for number in range(ids.nchunks))
    hashes = np.concatenate([pd.util.hash_array(each, categorize=False) for each in chunks])
    ordered = np.sort(hashes)
    for shared in np.unique(ordered[1:][ordered[1:] == ordered[:-1]]):
        seen: dict[str, int] = {}
        for at in np.flatnonzero(hashes == shared).tolist():
            key = str(ids[at : at + 1][0])
            if seen.setdefault(key, at) != at:
                first, again = (
                    row_location(*file_row(files, int(rows[p])), int(lines[p]))
                    for p in (seen[key], at)
                )
                raise InputError(
                    f"The id {key!r} is at {first} and again at {again}. Ids must be "
                    f"unique: correct them, or give the column to {option('group')} or "
                    f"{option('drop')} instead."
                )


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


def targets_of(
    texts: pa.Array, title: Name, notation: Notation, optional: bool
) -> tuple[np.ndarray, dict[int, Fault]]:
    """The numbers, and the rows that have none. A new row may have a gap, which is NaN."""
    values, faults = notation.read(texts, title)
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        if (cell := texts[at].as_py().strip()) in GAPS:
            faults |= {} if optional else {at: Fault("the target is missing", title, "Fill it in")}
        elif not is_number(cell):
            remedy = f"Correct it, give a column of classes to {option('label')}"
            faults[at] = Fault(f"the target {cell[:60]!r} is not a finite number", title, remedy)
        elif at not in faults:
            faults[at] = Fault(f"the target {cell[:60]!r} is not finite", title, "Correct it")
    return values, faults


def is_blank(texts: pa.Array) -> np.ndarray:
    """A no-break space is not: it is a word in some files of word vectors."""
    return pc.or_(pc.equal(texts, ""), pc.ascii_is_space(texts)).to_numpy(zero_copy_only=False)
