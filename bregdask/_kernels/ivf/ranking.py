"""Each query's cells, the likeliest first, and how many of them it probes.

A query that is far closer to one centroid than to the next has most of its neighbours in that cell.
One that is about as close to many has them spread out, and so it probes more.
"""

from typing import NamedTuple

import numpy as np

NO_CELL = WIDEST_GAP = 2**16 - 1
GAP_UNIT = 2048  # the gap of a cell whose squared distance is twice the first's
_USUAL = 0.4  # of the most probes, the share that the median query takes
_ALWAYS = 6  # of so many probes, one is taken whatever its gap, so that few lists fall short


class Ranking(NamedTuple):
    """As (query, rank), in uint16. A list may end early, with `NO_CELL` at the `WIDEST_GAP`."""

    cells: np.ndarray
    gaps: np.ndarray  # by how much each cell's squared distance exceeds the first's, relatively

    def usual_gap(self, most: int) -> int:
        """With it, a query takes a little under half of the `most` probes on average."""
        gaps = self.gaps[:, int(_USUAL * most)]
        return int(np.quantile(gaps, 0.5, method="lower"))

    def probes(self, most: int, usual_gap: int) -> np.ndarray:
        """The cells to probe, as (query, rank), with `NO_CELL` for the others."""
        near = self.gaps[:, :most] <= gap_limits(most, usual_gap)
        return np.where(near, self.cells[:, :most], np.uint16(NO_CELL))


def gap_limits(most: int, usual_gap: int) -> np.ndarray:
    """By rank, the widest gap of a cell that is probed. It narrows, as later cells hold less."""
    shape = 1 - 0.7 * np.sqrt(np.r_[np.arange(most) / most, _USUAL])
    limits = np.minimum(usual_gap * shape[:-1] / shape[-1], WIDEST_GAP - 1).astype(np.uint16)
    limits[: most if usual_gap == WIDEST_GAP else -(-most // _ALWAYS)] = WIDEST_GAP - 1
    return limits
