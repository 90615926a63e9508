"""Long lists of neighbours. One task finds those of a run of queries in the whole gallery."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.sampled import nearest_by_sample
from bregdask._kernels.topk import LARGE_K
from bregdask._metrics.measure import Measure
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search, pair_seconds
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.rows import read, spans, task

_SAVED_SECONDS = 2e-7  # for each neighbour, in candidates that are never rescored and sorted
_FEWEST_QUERIES = 256  # of a task, which first packs the gallery
_FEWEST_TASKS = 4
_LIST_PLACES = 2**21  # of a task's result


def whole_reference_pays(measure: Measure, plan: Plan) -> bool:
    """Whether it saves more than it loses by finding each pair from both ends, and has room."""
    if plan.k < LARGE_K or plan.old_reference:
        return False
    return (
        (plan.queries or plan.reference) >= _FEWEST_TASKS * _FEWEST_QUERIES
        and plan.reference / 2 * pair_seconds(measure, plan.width) < plan.k * _SAVED_SECONDS
        and plan.bytes_with_reference(len(query_runs(plan)[0])) <= plan.task_bytes
    )


def query_runs(plan: Plan) -> list[range]:
    """The queries of each task."""
    queries = plan.queries or plan.reference
    even = max(-(-queries // (_FEWEST_TASKS * plan.threads)), _FEWEST_QUERIES)
    return spans(0, queries, min(even, -(-_LIST_PLACES // plan.k), plan.block_rows))


def nearest_in_whole_reference(search: Search) -> list[Handle]:
    """The final state of each of the `query_runs`."""
    runs, queries = query_runs(search.plan), search.queries or search.reference
    reference = search.whole_reference()

    def searched(number: int) -> Delayed:
        run = runs[number]
        codes = (each[run.start : run.stop] for each in (queries.labels, queries.groups))
        work = partial(_search, search.measure, search.plan.k, *codes)
        return task("search", work, queries.rows.source(run), reference)

    return search.run(partial(search.in_batches, "lists", len(runs), searched))


def _search(
    measure: Measure, k: int, labels: np.ndarray, groups: np.ndarray, source: Any, reference: Any
) -> Arrays:
    queries = make_block(measure.vectors(read(source)), labels.copy(), groups.copy())
    best = nearest_by_sample(measure.metric, queries, Block.from_arrays(fetch(reference)), k)
    return best._asdict()
