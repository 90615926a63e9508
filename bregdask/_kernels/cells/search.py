"""One block's cells against another's.

Each cell of queries visits the reference cells, nearest first. Only the rows that the bounds leave
are screened, in float32 about the visited cell's centre, and the thresholds fall as it goes.

A row without a threshold first takes the nearest few points of a cell. Mapped points do not rank as
their vectors do, so under them that is only a guess, and the cell is visited once more.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.cells.bounds import (
    Cell,
    Scratch,
    boxes_apart,
    choose_rows,
    make_scratch,
    set_radii,
    slack_between,
)
from bregdask._kernels.cells.cells import CENTRE, LANES, CellBlock, Cells
from bregdask._kernels.cells.first_lists import LARGEST_K, fill_first_lists, make_candidates
from bregdask._kernels.cells.screen import (
    BIAS,
    CUTOFF,
    HEIGHT,
    NO_CUTOFF,
    TAGS,
    Rows,
    gather,
    screen,
    set_first_cutoffs,
)
from bregdask._kernels.exact import MANHATTAN
from bregdask._kernels.filters import sees_some
from bregdask._kernels.jit import borrowing, bound_kernel, helper, kernel
from bregdask._kernels.points import is_mapped, rescored
from bregdask._kernels.screens.scan import Batch
from bregdask._kernels.topk import TopK, offer

_BATCH = 2**16


class Work(NamedTuple):
    """What a search did, in pairs of a row and a centre, and in pairs of rows."""

    bounded: int
    screened: int
    rescored: int


class _Room(NamedTuple):
    """The arrays that a visit writes to."""

    scratch: Scratch
    gathered: tuple[np.ndarray, np.ndarray, np.ndarray]
    step: np.ndarray
    masks: np.ndarray
    values: np.ndarray
    keys: np.ndarray


def improve(
    queries: CellBlock, reference: CellBlock, best: TopK, thresholds: np.ndarray, step: int = 1
) -> Work:
    """Update `best` and its `thresholds` with a block of reference rows, for every `step`-th cell.

    Both are in the order of the queries' block. A vector with a negative threshold is left out.
    """
    cells, work = np.arange(0, len(queries.cells.radii), step), np.zeros(3, np.int64)
    _search(TAGS, *queries, *reference, best, thresholds, cells, work)
    return Work(*work.tolist())


def work_within(block: CellBlock, threshold: float, step: int) -> Work:
    """What it takes to find the block's own close pairs, for every `step`-th cell."""
    cells, work = np.arange(0, len(block.cells.radii), step), np.zeros(3, np.int64)
    thresholds, nothing = np.full(len(block.cells.vectors), threshold), TopK.empty(0, 0)
    while len(cells):
        cells = cells[_search(TAGS, *block, *block, nothing, thresholds, cells, work)[0] :]
    return Work(*work.tolist())


def within(queries: CellBlock, reference: CellBlock, thresholds: np.ndarray) -> Iterator[Batch]:
    """The pairs of vectors that are within the query's threshold, and perhaps a few others."""
    a, b = queries.cells, reference.cells
    cells, nothing = np.arange(len(a.radii)), TopK.empty(0, 0)
    while len(cells):
        arguments = *queries, *reference, nothing, thresholds, cells, np.zeros(3, np.int64)
        done, i, j = _search(TAGS, *arguments)
        yield Batch(i, j, rescored(b.kind[0], a.vectors, b.vectors, i, j))
        cells = cells[done:]


