"""Each query's closest codes in the cells that it probes.

    closeness = dot(query, code) + the code's bias

A *key* is a closeness and a position in one int64. It sorts by closeness, and then the lower
position is the larger. That order is total, so the cells may be scanned in any order.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.filters import sees, unfiltered
from bregdask._kernels.jit import borrowing, call, cgutils, intrinsic, kernel
from bregdask._kernels.memory import aligned, aligned_empty, prefetch
from bregdask._kernels.screens.choice import choose_for_bytes
from bregdask._kernels.screens.tile import (
    backend_of,
    begin_tiles,
    end_tiles,
    lowest_bit,
    tile_of,
    tile_shape,
)

_NEVER = 2**31 - 1  # a closeness that nothing has, and the position of no row
_LANES = 8  # keys that move at once, and so a list is padded to a multiple
_SPARE = 32  # rows after the last, since a tile may reach past it


class InvertedLists(NamedTuple):
    """Codes in the order of their cells. Those of `cells[n]` start at `starts[n]`."""

    codes: np.ndarray
    bias: np.ndarray
    total: np.ndarray  # of each code's bytes
    groups: np.ndarray
    positions: np.ndarray
    cells: np.ndarray
    starts: np.ndarray
    filters: np.ndarray

    @classmethod
    def of(
        cls,
        cell: np.ndarray,
        codes: np.ndarray,
        bias: np.ndarray,
        groups: np.ndarray,
        positions: np.ndarray,
        filters: np.ndarray | None = None,
    ) -> "InvertedLists":
        order = np.argsort(cell)
        cells, starts = np.unique(cell[order], return_index=True)
        order = np.pad(order, (0, _SPARE))
        bias, groups, positions = (x[order].astype(np.int32) for x in (bias, groups, positions))
        total, ends = codes.sum(axis=1, dtype=np.int32)[order], np.r_[starts, len(cell)]
        filters = unfiltered(len(order)) if filters is None else filters.take(order, 0)
        cells = cells.astype(np.int64)
        return cls(codes.take(order, 0), bias, total, groups, positions, cells, ends, filters)


class Probes(NamedTuple):
    """The queries by the cells that they probe. Those of cell c start at `starts[c]`."""

    queries: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, probed: np.ndarray, cells: int) -> "Probes":
        """From (query, probe), in uint16. A number that is no cell's is passed over."""
        return cls(*_by_cell(probed, cells))


