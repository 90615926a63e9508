"""Looking rows up by position again and again, without holding them or decoding them anew."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bregdask._store.store import CHUNK_ROWS


class Spilled:
    """The columns that `read` gives for a slice of so many rows.

    A piece of a table points all over the gallery. So each chunk of that is decoded once, into an
    Arrow file in `folder`, and the file is mapped into memory only while rows are taken from it.
    """

    def __init__(self, read: Callable[[slice], dict[str, Any]], folder: str) -> None:
        self._read, self._folder = read, Path(folder)

    def take(self, positions: np.ndarray) -> dict[str, pa.ChunkedArray]:
        """Position -1 gives nulls."""
        order = np.argsort(positions // CHUNK_ROWS, kind="stable")
        ordered, parts = np.maximum(positions[order], 0), []
        chunks, starts = np.unique(ordered // CHUNK_ROWS, return_index=True)
        for chunk, rows in zip(chunks, np.split(ordered, starts[1:]), strict=False):
            with pa.memory_map(self._file(chunk)) as source:
                parts.append(pa.ipc.open_file(source).read_all().take(rows % CHUNK_ROWS))
        if not parts:
            parts = [pa.table(self._read(slice(0)))]
        table = pa.concat_tables(parts).take(pa.array(np.argsort(order), mask=positions < 0))
        return dict(zip(table.column_names, table.columns, strict=True))

    def _file(self, chunk: int) -> str:
        path = self._folder / f"{id(self)}-{chunk}.arrow"
        if not path.exists():
            table = pa.table(self._read(slice(chunk * CHUNK_ROWS, (chunk + 1) * CHUNK_ROWS)))
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table)
        return str(path)
