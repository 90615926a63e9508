"""Which rows of one cell may have a neighbour in another. docs/methods/exactness.md has the proofs.

A row's *radius* is the distance within which a point may still matter to it, or -inf if none does.
Every test is written so that a length which has overflowed, or is not a number, prunes nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types

from bregdask._kernels.cells.cells import (
    CENTRE,
    HIGH,
    LANES,
    LOW,
    SMALLEST_WORD,
    TILES_AT_ONCE,
    TINY,
    Cells,
)
from bregdask._kernels.jit import borrowing, borrowing_bound, call, cgutils, inlined, intrinsic
from bregdask._kernels.points import MARGIN, is_mapped, mapped_radius, plain_radius
from bregdask._kernels.screens.backend import multiply_add
from bregdask._kernels.screens.tile import lowest_bit


class Cell(NamedTuple):
    """One cell's numbers, and the addresses of its float32 arrays."""

    first: int  # vector
    size: int
    radius: float
    words: int
    bias: int
    groups: int


@borrowing
def fill_radii(cells: Cells, first: int, thresholds: np.ndarray, radii: np.ndarray) -> None:
    """Of the vectors from `first` on, which have these thresholds."""
    kind = cells.kind[0]
    for i in range(len(thresholds)):
        radii[i] = plain_radius(thresholds[i], kind)
    if is_mapped(kind):
        errors, floors = cells.errors[first:], cells.floors[first:]
        for i in range(len(thresholds)):
            radii[i] = mapped_radius(radii[i], kind, errors[i], floors[i])


@inlined
def float32_error(width: int) -> float:
    """Of a dot product of two rounded vectors of length 1, with room to spare."""
    return (width + 8) * 2.0**-22


@inlined
def slack_between(distance: float, radii: float, width: int) -> float:
    """Covers all rounding in a length along the line between two cells with these radii in all."""
    return float32_error(width) * radii + MARGIN * distance + 2 * TINY


@borrowing
def set_radii(
    cells: Cells, first: int, thresholds: np.ndarray, radii: np.ndarray
) -> tuple[float, float]:
    """Returns the largest, and how far from the cell's centre a vector may matter to some row."""
    fill_radii(cells, first, thresholds, radii)
    lengths, largest, extent = cells.lengths[first:], np.int64(-1), np.int64(-1)
    for i in range(len(thresholds)):
        # Non-negative floats sort as their bits do, and an integer maximum vectorises.
        largest = max(largest, np.float64(radii[i]).view(np.int64))
        extent = max(extent, np.float64(radii[i] + lengths[i]).view(np.int64))
    if largest < 0:
        return -np.inf, -np.inf
    return np.int64(largest).view(np.float64), np.int64(extent).view(np.float64) * (1 + MARGIN)


@borrowing_bound
def boxes_apart(
    own: np.ndarray, other: np.ndarray, radius: float, extent: float, manhattan: bool
) -> bool:
    """Whether the other cell's box is beyond `radius` of this one's, or `extent` of its centre."""
    total = square = from_centre = 0.0
    for c in range(own.shape[1]):
        low, high, centre = other[LOW, c], other[HIGH, c], own[CENTRE, c]
        gap = max(low - own[HIGH, c], own[LOW, c] - high, 0.0)
        total, square = total + gap, square + gap * gap
        from_centre += max(low - centre, centre - high, 0.0) ** 2
    apart = total if manhattan else np.sqrt(square)
    beyond = from_centre < np.inf and np.sqrt(from_centre) * (1 - MARGIN) > extent + 2 * TINY
    return beyond or apart * (1 - MARGIN) > radius + TINY


@intrinsic(types.void)
def _project_tiles(builder: ir.IRBuilder, words: Any, direction: Any, width: Any, out: Any) -> None:
    """The dot products of the next few tiles' vectors with a direction. Three are addresses."""
    vector, number = ir.VectorType(ir.FloatType(), LANES), ir.IntType(64)
    columns, results = (builder.inttoptr(x, vector.as_pointer()) for x in (words, out))
    steps = builder.inttoptr(direction, ir.FloatType().as_pointer())
    totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(TILES_AT_ONCE)]
    with cgutils.for_range(builder, width) as loop:
        step = builder.load(builder.gep(steps, [loop.index]))
        step = builder.insert_element(vector(None), step, ir.IntType(32)(0))
        step = builder.shuffle_vector(step, step, ir.VectorType(ir.IntType(32), LANES)(None))
        for tile, total in enumerate(totals):
            index = builder.add(loop.index, builder.mul(width, number(tile)))
            values = builder.load(builder.gep(columns, [index]), align=4)
            builder.store(multiply_add(builder, builder.load(total), values, step), total)
    for tile, total in enumerate(totals):
        builder.store(builder.load(total), builder.gep(results, [number(tile)]), align=4)


@borrowing
def _project(cell: Cell, direction: np.ndarray, out: np.ndarray) -> None:
    width, at, to = len(direction), np.int64(direction.ctypes.data), np.int64(out.ctypes.data)
    for first in range(0, cell.size, TILES_AT_ONCE * LANES):
        _project_tiles(cell.words + 4 * first * width, at, width, to + 4 * first)


