"""The text of a dry run: the plan, its memory, the output's size and the time it should take."""

import time

import dask.array as da

from bregdask._errors import format_size
from bregdask._io.features import as_features
from bregdask._measures.measure import Measure
from bregdask._options import Planning
from bregdask._runtime.job import Job
from bregdask._runtime.sizes import glance, require_room
from bregdask._search.context import Context
from bregdask._search.plan import Plan, plan_search
from bregdask._search.resources import Resources
from bregdask._steps.neighbors import nearest_rows
from bregdask._steps.prepare import prepare

_TRIAL_SECONDS = 0.5
_FEWEST_TRIAL_ROWS = 256


def forecast(job: Job) -> str:
    rows, width, exact = glance(job.inputs())
    size, planning, resources = job.size(rows, width), Planning.of(job), Resources.current()
    gallery, queries = size.gallery, size.queries
    if exact:
        require_room(job.out, size)

    about = "" if exact else "about "
    shape = f"{about}{gallery:,} rows × {width:,} features"
    most = "at most " if size.at_most else ""
    lines = {
        "Input": shape if queries is None else f"{shape}, and {about}{queries:,} queries",
        "Cluster": f"{resources.threads:,} threads; {format_size(resources.worker_memory)} for "
        f"a worker of {resources.worker_threads}",
        "Output": f"{most}{format_size(size.output_bytes)} before compression",
    }
    if size.k is None:
        lines["Plan"] = "one pass, a few tens of MB at a time on each thread, and no search"
        lines["Time"] = "mostly that of reading the input and writing the output"
    else:
        measures = job.resolve_measures()
        plans = [
            plan_search(
                gallery=gallery,
                queries=queries,
                width=measure.width(width),
                k=size.k,
                symmetric=measure.metric.symmetric,
                resources=resources,
                block_rows=planning.block_rows,
            )
            for measure in measures
        ]
        lines |= _searches(measures, plans, width, resources)
    if planning.previous is not None:
        lines["Previous"] = "not counted: these figures are for a full run"
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _searches(
    measures: list[Measure], plans: list[Plan], features: int, resources: Resources
) -> dict[str, str]:
    rates: dict[type, float] = {}
    seconds = 0.0
    for measure, plan in zip(measures, plans, strict=True):
        if (metric := type(measure.metric)) not in rates:
            rates[metric] = _rate(measure, plan, features)
        seconds += plan.pairs / rates[metric] / min(plan.threads, plan.block_pairs)
    plan = max(plans, key=lambda plan: plan.width)
    vectors = 8 * plan.width * (plan.gallery + (plan.queries or 0))
    pairs, read = sum(p.pairs for p in plans), sum(p.bytes_read for p in plans)
    return {
        "Measures": ", ".join(measure.name for measure in measures),
        "Blocks": f"{len(plan.gallery_blocks):,} of up to {len(plan.gallery_blocks[0]):,} rows",
        "Work": f"{pairs:.3g} pairs of rows, reading {format_size(read)}",
        "Tasks": f"{sum(plan.block_pairs for plan in plans):,}, each a pair of blocks",
        "Peak memory": f"{format_size(plan.peak_bytes(resources.worker_threads))} on a worker",
        "Checkpoints": f"up to {format_size(vectors)} of vectors, in the output until it is done",
        "Time": f"about {_duration(seconds)} of search, at the rate of a trial on random rows",
    }


def _rate(measure: Measure, plan: Plan, features: int) -> float:
    """Pairs a second on one thread of the cluster, in a search of one block of random rows.

    The block grows until the search takes long enough to time. The first may have to compile.
    """
    largest = max(_FEWEST_TRIAL_ROWS, min(plan.block_rows, plan.gallery))
    rows, first = _FEWEST_TRIAL_ROWS, True
    while True:
        shape = rows, max(features, len(measure.taps))
        values = da.random.default_rng(0).lognormal(0, 0.5, shape, chunks=-1)
        sample, k = as_features(values.persist()), min(plan.k, rows - 1)
        context, start = Context(block_rows=rows), time.perf_counter()
        (found,), _ = nearest_rows(prepare([measure], sample, None, "error", context), k, context)
        found["ties"].compute()
        seconds = time.perf_counter() - start
        if not first and (seconds > _TRIAL_SECONDS or rows == largest):
            return rows * rows / (2 if measure.metric.symmetric else 1) / seconds
        rows, first = min(largest, rows * (4 if seconds < _TRIAL_SECONDS / 4 else 2)), False


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
