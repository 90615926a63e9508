"""Any result as one table with ids and kept columns, a chunk at a time."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bregdask._results.kept import beside_ids, unused
from bregdask._results.lookup import SAMPLES, one_measure, reference_of
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import SparseArray, chunks_of, sparse_rows
from bregdask._store.store import CHUNK_ROWS

Columns = dict[str, Any]
_CHUNK_VALUES = 2**21
_PER_SAMPLE = {
    "evaluate": ("label", "group", "same", "time", "predicted", "suspicion", "has_copy"),
    "model": (
        *("label", "target", "group", "same", "time"),
        *("predicted", "low", "high", "label_quality", "has_copy"),
    ),
    "predictions": ("predicted", "low", "high", "confidence", "novelty"),
}
_MOST_PROBABILITIES = 20


def tables_of(result: xr.Dataset, measure: str | None = None) -> Iterator[pa.Table]:
    """At least one chunk. `measure` is the one to list, if the result has several."""
    kind = result.attrs["kind"]
    if measure is not None or kind == "evaluate":
        measure, result = one_measure(result, measure)
    with TemporaryDirectory(prefix="bregdask-") as folder:
        for chunk in _TABLES.get(kind, _of_samples)(result, _Spill(result, Path(folder))):
            if kind == "evaluate":
                chunk = beside_ids(chunk | {"measure": pa.repeat(measure, len(chunk["sample"]))})
            yield pa.table(chunk)


def _arrow(values: np.ndarray) -> pa.Array:
    """Of one type whatever the chunk holds. NaN, which stands for none, becomes null."""
    if values.dtype.kind not in "OUT":
        return pa.array(values, from_pandas=True)
    return pa.array(values.astype(np.dtypes.StringDType()).astype(object), pa.string())


def _slices(rows: int, width: int = 1) -> Iterator[slice]:
    """Of rows with so many values each."""
    most = int(np.clip(_CHUNK_VALUES // width, 1, CHUNK_ROWS))
    return (slice(start, start + most) for start in range(0, max(rows, 1), most))


def _read(result: xr.Dataset, rows: slice, *names: str) -> Columns:
    """Those of these variables that the result has. One of kept text gives each of its columns."""
    columns: Columns = {}
    for name in filter(result.variables.__contains__, names):
        values = result.variables[name][rows].values
        headers = result[f"{name}_column"].values.tolist() if values.ndim > 1 else [name]
        columns |= dict(zip(headers, map(_arrow, np.atleast_2d(values.T)), strict=True))
    return columns


class _Spill:
    """Looks rows up by position again and again, without holding them or decoding them anew.

    A chunk of a table points all over the reference set. So each chunk of that is decoded once,
    into an Arrow file in `folder`, which is mapped into memory only while rows are taken from it.
    """

    def __init__(self, result: xr.Dataset, folder: Path) -> None:
        self._result, self._folder = result, folder

    def rows(self, side: tuple[str, str, str], positions: np.ndarray) -> tuple[Any, Any, Columns]:
        """The ids, any labels and the kept columns, of the samples or of the reference set."""
        ids, labels, kept = side
        own = self.take(positions, ids, labels)
        return own[ids], own.get(labels), self.take(positions, kept) if kept in self._result else {}

    def take(self, positions: np.ndarray, *names: str) -> Columns:
        """Position -1 gives nulls."""
        if not len(positions):
            return _read(self._result, slice(0), *names)
        order = np.argsort(positions // CHUNK_ROWS, kind="stable")
        ordered, parts = np.maximum(positions[order], 0), []
        chunks, starts = np.unique(ordered // CHUNK_ROWS, return_index=True)
        for chunk, rows in zip(chunks, np.split(ordered, starts[1:]), strict=True):
            with pa.memory_map(self._file(chunk * CHUNK_ROWS, names)) as source:
                parts.append(pa.ipc.open_file(source).read_all().take(rows % CHUNK_ROWS))
        table = pa.concat_tables(parts).take(pa.array(np.argsort(order), mask=positions < 0))
        return dict(zip(table.column_names, table.columns, strict=True))

    def _file(self, start: int, names: tuple[str, ...]) -> str:
        path = self._folder / f"{'-'.join(names)}-{start}.arrow"
        if not path.exists():
            table = pa.table(_read(self._result, slice(start, start + CHUNK_ROWS), *names))
            with pa.ipc.new_file(str(path), table.schema) as writer:
                writer.write_table(table)
        return str(path)


def _of_samples(result: xr.Dataset, spill: _Spill) -> Iterator[Columns]:
    """Each with its nearest neighbour's id."""
    ids = reference_of(result)[0]
    for rows in _slices(result.sizes["sample"]):
        columns = _read(result, rows, "sample", *_PER_SAMPLE[result.attrs["kind"]])
        if "suspicion" in columns:  # It is stored in float32, and rounded as `errors` does.
            columns["suspicion"] = _arrow(result["suspicion"][rows].values.astype(float).round(6))
        columns["nearest"] = spill.take(result["neighbor"][rows, 0].values, ids)[ids]
        if "class" in result.variables:
            columns |= _of_sets(result, rows)
        yield beside_ids(columns, sample=_read(result, rows, "kept"))


