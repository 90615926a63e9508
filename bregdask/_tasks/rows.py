"""Chosen rows of a feature array, as tasks that each read one chunk of them."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol
from uuid import uuid4

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from scipy.sparse import issparse, vstack

from bregdask._errors import InputError
from bregdask._kernels.filters import ALWAYS, BEFORE, unfiltered
from bregdask._kernels.metrics import Jaccard
from bregdask._metrics.catalogue import sparse_names
from bregdask._metrics.measure import Measure
from bregdask._options import MAX_COLUMNS
from bregdask._store.sparse_array import SparseArray, as_csr, chunks_of, sparse_rows
from bregdask._tasks.graphs import as_chunks, compute, shared, task

_CHUNK_BYTES = 8 * 2**20
_CHUNK_ROWS = 2**16
_AVERAGED_ROWS = 2**11  # over which the lengths of sparse rows are averaged


def concatenated(
    blocks: Sequence[Delayed], chunks: Sequence[Sized], rest: tuple[int, ...], dtype: Any
) -> da.Array:
    """The array whose rows come from these tasks, one for each chunk."""
    name, sizes = f"rows-{uuid4().hex}", (tuple(map(len, chunks)), *((size,) for size in rest))
    meta = np.empty([0] * len(sizes), dtype)
    return da.Array(as_chunks(name, blocks, len(sizes)), name, sizes, meta=meta)


def chunked(start: int, stop: int, size: int) -> list[range]:
    return [range(first, min(first + size, stop)) for first in range(start, stop, size)]


class RowMap(Protocol):
    """A fitted transform."""

    def apply(self, x: np.ndarray) -> np.ndarray: ...

    def width(self, features: int) -> int: ...


@dataclass(frozen=True)
class Rows:
    """The rows of `variable` at `positions`, which ascend, after any `transform`.

    They are read as a NumPy array, or if `sparse` as a CSR array, whichever way they are held.
    """

    variable: xr.Variable
    positions: np.ndarray
    transform: RowMap | None = None
    sparse: bool = False

    @classmethod
    def of(cls, x: Any) -> "Rows":
        """All the rows of a NumPy, Dask or CSR array."""
        held = SparseArray.of(x) if issparse(x) else x
        plain = isinstance(x, np.ndarray)
        return cls(xr.Variable(("sample", "feature"), held, fastpath=plain), np.arange(x.shape[0]))

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def width(self) -> int:
        """After any transform."""
        held = self.variable.shape[1]
        return held if self.transform is None else self.transform.width(held)

    @property
    def held_sparse(self) -> bool:
        return sparse_rows(self.variable) is not None

    def under(self, *measures: Measure) -> "Rows":
        """To be read in the form that suits these measures."""
        stay = self.held_sparse and self.transform is None
        suited = (m.sparse_map and (stay or isinstance(m.metric, Jaccard)) for m in measures)
        return replace(self, sparse=all(suited))

    def vector_width(self, measure: Measure) -> int:
        """The values of a vector, or of a dense one that needs as much memory as a sparse one."""
        if (counts := self._counts) is None:
            return measure.width(self.width)
        totals = np.add.reduceat(counts, np.arange(0, len(counts), _AVERAGED_ROWS), dtype=np.int64)
        return 3 * int(totals.max()) // min(len(counts), _AVERAGED_ROWS) + 8

    @property
    def _counts(self) -> np.ndarray | None:
        """Of each row's values, if the rows are sparse from the start."""
        held = sparse_rows(self.variable) if self.sparse and self.transform is None else None
        return None if held is None else held.counts[self.positions]

    def chunks(self) -> list[range]:
        """Of a size that depends on the width alone, so that sums over them always agree.

        Those of sparse rows depend on the counts of their values.
        """
        if (counts := self._counts) is not None:
            return chunks_of(counts)
        size = int(
            np.clip(_CHUNK_BYTES // (8 * max(self.width, self.variable.shape[1])), 256, _CHUNK_ROWS)
        )
        return chunked(0, len(self), size)

    def source(self, chunk: range) -> Any:
        """A task's argument that `read` turns into these rows."""
        positions = self.positions[chunk.start : chunk.stop]
        start, stop = int(positions[0]), int(positions[-1]) + 1
        chosen = None if stop - start == len(positions) else positions - start
        raw: Any
        if self._in_store:  # Its tasks then share one object, which is pickled once.
            raw = partial(_load_from, self.variable, start, stop, chosen)
        elif (held := sparse_rows(stretch := self.variable[start:stop])) is not None:
            held = held if chosen is None else held[chosen]
            if self.sparse and self.transform is None:
                return partial(SparseArray.tocsr, held)
            require_dense("This", self.variable.shape[1])
            raw = partial(np.asarray, held)
        elif stretch.chunks is None:
            raw = partial(_load, stretch, chosen)
        else:
            raw = stretch.data if chosen is None else stretch.data[chosen]
        if self.transform is not None:
            raw = task("transform", _apply, self._transform, raw)
        return task("make-sparse", partial(_apply, as_csr), raw) if self.sparse else raw

    @property
    def _in_store(self) -> bool:
        """Whether xarray reads the rows lazily, without Dask."""
        return not (self.variable._in_memory or self.variable.chunks or self.held_sparse)

    def load(self) -> np.ndarray:
        """The rows as one dense array in this process."""
        # For a few rows, xarray's indexing would outlast a search.
        held: Any = (
            self.variable._data if type(self.variable._data) is np.ndarray else self.variable
        )
        x = np.asarray(held if len(self) == len(held) else held[self.positions])
        return x if self.transform is None else self.transform.apply(x)

    def gather(self) -> Any:
        """As `load`, but read by tasks, a chunk at a time."""
        parts = compute(*self.map("gather", lambda x: x, self.chunks()))
        return vstack(parts, "csr") if self.sparse else np.concatenate(parts)

    def take(self, chosen: np.ndarray) -> "Rows":
        """The rows with these ascending numbers."""
        return replace(self, positions=self.positions[chosen])

    def untransformed(self) -> da.Array | SparseArray:
        """The rows as a dataset holds them. They are read when that is stored or computed."""
        if (sparse := sparse_rows(self.variable)) is not None:
            return sparse[self.positions]
        plain = Rows(self.variable, self.positions)
        values = plain.map("read-rows", np.asarray, chunks := plain.chunks())
        return concatenated(values, chunks, (plain.width,), self.variable.dtype)

    def followed_by(self, other: "Rows") -> "Rows":
        """Under this one's transform. Both must be dense, or both sparse."""
        parts: list[Any] = [each.untransformed() for each in (self, other)]
        whole = vstack([p.tocsr() for p in parts]) if self.held_sparse else da.concatenate(parts)
        return replace(Rows.of(whole), transform=self.transform)

    @cached_property
    def _transform(self) -> Delayed:
        return shared(self.transform and self.transform.apply)

    def map(
        self, name: str, work: Callable[[np.ndarray], Any], chunks: Sequence[range]
    ) -> list[Delayed]:
        """One task for each chunk, which calls `work` on its rows."""
        return [task(name, partial(_apply, work), self.source(chunk)) for chunk in chunks]

    def map_labelled(
        self, name: str, work: Callable[..., Any], labels: np.ndarray, common: Delayed
    ) -> list[Delayed]:
        """One task for each chunk, which calls `work` on its labels, its source and `common`."""
        return [
            task(name, partial(work, labels[chunk.start : chunk.stop]), self.source(chunk), common)
            for chunk in self.chunks()
        ]


class Codes(NamedTuple):
    """Those of some `LabelledRows`."""

    labels: np.ndarray
    groups: np.ndarray
    filters: np.ndarray

    def __reduce__(self) -> tuple:
        """They reach a worker through the scheduler, so they travel in few bytes."""
        return _unpacked, (_packed(self.labels), _packed(self.groups), self.filters)


def _packed(codes: np.ndarray) -> tuple[int, int, int, np.ndarray | None]:
    """The count, and codes that are `first + step * n` and then any rest."""
    if not len(codes):
        return 0, 0, 0, None
    for step in (0, 1):
        if codes[-1] - codes[0] == step * (len(codes) - 1) and (np.diff(codes) == step).all():
            return len(codes), int(codes[0]), step, None
    rest = codes - (least := codes.min())
    return len(codes), int(least), 0, rest.astype(np.min_scalar_type(rest.max()))


def _unpacked(labels: tuple, groups: tuple, filters: np.ndarray) -> Codes:
    def codes(count: int, first: int, step: int, rest: np.ndarray | None) -> np.ndarray:
        return (first + step * np.arange(count) + (0 if rest is None else rest)).astype(np.int32)

    return Codes(codes(*labels), codes(*groups), filters)


@dataclass(frozen=True)
class LabelledRows:
    """One side of a search. Labels and groups are int32 codes; a group's rows are never paired.

    Any `filters` say which reference rows each query sees, as in `_kernels/filters.py`.
    """

    rows: Rows
    labels: np.ndarray
    groups: np.ndarray
    filters: np.ndarray = field(default_factory=partial(unfiltered, 0))

    def __post_init__(self) -> None:
        if not self.filters.shape[1]:
            object.__setattr__(self, "filters", unfiltered(len(self.rows)))

    @classmethod
    def of(cls, rows: Rows, *, queries: bool = False) -> "LabelledRows":
        """Without labels. Each reference row is a group of its own, and queries are in none."""
        groups = (
            np.full(len(rows), -1, np.int32) if queries else np.arange(len(rows), dtype=np.int32)
        )
        return cls(rows, np.zeros(len(rows), np.int32), groups)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_filtered(self) -> bool:
        return bool(self.filters.shape[1])

    @property
    def is_timed(self) -> bool:
        return self.is_filtered and bool((self.filters[:, BEFORE] != ALWAYS).any())

    def codes(self, chunk: range | None = None) -> Codes:
        """The labels, groups and filters of these rows, by default all, as a block takes them."""
        part = slice(None) if chunk is None else slice(chunk.start, chunk.stop)
        return Codes(self.labels[part], self.groups[part], self.filters[part])

    def take(self, chosen: np.ndarray) -> "LabelledRows":
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        codes = (each.take(chosen, axis=0) for each in self.codes())
        return LabelledRows(self.rows.take(chosen), *codes)

    def unfiltered(self) -> "LabelledRows":
        return LabelledRows(self.rows, self.labels, self.groups)

    def in_form(self, sparse: bool) -> "LabelledRows":
        return replace(self, rows=replace(self.rows, sparse=sparse))

    def transformed(self, transform: RowMap | None) -> "LabelledRows":
        if transform is self.rows.transform:
            return self
        return replace(self, rows=replace(self.rows, transform=transform))


def require_dense(subject: str, width: int) -> None:
    """Refuse to make sparse rows dense if they have more features than dense rows may."""
    if width > MAX_COLUMNS:
        raise InputError(
            f"{subject} needs dense rows, which may have up to {MAX_COLUMNS:,} features, and these "
            f"have {width:,}. They stay sparse in a search for neighbours or close pairs, with no "
            f"transform, under {', '.join(sparse_names())}."
        )


def read(source: np.ndarray | Callable[[], np.ndarray]) -> np.ndarray:
    """Inside a task, the rows behind `Rows.source`."""
    return source() if callable(source) else source


def _apply(work: Callable[[np.ndarray], Any], source: Any) -> Any:
    return work(read(source))


def _load_from(whole: xr.Variable, start: int, stop: int, chosen: np.ndarray | None) -> np.ndarray:
    return _load(whole[start:stop], chosen)


def _load(stretch: xr.Variable, chosen: np.ndarray | None) -> np.ndarray:
    if chosen is None:
        return stretch.values
    # A chunk at a time, since few rows may be chosen from a long stretch.
    out = np.empty((len(chosen), *stretch.shape[1:]), stretch.dtype)
    step, done = max(1, 4 * _CHUNK_BYTES // out[0].nbytes), 0
    while done < len(chosen):
        start, end = chosen[done], np.searchsorted(chosen, chosen[done] + step)
        out[done:end] = stretch[start : chosen[end - 1] + 1].values[chosen[done:end] - start]
        done = int(end)
    return out
