"""A block's distinct vectors in cells, each with a centre, a radius and its vectors in float32."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows, make_block
from bregdask._kernels.cells.clustering import cluster
from bregdask._kernels.jit import bound_kernel
from bregdask._kernels.memory import aligned
from bregdask._kernels.screens.choice import CELL_TILE
from bregdask._kernels.screens.scan import COLUMNS_MIXED, vector_groups

LANES = CELL_TILE.columns
TILES_AT_ONCE = 4  # in a projection, which may therefore read that far past a cell's end
WIDEST = 1024  # the bounds' margins are proven up to this width
TINY = 1e-150  # the square of a smaller length may underflow
SMALLEST_WORD = 2.0**-40  # smaller values become 0, since subnormal products are slow
# From this width, it pays to give each tile of a cell nearby vectors, in clusters of this size.
_WIDE, _TILED = 16, 64
MARGIN = 2.0**-30
CENTRE, LOW, HIGH = range(3)  # the rows of a cell's box


class Cells(NamedTuple):
    """Cell c holds the vectors from `starts[c]`. Its float32 arrays are padded to whole tiles."""

    vectors: np.ndarray
    lengths: np.ndarray  # by vector: its distance from its cell's centre
    starts: np.ndarray
    padded_starts: np.ndarray
    centres: np.ndarray  # (feature, cell)
    boxes: np.ndarray  # (cell, 3, feature): the centre again, and the lowest and highest values
    radii: np.ndarray
    words: np.ndarray  # (tile, feature, lane): (vector − centre) / radius
    bias: np.ndarray  # padded: minus half the squared norm of the words; 0 under Manhattan
    groups: np.ndarray  # padded
    manhattan: np.ndarray  # one flag: whether that is the metric, and not the squared distance


class CellBlock(NamedTuple):
    """`source_rows` holds positions in the whole set, since a block's rows lie all over it."""

    cells: Cells
    source_rows: SourceRows

    def arrays(self) -> dict[str, np.ndarray]:
        own = {f"cell_{name}": array for name, array in self.cells._asdict().items()}
        return own | self.source_rows._asdict()

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "CellBlock":
        cells = Cells(*(arrays[f"cell_{name}"] for name in Cells._fields))
        cells = cells._replace(words=aligned(cells.words))
        return cls(cells, SourceRows(*(arrays[name] for name in SourceRows._fields)))


def cell_size(width: int, k: int) -> int:
    """The most vectors in a cell. Small cells prune more pairs, but each visit has a fixed cost."""
    return int(np.clip(max(80 * np.sqrt(width), 8 * k), 160, 512))


def make_cells(
    vectors: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray,
    positions: np.ndarray,
    size: int,
    *,
    manhattan: bool = False,
) -> CellBlock:
    """Cells of up to `size` vectors, from rows at these ascending positions."""
    block = make_block(vectors, labels, groups)
    order, starts = cluster(block.vectors, size, _TILED if vectors.shape[1] >= _WIDE else size)
    rows = block.source_rows.reordered(order)
    padded = np.r_[0, (-(-np.diff(starts) // LANES) * LANES).cumsum()].astype(np.int32)
    cells = _laid_out(
        block.vectors.take(order, axis=0),
        vector_groups(rows, COLUMNS_MIXED),
        starts,
        padded,
        np.array([manhattan]),
    )
    cells = cells._replace(words=aligned(cells.words))
    return CellBlock(cells, rows._replace(rows=positions.take(rows.rows)))


@bound_kernel
def _laid_out(
    vectors: np.ndarray,
    groups: np.ndarray,
    starts: np.ndarray,
    padded: np.ndarray,
    manhattan: np.ndarray,
) -> Cells:
    count, width = len(starts) - 1, vectors.shape[1]
    centres, radii, lengths = np.empty((width, count)), np.empty(count), np.empty(len(vectors))
    words = np.zeros((padded[-1] // LANES + TILES_AT_ONCE, width, LANES), np.float32)
    bias, slot_groups = np.full(padded[-1], -np.inf, np.float32), np.zeros(padded[-1], np.int32)
    boxes, centre = np.empty((count, 3, width)), np.empty(width)
    for cell in range(count):
        own = vectors[starts[cell] : starts[cell + 1]]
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
            bias[slot] = 0 if manhattan[0] else -square / 2
            slot_groups[slot] = groups[starts[cell] + i]
    return Cells(
        vectors, lengths, starts, padded, centres, boxes, radii, words, bias, slot_groups, manhattan
    )