class Scratch(NamedTuple):
    """Room for `choose_rows`. The last three are its answer."""

    direction: np.ndarray
    along: np.ndarray
    flags: np.ndarray
    lowest: np.ndarray
    edges: np.ndarray
    listed: np.ndarray
    places: np.ndarray
    chosen: np.ndarray  # the rows that may reach the other cell, those that reach farthest first
    reached: np.ndarray  # for each of them, how many of `tiles` it may reach
    tiles: np.ndarray  # of the other cell, nearest first


@inlined
def make_scratch(width: int, tallest: int, widest: int) -> Scratch:
    """For cells of up to so many padded rows and columns."""
    tiles = widest // LANES + 1
    return Scratch(
        np.empty(width, np.float32),
        np.empty(max(tallest, widest) + TILES_AT_ONCE * LANES, np.float32),
        np.empty(tallest, np.uint8),
        np.empty(tiles, np.int32),
        np.empty(tiles),
        np.empty((2, tallest), np.int32),
        np.empty(tiles, np.int32),
        np.empty(tallest, np.int32),
        np.empty(tallest, np.int32),
        np.empty(tiles, np.int32),
    )


@intrinsic(types.uint32)
def _largest_bits(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    """Of the tile's worth of words at this address. LLVM's own loop would gather them."""
    vector = ir.VectorType(ir.IntType(32), LANES)
    words = builder.load(builder.inttoptr(address, vector.as_pointer()), align=4)
    return call(builder, f"llvm.vector.reduce.umax.v{LANES}i32", vector.element, words)


@borrowing
def _set_lowest(along: np.ndarray, count: int, lowest: np.ndarray) -> np.int32:
    """How far each tile's values go below 0, as the bits of a float32. Returns the farthest."""
    farthest = np.int32(0)
    for tile in range(count):
        # Negative floats sort the other way round than their bits.
        bits = max(np.uint32(2**31), _largest_bits(np.int64(along.ctypes.data) + 4 * LANES * tile))
        lowest[tile] = bits - np.uint32(2**31)
        farthest = max(farthest, lowest[tile])
    return farthest


@borrowing_bound
def choose_rows(
    own: Cell,
    other: Cell,
    step: np.ndarray,
    distance: float,
    lengths: np.ndarray,
    radii: np.ndarray,
    manhattan: bool,
    scratch: Scratch,
) -> int:
    """List the rows that may reach the other cell, and return how many there are.

    `step` leads from this cell's centre to the other's. Along it, a row must reach the edge at
    which a tile of the other cell's vectors begins, and it must reach their ball.
    """
    direction, along, flags, lowest, edges, listed, places, chosen, reached, tiles = scratch
    inverse, steepest = 1 / distance if distance > TINY else 0.0, 0.0
    for c in range(len(step)):
        direction[c] = step[c] * inverse * (abs(step[c] * inverse) > SMALLEST_WORD)
        steepest = max(steepest, abs(step[c] * inverse))
    slack = slack_between(distance, own.radius + other.radius, len(step))
    columns, farthest = -(-other.size // LANES), np.float32(1).view(np.int32)
    if own.size > 2:  # For fewer rows, finding the edges would cost as much as screening them.
        _project(other, direction, along)
        farthest = _set_lowest(along, columns, lowest)
    else:
        lowest[:columns] = farthest
    edge = distance - other.radius * np.int32(farthest).view(np.float32) - slack
    _project(own, direction, along)
    gain = steepest * (1 + MARGIN) if manhattan and inverse else 1.0
    for i in range(own.size):
        flags[i] = not edge > own.radius * along[i] + gain * radii[i]
    for i in range(own.size, own.size + 8):
        flags[i] = 0

    count, eights = 0, flags.view(np.int64)
    for eight in range(-(-own.size // 8)):
        bits = eights[eight]
        while bits:
            i, bits = 8 * eight + lowest_bit(bits) // 8, bits & (bits - 1)
            square = (distance * distance + lengths[i] * lengths[i]) * (1 - MARGIN)
            square -= 2 * distance * (own.radius * along[i] + slack)
            outside = ((radii[i] + other.radius + slack) ** 2 < square) & (square < np.inf)
            listed[0, np.uint32(count)] = i
            count += (radii[i] >= 0) & (not outside)
    if count == 0:
        return 0

    # Two counting sorts, so that the rows of a register tile need about the same columns.
    for tile in range(columns):
        rank, bits = np.int32(0), lowest[tile]
        for rival in range(columns):
            rank = np.int32(rank + (lowest[rival] > np.int32(bits - (rival < tile))))
        tiles[np.uint32(rank)], places[tile + 1] = tile, 0
        edges[tile] = distance - other.radius * np.int32(bits).view(np.float32) - slack
    places[0] = 0
    for r in range(count):
        row, missed = np.uint32(listed[0, r]), 0
        reach = own.radius * along[row] + gain * radii[row]
        for tile in range(columns):
            missed += edges[tile] > reach
        listed[1, r] = missed
        places[np.uint32(missed)] += 1
    for missed in range(columns):
        places[missed + 1] += places[missed]
    for r in range(count - 1, -1, -1):
        at = np.uint32(listed[1, r])
        places[at] = place = places[at] - 1
        chosen[np.uint32(place)], reached[np.uint32(place)] = listed[0, r], columns - listed[1, r]
    return count
