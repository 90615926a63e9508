"""Compiling on the other cores, since Numba compiles one kernel at a time in a process.

Other processes call the kernels that a job will need, the last first, and the job finds them in
the cache.
"""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock

import numpy as np

from bregdask._kernels import cache, census, curves, kriging, rowwise
from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.metrics import Euclidean, Manhattan, Metric
from bregdask._kernels.ranks import mid_ranks
from bregdask._kernels.screens.cpu import CpuScan
from bregdask._kernels.screens.scan import Side
from bregdask._kernels.topk import LARGE_K, Collector, TopK, absorb
from bregdask._kernels.votes import Voters, tally

_MOST_PROCESSES = 3
_ROWS = 800  # enough pairs to crowd a tile, which brings in the second screen


def _points() -> np.ndarray:
    return np.random.default_rng(0).random((_ROWS, 4))


def _block() -> Block:
    codes = np.arange(_ROWS, dtype=np.int32)
    return make_block(_points(), codes, codes)


def _screens(metric: Metric, threshold: float) -> None:
    scan = CpuScan(metric, _block(), None)
    scan.rows.thresholds[:] = np.inf
    list(scan.guesses(1))
    scan.rows.thresholds[:] = threshold
    list(scan.batches())


def _lists(k: int) -> None:
    side, best = Side(_block(), np.zeros(_ROWS), None), TopK.empty(_ROWS, k)
    none = np.zeros(0, np.int32)
    Collector(best, side, side, 0).offer(none, none, np.zeros(0))
    absorb(best, best, none, 0, 0)


def _votes() -> None:
    x, labels = _points(), np.zeros((_ROWS, 4), np.int32)
    kriging.weights(x, labels.astype(np.int64), x, np.ones((_ROWS, 3)))
    tally(Voters.sharing(labels, x, np.arange(1), None), x, [1])


def _ties() -> None:
    census.count_at(Euclidean(), _block(), np.full(_ROWS, 0.1), _block(), _ROWS)


def _maps() -> None:
    x, knots = _points(), np.tile([0.0, 1.0], (4, 1))
    for unit in (rowwise.centred_unit_vectors, rowwise.unit_vectors, rowwise.unit_normals):
        unit(x)
    rowwise.shares(x)
    mid_ranks(x, knots)
    rowwise.project(x, np.eye(4))
    curves.mapped(x, knots, knots, knots, np.zeros((4, 2, 1)))
    curves.places(x, knots)


# By the kind of job, calls that compile its kernels.
STEPS: dict[str, list[Callable[[], None]]] = {
    "search": [partial(_lists, 1)],
    "model": [
        _votes,
        partial(_screens, Manhattan(), 0),
        _maps,
        partial(_lists, 1),
        _ties,
        partial(_screens, Euclidean(), np.inf),
        partial(_lists, LARGE_K),
    ],
}
_begun: dict[str, Lock] = {kind: Lock() for kind in STEPS}


@contextmanager
def compiling_ahead(kind: str, cores: int) -> Iterator[None]:
    """The processes start only if this one has to compile meanwhile, and only once in its life."""
    count, started = min(cores - 1, _MOST_PROCESSES, len(STEPS[kind])), []

    def start() -> None:
        for first in range(count if _begun[kind].acquire(blocking=False) else 0):
            call = f"import sys; sys.path = {sys.path!r}; import {__name__} as m; "
            call += f"m.compile_share({kind!r}, {first}, {count})"
            with suppress(OSError):  # The job then compiles all that it needs itself.
                quiet = subprocess.DEVNULL
                command = [sys.executable, "-c", call]
                started.append(subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet))

    cache.listeners.append(start)
    try:
        yield
    finally:
        cache.listeners.remove(start)
        for process in started:
            process.kill()
            process.wait()


def compile_share(kind: str, first: int, processes: int) -> None:
    gc.disable()  # Collecting would take a tenth of the time, and this process is short-lived.
    for step in STEPS[kind][first::processes]:
        step()
