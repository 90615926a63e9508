"""The two sides of a scan, which finds the candidate pairs of two blocks, and what it yields."""

from typing import NamedTuple

import numpy as np

from bregdask._kernels.blocks import Block, SourceRows
from bregdask._kernels.filters import vector_filters
from bregdask._kernels.screens.pack import PANEL

ROWS_MIXED, COLUMNS_MIXED = -2, -3  # Real groups are -1 or more, so these match nothing.


class Side:
    """One block's distinct vectors in slots, which go by their `magnitudes` if there is no `order`.

    Thresholds start at minus infinity, which wants no pair.
    """

    def __init__(self, block: Block, magnitudes: np.ndarray, order: np.ndarray | None) -> None:
        self.vectors, self.magnitudes = block.vectors, magnitudes
        self.order = np.argsort(magnitudes).astype(np.int32) if order is None else order
        self.source_rows = block.source_rows.reordered(self.order)
        self.panels = -(-len(magnitudes) // PANEL)
        self.thresholds = np.full(self.panels * PANEL, -np.inf)
        rows = self.source_rows
        self.filters = vector_filters(rows.filters, rows.starts, len(self.thresholds))

    def groups(self, mixed: int) -> np.ndarray:
        out = np.full(len(self.thresholds), mixed, np.int32)
        out[: len(self.order)] = vector_groups(self.source_rows, mixed)
        return out


def vector_groups(source_rows: SourceRows, mixed: int) -> np.ndarray:
    """Each vector's group, or `mixed` if its rows are in several."""
    groups, starts = source_rows.groups, source_rows.starts[:-1]
    if len(groups) == len(starts):
        return groups
    lowest = np.minimum.reduceat(groups, starts)
    return np.where(lowest == np.maximum.reduceat(groups, starts), lowest, np.int32(mixed))


class Batch(NamedTuple):
    """Pairs of slots, and their exact reduced distances."""

    i: np.ndarray
    j: np.ndarray
    values: np.ndarray
