"""The float32 screen of some rows against one cell, in units of that cell's radius."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.cells.bounds import Cell, Scratch, float32_error
from bregdask._kernels.cells.cells import LANES, SMALLEST_WORD
from bregdask._kernels.filters import sees_all
from bregdask._kernels.jit import borrowing, borrowing_bound, cpu_features, inlined
from bregdask._kernels.ranks import count_up_to, rough_kth
from bregdask._kernels.screens.choice import CELL_TILE
from bregdask._kernels.screens.scan import COLUMNS_MIXED, ROWS_MIXED
from bregdask._kernels.screens.tile import lowest_bit, tile_survivors, tile_values
from bregdask._kernels.ties import has_group

HEIGHT = CELL_TILE.rows
BIAS, CUTOFF, ERROR, NO_CUTOFF = range(4)  # the rows of `terms`
_FARTHEST = 2.0**60  # squared, in radii of the cell: a row farther off lets every pair through
_NEVER = 2**31 - 1
# With AVX-512, one tile's sums fill too few registers to keep the multipliers busy.
_IN_PAIRS = "avx512f" in cpu_features()
assert CELL_TILE.manhattan is not None
TAGS = CELL_TILE.tag, CELL_TILE.manhattan.tag


class Rows(NamedTuple):
    """The rows to screen, and the addresses of their float32 arrays."""

    size: int
    width: int
    manhattan: bool
    words: int
    bias: int
    cutoff: int
    groups: int
    no_cutoff: int  # for the columns, which have no thresholds


@borrowing_bound
def gather(
    rows: Rows,
    points: np.ndarray,
    own_groups: np.ndarray,
    radii: np.ndarray,
    chosen: np.ndarray,
    centre: np.ndarray,
    unit: float,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> bool:
    """Fill in the chosen rows' words, terms and groups. Returns whether any lacks a threshold."""
    (words, terms, groups), inverse, unbounded = out, 1 / unit, False
    for r in range(rows.size):
        i, square = np.uint32(chosen[r]), 0.0
        for c in range(len(centre)):
            word = (points[i, c] - centre[c]) * inverse
            words[r, c] = word if abs(word) > SMALLEST_WORD else 0.0
            square += word * word
        room, size, bias = radii[i] * inverse, square + 1, -square / 2
        if rows.manhattan:
            size, bias = np.sqrt(2 * len(centre) * size), 0.0
        else:
            room = room * room / 2
        terms[BIAS, r], terms[ERROR, r] = bias, float32_error(len(centre)) * size
        terms[CUTOFF, r] = -(room + terms[ERROR, r]) * (1 + 2.0**-20)
        if not (square < _FARTHEST and inverse > 0):
            for c in range(len(centre)):
                words[r, c] = 0
            terms[BIAS, r], terms[CUTOFF, r], terms[ERROR, r] = 0, -np.inf, np.inf
        groups[r] = ROWS_MIXED if own_groups[i] == COLUMNS_MIXED else own_groups[i]
        unbounded |= radii[i] == np.inf
    for r in range(rows.size, rows.size + HEIGHT):
        terms[CUTOFF, r] = np.inf
    return unbounded


@inlined
def _tile(rows: Rows, cell: Cell, row: int, column: int) -> tuple:
    """The addresses of a register tile's two sides."""
    down, across, width = 4 * row, 4 * column, rows.width
    return (
        (rows.words + down * width, rows.bias + down, rows.cutoff + down, rows.groups + down),
        (cell.words + across * width, cell.bias + across, rows.no_cutoff, cell.groups + across),
    )


