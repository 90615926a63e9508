"""The scan of two blocks on a CPU.

Tiles are screened in waves, the likeliest to hold neighbours first. A tile with too many candidates
goes on to the next screen: sketches if there are any and else bytes, then float32, and last
float32 about a centre of its own. So the data decides the speed, but never which pairs are found.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
import scipy

from bregdask._kernels.blas import one_blas_thread
from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Dot, Manhattan, Metric, middle
from bregdask._kernels.screens import loops
from bregdask._kernels.screens.backend import Backend
from bregdask._kernels.screens.choice import choose, choose_for_bytes
from bregdask._kernels.screens.crowds import CROWDED, screen_crowds
from bregdask._kernels.screens.grid import Grid, fit_grid, pack_on_grid
from bregdask._kernels.screens.pack import (
    PANEL,
    Packed,
    Points,
    as_rows,
    interleave,
    magnitudes,
    pack,
)
from bregdask._kernels.screens.refine import Refinement, Rounded
from bregdask._kernels.screens.scan import COLUMNS_MIXED, ROWS_MIXED, Batch, Side
from bregdask._kernels.unusual import unusual_pair

_MOST_TILES = 2**16  # in one wave
_CENTRE_POINTS = 32
_PACKING = 8  # a vector takes about as long as rescoring so many pairs
_blas_screen = one_blas_thread()(loops.blas_screen)
_blas_closeness = one_blas_thread()(loops.blas_closeness)


class _Level(NamedTuple):
    """One screen: what it sees of the two blocks, and how it multiplies."""

    left: Points
    right: Points
    backend: Backend
    grid: Grid | None = None  # for the Manhattan distance
    refinement: Refinement | None = None  # for sketches
    coarse: "_Level | None" = None  # likewise

    @property
    def cycles(self) -> float:
        """For one pair, roughly."""
        return 0.2 + len(self.left.centre) / self.backend.pace


def _levels(metric: Metric, a: Block, b: Block) -> list[_Level]:
    left, right = metric.screen_points(a.vectors, b.vectors)
    backends = choose(len(left.centre))
    if isinstance(metric, Manhattan):
        grid = fit_grid(a.vectors, b.vectors)
        return [_Level(left, right, each.manhattan, grid) for each in backends if each.manhattan]
    levels = [_Level(left, right, backend) for backend in backends]
    if a.sketch is None or b.sketch is None or not np.array_equal(a.sketch.key, b.sketch.key):
        return levels
    errors = a.sketch.error, b.sketch.error

    def level(*sides: np.ndarray) -> _Level:
        centre = middle(sides[1])
        left, right = (Points(x, 0, centre, e, False) for x, e in zip(sides, errors, strict=True))
        return _Level(left, right, backends[0])

    whole = (Rounded(s.words, s.terms) for s in (a.sketch, b.sketch))
    first = level(a.sketch.points, b.sketch.points)._replace(
        refinement=Refinement(choose_for_bytes().tag, *whole),
        coarse=level(a.sketch.coarse, b.sketch.coarse) if backends[0].step else None,
    )
    return [first, levels[-1]]


def _centres(points: Points, order: np.ndarray) -> np.ndarray:
    """Of each panel, going by a few of its points."""
    few = points.vectors[order[:: PANEL // _CENTRE_POINTS]]
    starts = np.arange(0, len(few), _CENTRE_POINTS)
    return np.add.reduceat(few, starts) / np.diff(starts, append=len(few))[:, None]


class CpuScan:
    """Queries as rows against a reference set as columns. Without `b`, each pair in `a`, once.

    The caller sets each side's thresholds, and may lower them in place between batches. It says
    whether the search is `mutual`, with the columns as queries too.
    """

    def __init__(self, metric: Metric, a: Block, b: Block | None, *, mutual: bool = False) -> None:
        self.metric, self.triangle, self._mutual = metric, b is None, mutual or b is None
        self._levels = _levels(metric, a, b or a)
        left, right, _, _, refinement, _ = self._levels[0]

        def side(block: Block, points: Points) -> Side:
            order = block.sketch.order if block.sketch and refinement else None
            return Side(block, magnitudes(points), order)

        self.rows = side(a, left)
        self.columns = self.rows if b is None else side(b, right)
        self.sides, self._nearest_panels = (self.rows, self.columns), None
        if refinement is not None:
            centres = _centres(left, self.rows.order), _centres(right, self.columns.order)
            distances = scipy.spatial.distance.cdist(*centres, "sqeuclidean")
            self._nearest_panels = distances.argsort(axis=1)
        self._groups = self.rows.groups(ROWS_MIXED), self.columns.groups(COLUMNS_MIXED)
        self._unusual = unusual_pair(metric, a.vectors, (b or a).vectors)
        self._packed: dict[int, loops.Operands] = {}

    def _operands(self, level: _Level) -> loops.Operands:
        """Packed when first needed. Most searches never need the later levels."""
        if id(level) not in self._packed:
            left, right, backend, grid, *_ = level

            def packed(side: Side, points: Points) -> Packed:
                if grid is not None:
                    return pack_on_grid(points, side.order, grid, backend)
                sizes = side.magnitudes if level is self._levels[0] else magnitudes(points)
                return pack(points, side.order, sizes[side.order], backend)

            rows = packed(self.rows, left)
            columns = rows if self.triangle else packed(self.columns, right)
            self._packed[id(level)] = loops.Operands(
                as_rows(rows, backend),
                columns,
                interleave(columns, backend),
                self.rows.thresholds,
                self.columns.thresholds,
                *self._groups,
                self.rows.filters,
                self.columns.filters,
                self.triangle,
                self._mutual,
            )
        return self._packed[id(level)]

    def _rescore(self, i: np.ndarray, j: np.ndarray) -> Batch:
        a, b = self.rows, self.columns
        u, v = a.order.take(i), b.order.take(j)
        if self._unusual is not None:
            return Batch(i, j, self._unusual.exact(u, v))
        threshold = None
        if self.metric.uses_threshold:
            threshold = np.maximum(a.thresholds.take(i), b.thresholds.take(j)) * (1 + 2.0**-30)
        return Batch(i, j, self.metric.exact(a.vectors, b.vectors, u, v, threshold))

    def _partners(self, panel: np.ndarray | int, rank: np.ndarray | int) -> np.ndarray | int:
        """Panels of columns, ranked by how likely they are to hold a panel of rows' neighbours."""
        panels = self.columns.panels
        if self._nearest_panels is not None:
            return self._nearest_panels[panel, rank]
        if isinstance(self.metric, Dot):
            return panels - 1 - rank  # the longest vectors
        return (panel * panels // self.rows.panels + rank) % panels

    def guesses(self, k: int) -> Iterator[Batch]:
        """About k likely neighbours of each row whose threshold is infinite."""
        if k > PANEL:  # one panel's guesses would be too few to set a threshold
            return
        backend = self._levels[0].backend
        closeness = loops.fused_closeness if backend.step else _blas_closeness
        unbounded = np.isposinf(self.rows.thresholds).reshape(-1, PANEL).any(axis=1)
        for a in np.flatnonzero(unbounded).tolist():
            # The last panel may be nearly empty.
            b = min(int(self._partners(a, 0)), max(0, len(self.columns.order) // PANEL - 1))
            operands = self._operands(self._levels[0])
            i, j = loops.closest_columns(closeness(backend.tag, operands, a, b), operands, a, b, k)
            yield self._rescore(i + a * PANEL, j + b * PANEL)

    def _waves(self) -> Iterator[np.ndarray]:
        """Tiles by the rank of their columns among the partners, in waves that double."""
        panels, start = self.columns.panels, 0
        while start < panels:
            stop = min(start + max(1, min(start, _MOST_TILES // self.rows.panels)), panels)
            a, rank = np.mgrid[: self.rows.panels, start:stop].reshape(2, -1)
            b = self._partners(a, rank)
            yield np.column_stack([a, b])[(a <= b) | (not self.triangle)]
            start = stop

    def _budget(self, level: int) -> int:
        """The candidates of one tile that cost as much to rescore as the next level's screen."""
        if level + 1 == len(self._levels):
            last = self._levels[-1]  # Only squared distances lose a crowd's digits.
            return CROWDED if last.grid is None and not last.right.bilinear else loops.CAPACITY
        following = self._levels[level + 1]
        width = len(following.left.centre) if self._unusual is None else self._unusual.width
        rescoring = 40 + self.metric.effort * width / 2
        return int(PANEL * PANEL * following.cycles / rescoring)

    def _panels_of_rows(self) -> Iterator[np.ndarray]:
        for a in range(self.rows.panels):
            yield np.column_stack([np.full(self.columns.panels, a), range(self.columns.panels)])

    def batches(self, *, by_rows: bool = False) -> Iterator[Batch]:
        """Every pair within the threshold of its row or its column, and perhaps others.

        For two blocks whose thresholds will hardly fall, `by_rows` keeps few rows in use at a time.
        """
        found = np.empty((2, loops.CAPACITY + 1), np.int32)
        spare: float = _PACKING * (len(self.rows.order) + len(self.columns.order))
        for tiles in self._panels_of_rows() if by_rows else self._waves():
            for number, level in enumerate(self._levels):
                tiles = yield from self._screen(level, tiles, self._budget(number), found)
                # Packing for the next level costs more than a few crowded tiles do on this one.
                while len(tiles) and spare > 0 and id(self._levels[-1]) not in self._packed:
                    for batch in self._screen(level, tiles[:1], loops.CAPACITY, found):
                        spare -= (len(batch.i) - self._budget(number)) * self.metric.effort
                        yield batch
                    tiles = tiles[1:]
            if len(tiles):
                run = loops.fused_screen if level.backend.step else _blas_screen
                sides = (level.left, level.right), (self.rows.order, self.columns.order)
                given = *sides, self._operands(level), self._rescore, tiles, found
                tiles = yield from screen_crowds(run, level.backend, *given)
                yield from self._screen(level, tiles, loops.CAPACITY, found)

    def _screen(
        self, level: _Level, tiles: np.ndarray, budget: int, found: np.ndarray
    ) -> Generator[Batch, None, np.ndarray]:
        """Returns the tiles that have more candidates than `budget`, and yields none of those."""
        run = loops.fused_screen if level.backend.step else _blas_screen
        overflowed, done = np.zeros(len(tiles), bool), 0
        while done < len(tiles):
            rest = tiles[done:], budget, overflowed[done:], found
            aids = level.refinement, level.coarse and self._operands(level.coarse)
            more, count = run(level.backend.tag, self._operands(level), *rest, *aids)
            done += more
            if count:
                yield self._rescore(found[0, :count], found[1, :count])
        return tiles[overflowed]