@kernel
def _search(
    tags: tuple,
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
    width, k, kind = a.points.shape[1], best.rdist.shape[1], b.kind[0]
    tallest = np.int64((a.padded_starts[1:] - a.padded_starts[:-1]).max()) + LANES
    widest = np.int64((b.padded_starts[1:] - b.padded_starts[:-1]).max())
    distances, radii = np.empty(len(b.radii)), np.empty(tallest)
    words, terms = np.zeros((tallest, width), np.float32), np.zeros((4, tallest), np.float32)
    terms[NO_CUTOFF, :] = np.inf
    room = _Room(
        make_scratch(width, tallest, widest),
        (words, terms, np.zeros(tallest, np.int32)),
        np.empty(width),
        np.zeros(HEIGHT, np.int64),
        np.empty((HEIGHT, widest), np.float32),
        np.empty(widest, np.int32),
    )
    most = tallest * (widest + 1)  # candidates that one `_visit` adds: a cell's, and a few before
    found, count = np.empty((2, most + 1), np.int32), 0
    candidates = make_candidates(tallest)
    offered = np.empty((tallest, widest) if is_mapped(kind) else (0, 0), np.bool_)

    for done in range(len(cells)):
        if count >= _BATCH:
            return done, found[0, :count], found[1, :count]
        cell, own = cells[done], _cell(a, cells[done])
        limits = thresholds[own.first : own.first + own.size]
        reach = set_radii(a, own.first, limits, radii)
        if reach[0] < 0:
            continue
        _distances(a.boxes[cell, CENTRE], b.centres, distances)
        # The nearest cell goes first. Most others are then out of reach, and need no sorting.
        order, visited, guessed = np.full(1, distances.argmin()), 0, False
        while visited < len(order):
            if count + most >= found.shape[1]:
                found = np.concatenate((found, found), axis=1)
            route, bounds = (order, visited, distances), (radii, *reach)
            again, start = guessed, visited
            visited, count, guessed = _visit(
                tags, a, a_rows, b, cell, 0 if again else k, route, bounds, room, found, count, work
            )
            if guessed or again:
                other = _cell(b, order[visited if guessed else start])
                count = _once(own, other, found, count, offered, again)
            if k and count:
                values = rescored(kind, a.vectors, b.vectors, found[0, :count], found[1, :count])
                if reach[0] == np.inf and 1 < k <= LARGEST_K:
                    count = fill_first_lists(
                        best,
                        thresholds,
                        a_rows,
                        b_rows,
                        own.first,
                        own.size,
                        found,
                        values,
                        candidates,
                    )
                i, j, count = found[0, :count], found[1, :count], 0
                offer(best, thresholds, a_rows, b_rows, 0, i, j, values, None)
                reach = set_radii(a, own.first, limits, radii)
            if visited == 1 and not guessed:
                order = _in_reach(distances, b.radii, order[0], reach[1], own.radius, width)
    return len(cells), found[0, :count], found[1, :count]


@borrowing
def _visit(
    tags: tuple,
    a: Cells,
    a_rows: SourceRows,
    b: Cells,
    cell: int,
    k: int,
    route: tuple[np.ndarray, int, np.ndarray],
    bounds: tuple[np.ndarray, float, float],
    room: _Room,
    found: np.ndarray,
    count: int,
    work: np.ndarray,
) -> tuple[int, int, bool]:
    """Go on along the route. Returns how far it came, the length of `found`, and if it guessed.

    It stops once it has a candidate for every fourth row. Fewer would not repay the cost of
    lowering the thresholds.
    """
    (order, visited, distances), (radii, radius, extent) = route, bounds
    scratch, gathered, step, masks, values, keys = room
    (words, terms, groups), chosen = gathered, scratch.chosen
    own, box, width, manhattan = _cell(a, cell), a.boxes[cell], len(step), b.kind[0] == MANHATTAN
    lengths, points = a.lengths[own.first :], a.points[own.first :]
    own_groups, enough = a.groups[a.padded_starts[cell] :], count + own.size // 4
    addresses = _at(words, 0), _at(terms[BIAS], 0), _at(terms[CUTOFF], 0), _at(groups, 0)
    while visited < len(order) and count <= enough:
        target, visited = order[visited], visited + 1
        other, other_box, distance = _cell(b, target), b.boxes[target], distances[target]
        slack = slack_between(distance, own.radius + other.radius, width)
        far = distance - other.radius - slack > extent
        if far or boxes_apart(box, other_box, radius, extent, manhattan):
            continue
        for c in range(width):
            step[c] = other_box[CENTRE, c] - box[CENTRE, c]
        taken = choose_rows(own, other, step, distance, lengths, radii, manhattan, scratch)
        work[0] += own.size + other.size * (own.size > 2)
        if not taken:
            continue
        rows = Rows(taken, width, manhattan, *addresses, _at(terms[NO_CUTOFF], 0))
        frame = other_box[CENTRE], other.radius
        unbounded = gather(rows, points, own_groups, radii, chosen, *frame, gathered)
        for r in range(taken):
            chosen[r] += own.first
        if ranked := unbounded and 0 < k < other.size:
            theirs = b.groups[b.padded_starts[target] :], a_rows, (a.filters, b.filters), chosen
            set_first_cutoffs(tags, rows, other, k, gathered, *theirs, values, keys)
        before, count = count, screen(tags, rows, other, scratch, masks, found, count)
        if len(a.filters):
            count = _seen(a.filters, b.filters, found, before, count)
        for r in range(0, taken, HEIGHT):
            work[1] += HEIGHT * LANES * scratch.reached[r]
        work[2] += count - before
        if ranked and is_mapped(b.kind[0]):
            return visited - 1, count, True
    return visited, count, False


@borrowing
def _seen(ours: np.ndarray, theirs: np.ndarray, found: np.ndarray, kept: int, count: int) -> int:
    """Keep the candidates from `kept` on that their queries see. Returns the new count."""
    for p in range(kept, count):
        i, j = found[0, np.uint32(p)], found[1, np.uint32(p)]
        found[0, np.uint32(kept)], found[1, np.uint32(kept)] = i, j
        kept += sees_some(ours, np.uint32(i), theirs, np.uint32(j))
    return kept


@borrowing
def _once(
    own: Cell, other: Cell, found: np.ndarray, count: int, offered: np.ndarray, again: bool
) -> int:
    """Keep a cell's second visit from repeating the first. Returns the new length of `found`."""
    if not again:
        for i in range(own.size):
            for j in range(other.size):
                offered[i, j] = False
    kept = 0
    for p in range(count):
        found[0, kept], found[1, kept], new = found[0, p], found[1, p], True
        i, j = found[0, p] - own.first, found[1, p] - other.first
        if 0 <= j < other.size:
            new, offered[i, j] = not offered[i, j], True
        kept += new
    return kept


@borrowing
def _cell(cells: Cells, number: int) -> Cell:
    first, slot = cells.starts[number], cells.padded_starts[number]
    words = _at(cells.words, slot * cells.words.shape[1])
    size, radius = cells.starts[number + 1] - first, cells.radii[number]
    return Cell(first, size, radius, words, _at(cells.bias, slot), _at(cells.groups, slot))


@borrowing
def _at(array: np.ndarray, index: int) -> Any:
    """The address of an item of four bytes."""
    return np.int64(array.ctypes.data) + 4 * index


@bound_kernel
def _distances(own: np.ndarray, centres: np.ndarray, out: np.ndarray) -> None:
    out[:] = 0
    for c in range(len(own)):
        line, value = centres[c], own[c]
        for cell in range(len(out)):
            out[cell] += (line[cell] - value) ** 2
    for cell in range(len(out)):
        out[cell] = np.sqrt(out[cell])


@helper
def _in_reach(
    distances: np.ndarray, balls: np.ndarray, nearest: int, extent: float, own: float, width: int
) -> np.ndarray:
    """The nearest cell, and then by distance the others whose ball comes within `extent`."""
    cells, count = np.empty(len(balls) + 1, np.int64), 1
    for cell in range(len(balls)):
        slack = slack_between(distances[cell], own + balls[cell], width)
        cells[np.uint32(count)] = cell
        count += (not distances[cell] - balls[cell] - slack > extent) & (cell != nearest)
    for at in range(1, count):  # A non-negative float's leading bits sort as it does.
        cells[at] |= np.float64(distances[cells[at]]).view(np.int64) >> 32 << 32
    cells[1:count].sort()
    for at in range(1, count):
        cells[at] &= 2**32 - 1
    cells[0] = nearest
    return cells[:count]
