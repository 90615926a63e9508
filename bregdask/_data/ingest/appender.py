"""Writing a feature store's variables while their length is still unknown."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import zarr
from scipy.sparse import csr_array

from bregdask._store import paths
from bregdask._store.integrity import unsound
from bregdask._store.schema import KINDS, identity
from bregdask._store.sparse import WIDTH
from bregdask._store.sparse_array import CHUNK_VALUES
from bregdask._store.store import CHUNK_BYTES, chunk_rows, codecs, zarr_store

_TEXT = np.dtypes.StringDType()


class Appender:
    """Takes rows of any variable, and stores them one whole chunk at a time.

    `guard` is called before each write, and raises to forbid it.
    """

    def __init__(self, url: str, guard: Callable[[], None]) -> None:
        self._url, self._guard = url, guard
        self._group = zarr.open_group(zarr_store(url), mode="a", zarr_format=3)
        self._group.update_attributes(identity("features"))
        self._variables: dict[str, _Growing] = {}
        self._nonzeros = 0

    def append(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            if array.dtype.kind in "OU":
                array = array.astype(_TEXT)
            if name not in self._variables:
                self._variables[name] = _Growing(self._group, name, array, self._guard)
            self._variables[name].append(array)

    def append_sparse(self, x: csr_array) -> None:
        if "features_indptr" not in self._variables:
            self._group.update_attributes({WIDTH: x.shape[1]})
            self.append(features_indptr=np.zeros(1, np.int64))
        self.append(
            features_indptr=self._nonzeros + x.indptr[1:].astype(np.int64),
            features_indices=x.indices.astype(np.int32, copy=False),
            features_data=x.data,
        )
        self._nonzeros += x.nnz

    def append_text(self, name: str, *columns: pa.Array) -> None:
        """A chunk at a time, since NumPy needs several times the room that Arrow does."""
        rows = len(columns[0])
        step = chunk_rows(sum(column.nbytes for column in columns) // max(rows, 1))
        for start in range(0, rows, step):
            parts = [column.slice(start, step).to_numpy(zero_copy_only=False) for column in columns]
            matrix = len(KINDS["features"][name].dims) > 1
            self.append(**{name: np.stack(parts, axis=1) if matrix else parts[0]})

    def state(self) -> dict[str, Any]:
        """How much of each variable is stored, and the rows that wait for a whole chunk."""
        variables = {name: variable.state() for name, variable in self._variables.items()}
        return {"variables": variables, "nonzeros": self._nonzeros}

    def can_restore(self, state: dict[str, Any]) -> bool:
        """A power cut may have taken chunks that were written before the state was saved."""
        keys = []
        for name, saved in state["variables"].items():
            if saved["chunks"] and not paths.read_json(f"{self._url}/{name}/zarr.json"):
                return False
            keys += [f"{name}/c/{n}" + "/0" * len(saved["width"]) for n in range(saved["chunks"])]
        return not unsound(self._url, keys)

    def restore(self, state: dict[str, Any], besides: str) -> None:
        """Variables that were begun later are removed, `besides` one entry of the folder."""
        begun = {name for name, saved in state["variables"].items() if saved["chunks"]}
        for name in paths.listdir(self._url) - begun - {"zarr.json", besides}:
            paths.remove(f"{self._url}/{name}")
        for name, saved in state["variables"].items():
            held = saved["held"]
            if isinstance(held, list):
                held = np.array(held, _TEXT).reshape(-1, *saved["width"])
            self._variables[name] = variable = _Growing(self._group, name, held, self._guard)
            variable.restore(saved["chunks"], held)
        self._nonzeros = state["nonzeros"]

    def close(self, **attributes: Any) -> zarr.Group:
        for variable in self._variables.values():
            variable.close()
        return self._group.update_attributes(attributes)

    def replace(self, name: str, texts: dict[str, str]) -> None:
        """Put others in place of these texts, in a variable that has been closed."""
        array: Any = self._group[name]
        array = array.with_config({"write_empty_chunks": True})
        for number in range(array.nchunks):
            self._guard()
            new = [texts.get(text, text) for text in array.blocks[number].tolist()]
            array.blocks[number] = np.array(new, _TEXT)


class _Growing:
    def __init__(
        self, group: zarr.Group, name: str, like: np.ndarray, guard: Callable[[], None]
    ) -> None:
        self._group, self._name, self._guard = group, name, guard
        width = like.shape[1:]
        rows = chunk_rows(int(np.prod(width)) * like.itemsize)
        self._nonzero = KINDS["features"][name].dims == ("nonzero",)
        self._chunk = np.empty((CHUNK_VALUES if self._nonzero else rows, *width), like.dtype)
        self._array: zarr.Array | None = None
        self._stored = self._held = self._letters = 0

    def append(self, rows: np.ndarray) -> None:
        while len(rows):
            taken = min(len(rows), len(self._chunk) - self._held)
            self._chunk[self._held : self._held + taken] = rows[:taken]
            self._held += taken
            if self._array is None and rows.dtype == _TEXT:  # Long text makes for short chunks.
                self._letters += int(np.strings.str_len(rows[:taken]).sum())
                if self._letters >= CHUNK_BYTES:
                    self._chunk = self._chunk[: self._held]
            rows = rows[taken:]
            if self._held == len(self._chunk):
                self._flush()

    def state(self) -> dict[str, Any]:
        held = self._chunk[: self._held]
        return {
            "chunks": self._stored // len(self._chunk),
            "width": held.shape[1:],
            "held": held.tolist() if held.dtype == _TEXT else held,
        }

    def restore(self, chunks: int, held: np.ndarray) -> None:
        if chunks:
            array: Any = self._group[self._name]
            self._array = array.with_config({"write_empty_chunks": True})
            self._chunk, self._stored = self._chunk[: array.chunks[0]], chunks * array.chunks[0]
        self.append(held)

    def close(self) -> None:
        if self._held or (self._nonzero and self._array is None):
            self._flush()
        if self._array is not None and self._array.shape[0] != self._stored:
            self._array.resize((self._stored, *self._chunk.shape[1:]))

    def _flush(self) -> None:
        self._guard()
        rows, end = self._chunk[: self._held], self._stored + self._held
        if self._array is None:
            declared = KINDS["features"][self._name]
            self._array = self._group.create_array(
                self._name,
                shape=rows.shape,
                chunks=(max(len(rows), 1), *rows.shape[1:]),
                dtype=rows.dtype,
                compressors=codecs(rows.dtype),
                dimension_names=declared.dims,
                attributes={"long_name": declared.meaning},
                config={"write_empty_chunks": True},
            )
        if end > self._array.shape[0]:  # doubling, since a resize visits every chunk
            self._array.resize((2 * self._stored, *rows.shape[1:]))
        self._array[self._stored : end] = rows
        self._stored, self._held = end, 0
