"""The CPU's loops over tiles: which pairs of two packed blocks may be within a threshold."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.filters import seen_bits, sees_some
from bregdask._kernels.jit import helper, inlined, kernel
from bregdask._kernels.ranks import rough_kth
from bregdask._kernels.screens.bounds import edge_terms
from bregdask._kernels.screens.pack import PANEL, Packed
from bregdask._kernels.screens.refine import Refinement, refine
from bregdask._kernels.screens.tile import (
    begin_tiles,
    end_tiles,
    lowest_bit,
    tile_shape,
    tile_survivors,
    tile_values,
)

BATCH = 2**15  # candidates to collect before they are rescored and the thresholds tighten
CAPACITY = BATCH + PANEL * PANEL
_NEVER = 2**31 - 1
_TRIED_TILES = 64  # a coarse screen may waste the time of this many register tiles in each tile


class Operands(NamedTuple):
    """Two packed blocks. Thresholds, groups and filters are by slot."""

    rows: Packed
    columns: Packed
    column_words: np.ndarray
    row_thresholds: np.ndarray
    column_thresholds: np.ndarray
    row_groups: np.ndarray
    column_groups: np.ndarray
    row_filters: np.ndarray
    column_filters: np.ndarray
    triangle: bool  # one block with itself, so only the pairs on or above the diagonal
    mutual: bool  # whether the columns are queries too


@helper
def _terms(operands: Operands, a: int, b: int, out: np.ndarray) -> tuple[int, int]:
    """Fill in the biases and cutoffs of tile (a, b), and return its height and width."""
    rows, columns = operands.rows, operands.columns
    edge_terms(rows, a, columns, b, operands.row_thresholds, True, out[0])
    edge_terms(columns, b, rows, a, operands.column_thresholds, False, out[1])
    return min(PANEL, rows.used - a * PANEL), min(PANEL, columns.used - b * PANEL)


@inlined
def _edge(words: np.ndarray, terms: np.ndarray, groups: np.ndarray, panel: int) -> tuple:
    """The addresses of one side of a panel."""
    return (
        np.int64(words.ctypes.data) + 4 * panel * PANEL * words.shape[1],
        np.int64(terms[0].ctypes.data),
        np.int64(terms[1].ctypes.data),
        np.int64(groups.ctypes.data) + 4 * panel * PANEL,
    )


@inlined
def _advance(edge: tuple, slots: int, steps: int) -> tuple:
    words, bias, cutoff, group = edge
    return words + 4 * slots * steps, bias + 4 * slots, cutoff + 4 * slots, group + 4 * slots


@kernel
def fused_screen(
    tag: np.ndarray,
    operands: Operands,
    tiles: np.ndarray,
    budget: int,
    overflowed: np.ndarray,
    found: np.ndarray,
    refinement: Refinement | None,
    coarse: Operands | None,
) -> tuple[int, int]:
    """Screen tiles (pairs of panels) until a batch is full; return how many, and the candidates.

    Their slots go into `found`. A tile with more than `budget` candidates yields none, and is
    marked in `overflowed` for a finer screen. A register tile is first tried on the `coarse`
    operands, if there are any, for as long as that rules out enough of them.
    """
    height, width = tile_shape(tag)
    steps = operands.rows.words.shape[1]
    # Unpacked from one array, these would count as strided, and filling them would not vectorise.
    terms = np.empty((2, 2, PANEL), operands.column_words.dtype)
    coarse_terms = np.empty_like(terms)
    masks = np.zeros(height, np.int64)
    at = np.int64(masks.ctypes.data)
    left, right, count = found[0], found[1], 0
    ours, theirs, mutual = operands.row_filters, operands.column_filters, operands.mutual
    thresholds = operands.row_thresholds, operands.column_thresholds
    t = 0
    begin_tiles(tag)
    while t < len(tiles) and count < BATCH:
        a, b = np.int64(tiles[t, 0]), np.int64(tiles[t, 1])
        rows, columns = _terms(operands, a, b, terms)
        row_edge = _edge(operands.rows.words, terms[0], operands.row_groups, a)
        column_edge = _edge(operands.column_words, terms[1], operands.column_groups, b)
        diagonal, before, spared = operands.triangle and a == b, count, _TRIED_TILES * steps
        if coarse is not None:
            _terms(coarse, a, b, coarse_terms)
            few = coarse.rows.words.shape[1]
            coarse_rows = _edge(coarse.rows.words, coarse_terms[0], coarse.row_groups, a)
            coarse_columns = _edge(coarse.column_words, coarse_terms[1], coarse.column_groups, b)
        for i in range(0, rows, height):
            strip, first = _advance(row_edge, i, steps), count
            for j in range(i // width * width if diagonal else 0, columns, width):
                if coarse is not None and spared > 0:
                    edges = _advance(coarse_rows, i, few), _advance(coarse_columns, j, few)
                    spared -= few
                    if not tile_survivors(tag, edges[0], edges[1], few, at):
                        spared += steps
                        continue
                if tile_survivors(tag, strip, _advance(column_edge, j, steps), steps, at):
                    for r in range(height if len(ours) else 0):
                        if masks[r]:
                            slots = a * PANEL + i + r, b * PANEL + j
                            masks[r] &= seen_bits(ours, slots[0], theirs, slots[1], width, mutual)
                    waiting = 0
                    for r in range(height):
                        waiting |= (masks[r] != 0) << r
                    while waiting:
                        r = lowest_bit(waiting)
                        row, column = i + r, j + lowest_bit(masks[r])
                        masks[r] &= masks[r] - 1
                        waiting ^= (masks[r] == 0) << r
                        left[count], right[count] = a * PANEL + row, b * PANEL + column
                        count += (row < rows) & (column < columns) & (column >= row * diagonal)
            if refinement is not None and count > first:
                count = refine(refinement, *thresholds, found, first, count)
            if count - before > budget:
                overflowed[t], count = True, before
                break
        t += 1
    end_tiles(tag)
    return t, count


@kernel
def fused_closeness(tag: np.ndarray, operands: Operands, a: int, b: int) -> np.ndarray:
    """The closeness of every pair in one tile."""
    height, width = tile_shape(tag)
    steps = operands.rows.words.shape[1]
    terms = np.empty((2, 2, PANEL), operands.column_words.dtype)
    out = np.empty((PANEL, PANEL), operands.column_words.dtype)
    rows, columns = _terms(operands, a, b, terms)
    row_edge = _edge(operands.rows.words, terms[0], operands.row_groups, a)
    column_edge = _edge(operands.column_words, terms[1], operands.column_groups, b)
    begin_tiles(tag)
    for i in range(0, rows, height):
        for j in range(0, columns, width):
            strip = _advance(row_edge, i, steps)
            run = _advance(column_edge, j, steps)
            tile_values(tag, strip, run, steps, np.int64(out[i, j:].ctypes.data), PANEL)
    end_tiles(tag)
    return out[:rows, :columns]


@helper
def _product(operands: Operands, a: int, b: int, terms: np.ndarray) -> np.ndarray:
    rows, columns = _terms(operands, a, b, terms)
    left, right = operands.rows.words[a * PANEL :], operands.columns.words[b * PANEL :]
    out = np.dot(left[:rows], right[:columns].T)
    column_bias = terms[1, 0]
    for i in range(rows):
        line, bias = out[i], terms[0, 0, i]
        for j in range(columns):
            line[j] += bias + column_bias[j]
    return out


@kernel
def blas_closeness(tag: np.ndarray, operands: Operands, a: int, b: int) -> np.ndarray:
    """`fused_closeness` for any CPU."""
    return _product(operands, a, b, np.empty((2, 2, PANEL), np.float32))


@kernel
def blas_screen(
    tag: np.ndarray,
    operands: Operands,
    tiles: np.ndarray,
    budget: int,
    overflowed: np.ndarray,
    found: np.ndarray,
    refinement: Refinement | None,
    coarse: None,
) -> tuple[int, int]:
    """`fused_screen` for any CPU."""
    terms = np.empty((2, 2, PANEL), np.float32)
    column_cutoff, count = terms[1, 1], 0
    ours, theirs, mutual = operands.row_filters, operands.column_filters, operands.mutual
    thresholds = operands.row_thresholds, operands.column_thresholds
    for t in range(len(tiles)):
        if count >= BATCH:
            return t, count
        a, b = np.int64(tiles[t, 0]), np.int64(tiles[t, 1])
        closeness, before = _product(operands, a, b, terms), count
        for i in range(len(closeness)):
            line, cutoff, hits = closeness[i], terms[0, 1, i], 0
            for j in range(len(line)):
                hits += (line[j] >= cutoff) | (line[j] >= column_cutoff[j])
            if hits == 0:
                continue
            group = operands.row_groups[a * PANEL + i]
            for j in range(i if operands.triangle and a == b else 0, len(line)):
                if line[j] >= min(cutoff, column_cutoff[j]):
                    row, column = a * PANEL + i, b * PANEL + j
                    found[0, count], found[1, count] = row, column
                    seen = len(ours) == 0 or seen_bits(ours, row, theirs, column, 1, mutual) != 0
                    count += seen & (group != operands.column_groups[column])
        if refinement is not None:
            count = refine(refinement, *thresholds, found, before, count)
        if count - before > budget:
            overflowed[t], count = True, before
    return len(tiles), count


@kernel
def closest_columns(
    closeness: np.ndarray, operands: Operands, a: int, b: int, k: int
) -> np.ndarray:
    """For each row of tile (a, b), k or a few more of the closest that it may have, as pairs."""
    row_groups, column_groups = (
        operands.row_groups[a * PANEL :],
        operands.column_groups[b * PANEL :],
    )
    ours, theirs = operands.row_filters, operands.column_filters
    width, most = closeness.shape[1], k + k // 4
    pairs, count = np.empty((2, len(closeness) * most + width), np.int32), 0
    keys, chosen = np.empty(width, np.int32), pairs[1]
    for i in range(len(closeness)):
        # Floats sort as their bits do, once the negative ones are reversed.
        line, low, high = closeness[i], np.int32(_NEVER), np.int32(-_NEVER)
        for j in range(width):
            bits = np.float32(-line[j]).view(np.int32)
            key = np.int32(bits ^ (bits >> 31 & _NEVER))
            keys[j] = key = key if row_groups[i] != column_groups[j] else np.int32(_NEVER)
            low, high = min(low, key), max(high, key if key < _NEVER else np.int32(-_NEVER))
        for j in range(width if len(ours) else 0):
            seen = sees_some(ours, a * PANEL + i, theirs, np.uint64(b * PANEL + j))
            keys[j] = keys[j] if seen else np.int32(_NEVER)
        high = rough_kth(keys, width, k, low, high)
        start = count
        for j in range(width):
            chosen[np.uint32(count)] = j
            count += keys[j] <= min(high, _NEVER - 1)
        count = min(count, start + most)
        pairs[0, start:count] = i
    return pairs[:, :count]