class Shortlists:
    """For each query, the `places` closest codes that reach its `floor` and may be its own.

    If they all tie, `spare` places take more of that closeness.
    """

    def __init__(
        self,
        codes: np.ndarray,
        groups: np.ndarray,
        places: int,
        floor: Any,
        filters: np.ndarray | None = None,
        spare: int = 0,
    ) -> None:
        self.filters = unfiltered(len(codes)) if filters is None else filters
        self._backend, self._groups = choose_for_bytes(codes.shape[1]), groups
        self._words = (codes.view(np.uint8) + np.uint8(self._backend.unsigned_shift)).view(np.int32)
        shape = len(codes), -(-(places + spare) // _LANES) * _LANES
        self._padded = aligned_empty(shape, np.dtype(np.int64))
        self._keys = self._padded[:, :places]
        self._padded.T[:] = np.clip(floor, -_NEVER, _NEVER - 1).astype(np.int64) << 32

    def scan(self, lists: InvertedLists, probes: Probes) -> None:
        """Cells that are not among these lists are passed over."""
        backend = self._backend
        steps = backend.words(4 * self._words.shape[1])
        columns = aligned(np.zeros((steps, backend.columns), self._words.dtype))
        bias = lists.bias - backend.unsigned_shift * lists.total
        queries = self._words, self._groups, self.filters, *probes
        keys = self._padded, self._keys.shape[1] - 1
        _scan(backend.tag, lists._replace(bias=bias), *queries, columns, *keys)

    @property
    def closeness(self) -> np.ndarray:
        return self._keys >> 32

    @property
    def positions(self) -> np.ndarray:
        """Closest first, and -1 for an empty place."""
        return _positions(self._keys)

    def has(self, count: int) -> np.ndarray:
        """Whether each list has so many codes."""
        return _positions(self._keys[:, count - 1]) >= 0

    @property
    def overflowing(self) -> np.ndarray:
        """Whether a tie fills even the spare places."""
        return self._padded[:, 0] >> 32 == self._padded[:, -1] >> 32

    def pairs(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each listed code of the `wanted` queries, as its query and its position."""
        i, keys = _listed(self._padded, self._keys.shape[1], wanted)
        return i, _positions(keys)


def _positions(keys: np.ndarray) -> np.ndarray:
    lower = keys.astype(np.int32)
    return np.where(lower == 0, np.int32(-1), _NEVER - lower)


@kernel
def _listed(keys: np.ndarray, places: int, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    queries, found, count = np.empty(keys.size, np.int32), np.empty(keys.size, np.int64), 0
    for query in range(len(keys)):
        for place in range(keys.shape[1] * wanted[query]):
            key = keys[query, place]
            if not key & _NEVER or (place >= places and key >> 32 < keys[query, 0] >> 32):
                break
            queries[count], found[count] = query, key
            count += 1
    return queries[:count], found[:count]


@kernel
def _by_cell(probed: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """A counting sort. What is passed over counts as one more cell, so that nothing branches."""
    starts = np.zeros(cells + 3, np.int64)
    for cell in probed.ravel():
        starts[np.uint32(min(cell, cells) + 2)] += 1
    starts = starts.cumsum()
    queries = np.empty(probed.size, np.uint32)
    for query in range(len(probed)):
        for cell in probed[query]:
            own = np.uint32(min(cell, cells) + 1)
            queries[np.uint64(starts[own])] = query
            starts[own] += 1
    return queries, starts


@intrinsic(types.boolean)
def _survivors(
    builder: ir.IRBuilder, tag: Any, rows: Any, columns: Any, steps: Any, masks: Any, out: Any
) -> ir.Value:
    """The rows are multiplied where they lie, so no back end has them interleaved."""
    backend = replace(backend_of(tag), interleaved_rows=False)
    return tile_of(builder, backend, rows, columns).survivors(steps, masks, out)


@borrowing
def _at(array: np.ndarray, words: int = 0) -> np.int64:
    return np.int64(array.ctypes.data) + 4 * words


@intrinsic(types.void)
def _insert(builder: ir.IRBuilder, keys: Any, start: Any, places: Any, key: Any) -> None:
    """Add a key to the falling list at this flat index, unless it is there. Nothing branches.

    Of the `places`, only whole vectors are used.
    """
    kind = ir.VectorType(key.type, _LANES)
    first = builder.bitcast(builder.gep(keys, [start]), kind.as_pointer())
    count, indices = (
        builder.udiv(places, places.type(_LANES)),
        ir.VectorType(ir.IntType(32), _LANES),
    )
    alone = builder.insert_element(kind(None), key, key.type(0))
    key = builder.shuffle_vector(alone, alone, indices(None))
    met = cgutils.alloca_once_value(builder, cgutils.false_bit)
    with cgutils.for_range(builder, count) as loop:
        same = builder.icmp_signed(
            "==", builder.load(builder.gep(first, [loop.index]), align=8), key
        )
        anywhere = cgutils.as_bool_bit(builder, builder.bitcast(same, ir.IntType(_LANES)))
        builder.store(builder.or_(builder.load(met), anywhere), met)
    key = builder.select(builder.load(met), kind([-(2**63)] * _LANES), key)
    before = cgutils.alloca_once_value(builder, key)
    with cgutils.for_range(builder, count) as loop:
        held = builder.load(place := builder.gep(first, [loop.index]), align=8)
        one_on = indices(list(range(_LANES - 1, 2 * _LANES - 1)))
        moved = builder.shuffle_vector(builder.load(before), held, one_on)
        moved = call(builder, f"llvm.smin.v{_LANES}i64", kind, moved, key)
        builder.store(call(builder, f"llvm.smax.v{_LANES}i64", kind, moved, held), place, align=8)
        builder.store(held, before)


@kernel
def _scan(
    tag: np.ndarray,
    lists: InvertedLists,
    words: np.ndarray,
    groups: np.ndarray,
    filters: np.ndarray,
    asking: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    keys: np.ndarray,
    last: int,
) -> None:
    """A cell's queries are a tile's columns, which stay in the cache while its codes go by."""
    height, width = tile_shape(tag)
    steps, places = words.shape[1], keys.shape[1]
    masks, values = np.zeros(height, np.int64), np.empty((height, width), np.int32)
    never, zeros = np.full(height, _NEVER, np.int32), np.zeros(width, np.int32)
    cutoffs, own = np.empty(width, np.int32), np.empty(width, np.int32)
    edge, positions = (_at(columns), _at(zeros), _at(cutoffs), _at(own)), lists.positions
    theirs = lists.filters
    begin_tiles(tag)
    for n, cell in enumerate(lists.cells):
        stop = lists.starts[n + 1]
        for first in range(starts[cell], starts[cell + 1], width):
            cutoffs[:] = _NEVER
            for c in range(min(width, starts[cell + 1] - first)):
                query, ahead = (
                    asking[first + c],
                    np.int64(asking[min(first + c + 8, len(asking) - 1)]),
                )
                for step in range(0, steps + 15, 16):
                    prefetch(words, ahead * steps + step)
                prefetch(keys, ahead * places + last)
                prefetch(keys, ahead * places)
                prefetch(groups, ahead)
                for step in range(steps):
                    columns[step, c] = words[query, step]
                cutoffs[c], own[c] = keys[query, last] >> 32, groups[query]
            for top in range(lists.starts[n], stop, height):
                terms = _at(lists.bias, top), _at(never), _at(lists.groups, top)
                rows = (_at(lists.codes, top * steps), *terms)
                if not _survivors(tag, rows, edge, steps, _at(masks), _at(values)):
                    continue
                waiting = 0
                for row in range(height):
                    waiting |= ((masks[row] != 0) & (top + row < stop)) << row
                while waiting:
                    r = np.uint32(lowest_bit(waiting))
                    column = np.uint32(lowest_bit(masks[r]))
                    masks[r] &= masks[r] - 1
                    waiting ^= (masks[r] == 0) << r
                    query = asking[first + column]
                    key = np.int64(values[r, column]) << 32 | (_NEVER - positions[top + r])
                    tied = keys[query, 0] >> 32 == keys[query, np.uint32(last)] >> 32
                    end = places - 1 if tied else last
                    if key > keys[query, np.uint32(end)] and sees(filters, query, theirs, top + r):
                        _insert(keys, np.int64(query) * places, end + _LANES, key)
                        cutoffs[column] = keys[query, np.uint32(last)] >> 32
    end_tiles(tag)
    # Only their addresses were used, which would not keep them alive.
    zeros[0] = never[0] + own[0]
