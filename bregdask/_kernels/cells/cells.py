"""A block's distinct vectors in cells, each with a centre, a radius and its points in float32."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows, make_block
from bregdask._kernels.cells.clustering import cluster
from bregdask._kernels.exact import MANHATTAN
from bregdask._kernels.filters import vector_filters
from bregdask._kernels.jit import bound_kernel
from bregdask._kernels.memory import aligned
from bregdask._kernels.metrics import Metric
from bregdask._kernels.points import MARGIN, CellPoints
from bregdask._kernels.screens.choice import CELL_TILE
from bregdask._kernels.screens.scan import COLUMNS_MIXED, vector_groups

LANES = CELL_TILE.columns
TILES_AT_ONCE = 4  # in a projection, which may therefore read that far past a cell's end
WIDEST = 1024  # the bounds' margins are proven up to this width
TINY = 1e-150  # the square of a smaller length may underflow
SMALLEST_WORD = 2.0**-40  # smaller values become 0, since subnormal products are slow
# From this width, it pays to give each tile of a cell nearby vectors, in clusters of this size.
_WIDE, _TILED = 16, 64
CENTRE, LOW, HIGH = range(3)  # the rows of a cell's box


class Cells(NamedTuple):
    """Cell c holds the vectors from `starts[c]`. Its float32 arrays are padded to whole tiles.

    Only rescoring reads the vectors. Every length is between their points.
    """

    kind: np.ndarray  # one number, the metric's `cell_kind`
    vectors: np.ndarray
    points: np.ndarray  # this and the next two are the metric's `CellPoints`
    errors: np.ndarray
    floors: np.ndarray
    lengths: np.ndarray  # by vector: its distance from its cell's centre
    starts: np.ndarray
    padded_starts: np.ndarray
    centres: np.ndarray  # (feature, cell)
    boxes: np.ndarray  # (cell, 3, feature): the centre again, and the lowest and highest values
    radii: np.ndarray
    words: np.ndarray  # (tile, feature, lane): (point − centre) / radius
    bias: np.ndarray  # padded: minus half the squared norm of the words; 0 under Manhattan
    groups: np.ndarray  # padded
    filters: np.ndarray  # (term, vector)


class CellBlock(NamedTuple):
    """`source_rows` holds positions in the whole set, since a block's rows lie all over it."""

    cells: Cells
    source_rows: SourceRows

    def arrays(self) -> dict[str, np.ndarray]:
        own = {f"cell_{name}": array for name, array in self.cells._asdict().items()}
        if self.cells.points is self.cells.vectors:
            del own["cell_points"]
        return own | self.source_rows._asdict()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "CellBlock":
        arrays = {"cell_points": arrays["cell_vectors"]} | arrays
        cells = Cells(*(arrays[f"cell_{name}"] for name in Cells._fields))
        cells = cells._replace(words=aligned(cells.words))
        return cls(cells, SourceRows(*(arrays[name] for name in SourceRows._fields)))


def cell_size(width: int, k: int) -> int:
    """The most vectors in a cell. Small cells prune more pairs, but each visit has a fixed cost."""
    return int(np.clip(max(80 * np.sqrt(width), 8 * k), 160, 512))


def make_cells(
    metric: Metric,
    vectors: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    size: int,
    positions: np.ndarray | None = None,
    filters: np.ndarray | None = None,
) -> CellBlock:
    """Cells of up to `size` vectors, from rows at these ascending positions, or the first ones."""
    block = make_block(vectors, labels, groups, filters)
    mapped = metric.cell_points(block.vectors)
    order, starts = cluster(
        mapped.points, size, _TILED if mapped.points.shape[1] >= _WIDE else size
    )
    rows, vectors = block.source_rows.reordered(order), block.vectors.take(order, axis=0)
    if mapped.points is block.vectors:
        mapped = mapped._replace(points=vectors)
    else:
        mapped = CellPoints(*(column.take(order, axis=0) for column in mapped))
    padded = np.r_[0, (-(-np.diff(starts) // LANES) * LANES).cumsum()].astype(np.int32)
    groups, manhattan = vector_groups(rows, COLUMNS_MIXED), metric.cell_kind == MANHATTAN
    layout = _laid_out(mapped.points, groups, starts, padded, manhattan)
    layout += (vector_filters(rows.filters, rows.starts),)
    cells = Cells(np.array([metric.cell_kind]), vectors, *mapped, *layout)
    if positions is not None:
        rows = rows._replace(rows=positions.take(rows.rows))
    return CellBlock(cells._replace(words=aligned(cells.words)), rows)


@bound_kernel
def _laid_out(
    points: np.ndarray, groups: np.ndarray, starts: np.ndarray, padded: np.ndarray, manhattan: bool
) -> tuple[np.ndarray, ...]:
    """The fields of `Cells` from `lengths` to `groups`."""
    count, width = len(starts) - 1, points.shape[1]
    centres, radii, lengths = np.empty((width, count)), np.empty(count), np.empty(len(points))
    words = np.zeros((padded[-1] // LANES + TILES_AT_ONCE, width, LANES), np.float32)
    bias, slot_groups = np.full(padded[-1], -np.inf, np.float32), np.zeros(padded[-1], np.int32)
    boxes, centre = np.empty((count, 3, width)), np.empty(width)
    for cell in range(count):
        own = points[starts[cell] : starts[cell + 1]]
        box = boxes[cell]
        for c in range(width):
            centre[c], box[LOW, c], box[HIGH, c] = 0, np.inf, -np.inf
        for i in range(len(own)):
            for c in range(width):
                centre[c] += own[i, c]
                box[LOW, c] = min(box[LOW, c], own[i, c])
                box[HIGH, c] = max(box[HIGH, c], own[i, c])
        for c in range(width):
            centre[c] /= len(own)
            centres[c, cell] = box[CENTRE, c] = centre[c]
        radius = 0.0
        for i in range(len(own)):
            square = 0.0
            for c in range(width):
                square += (own[i, c] - centre[c]) ** 2
            lengths[starts[cell] + i] = np.sqrt(square)
            radius = max(radius, np.sqrt(square))
        radii[cell] = radius * (1 + MARGIN) + TINY
        inverse = 1 / radii[cell]
        for i in range(len(own)):
            slot, square = np.uint32(padded[cell] + i), 0.0
            for c in range(width):
                word = (own[i, c] - centre[c]) * inverse
                words[slot // LANES, c, slot % LANES] = word * (abs(word) > SMALLEST_WORD)
                square += word * word
            bias[slot] = 0 if manhattan else -square / 2
            slot_groups[slot] = groups[starts[cell] + i]
    return lengths, starts, padded, centres, boxes, radii, words, bias, slot_groups
