"""Long lists of neighbours. One task finds those of a run of queries in the whole gallery."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.blocks import Block, make_block
from bregdask._kernels.sampled import nearest_by_sample
from bregdask._kernels.topk import LARGE_K
from bregdask._measures.measure import Measure
from bregdask._search.checkpoints import Arrays, Handle, fetch
from bregdask._search.plan import Plan
from bregdask._search.rows import read, spans, task
from bregdask._search.search import Search, pair_seconds

_SAVED_SECONDS = 2e-7  # for each neighbour, in candidates that are never rescored and sorted
_FEWEST_QUERIES = 256  # of a task, which first packs the gallery
_FEWEST_TASKS = 4
_LIST_PLACES = 2**21  # of a task's result


def whole_gallery_pays(measure: Measure, plan: Plan) -> bool:
    """Whether it saves more than it loses by finding each pair from both ends, and has room."""
    if plan.k < LARGE_K or plan.old_gallery:
        return False
    return (
        (plan.queries or plan.gallery) >= _FEWEST_TASKS * _FEWEST_QUERIES
        and plan.gallery / 2 * pair_seconds(measure, plan.width) < plan.k * _SAVED_SECONDS
        and plan.bytes_with_gallery(len(query_runs(plan)[0])) <= plan.task_bytes
    )


def query_runs(plan: Plan) -> list[range]:
    """The queries of each task."""
    queries = plan.queries or plan.gallery
    even = max(-(-queries // (_FEWEST_TASKS * plan.threads)), _FEWEST_QUERIES)
    return spans(0, queries, min(even, -(-_LIST_PLACES // plan.k), plan.block_rows))


def nearest_in_whole_gallery(search: Search) -> list[Handle]:
    """The final state of each of the `query_runs`."""
    runs, queries = query_runs(search.plan), search.queries or search.gallery
    gallery = search.whole_gallery()

    def searched(number: int) -> Delayed:
        run = runs[number]
        codes = (each[run.start : run.stop] for each in (queries.labels, queries.groups))
        work = partial(_search, search.measure, search.plan.k, *codes)
        return task("search", work, queries.rows.source(run), gallery)

    return search.run(partial(search.in_batches, "lists", len(runs), searched))


def _search(
    measure: Measure, k: int, labels: np.ndarray, groups: np.ndarray, source: Any, gallery: Any
) -> Arrays:
    queries = make_block(measure.vectors(read(source)), labels.copy(), groups.copy())
    best = nearest_by_sample(measure.metric, queries, Block.from_arrays(fetch(gallery)), k)
    return best._asdict()
