"""Every pair of two blocks that may be within its rows' limits, with its exact separation.

Tiles are screened in waves, from the diagonal outwards. Between batches of survivors the caller
tightens the limits in place, so later tiles let less through. A tile that floods one screen goes
on to the next: sketches if there are any, then int8, then float32. Speed thus depends on the data,
and the pairs that matter never do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bregdask._kernels import screen
from bregdask._kernels.backends import Backend, choose
from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric, middle
from bregdask._kernels.pack import SLAB, Packed, Shadow, magnitudes, pack, panels

_WANTS_NONE = -1.0
_MOST_TILES = 2**16  # in one wave
_blas_screen = one_blas_thread()(screen.blas_screen)
_blas_closeness = one_blas_thread()(screen.blas_closeness)


class Side:
    """One block's distinct vectors in slot order. A slot wants no pair until it has a limit."""

    def __init__(self, block: Block, shadow: Shadow) -> None:
        self.vectors, self._first = block.vectors, shadow
        self._sizes = sizes = magnitudes(shadow)
        self.order = np.argsort(sizes).astype(np.int32)
        self.roster = block.roster.reordered(self.order)
        self.slabs = -(-len(sizes) // SLAB)
        self.limits = np.full(self.slabs * SLAB, _WANTS_NONE)

    def packed(self, shadow: Shadow, backend: Backend) -> Packed:
        sizes = self._sizes if shadow is self._first else magnitudes(shadow)
        return pack(shadow, self.order, sizes[self.order], backend)

    def groups(self, mixed: int) -> np.ndarray:
        """Each slot's group, or `mixed` if its rows are in several."""
        groups, starts = self.roster.groups, self.roster.starts[:-1]
        if len(groups) > len(starts):
            lowest = np.minimum.reduceat(groups, starts)
            groups = np.where(lowest == np.maximum.reduceat(groups, starts), lowest, mixed)
        out = np.full(len(self.limits), mixed, np.int32)
        out[: len(starts)] = groups
        return out


class Batch(NamedTuple):
    """Pairs of slots, and their separations."""

    i: np.ndarray
    j: np.ndarray
    values: np.ndarray


class _Level(NamedTuple):
    """One screen: what it sees of the two blocks, and how it multiplies."""

    left: Shadow
    right: Shadow
    backend: Backend

    @property
    def cycles(self) -> float:
        """For one pair, roughly."""
        return 0.2 + len(self.left.centre) / self.backend.pace


def _levels(metric: Metric, a: Block, b: Block) -> list[_Level]:
    left, right = metric.shadows(a.vectors, b.vectors)
    levels = [_Level(left, right, backend) for backend in choose(len(left.centre))]
    if a.sketch is None or b.sketch is None or not np.array_equal(a.sketch.key, b.sketch.key):
        return levels
    centre = middle(b.sketch.points)
    left, right = (Shadow(s.points, 0, centre, s.error, False) for s in (a.sketch, b.sketch))
    return [_Level(left, right, levels[0].backend), *levels]


class Sweep:
    """The queries `a` against the gallery `b`. With `triangle` they are one block."""

    def __init__(self, metric: Metric, a: Block, b: Block, *, triangle: bool) -> None:
        self.metric, self.triangle = metric, triangle
        self._levels = _levels(metric, a, b)
        self.rows = Side(a, self._levels[0].left)
        self.columns = self.rows if triangle else Side(b, self._levels[0].right)
        # Real groups are -1 or more, so these two codes match nothing.
        self._groups = self.rows.groups(mixed=-2), self.columns.groups(mixed=-3)
        self._packed: dict[int, screen.Operands] = {}

    def _operands(self, level: int) -> screen.Operands:
        """Packed when first needed. Most searches never need the later levels."""
        if level not in self._packed:
            left, right, backend = self._levels[level]
            rows = self.rows.packed(left, backend)
            columns = rows if self.triangle else self.columns.packed(right, backend)
            self._packed[level] = screen.Operands(
                rows,
                columns,
                panels(columns, backend),
                self.rows.limits,
                self.columns.limits,
                *self._groups,
                self.triangle,
            )
        return self._packed[level]

    def _rescore(self, i: np.ndarray, j: np.ndarray) -> Batch:
        a, b = self.rows, self.columns
        u, v = a.order.take(i), b.order.take(j)
        limit = None
        if self.metric.uses_limit:
            limit = np.maximum(a.limits.take(i), b.limits.take(j)) * (1 + 2.0**-30)
        return Batch(i, j, self.metric.exact(a.vectors, b.vectors, u, v, limit))

    def _partner(self, slab: np.ndarray | int) -> np.ndarray | int:
        return slab * self.columns.slabs // self.rows.slabs

    def guesses(self, k: int) -> Iterator[Batch]:
        """For each slab with a row that has no limit yet, k likely neighbours of each row."""
        backend = self._levels[0].backend
        closeness = screen.fused_closeness if backend.step else _blas_closeness
        for a in np.flatnonzero(np.isinf(self.rows.limits).reshape(-1, SLAB).any(axis=1)).tolist():
            # The last slab may be nearly empty.
            b = min(self._partner(a), max(0, len(self.columns.order) // SLAB - 1))
            i, j = screen.closest_columns(
                closeness(backend.tag, self._operands(0), a, b),
                self._groups[0][a * SLAB :],
                self._groups[1][b * SLAB :],
                min(k, SLAB),
            )
            yield self._rescore(i + a * SLAB, j + b * SLAB)

    def _waves(self) -> Iterator[np.ndarray]:
        """Tiles by their distance from the diagonal, in waves that double."""
        slabs, start = self.columns.slabs, 0
        while start < slabs:
            stop = min(start + max(1, min(start, _MOST_TILES // self.rows.slabs)), slabs)
            a, offset = np.mgrid[: self.rows.slabs, start:stop].reshape(2, -1)
            b = self._partner(a) + offset
            yield np.column_stack([a, b % slabs])[(b < slabs) | (not self.triangle)]
            start = stop

    def _budget(self, level: int) -> int:
        """The survivors of one tile that cost as much to rescore as the next level's screen."""
        if level + 1 == len(self._levels):
            return screen.CAPACITY
        following = self._levels[level + 1]
        rescoring = 40 + self.metric.effort * len(following.left.centre) / 2
        return int(SLAB * SLAB * following.cycles / rescoring)

    def batches(self) -> Iterator[Batch]:
        found = np.empty((2, screen.CAPACITY + 1), np.int32)
        for tiles in self._waves():
            for level, (_, _, backend) in enumerate(self._levels):
                run = screen.fused_screen if backend.step else _blas_screen
                budget, flooded, done = self._budget(level), np.zeros(len(tiles), bool), 0
                while done < len(tiles):
                    operands = self._operands(level)
                    more, count = run(
                        backend.tag, operands, tiles[done:], budget, flooded[done:], found
                    )
                    done += more
                    if count:
                        yield self._rescore(found[0, :count], found[1, :count])
                tiles = tiles[flooded]
