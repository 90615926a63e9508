"""The strategy and the cost of a job's search, with a sample standing in for its rows."""

import math
import time
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from bregdask._errors import InputError
from bregdask._kernels.blocks import Matrix, make_block
from bregdask._kernels.filters import ALWAYS, BEFORE, unfiltered
from bregdask._kernels.nearest import nearest_in_block
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import defined_rows
from bregdask._neighbors.costs import HERTZ, Cost, list_cycles
from bregdask._neighbors.index import Index
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import Strategy, choose, is_worth_saying, suggested
from bregdask._preprocess.fitting import fit_transform, fit_whitening
from bregdask._runtime.dry_run.sampling import Sample
from bregdask._runtime.job import Searching
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import LabelledRows, Rows, require_dense

_TRIAL_SECONDS = 0.25
_FEWEST_TRIAL_ROWS = 256
_MOST_QUERIES = 1024  # that stand in for a search's


class Planned(NamedTuple):
    strategy: Strategy
    cost: Cost
    seconds: float
    quicker: float  # the seconds at the suggested recall


class Planner:
    """For the searches under one measure. Each trial is made once, for the first that needs it."""

    def __init__(self, first: Searching, sample: Sample) -> None:
        if issparse(sample.values) and not (first.measure.sparse_map and first.transform == "none"):
            named = first.measure.name if first.transform == "none" else "The transform"
            require_dense(named, sample.values.shape[1])
            sample = sample.dense()
        self._first = first
        self._measure, self._sample = _usable(first, sample) or _stand_in(first.measure, sample)
        rows = LabelledRows(Rows.of(self._sample.values), *self._sample[1:])
        self._index = Index(self._measure, rows)

    def plan(self, searching: Searching, context: Context) -> Planned:
        """The choice is made by the code that makes it in a run."""
        index, queries = searching.of or self._index, None
        if searching.queries is not None:
            count = min(searching.queries, _MOST_QUERIES, len(index.reference))
            drawn = np.random.default_rng(0).choice(len(index.reference), count, replace=False)
            taken = index.reference.take(np.sort(drawn))
            taken.filters[:, BEFORE:] = ALWAYS
            queries = replace(LabelledRows.of(taken.rows, queries=True), filters=taken.filters)
        search = index.search(queries, searching.k, context, threshold=searching.threshold)
        shape = searching.reference, searching.queries
        search = replace(search, shape=shape, one_of_many=searching.one_of_many)
        strategy, cost = choose(search)
        seconds = self._seconds(search, cost)
        other = suggested(search) if is_worth_saying(seconds, 0) else None
        return Planned(strategy, cost, seconds, self._seconds(search, other or cost))

    def _seconds(self, search: Search, cost: Cost) -> float:
        """The model's cycles for a pair and for a list give way to the times of a trial."""
        a_pair, a_list = self._times
        seconds = cost.screening / search.pair_cycles * a_pair + cost.reading / HERTZ
        seconds += cost.rescoring / list_cycles(search.width, search.k) * a_list
        return seconds / cost.threads

    @cached_property
    def _times(self) -> tuple[float, float]:
        """On one thread of the cluster."""
        work = partial(
            _timed, self._measure, self._sample.values, self._first.reference, self._first.k
        )
        return task("time-search", work).compute()


def _usable(searching: Searching, sample: Sample) -> tuple[Measure, Sample] | None:
    """The measure and the rows that it is defined on, with what is fitted to a reference set."""
    measure = searching.measure
    if len(sample.labels) < 2 or sample.values.shape[1] < len(measure.taps):
        return None
    try:
        if searching.transform != "none":
            fitted = fit_transform(searching.transform, Rows.of(sample.values), sample.labels)
            sample = sample._replace(values=fitted.apply(sample.values))
        if measure.fit:
            measure = measure.fit(fit_whitening(Rows.of(sample.values)))
    except InputError:  # The whole input may allow what the sample does not.
        return None
    sample = sample.take(defined_rows(measure.rules, sample.values))
    return (measure, sample) if len(sample.labels) > 1 else None


def _stand_in(measure: Measure, sample: Sample) -> tuple[Measure, Sample]:
    """Random rows, for a sample that cannot serve."""
    x = np.random.default_rng(0).lognormal(0, 0.5, (4096, max(sample.length, len(measure.taps))))
    own = np.arange(len(x), dtype=np.int32)
    return measure.fit(fit_whitening(Rows.of(x))) if measure.fit else measure, Sample(
        x, 0 * own, own, unfiltered(len(x))
    )


def _timed(measure: Measure, x: Matrix, reference: int, wanted: int) -> tuple[float, float]:
    """The seconds for a pair of rows, and those that more neighbours than one add for a query.

    A block grows until its search takes long enough to time. The first may have to compile.
    """
    x = x[np.random.default_rng(0).permutation(x.shape[0])]

    def seconds(rows: int, k: int) -> float:
        groups = np.arange(rows, dtype=np.int32)
        block, start = make_block(measure.vectors(x[:rows]), 0 * groups, groups), time.monotonic()
        nearest_in_block(measure.metric, block, None, k)
        return time.monotonic() - start

    seconds(rows := min(_FEWEST_TRIAL_ROWS, x.shape[0]), 1)
    while (one := seconds(rows, 1)) < _TRIAL_SECONDS and rows < x.shape[0]:
        rows = min(x.shape[0], rows * (4 if one < _TRIAL_SECONDS / 8 else 2))
    k = min(wanted, rows - 1)
    more = max(seconds(rows, k) - one, 0) if k > 1 else 0
    # A list of k takes in about k (1 + ln(n / k)) of n rows.
    growth = wanted / k * math.log(math.e * max(reference / wanted, 1))
    growth /= math.log(math.e * rows / k)
    return one / (rows * rows / (2 if measure.metric.symmetric else 1)), more / rows * growth
