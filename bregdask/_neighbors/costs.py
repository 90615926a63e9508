"""The cost model. Every strategy states its work in these terms, and the unit is a CPU cycle.

The figures are rough, and good to about a factor of two. They decide speed, never a result.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bregdask._kernels.metrics import Dot, Euclidean, Manhattan, Metric
from bregdask._kernels.screens.choice import choose
from bregdask._kernels.sketch import WIDTHS

HERTZ = 3e9
GRAPH_CYCLES = 5e7  # of the shortest search through Dask
_OTHER_METRICS = 2  # times as long as those that the screen computes itself
_UNORDERED = 6  # Brute force rescores about 12 rows for each neighbour, and cells about 2.


class Cost(NamedTuple):
    """A strategy's work on one search. The fields from `pairs` on only inform a dry run."""

    screening: float
    rescoring: float = 0
    reading: float = 0
    threads: int = 1  # that share those three
    waiting: float = 0  # for Dask, however many threads there are
    pairs: float = 0
    tasks: int = 0
    task: str = ""  # what each does
    blocks: Sequence[range] = ()  # of the reference set
    bytes_read: int = 0
    worker_bytes: int = 0
    checkpoint_bytes: int = 0

    @property
    def cycles(self) -> float:
        """From start to end."""
        return self.waiting + (self.screening + self.rescoring + self.reading) / self.threads


def pair_cycles(metric: Metric, width: int, pace: int | None = None) -> float:
    """To screen one pair of vectors by brute force, at a back end's pace or else this CPU's."""
    cycles = product_cycles(width, pace) * (0.6 if width in WIDTHS else 1)
    return cycles if isinstance(metric, Dot | Euclidean | Manhattan) else cycles * _OTHER_METRICS


def product_cycles(width: int, pace: int | None = None) -> float:
    return 0.25 + width / (pace or choose(width)[0].pace)


def list_cycles(width: int, k: int, *, ordered: bool = False) -> float:
    """To rescore one query's candidates and keep the k nearest. Cells offer them `ordered`."""
    return (50 * width + k * (100 + 3.2 * width)) * (1 if ordered else _UNORDERED)


def reading_cycles(width: int) -> float:
    """To read a row and map it to a vector."""
    return sorting_cycles(width) / 4


def sorting_cycles(width: int) -> float:
    """To bring a vector to its block and its cell, and its neighbours back."""
    return 1500 + 150 * width
