"""Writing CSV and Parquet tables a chunk at a time. In CSV, users' text stays text."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from bregdask._errors import InputError, option

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

ENDINGS = (".csv", ".parquet")
# What a spreadsheet would run. A signed number, such as the label -1, is no formula.
_FORMULA = re.compile(r"(?![-+]\d+\.?\d*$)(\s*[-=+@]|[\t\r])")


def as_csv(frame: "pd.DataFrame", *, header: bool = True) -> str:
    import csv

    import pandas as pd

    safe, has_return = frame.copy(), False
    for name in frame.select_dtypes(exclude=["number", "bool", "datetimetz"]):
        cells = [f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in frame[name]]
        safe[name] = pd.Series(cells, frame.index, dtype=object)
        has_return |= any(isinstance(cell, str) and "\r" in cell for cell in cells)
    safe.columns = [f"'{name}" if _FORMULA.match(str(name)) else name for name in frame]
    has_return |= header and any("\r" in str(name) for name in frame)
    # Minimal quoting would leave a carriage return bare, where it starts a new row.
    quoting: Any = csv.QUOTE_NONNUMERIC if has_return else csv.QUOTE_MINIMAL
    return safe.to_csv(index=False, header=header, lineterminator="\n", quoting=quoting)


def require_free(url: str, overwrite: bool) -> None:
    from bregdask._store import paths

    filesystem, path = paths.resolve(url)
    if filesystem.isdir(path):
        raise InputError(f"{url} is a folder. Choose another {option('out')}.")
    if filesystem.exists(path) and not overwrite:
        raise InputError(
            f"{url} already exists. Choose another {option('out')}, or replace it with "
            f"{option('overwrite', True)}."
        )


def write_table(chunks: Iterable["pa.Table"], url: str) -> int:
    """Returns the rows. The file appears whole or not at all, and its name gives the format."""
    import pyarrow.parquet as pq

    from bregdask._store import paths

    paths.makedirs(paths.absolute(url).rpartition("/")[0] or "/")
    rows = 0
    with paths.atomic_write(url) as file, ExitStack() as stack:
        for number, chunk in enumerate(chunks):
            rows += len(chunk)
            if url.lower().endswith(".csv"):
                frame = chunk.to_pandas(integer_object_nulls=True)
                file.write(as_csv(frame, header=not number).encode())
                continue
            if not number:
                writer = stack.enter_context(pq.ParquetWriter(file, chunk.schema))
            writer.write_table(chunk)
    return rows
