"""One block's cells against another's, under the squared distance.

Each cell of queries visits the gallery's cells, nearest first. Only the rows that the bounds leave
are screened, in float32 about the visited cell's centre, and the thresholds fall after every visit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.cells import bounds
from bregdask._kernels.cells.bounds import before_edge, float32_error, outside_ball, radius_of
from bregdask._kernels.cells.cells import LANES, MARGIN, SMALLEST_WORD, CellBlock, Cells
from bregdask._kernels.exact import squared_distances
from bregdask._kernels.jit import bound_kernel, inlined, kernel
from bregdask._kernels.screens.choice import CELL_TILE
from bregdask._kernels.screens.scan import COLUMNS_MIXED, ROWS_MIXED, Batch
from bregdask._kernels.screens.tile import lowest_bit, tile_survivors, tile_values
from bregdask._kernels.ties import has_group
from bregdask._kernels.topk import TopK, offer

_HEIGHT = CELL_TILE.rows
_FARTHEST = 2.0**60  # squared, in radii of a cell: a row farther off is not screened against it
_BATCH = 2**16
_NEVER = 2**31 - 1


class Work(NamedTuple):
    """What a search did, in pairs of a row and a centre, and in pairs of rows."""

    bounded: int
    screened: int
    rescored: int


def improve(
    queries: CellBlock, gallery: CellBlock, best: TopK, thresholds: np.ndarray, step: int = 1
) -> Work:
    """Bring `best` and its `thresholds` up to date with a gallery block, for every `step`-th cell.

    Both are in the order of the queries' block. A vector with a negative threshold is left out.
    """
    cells, work = np.arange(0, len(queries.cells.radii), step), np.zeros(3, np.int64)
    _search(CELL_TILE.tag, *queries, *gallery, best, thresholds, cells, work)
    return Work(*work.tolist())


def within(queries: CellBlock, gallery: CellBlock, thresholds: np.ndarray) -> Iterator[Batch]:
    """The pairs of vectors that are within the query's threshold, and perhaps a few others."""
    cells, nothing = np.arange(len(queries.cells.radii)), TopK.empty(0, 0)
    while len(cells):
        arguments = *queries, *gallery, nothing, thresholds, cells, np.zeros(3, np.int64)
        done, i, j = _search(CELL_TILE.tag, *arguments)
        yield Batch(i, j, squared_distances(queries.cells.vectors, gallery.cells.vectors, i, j))
        cells = cells[done:]