def _of_sets(result: xr.Dataset, rows: slice) -> Columns:
    """The plausible classes as text, the likeliest first; and among few, each one's probability."""
    names, top = list(map(str, result["class"].values.tolist())), "top_" * ("top_class" in result)
    chances, sets = (result[top + name][rows].values for name in ("probability", "plausible"))
    order = np.argsort(-chances, axis=1, kind="stable")
    sets = np.take_along_axis(sets, order, 1)
    codes = np.take_along_axis(result["top_class"][rows].values, order, 1) if top else order
    starts = pa.array(np.r_[0, sets.sum(axis=1).cumsum()], pa.int32())
    lists = pa.ListArray.from_arrays(starts, pa.array(names, pa.string()).take(codes[sets]))
    columns = {"plausible": pc.binary_join(lists, "|")}
    if len(names) <= _MOST_PROBABILITIES:
        columns |= {f"probability_{name}": _arrow(chances[:, n]) for n, name in enumerate(names)}
    return columns


def _of_duplicates(result: xr.Dataset, spill: _Spill) -> Iterator[Columns]:
    for rows in _slices(result.sizes["sample"]):
        columns = _read(result, rows, "sample", "label")
        original = result["duplicate_of"][rows].values
        ids, labels, kept = spill.rows(reference_of(result), original)
        columns |= {"keep": original < 0, "duplicate_of": ids, "duplicate_of_label": labels}
        columns |= _read(result, rows, "score", "exact_copy")
        if "duplicate_group" in result:
            group = result["duplicate_group"][rows].values
            columns["duplicate_group"] = spill.take(group, "sample")["sample"]
        columns |= _read(result, rows, "label_conflict")
        yield beside_ids(columns, sample=_read(result, rows, "kept"), duplicate_of=kept)


def _of_two_sides(result: xr.Dataset, spill: _Spill) -> Iterator[Columns]:
    """A row for each neighbour, or for each pair."""
    entries = {"knn": _neighbours, "pairs": _pairs, "pairwise": _cells}[result.attrs["kind"]]
    other = "neighbor" if "neighbor" in result else "other"
    for left, right, score, rank in entries(result):
        ids, labels, kept = spill.rows(SAMPLES, left)
        theirs = spill.rows(reference_of(result), right)
        columns = {"sample": ids, "label": labels, "rank": rank, other: theirs[0]}
        columns |= {f"{other}_label": theirs[1], "score": score}
        yield beside_ids(columns, sample=kept, **{other: theirs[2]})


# Positions of the samples and of the reference rows, their scores, and any ranks.
Entries = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]]


def _neighbours(result: xr.Dataset) -> Entries:
    k = result.sizes["rank"]
    for rows in _slices(result.sizes["sample"], k):
        neighbor, score = (result[name][rows].values for name in ("neighbor", "score"))
        found = np.nonzero(neighbor >= 0)
        for part in _slices(len(found[0])):
            row, rank = (each[part] for each in found)
            yield rows.start + row, neighbor[row, rank], score[row, rank], rank + 1


def _pairs(result: xr.Dataset) -> Entries:
    for rows in _slices(result.sizes["pair"]):
        left, right, score = (result[name][rows].values for name in ("left", "right", "score"))
        yield left, right, score, None


def _cells(result: xr.Dataset) -> Entries:
    others = result.sizes["other"]
    for rows in _slices(result.sizes["sample"], others // 8 + 1):
        score = result["score"][rows].values.ravel()
        for part in _slices(len(score)):
            row, other = np.divmod(np.arange(*part.indices(len(score))), others)
            yield rows.start + row, other, score[part], None


def _of_vectors(result: xr.Dataset, spill: _Spill) -> Iterator[Columns]:
    """A column for each feature, or for each component of a normal."""
    matrix = result["features" if "features" in result else "normal"]
    if (sparse := sparse_rows(matrix.variable)) is not None:
        yield from _of_non_zeros(result, sparse, spill)
        return
    names = [f"normal_{number + 1}" for number in range(matrix.shape[1])]
    if "features" in result:
        names = list(map(str, result["feature"].values.tolist()))
    for rows in _slices(len(matrix), len(names)):
        columns = _read(result, rows, "sample", "label", "group", "same", "time")
        columns = beside_ids(columns, sample=_read(result, rows, "kept"))
        for name, values in zip(names, matrix[rows].values.T.copy(), strict=True):
            columns[unused(name, "feature", columns)] = values
        yield columns


def _of_non_zeros(result: xr.Dataset, sparse: SparseArray, spill: _Spill) -> Iterator[Columns]:
    """Sparse rows may have millions of features, so each value that is not 0 gets a row."""
    names = feature_names(result)
    for chunk in chunks_of(sparse.counts):
        entries = sparse[chunk.start : chunk.stop].tocsr().tocoo()
        for part in _slices(entries.nnz):
            ids, labels, kept = spill.rows(
                SAMPLES, chunk.start + entries.row[part].astype(np.int64)
            )
            feature = _arrow(np.array([names[at] for at in entries.col[part]], object))
            columns = {"sample": ids, "label": labels, "feature": feature}
            yield beside_ids(columns | {"value": entries.data[part]}, sample=kept)


def _of_classes(result: xr.Dataset, spill: _Spill) -> Iterator[Columns]:
    names = [str(name) for name in result.data_vars if result[name].dims == ("class_label",)]
    yield {"class": _arrow(result["class_label"].values)} | _read(result, slice(None), *names)


_TABLES = {
    "features": _of_vectors,
    "normals": _of_vectors,
    "pairwise": _of_two_sides,
    "pairs": _of_two_sides,
    "knn": _of_two_sides,
    "duplicates": _of_duplicates,
    "diagnose": _of_classes,
}
