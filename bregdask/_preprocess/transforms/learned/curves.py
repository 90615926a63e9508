"""A sample of rows, placed among the knots of a curve for each feature."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bregdask._kernels.curves import places

_MOST_PIECES, _ALL_PIECES = 20, 400  # of one feature, and of them all unless each has only one


@dataclass(frozen=True)
class Curves:
    """A curve is given by its `rises`, as (feature, piece), and starts at 0."""

    knots: np.ndarray  # (feature, knot). A feature that has fewer repeats its last.
    piece: np.ndarray  # (row, feature)
    along: np.ndarray  # (row, feature): how far along that piece, from 0 to 1
    column: np.ndarray  # for each feature. Those that mark the categories of one column share it.

    @classmethod
    def of(cls, x: np.ndarray, varies: np.ndarray) -> Self:
        marks = ((x == 0) | (x == 1)).all(axis=0)
        pieces = int(np.clip(_ALL_PIECES // max((~marks).sum(), 1), 1, _MOST_PIECES))
        knots = np.array([_knots(values, pieces) for values in x.T]) * varies[:, None]
        piece, along = places(x, knots)
        return cls(knots, piece, along, _columns(x, marks))

    def __len__(self) -> int:
        return len(self.piece)

    @property
    def used(self) -> np.ndarray:
        """Which of the (feature, piece) have a width."""
        return np.diff(self.knots) > 0

    @property
    def is_category(self) -> np.ndarray:
        return np.bincount(self.column)[self.column] > 1

    def heights(self, rises: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        cells = self._cells(rows)
        starts = (rises.cumsum(axis=1) - rises).ravel()
        return starts[cells] + rises.ravel()[cells] * self.along[rows]

    def sums(self, amounts: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The transpose of `heights`: from a gradient of those to one of the rises."""
        cells, shape = self._cells(rows).ravel(), self.used.shape
        whole, part = (
            np.bincount(cells, each.ravel(), self.used.size).reshape(shape)
            for each in (amounts, amounts * self.along[rows])
        )
        return whole[:, ::-1].cumsum(axis=1)[:, ::-1] - whole + part

    def _cells(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.piece[rows] + np.arange(0, self.used.size, self.used.shape[1])

    def ramps(self, rows: slice) -> np.ndarray:
        """As (row, used piece), how much of that piece's rise the row has."""
        feature, piece = np.nonzero(self.used)
        out = (self.piece[rows] + self.along[rows])[:, feature]
        out -= piece
        return out.clip(0, 1, out=out)

    def variances(self, rises: np.ndarray, rows: slice) -> np.ndarray:
        """Of each column, summed over its features."""
        return np.bincount(self.column, self.heights(rises, rows).var(axis=0))

    def plain(self) -> np.ndarray:
        """Rises that lie between those of `standard` and of `rank`."""
        widths = np.diff(self.knots)
        widths /= np.where(total := widths.sum(axis=1, keepdims=True), total, 1)
        # A row on a knot counts half for each piece beside it.
        cells, size = self._cells(slice(None)), self.used.size
        mass = np.bincount(cells.ravel(), 1 - (self.along.ravel() % 1 == 0) / 2, size)
        after = np.bincount(cells[(self.along == 0) & (self.piece > 0)] - 1, minlength=size) / 2
        between = np.sqrt(widths * (mass + after).reshape(widths.shape) / len(self))
        return np.where(self.is_category[:, None], widths, between)


def _knots(values: np.ndarray, pieces: int) -> np.ndarray:
    """Quantiles that are closer in the tails, and on which a common value has a weak hold."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > pieces + 1:
        weights, even = np.sqrt(counts), np.linspace(0, 1, pieces + 1)
        levels = ((1 - np.cos(np.pi * even)) / 4 + even / 2) * weights.sum()
        chosen = np.searchsorted(weights.cumsum() - weights / 2, levels)
        distinct = distinct[np.unique(chosen.clip(max=len(distinct) - 1))]
    return np.pad(distinct, (0, pieces + 1 - len(distinct)), "edge")


def _columns(x: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Adjacent features of 0 and 1, of which no row has two, are one column of categories."""
    starts, marked = np.ones(len(marks), bool), np.zeros(len(x), bool)
    for at in np.flatnonzero(marks):
        own = x[:, at] == 1
        starts[at] = not (at and marks[at - 1]) or (marked & own).any()
        marked = own if starts[at] else marked | own
    return starts.cumsum() - 1
