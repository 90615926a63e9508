"""The table of each kind of result."""

from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from bregdask._results.export.spill import Spilled
from bregdask._results.kept import beside_ids, reference_variable, unused
from bregdask._results.lookup import kept_at, one_measure, plain
from bregdask._store.sparse import feature_names
from bregdask._store.sparse_array import SparseArray, pieces_of, sparse_rows
from bregdask._store.store import CHUNK_ROWS

Columns = dict[str, Any]
_PIECE_VALUES = 2**21
_PER_SAMPLE = {
    "evaluate": ("label", "group", "predicted", "suspicion", "has_copy"),
    "model": ("label", "group", "predicted", "label_quality", "has_copy"),
    "predictions": ("predicted", "confidence", "novelty"),
}


def tables_of(result: xr.Dataset, measure: str | None = None) -> Iterator[pa.Table]:
    """At least one piece. `measure` is the one to list, if the result has several."""
    kind = result.attrs["kind"]
    if measure is not None or kind == "evaluate":
        measure, result = one_measure(result, measure)
    with TemporaryDirectory(prefix="bregdask-") as folder:
        pieces = _TABLES.get(kind, _of_samples)(result, folder)
        for piece in pieces:
            if kind == "evaluate":
                piece = beside_ids(piece | {"measure": pa.repeat(measure, len(piece["sample"]))})
            yield pa.table(piece)


def _arrow(values: np.ndarray) -> pa.Array:
    """Of one type whatever the piece holds. NaN, which stands for none, becomes null."""
    if values.dtype.kind not in "OUT":
        return pa.array(values, from_pandas=True)
    return pa.array(values.astype(np.dtypes.StringDType()).astype(object), pa.string())


def _slices(rows: int, width: int = 1) -> Iterator[slice]:
    """Of rows with so many values each."""
    most = int(np.clip(_PIECE_VALUES // width, 1, CHUNK_ROWS))
    return (slice(start, start + most) for start in range(0, max(rows, 1), most))


def _read(result: xr.Dataset, names: tuple[str, ...], rows: slice) -> Columns:
    return {name: _arrow(result[name][rows].values) for name in names if name in result.variables}


def _kept(result: xr.Dataset, variable: str, rows: slice) -> Columns:
    return {name: _arrow(text) for name, text in kept_at(result, variable, rows).items()}


class _Side:
    """The ids, labels and kept columns of the samples or the gallery, by position."""

    def __init__(self, result: xr.Dataset, folder: str, *, reference: bool) -> None:
        kept = reference_variable(result) if reference else "kept"
        ids, labels = {
            "kept": ("sample", "label"),
            "gallery_kept": ("gallery_id", "gallery_label"),
            "other_kept": ("other", "other_label"),
        }[kept]
        self._names = ids, labels
        self._own = Spilled(partial(_read, result, self._names), folder)
        self._kept = Spilled(partial(_kept, result, kept), folder) if kept in result else None

    def take(self, positions: np.ndarray) -> tuple[Any, Any, Columns]:
        own = self._own.take(positions)
        kept = {} if self._kept is None else self._kept.take(positions)
        return own[self._names[0]], own.get(self._names[1]), kept


def _of_samples(result: xr.Dataset, folder: str) -> Iterator[Columns]:
    """Each with its nearest neighbour's id."""
    reference, kind = _Side(result, folder, reference=True), result.attrs["kind"]
    for rows in _slices(result.sizes["sample"]):
        columns = _read(result, ("sample", *_PER_SAMPLE[kind]), rows)
        if "suspicion" in columns:  # It is stored in float32, and rounded as `errors` does.
            columns["suspicion"] = _arrow(result["suspicion"][rows].values.astype(float).round(6))
        nearest = result["neighbor"][rows, 0].values
        columns["nearest"] = reference.take(nearest)[0]
        yield beside_ids(columns, sample=_kept(result, "kept", rows))


def _of_duplicates(result: xr.Dataset, folder: str) -> Iterator[Columns]:
    reference = _Side(result, folder, reference=True)
    for rows in _slices(result.sizes["sample"]):
        columns = _read(result, ("sample", "label"), rows)
        original = result["duplicate_of"][rows].values
        ids, labels, kept = reference.take(original)
        columns |= {"keep": original < 0, "duplicate_of": ids, "duplicate_of_label": labels}
        columns |= _read(result, ("score", "exact_copy"), rows)
        if "duplicate_group" in result:
            columns["duplicate_group"] = reference.take(result["duplicate_group"][rows].values)[0]
        columns |= _read(result, ("label_conflict",), rows)
        yield beside_ids(columns, sample=_kept(result, "kept", rows), duplicate_of=kept)


def _of_two_sides(result: xr.Dataset, folder: str) -> Iterator[Columns]:
    """A row for each neighbour, or for each pair."""
    samples, reference = (_Side(result, folder, reference=side) for side in (False, True))
    entries = {"knn": _neighbours, "pairs": _pairs, "pairwise": _cells}[result.attrs["kind"]]
    other = "neighbor" if "neighbor" in result else "other"
    for left, right, score, rank in entries(result):
        (ids, labels, kept), theirs = samples.take(left), reference.take(right)
        columns = {"sample": ids, "label": labels, "rank": rank, other: theirs[0]}
        columns |= {f"{other}_label": theirs[1], "score": score}
        yield beside_ids(columns, sample=kept, **{other: theirs[2]})


# Positions of the samples and of the gallery's rows, their scores, and any ranks.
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


def _of_vectors(result: xr.Dataset, folder: str) -> Iterator[Columns]:
    """A column for each feature, or for each component of a normal."""
    matrix = result["features" if "features" in result else "normal"]
    if (sparse := sparse_rows(matrix.variable)) is not None:
        yield from _of_non_zeros(result, sparse, folder)
        return
    names = [f"normal_{number + 1}" for number in range(matrix.shape[1])]
    if "features" in result:
        names = list(map(str, result["feature"].values.tolist()))
    for rows in _slices(len(matrix), len(names)):
        columns = _read(result, ("sample", "label", "group"), rows)
        columns = beside_ids(columns, sample=_kept(result, "kept", rows))
        for name, values in zip(names, matrix[rows].values.T.copy(), strict=True):
            columns[unused(name, "feature", columns)] = values
        yield columns


def _of_non_zeros(result: xr.Dataset, sparse: SparseArray, folder: str) -> Iterator[Columns]:
    """Sparse rows may have millions of features, so each value that is not 0 gets a row."""
    samples, names = _Side(result, folder, reference=False), feature_names(result)
    for run in pieces_of(sparse.counts):
        entries = sparse[run.start : run.stop].tocsr().tocoo()
        for part in _slices(entries.nnz):
            ids, labels, kept = samples.take(run.start + entries.row[part].astype(np.int64))
            feature = _arrow(np.array([names[at] for at in entries.col[part]], object))
            columns = {"sample": ids, "label": labels, "feature": feature}
            yield beside_ids(columns | {"value": entries.data[part]}, sample=kept)


def _of_classes(result: xr.Dataset, folder: str) -> Iterator[Columns]:
    names = [str(name) for name in result.data_vars if result[name].dims == ("class_label",)]
    yield {"class": _arrow(plain(result["class_label"].values))} | _read(
        result, tuple(names), slice(None)
    )


_TABLES = {
    "features": _of_vectors,
    "normals": _of_vectors,
    "pairwise": _of_two_sides,
    "pairs": _of_two_sides,
    "knn": _of_two_sides,
    "duplicates": _of_duplicates,
    "diagnose": _of_classes,
}
