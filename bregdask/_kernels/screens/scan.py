"""What the scans on every processor share. A scan finds the candidate pairs of two blocks."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from bregdask._kernels.blocks import Block, SourceRows
from bregdask._kernels.screens.pack import PANEL

ROWS_MIXED, COLUMNS_MIXED = -2, -3  # Real groups are -1 or more, so these match nothing.


class Side:
    """One block's distinct vectors in slot order, which is that of their `magnitudes`.

    Thresholds start at `no_pair`, which is below every separation and so wants no pair.
    """

    def __init__(self, block: Block, magnitudes: np.ndarray, no_pair: float = -1.0) -> None:
        self.vectors, self.magnitudes = block.vectors, magnitudes
        self.order = np.argsort(magnitudes).astype(np.int32)
        self.source_rows = block.source_rows.reordered(self.order)
        self.panels = -(-len(magnitudes) // PANEL)
        self.thresholds = np.full(self.panels * PANEL, no_pair)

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


def slot_groups(rows: Side, columns: Side) -> tuple[np.ndarray, np.ndarray]:
    """Codes that are equal for slots which must not pair."""
    return rows.groups(ROWS_MIXED), columns.groups(COLUMNS_MIXED)


class Batch(NamedTuple):
    """Pairs of slots, and their exact separations."""

    i: np.ndarray
    j: np.ndarray
    values: np.ndarray


class Scan(Protocol):
    """Queries as rows against a gallery as columns. A block against itself gives each pair once.

    The caller sets each side's thresholds, and may lower them in place between batches.
    """

    rows: Side
    columns: Side

    def guesses(self, k: int) -> Iterator[Batch]:
        """About k likely neighbours of each row whose threshold is infinite."""

    def batches(self) -> Iterator[Batch]:
        """Every pair within the threshold of its row or its column, and perhaps others."""
