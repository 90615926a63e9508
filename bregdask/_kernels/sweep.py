"""Every pair of two blocks that may be within its rows' limits, with its exact separation.

Tiles are screened in waves, from the diagonal outwards. Between batches of survivors the caller
tightens the limits in place, so later tiles let less through. A tile that floods the int8 screen
is screened again in float32. Speed thus depends on the data, and the pairs that matter never do.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bregdask._kernels import screen
from bregdask._kernels.backends import Backend, choose
from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.pack import SLAB, Shadow, magnitudes, pack, panels

_WANTS_NONE = -1.0
_MOST_TILES = 2**16  # in one wave
_blas_screen = one_blas_thread()(screen.blas_screen)
_blas_closeness = one_blas_thread()(screen.blas_closeness)


class Side:
    """One block's distinct vectors in slot order. A slot wants no pair until it has a limit."""

    def __init__(self, block: Block, shadow: Shadow) -> None:
        self.vectors, self.shadow = block.vectors, shadow
        sizes = magnitudes(shadow)
        self.order = np.argsort(sizes).astype(np.int32)
        self.sizes = sizes[self.order]
        self.roster = block.roster.reordered(self.order)
        self.slabs = -(-len(sizes) // SLAB)
        self.limits = np.full(self.slabs * SLAB, _WANTS_NONE)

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


class Sweep:
    """The queries `a` against the gallery `b`. With `triangle` they are one block."""

    def __init__(self, metric: Metric, a: Block, b: Block, *, triangle: bool) -> None:
        self.metric, self.triangle = metric, triangle
        left, right = metric.shadows(a.vectors, b.vectors)
        self.rows = Side(a, left)
        self.columns = self.rows if triangle else Side(b, right)
        # Real groups are -1 or more, so these two codes match nothing.
        self._groups = self.rows.groups(mixed=-2), self.columns.groups(mixed=-3)
        self._width = len(left.centre)
        self._backends = choose(self._width)
        self._packed: dict[str, screen.Operands] = {}

    def _operands(self, backend: Backend) -> screen.Operands:
        if backend.name not in self._packed:
            a, b = self.rows, self.columns
            rows = pack(a.shadow, a.order, a.sizes, backend)
            columns = rows if self.triangle else pack(b.shadow, b.order, b.sizes, backend)
            self._packed[backend.name] = screen.Operands(
                rows,
                columns,
                panels(columns, backend),
                a.limits,
                b.limits,
                *self._groups,
                self.triangle,
            )
        return self._packed[backend.name]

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
        backend = self._backends[0]
        closeness = screen.fused_closeness if backend.step else _blas_closeness
        for a in np.flatnonzero(np.isinf(self.rows.limits).reshape(-1, SLAB).any(axis=1)).tolist():
            # The last slab may be nearly empty.
            b = min(self._partner(a), max(0, len(self.columns.order) // SLAB - 1))
            i, j = screen.closest_columns(
                closeness(backend.tag, self._operands(backend), a, b),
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

    def _budget(self) -> int:
        """The survivors of one tile that cost as much to rescore as screening it in float32."""
        screening, rescoring = self._width / 32 + 0.2, 40 + self.metric.effort * self._width / 2
        return int(SLAB * SLAB * screening / rescoring)

    def batches(self) -> Iterator[Batch]:
        found = np.empty((2, screen.CAPACITY + 1), np.int32)
        for tiles in self._waves():
            for backend in self._backends:
                run = screen.fused_screen if backend.step else _blas_screen
                budget = self._budget() if backend.levels else screen.CAPACITY
                flooded, done = np.zeros(len(tiles), bool), 0
                while done < len(tiles):
                    operands = self._operands(backend)
                    more, count = run(
                        backend.tag, operands, tiles[done:], budget, flooded[done:], found
                    )
                    done += more
                    if count:
                        yield self._rescore(found[0, :count], found[1, :count])
                tiles = tiles[flooded]
