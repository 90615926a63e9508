"""What every reader gives: a source, and its rows in batches."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.columns import Columns
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.notation import Notation
from bregdask._errors import InputError
from bregdask._options import Reading

BATCH_BYTES = 8 * 2**20


@dataclass
class Batch:
    """Consecutive rows of one source. Faulty rows stay in the batch, so none is renumbered."""

    values: Any  # a NumPy array, or a `SparseArray`
    texts: dict[str, pa.Array]  # by role, as in `Columns.titles`
    done: float  # the fraction of the source read so far
    faults: dict[int, Fault] = field(default_factory=dict)  # by position in the batch
    lines: np.ndarray | None = None  # in a text file, from 1
    rows: np.ndarray | None = None  # row numbers that a feature store brings along
    last_line: int = 0  # of a text file, that was read for this batch


@dataclass
class Source:
    name: str
    columns: Columns
    dtype: np.dtype
    rows: int
    batches: Callable[[], Iterator[Batch]]
    exact: bool = True  # whether `rows` was counted, not estimated
    after_line: Callable[[int], Iterator[Batch]] | None = None  # the batches past a `last_line`
    sparse: bool = False
    reading: dict[str, Any] = field(default_factory=dict)  # how a feature store was read
    # The first and last index of a file that gives no width, so that another's may differ.
    index_range: tuple[int, int] | None = None
    other_matrices: list[str] = field(
        default_factory=list
    )  # of an AnnData whose X was read unasked
    barcodes: Sequence[str] = ()  # the ids of cells, if the file gave them unasked
    is_table: bool = False  # whether it may have rows of totals, as a spreadsheet does
    respelt: dict[str, str] = field(default_factory=dict)  # in making a feature store
    notation: Notation = field(default_factory=Notation)  # of the numbers that are held as text
    inferred: dict[str, str] = field(default_factory=dict)  # in making a feature store


def fills_gaps(sources: list[Source], reading: Reading) -> bool:
    """Whether missing values get medians. A feature store brings that option along."""
    return bool(reading.missing or any("missing" in source.reading for source in sources))


def batch_rows(width: int) -> int:
    """How many rows of this many numbers to handle at a time."""
    return int(np.clip(BATCH_BYTES // (8 * max(width, 1)), 1, 2**16))


def feature_dtype(dtype: np.dtype, name: str) -> np.dtype:
    """The type in which such values are stored: their own, in this machine's byte order."""
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(
            f"{name} holds values of type {dtype}, and features must be real numbers of up to "
            "64 bits. Convert them, for example with astype(float)."
        )
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("=")


def as_text(values: Any, name: str) -> pa.Array:
    """Ids, labels, groups or other columns as text, with the empty string for a missing one."""
    if isinstance(values, np.ndarray) and values.dtype.kind == "T":
        values = values.astype(object)
    elif isinstance(values, np.ndarray) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    try:
        array = values if isinstance(values, pa.Array) else pa.array(values)
        return pc.if_else(pc.is_null(array, nan_is_null=True), "", array.cast(pa.string()))
    except pa.ArrowException as error:
        raise InputError(
            f"{name}: ids, labels, groups and kept or categorical columns must be text or numbers "
            f"({error}). "
            "Choose another column, or convert this one."
        ) from None


def file_row(files: list[dict[str, Any]], row: int) -> tuple[str, int]:
    """The file that a row of the joined sources came from, and its number there."""
    file = files[bisect_right(files, row, key=lambda file: file["start"]) - 1]
    return file["name"], row - file["start"]


def row_location(
    name: str, row: int, line: int | None = None, column: str | int | None = None
) -> str:
    """Where a row or a value is in a file."""
    where = f"{name}, row {row} ({f'line {line}' if line else 'from 0'})"
    if column is None:
        return where
    return f"{where}, column {column!r}" + ("" if isinstance(column, str) else " (from 1)")