@kernel
def _search(
    tag: np.ndarray,
    a: Cells,
    a_rows: SourceRows,
    b: Cells,
    b_rows: SourceRows,
    best: TopK,
    thresholds: np.ndarray,
    cells: np.ndarray,
    work: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:
    """With k = 0, candidates are kept until there is a batch, and returned with the cells done."""
    width, k = a.vectors.shape[1], best.separation.shape[1]
    tallest, widest = _largest(a.padded_starts) + _HEIGHT, _largest(b.padded_starts)
    distances, own, other = np.empty(len(b.radii)), np.empty(width), np.empty(width)
    direction, along = np.empty(width, np.float32), np.empty((2, max(tallest, widest)), np.float32)
    radii, chosen = np.empty(tallest), np.empty(tallest, np.int32)
    words, terms = np.zeros((tallest, width), np.float32), np.zeros((2, tallest), np.float32)
    groups, values = np.zeros(tallest, np.int32), np.empty((_HEIGHT + 1, widest), np.float32)
    never, masks = np.full(LANES, np.inf, np.float32), np.zeros(_HEIGHT, np.int64)
    found, count = np.empty((2, tallest * widest + 1), np.int32), 0
    strips = _address(words), _address(terms[0]), _address(terms[1]), _address(groups)

    for done in range(len(cells)):
        if count >= _BATCH:
            return done, found[0, :count], found[1, :count]
        cell = cells[done]
        first, size = a.starts[cell], a.starts[cell + 1] - a.starts[cell]
        lengths, limits = a.lengths[first : first + size], thresholds[first : first + size]
        extent = _set_radii(limits, lengths, radii)
        if extent < 0:
            continue
        for c in range(width):
            own[c] = a.centres[c, cell]
        _distances(own, b.centres, distances)
        # The nearest cell goes first. Most others are then out of reach, and need no sorting.
        order, visited = np.full(1, distances.argmin()), 0
        while visited < len(order):
            target = order[visited]
            distance, ball, visited = distances[target], b.radii[target], visited + 1
            slack = bounds.slack_between(distance, a.radii[cell], ball, width)
            taken = 0
            if distance - ball - slack <= extent:
                start, columns = b.padded_starts[target], b.starts[target + 1] - b.starts[target]
                for c in range(width):
                    other[c] = b.centres[c, target]
                bounds.set_direction(own, other, distance, direction)
                bounds.project(
                    _address(a.words) + 4 * width * np.int64(a.padded_starts[cell]),
                    size,
                    direction,
                    along[0],
                )
                taken = _in_ball(
                    lengths, radii, along[0], a.radii[cell], distance, ball, slack, chosen
                )
                work[0] += size
            if taken > 1:  # For one row, finding the cell's edge would cost as much as the screen.
                bounds.project(
                    _address(b.words) + 4 * width * np.int64(start), columns, direction, along[1]
                )
                edge = distance + ball * _lowest(along[1], b.padded_starts[target + 1] - start)
                taken = _past_edge(radii, along[0], a.radii[cell], edge, slack, chosen, taken)
                work[0] += columns
            if taken:
                own_groups = a.groups[a.padded_starts[cell] :]
                unbounded = _gather(
                    a.vectors[first:],
                    own_groups,
                    radii,
                    chosen,
                    taken,
                    other,
                    ball,
                    words,
                    terms,
                    groups,
                )
                edge_of_cell = (
                    _address(b.words) + 4 * width * np.int64(start),
                    _address(b.bias) + 4 * np.int64(start),
                    _address(never),
                    _address(b.groups) + 4 * np.int64(start),
                )
                if unbounded and 0 < k < columns:
                    their_groups = b.groups[start : start + columns]
                    _first_cutoffs(
                        tag,
                        strips,
                        edge_of_cell,
                        width,
                        taken,
                        k,
                        values,
                        terms,
                        groups,
                        their_groups,
                        a_rows,
                        first,
                        chosen,
                    )
                if count + taken * columns >= found.shape[1]:
                    found = _doubled(found)
                before = count
                count = _screen(
                    tag,
                    strips,
                    edge_of_cell,
                    width,
                    taken,
                    columns,
                    masks,
                    chosen,
                    first,
                    b.starts[target],
                    found,
                    count,
                )
                work[1] += -(-taken // _HEIGHT) * _HEIGHT * columns
                work[2] += count - before
                if k and count:
                    i, j, count = found[0, :count], found[1, :count], 0
                    offer(
                        best,
                        thresholds,
                        a_rows,
                        b_rows,
                        0,
                        i,
                        j,
                        squared_distances(a.vectors, b.vectors, i, j),
                    )
                    extent = _set_radii(limits, lengths, radii)
            if visited == 1:
                order = _in_reach(
                    distances,
                    b.radii,
                    target,
                    extent + bounds.slack_between(0.0, a.radii[cell], 0.0, width),
                    width,
                )
    return len(cells), found[0, :count], found[1, :count]


@inlined
def _largest(starts: np.ndarray) -> int:
    largest = 0
    for cell in range(len(starts) - 1):
        largest = max(largest, starts[cell + 1] - starts[cell])
    return largest


@kernel
def _doubled(found: np.ndarray) -> np.ndarray:
    out = np.empty((2, 2 * found.shape[1]), np.int32)
    for at in range(found.shape[1]):
        out[0, at], out[1, at] = found[0, at], found[1, at]
    return out


@inlined
def _address(array: np.ndarray) -> np.int64:
    return np.int64(array.ctypes.data)


@bound_kernel
def _set_radii(thresholds: np.ndarray, lengths: np.ndarray, radii: np.ndarray) -> float:
    """Returns how far from the cell's centre a vector may lie and still matter to some row."""
    bits = np.int64(-1)
    for i in range(len(thresholds)):
        radii[i] = radius_of(thresholds[i])
        # Non-negative floats sort as their bits do, and an integer maximum vectorises.
        bits = max(bits, np.float64(radii[i] + lengths[i]).view(np.int64))
    return np.int64(bits).view(np.float64) * (1 + MARGIN) if bits >= 0 else -np.inf


@bound_kernel
def _distances(own: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for c in range(len(own)):
        line, value = centres[c], own[c]
        for cell in range(len(out)):
            out[cell] += (line[cell] - value) ** 2
    for cell in range(len(out)):
        out[cell] = np.sqrt(out[cell])


@kernel
def _in_reach(
    distances: np.ndarray, balls: np.ndarray, nearest: int, extent: float, width: int
) -> np.ndarray:
    """The nearest cell, and then by distance the others whose ball comes within `extent`."""
    cells, count = np.empty(len(balls) + 1, np.int64), 1
    unit = distances[nearest] + balls[nearest]
    for cell in range(len(balls)):
        slack = bounds.slack_between(distances[cell], 0.0, balls[cell], width)
        cells[np.uint32(count)] = cell
        count += (distances[cell] - balls[cell] - slack <= extent) & (cell != nearest)
    for at in range(1, count):  # A non-negative float's bits sort as it does, and leave room.
        cells[at] |= np.int64(np.float32(distances[cells[at]] / unit).view(np.int32)) << 32
    cells[1:count].sort()
    for at in range(1, count):
        cells[at] &= 2**32 - 1
    cells[0] = nearest
    return cells[:count]


@inlined
def _in_ball(
    lengths: np.ndarray,
    radii: np.ndarray,
    along: np.ndarray,
    unit: float,
    distance: float,
    ball: float,
    slack: float,
    chosen: np.ndarray,
) -> int:
    """List the rows that may reach the other cell's ball, and return how many there are."""
    count = 0
    for i in range(len(lengths)):
        chosen[i] = not outside_ball(lengths[i], unit * along[i], distance, ball, radii[i], slack)
        count += chosen[i]
    if count:
        count = 0
        for i in range(len(lengths)):
            wanted, chosen[np.uint32(count)] = chosen[i], i
            count += wanted
    return count


@inlined
def _lowest(values: np.ndarray, count: int) -> np.float32:
    """The lowest of them, or 0. Negative floats sort the other way round than their bits."""
    bits = np.uint32(2**31)
    for i in range(count):
        bits = max(bits, np.float32(values[i]).view(np.uint32))
    return np.uint32(bits).view(np.float32)


@inlined
def _past_edge(
    radii: np.ndarray,
    along: np.ndarray,
    unit: float,
    edge: float,
    slack: float,
    chosen: np.ndarray,
    taken: int,
) -> int:
    count = 0
    for r in range(taken):
        i = np.uint32(chosen[r])
        chosen[np.uint32(count)] = i
        count += not before_edge(unit * along[i], edge, radii[i], slack)
    return count


@bound_kernel
def _gather(
    vectors: np.ndarray,
    own_groups: np.ndarray,
    radii: np.ndarray,
    chosen: np.ndarray,
    taken: int,
    centre: np.ndarray,
    ball: float,
    words: np.ndarray,
    terms: np.ndarray,
    groups: np.ndarray,
) -> bool:
    """The chosen rows in the units of another cell, with each one's bias and cutoff.

    Returns whether any of them has no threshold yet.
    """
    inverse, unbounded = 1 / ball, False
    for r in range(taken):
        i, square = np.uint32(chosen[r]), 0.0
        for c in range(len(centre)):
            word = (vectors[i, c] - centre[c]) * inverse
            words[r, c] = word * (abs(word) > SMALLEST_WORD)
            square += word * word
        room = 0.5 * (radii[i] * inverse) ** 2 + float32_error(len(centre)) * (square + 1)
        terms[0, r], terms[1, r] = -square / 2, -room * (1 + 2.0**-20)
        if not square < _FARTHEST:
            words[r], terms[0, r], terms[1, r] = 0, -_FARTHEST, -np.inf
        groups[r] = ROWS_MIXED if own_groups[i] == COLUMNS_MIXED else own_groups[i]
        unbounded |= radii[i] == np.inf
    terms[1, taken : taken + _HEIGHT] = np.inf
    return unbounded


@inlined
def _tile(strips: tuple, cell: tuple, row: int, column: int, width: int) -> tuple:
    """The addresses of a register tile's two sides. No column has a cutoff of its own."""
    rows = (
        strips[0] + 4 * row * width,
        strips[1] + 4 * row,
        strips[2] + 4 * row,
        strips[3] + 4 * row,
    )
    return rows, (cell[0] + 4 * column * width, cell[1] + 4 * column, cell[2], cell[3] + 4 * column)


@kernel
def _first_cutoffs(
    tag: np.ndarray,
    strips: tuple,
    cell: tuple,
    width: int,
    taken: int,
    k: int,
    values: np.ndarray,
    terms: np.ndarray,
    groups: np.ndarray,
    their_groups: np.ndarray,
    source_rows: SourceRows,
    first: int,
    chosen: np.ndarray,
) -> None:
    """Raise each cutoff to just under the closeness that k of this cell's vectors reach."""
    columns, keys, most = len(their_groups), values[_HEIGHT].view(np.int32), k + k // 4
    for row in range(0, taken, _HEIGHT):
        for column in range(0, columns, LANES):
            rows, others = _tile(strips, cell, row, column, width)
            tile_values(tag, rows, others, width, _address(values) + 4 * column, values.shape[1])
        for r in range(row, min(row + _HEIGHT, taken)):
            low, high, group = np.int32(_NEVER), np.int32(0), groups[r]
            for j in range(columns):
                # Closeness is minus half a square, and non-negative floats sort as their bits do.
                key = max(np.float32(-values[r - row, j]).view(np.int32), np.int32(0))
                keys[j] = key if group != their_groups[j] else _NEVER
                low, high = min(low, keys[j]), max(high, key)
            if group == ROWS_MIXED:  # Only a vector that serves each of its rows counts.
                for j in range(columns):
                    if has_group(source_rows, first + chosen[r], their_groups[j]):
                        keys[j] = _NEVER
            enough = _count_up_to(keys, columns, high) >= k
            while enough and low < high:
                middle = np.int32((low + high) // 2)
                reached = _count_up_to(keys, columns, middle)
                if reached < k:
                    low = middle + 1
                else:
                    low, high = middle if reached <= most else low, middle
            if enough and terms[0, r] > -_FARTHEST:
                room = np.int32(high).view(np.float32) + 2 * float32_error(width) * (
                    1 - 2 * terms[0, r]
                )
                terms[1, r] = max(terms[1, r], -room * (1 + 2.0**-20))


@inlined
def _count_up_to(keys: np.ndarray, count: int, key: int) -> np.int32:
    reached = np.int32(0)
    for j in range(count):
        reached = np.int32(reached + (keys[j] <= key))
    return reached


@kernel
def _screen(
    tag: np.ndarray,
    strips: tuple,
    cell: tuple,
    width: int,
    taken: int,
    columns: int,
    masks: np.ndarray,
    chosen: np.ndarray,
    first_row: int,
    first_column: int,
    found: np.ndarray,
    count: int,
) -> int:
    """Add the candidates to `found`, as pairs of vectors, and return its new length."""
    for row in range(0, taken, _HEIGHT):
        for column in range(0, columns, LANES):
            rows, others = _tile(strips, cell, row, column, width)
            if tile_survivors(tag, rows, others, width, _address(masks)):
                waiting = 0
                for r in range(_HEIGHT):
                    waiting |= (masks[r] != 0) << r
                while waiting:
                    r = lowest_bit(waiting)
                    j = column + lowest_bit(masks[r])
                    masks[r] &= masks[r] - 1
                    waiting ^= (masks[r] == 0) << r
                    at = np.uint32(count)
                    found[0, at], found[1, at] = first_row + chosen[row + r], first_column + j
                    count += (row + r < taken) & (j < columns)
    return count
