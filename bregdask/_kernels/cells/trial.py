"""What a search by cells would cost, going by a trial on a sample. Costs are rough cycles."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bregdask._kernels.cells.cells import make_cells
from bregdask._kernels.cells.search import improve, work_within
from bregdask._kernels.metrics import Manhattan, Metric
from bregdask._kernels.topk import TopK

SAMPLE_ROWS = 2**14
_TRIAL_CELL, _TRIAL_CELLS, _LARGEST_TRIAL_K = 64, 10, 16
_HOPELESS = 3  # times the cost of comparing every pair; a larger sample would not help
_MAPPED = 3  # times as long where the cells hold points that the vectors are mapped to


class Estimate(NamedTuple):
    """For each query."""

    cycles: float
    pairs: float


def estimate(
    metric: Metric,
    vectors: Callable[[int], np.ndarray],
    groups: np.ndarray,
    reference: int,
    k: int,
    budget: float,
    limit: float | None = None,
) -> Estimate:
    """The work for one query, to about a factor of two, from how it grows with a shuffled sample.

    `vectors` maps the first so many rows of the sample. The largest trial is left out if the
    smaller ones are far over `budget`. With a `limit`, the search is for the pairs within it.
    """
    sizes = [max(len(groups) // share, 1) for share in (16, 4, 1)]
    measured = []
    for step, size in enumerate(sizes):
        measured.append(_trial(metric, vectors(size), groups[:size], k, limit))
        growth = np.clip(np.log(measured[-1] / measured[0]) / math.log(4 ** max(step, 1)), 0, 1)
        found = Estimate(*measured[-1] * (reference / size) ** growth)
        if step and found.cycles > _HOPELESS * budget:
            break
    return found


def _trial(
    metric: Metric, vectors: np.ndarray, groups: np.ndarray, k: int, limit: float | None
) -> np.ndarray:
    block = make_cells(metric, vectors, 0 * groups, groups.copy(), _TRIAL_CELL)
    rows, width = len(vectors), block.cells.points.shape[1]
    manhattan = isinstance(metric, Manhattan)
    step = max(1, len(block.cells.radii) // _TRIAL_CELLS)
    if limit is None:
        thresholds = np.full(len(block.cells.vectors), np.inf)
        work = improve(block, block, TopK.empty(rows, min(k, _LARGEST_TRIAL_K)), thresholds, step)
    else:
        work = work_within(block, limit, step)
    cycles = work.bounded * (2 + width / 8) + work.screened * (
        0.4 + width / (6 if manhattan else 14)
    )
    cycles += work.rescored * metric.effort * vectors.shape[1] / 2
    cycles *= 1 if metric.kind == metric.cell_kind else _MAPPED
    return np.array([cycles + 1, work.screened + 1]) / np.diff(block.cells.starts)[::step].sum()