@borrowing
def set_first_cutoffs(
    tags: tuple,
    rows: Rows,
    cell: Cell,
    k: int,
    gathered: tuple[np.ndarray, np.ndarray, np.ndarray],
    their_groups: np.ndarray,
    source_rows: SourceRows,
    filters: tuple[np.ndarray, np.ndarray],
    vectors: np.ndarray,
    values: np.ndarray,
    keys: np.ndarray,
) -> None:
    """Raise each cutoff to just under the closeness that k of this cell's vectors reach."""
    (_, terms, groups), at = gathered, np.int64(values.ctypes.data)
    for row in range(0, rows.size, HEIGHT):
        for column in range(0, cell.size, LANES):
            left, right = _tile(rows, cell, row, column)
            if rows.manhattan:
                tile_values(tags[1], left, right, rows.width, at + 4 * column, values.shape[1])
            else:
                tile_values(tags[0], left, right, rows.width, at + 4 * column, values.shape[1])
        for r in range(row, min(row + HEIGHT, rows.size)):
            low, high, group = np.int32(_NEVER), np.int32(0), groups[r]
            for j in range(cell.size):
                # -closeness is about a reduced distance. Non-negative floats sort as their bits.
                key = max(np.float32(-values[r - row, j]).view(np.int32), np.int32(0))
                keys[j] = key if group != their_groups[j] else _NEVER
                low, high = min(low, keys[j]), max(high, key)
            if group == ROWS_MIXED:  # Only a vector that serves each of its rows counts.
                for j in range(cell.size):
                    if has_group(source_rows, vectors[r], their_groups[j]):
                        keys[j] = _NEVER
            for j in range(cell.size if len(filters[0]) else 0):
                seen = sees_all(filters[0], vectors[r], filters[1], np.uint64(cell.first + j))
                keys[j] = keys[j] if seen else _NEVER
            if group == ROWS_MIXED or len(filters[0]):
                low = np.int32(_NEVER)
                for j in range(cell.size):
                    low = min(low, keys[j])
            if count_up_to(keys, cell.size, high) < k:
                continue
            high = low if k == 1 else rough_kth(keys, cell.size, k, low, high)
            room = np.int32(high).view(np.float32) + 2 * np.float64(terms[ERROR, r])
            terms[CUTOFF, r] = max(terms[CUTOFF, r], -room * (1 + 2.0**-20))


@borrowing
def screen(
    tags: tuple,
    rows: Rows,
    cell: Cell,
    scratch: Scratch,
    masks: np.ndarray,
    found: np.ndarray,
    count: int,
) -> int:
    """Add the candidates to `found`, as pairs of vectors, and return its new length."""
    at, vectors = np.int64(masks.ctypes.data), scratch.chosen
    # Each tile of columns stays in the nearest cache while the rows that reach it go by.
    for tile in range(0, scratch.reached[0], 1 + _IN_PAIRS):
        for row in range(0, rows.size, HEIGHT):
            reached = scratch.reached[row]
            if reached <= tile:
                break
            column = second = LANES * scratch.tiles[tile]
            left, right = _tile(rows, cell, row, column)
            if _IN_PAIRS and tile + 1 < reached:
                second = LANES * scratch.tiles[tile + 1]
                _, beside = _tile(rows, cell, row, second)
                if rows.manhattan:
                    passed = tile_survivors(tags[1], left, right + beside, rows.width, at)
                else:
                    passed = tile_survivors(tags[0], left, right + beside, rows.width, at)
            elif rows.manhattan:
                passed = tile_survivors(tags[1], left, right, rows.width, at)
            else:
                passed = tile_survivors(tags[0], left, right, rows.width, at)
            if not passed:
                continue
            for even in range(0, HEIGHT, 2):  # Two rows' masks make one word.
                bits = masks[even] | masks[even + 1] << 2 * LANES
                while bits:
                    bit, bits = lowest_bit(bits), bits & (bits - 1)
                    r = row + even + bit // (2 * LANES)
                    j = (second if bit & LANES else column) + bit % LANES
                    found[0, np.uint32(count)] = vectors[np.uint32(r)]
                    found[1, np.uint32(count)] = cell.first + j
                    count += (r < rows.size) & (j < cell.size)
    return count
