"""Crowds of near copies, which float32 tells apart only about a centre among them."""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.loops import CAPACITY, Operands
from bregdask._kernels.screens.pack import PANEL, Points, as_rows, interleave, magnitudes, pack
from bregdask._kernels.screens.scan import Batch

CROWDED = PANEL * PANEL // 16  # candidates of one tile, from which it pays to pack it again
_SAMPLE = 7  # points of a panel
_TIGHT = 2.0**-5  # a crowd's spread, over its distance from the usual centre
_ALIKE = 8  # spreads, within which panels share a centre
Pair = tuple[np.ndarray, np.ndarray]


def screen_crowds(
    run: Callable[..., tuple[int, int]],
    backend: Backend,
    points: tuple[Points, Points],
    orders: Pair,
    whole: Operands,
    rescore: Callable[[np.ndarray, np.ndarray], Batch],
    tiles: np.ndarray,
    found: np.ndarray,
) -> Generator[Batch, None, np.ndarray]:
    """Screen the tiles whose columns are mostly of one crowd, and return the others.

    `whole` has the thresholds and codes of all the slots, which hold the points in these `orders`.
    """
    left = np.ones(len(tiles), bool)
    for centre, panels in _crowds(points[1], orders[1], np.unique(tiles[:, 1])):
        chosen = np.isin(tiles[:, 1], panels)
        own, left = tiles[chosen], left & ~chosen
        # In a triangle, a tile is on the diagonal if its two panels have the same number.
        sides = [np.unique(own if whole.triangle else side) for side in own.T]
        own = np.column_stack([*map(np.searchsorted, sides, own.T)])
        i, j = map(_slots, sides)
        packed = []
        for each, order, slots in list(zip(points, orders, (i, j), strict=True))[whole.triangle :]:
            taken = order[slots[slots < len(order)]]
            about = each._replace(
                vectors=each.vectors[taken], centre=centre, offset=each.offset[taken]
            )
            in_order = np.arange(len(taken), dtype=np.int32)
            packed.append(pack(about, in_order, magnitudes(about), backend))
        words = as_rows(packed[0], backend), packed[-1], interleave(packed[-1], backend)
        groups = whole.row_groups[i], whole.column_groups[j]
        filters = whole.row_filters.take(i, axis=1), whole.column_filters.take(j, axis=1)
        while len(own):
            thresholds = whole.row_thresholds[i], whole.column_thresholds[j]
            part = Operands(*words, *thresholds, *groups, *filters, whole.triangle, whole.mutual)
            done, count = run(
                backend.tag, part, own, CAPACITY, np.zeros(len(own), bool), found, None, None
            )
            own = own[done:]
            if count:
                yield rescore(i.take(found[0, :count]), j.take(found[1, :count]))
    return tiles[left]


def _slots(panels: np.ndarray) -> np.ndarray:
    return (panels[:, None] * PANEL + np.arange(PANEL)).ravel().astype(np.int32)


def _crowds(points: Points, order: np.ndarray, panels: np.ndarray) -> Iterator[Pair]:
    """The centre of each, and those of the panels that it mostly fills. Any centre is valid."""
    sizes = np.minimum(len(order) - panels * PANEL, PANEL)[:, None]
    slots = panels[:, None] * PANEL + sizes * np.arange(1, 2 * _SAMPLE, 2) // (2 * _SAMPLE)
    sample = points.vectors[order[slots], points.first :]
    centres = np.median(sample, axis=1)
    spreads = np.median(np.abs(sample - centres[:, None]).max(axis=2), axis=1)
    waiting = np.flatnonzero(spreads < _TIGHT * np.abs(centres - points.centre).max(axis=1))
    while len(waiting):
        centre = centres[waiting[0]]
        near = np.abs(centres[waiting] - centre).max(axis=1) <= _ALIKE * spreads[waiting]
        yield centre, panels[waiting[near]]
        waiting = waiting[~near]
