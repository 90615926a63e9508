"""Each query's k nearest in a whole reference set, with thresholds guessed from a sample of it.

Thresholds that fall from infinity let several times k candidates through, and these about 1.5 k.
A guess is never trusted: a query with fewer than k rows within it is searched again without one.
"""

import math

import numpy as np

from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import nearest_in_block
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.ties import round_all
from bregdask._kernels.topk import Collector, TopK

_DEVIATIONS = 2.5  # which leaves about one guess in 200 too low


def nearest_by_sample(metric: Metric, queries: Block, reference: Block, k: int) -> TopK:
    """What `nearest_in_block` returns, for dense vectors."""
    guesses = guessed_thresholds(metric, queries, reference, k)
    scan, found = CpuScan(metric, queries, reference), TopK.empty(len(guesses), k)
    side, rows = scan.rows, scan.rows.source_rows
    side.thresholds[: len(side.order)] = np.maximum.reduceat(guesses[rows.rows], rows.starts[:-1])
    collector = Collector(found, side, scan.columns, 0)
    for batch in scan.batches(by_rows=True):
        collector.offer(*batch)
    collector.finish()
    places = np.argsort(rows.rows)
    best = TopK(*(array.take(places, axis=0) for array in found))

    short = round_all(best.rdist[:, -1].copy()) > guesses
    if short.any():
        places = np.argsort(queries.source_rows.rows)[short]
        again = nearest_in_block(metric, _part(queries, places), reference, k)
        for array, whole in zip(best, again, strict=True):
            array[short] = whole
    return best


def guessed_thresholds(metric: Metric, queries: Block, reference: Block, k: int) -> np.ndarray:
    """For each query, a rounded reduced distance that k rows are very likely to be within."""
    rows, expected = len(reference.source_rows.rows), k ** (2 / 3) / 2  # of the k, in the sample
    places = np.random.default_rng(0).choice(rows, math.ceil(rows * expected / k), replace=False)
    rank = math.ceil(expected + _DEVIATIONS * math.sqrt(expected)) + 1
    best = nearest_in_block(metric, queries, _part(reference, places), rank)
    return round_all(best.rdist[:, -1].copy())


def _part(block: Block, places: np.ndarray) -> Block:
    """A block of the rows at these places in its `source_rows`."""
    rows = block.source_rows
    vectors = block.vectors[np.searchsorted(rows.starts, places, "right") - 1]
    return make_block(vectors, rows.labels[places], rows.groups[places], rows.filters[places])
