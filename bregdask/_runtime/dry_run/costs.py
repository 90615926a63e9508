"""What a search will cost, going by its plan and by trials on a sample of its rows."""

import math
import time
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.sparse import issparse

from bregdask._errors import InputError
from bregdask._kernels.blocks import Matrix, make_block
from bregdask._kernels.cells.trial import Estimate, building_cycles, pair_cycles
from bregdask._kernels.nearest import nearest_in_block
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import defined_rows
from bregdask._neighbors.brute.large_k import query_runs, whole_reference_pays
from bregdask._neighbors.plan import Plan, plan_search, state_bytes, with_bands
from bregdask._neighbors.pruned.partition import may_skip, pays, tried
from bregdask._neighbors.search import LabelledRows, pair_seconds
from bregdask._preprocess.fitting import fit_transform, fit_whitening
from bregdask._runtime.dry_run.sampling import Sample
from bregdask._runtime.job import Searching
from bregdask._store.sparse_array import SparseArray
from bregdask._tasks.resources import Resources
from bregdask._tasks.rows import Rows, require_dense, task

_TRIAL_SECONDS = 0.25
_FEWEST_TRIAL_ROWS = 256
_TASKS_A_BLOCK = 7  # roughly, to map and shuffle it, search twice and shuffle back


class Cost(NamedTuple):
    plan: Plan
    skips: bool
    pairs: float
    tasks: int
    checkpoint_bytes: int
    seconds: float
    whole_reference: bool = False  # whether each task has it

    @property
    def bytes_read(self) -> int:
        """Of vectors, if every pair is compared."""
        plan = self.plan
        return (
            8 * plan.width * plan.reference * self.tasks
            if self.whole_reference
            else plan.bytes_read
        )


class Trials:
    """Of one measure on a sample. Each trial is made once, for the first search that needs it."""

    def __init__(self, search: Searching, sample: Sample) -> None:
        if issparse(sample.values) and not (
            search.measure.sparse_map and search.transform == "none"
        ):
            named = search.measure.name if search.transform == "none" else "The transform"
            require_dense(named, sample.values.shape[1])
            sample = sample.dense()
        self._search, self._sample = search, sample
        self._estimate: Estimate | None = None

    def cost(self, search: Searching, resources: Resources, block_rows: int | None) -> Cost:
        """The plan is the one that a job makes, and so is the choice of cells."""
        measure = search.measure
        form = _rows(self._sample.values).under(measure)
        width = form.vector_width(measure)
        planned = partial(
            plan_search,
            reference=search.reference,
            queries=search.queries,
            width=width,
            k=search.k,
            symmetric=measure.metric.symmetric,
            resources=resources,
            block_rows=block_rows,
        )
        plan = with_bands(planned(), resources, pair_seconds(measure, width))
        asked, rows = plan.queries or plan.reference, plan.reference + (plan.queries or 0)
        vectors, states = 8 * width * rows, 2 * state_bytes(plan.k) * asked
        a_pair, a_query = self._times
        seconds = asked * a_query
        if not form.sparse and may_skip(measure, plan):
            large = planned(large=True)
            if (found := self._skipping(large)) and pays(found, large):
                cycles = asked * found.cycles + rows * building_cycles(width)
                seconds += cycles * a_pair / pair_cycles(width)
                seconds /= min(plan.threads, len(large.query_blocks))
                tasks = _TASKS_A_BLOCK * -(-rows // large.block_rows)
                return Cost(large, True, asked * found.pairs, tasks, 2 * vectors + states, seconds)
        if not form.sparse and whole_reference_pays(measure, plan):
            pairs, tasks = asked * plan.reference, len(query_runs(plan))
            # A list takes in about 2 k candidates, in place of the number that `_timed` allows for.
            seconds *= min(1, 2 / math.log(math.e * plan.reference / plan.k))
            seconds = (seconds + pairs * a_pair) / min(plan.threads, tasks)
            return Cost(plan, False, pairs, tasks, vectors + states // 2, seconds, True)
        seconds = (seconds + plan.pairs * a_pair) / min(plan.threads, plan.tasks)
        return Cost(plan, False, plan.pairs, plan.tasks, vectors + states, seconds)

    @cached_property
    def _usable(self) -> tuple[Measure, Sample] | None:
        """The measure and the rows that it is defined on, with what is fitted to a gallery."""
        measure, name, sample = self._search.measure, self._search.transform, self._sample
        if len(sample.labels) < 2 or sample.values.shape[1] < len(measure.taps):
            return None
        try:
            if name != "none":
                fitted = fit_transform(name, _rows(sample.values), sample.labels)
                sample = sample._replace(values=fitted.apply(sample.values))
            if measure.fit:
                measure = measure.fit(fit_whitening(_rows(sample.values)))
        except InputError:  # The whole input may allow what the sample does not.
            return None
        sample = sample.take(defined_rows(measure.rules, sample.values))
        return (measure, sample) if len(sample.labels) > 1 else None

    def _skipping(self, plan: Plan) -> Estimate | None:
        if self._estimate is None and self._usable is not None:
            measure, sample = self._usable
            reference = LabelledRows(_rows(sample.values), sample.labels, sample.groups)
            arrays = tried(measure, plan, reference).compute()
            self._estimate = Estimate(*(arrays[name].item() for name in Estimate._fields))
        return self._estimate

    @cached_property
    def _times(self) -> tuple[float, float]:
        """On one thread of the cluster. Random rows stand in for a sample that cannot serve."""
        measure, sample = self._usable or (self._search.measure, None)
        if sample is not None:
            x = sample.values
        else:
            shape = 4096, max(self._sample.length, len(measure.taps))
            x = np.random.default_rng(0).lognormal(0, 0.5, shape)
            measure = measure.fit(fit_whitening(_rows(x))) if measure.fit else measure
        return task("time-search", partial(_timed, measure, x, self._search)).compute()


def _rows(x: Matrix) -> Rows:
    held = SparseArray.of(x) if issparse(x) else x
    return Rows(xr.Variable(("sample", "feature"), held), np.arange(x.shape[0]))


def _timed(measure: Measure, x: Matrix, search: Searching) -> tuple[float, float]:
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
    k = min(search.k, rows - 1)
    more = max(seconds(rows, k) - one, 0) if k > 1 else 0
    # A list of k takes in about k (1 + ln(n / k)) of n rows.
    growth = search.k / k * math.log(math.e * max(search.reference / search.k, 1))
    growth /= math.log(math.e * rows / k)
    return one / (rows * rows / (2 if measure.metric.symmetric else 1)), more / rows * growth
