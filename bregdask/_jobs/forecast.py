"""The text of a dry run: the plan, its memory, the output's size and the time it should take."""

import time
from functools import partial

import numpy as np

from bregdask._engine.plan import Plan, plan_search
from bregdask._engine.resources import Resources
from bregdask._engine.rows import task
from bregdask._errors import format_size
from bregdask._jobs.inputs import inputs_of
from bregdask._jobs.recipes import kind_of, measures_of
from bregdask._jobs.sizes import glance, output_bytes, require_room, sides
from bregdask._kernels.best import Best
from bregdask._kernels.blocks import make_block
from bregdask._kernels.nearest import Party, meet
from bregdask._measures.measure import Measure
from bregdask._options import Planning, Running

_TRIAL_SECONDS = 0.1
_TRIAL_BYTES = 2**25


def forecast(job: Running) -> str:
    assert isinstance(job, Planning)
    rows, width, exact = glance(inputs_of(job))
    gallery, queries = sides(job, rows)
    resources, kind = Resources.current(), kind_of(job)
    if exact:
        require_room(job, rows, width)

    about = "" if exact else "about "
    shape = f"{about}{gallery:,} rows × {width:,} features"
    most = "at most " if kind == "pairs" else ""
    lines = {
        "Input": shape if queries is None else f"{shape}, and {about}{queries:,} queries",
        "Cluster": f"{resources.threads:,} threads; {format_size(resources.worker_memory)} for "
        f"a worker of {resources.worker_threads}",
        "Output": f"{most}{format_size(output_bytes(job, rows, width))} before compression",
    }
    if kind in ("normals", "pairwise") or getattr(job, "classifier", None) == "nearest-mean":
        lines["Plan"] = "one pass, a few tens of MB at a time on each thread, and no search"
        lines["Time"] = "mostly that of reading the input and writing the output"
    else:
        k, measures = getattr(job, "k", 1), measures_of(job)
        plans = [
            plan_search(
                gallery=gallery,
                queries=queries,
                width=measure.width(width),
                k=k,
                symmetric=measure.metric.symmetric,
                resources=resources,
                block_rows=job.block_rows,
            )
            for measure in measures
        ]
        lines |= _searches(measures, plans, width, resources)
    if job.previous is not None:
        lines["Previous"] = "not counted: these figures are for a full run"
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _searches(
    measures: list[Measure], plans: list[Plan], features: int, resources: Resources
) -> dict[str, str]:
    rates: dict[type, float] = {}
    seconds = 0.0
    for measure, plan in zip(measures, plans, strict=True):
        if (metric := type(measure.metric)) not in rates:
            rates[metric] = task("trial", partial(_rate, measure, plan, features)).compute()
        seconds += plan.pairs / rates[metric] / min(plan.threads, plan.meetings)
    plan = max(plans, key=lambda plan: plan.width)
    vectors = 8 * plan.width * (plan.gallery + (plan.queries or 0))
    pairs = sum(plan.pairs for plan in plans)
    return {
        "Measures": ", ".join(measure.name for measure in measures),
        "Blocks": f"{len(plan.gallery_blocks):,} of up to {len(plan.gallery_blocks[0]):,} rows",
        "Work": f"{pairs:.3g} pairs of rows in {sum(plan.meetings for plan in plans):,} tasks, "
        f"which read {format_size(sum(plan.bytes_read for plan in plans))}",
        "Peak memory": f"{format_size(plan.peak_bytes(resources.worker_threads))} on a worker",
        "Checkpoints": f"up to {format_size(vectors)} of vectors, in the output until it is done",
        "Time": f"about {_duration(seconds)} of search, at the rate of a trial on random rows",
    }


def _rate(measure: Measure, plan: Plan, features: int) -> float:
    """Pairs a second on one thread of a worker. The blocks double until the time can be trusted."""
    random, rows = np.random.default_rng(0), 256
    largest = min(len(plan.gallery_blocks[0]), _TRIAL_BYTES // (8 * plan.width))
    k = min(plan.k, rows - 1)

    def party(start: int) -> Party:
        vectors = measure.vectors(
            random.lognormal(0, 0.5, (rows, max(features, len(measure.taps))))
        )
        groups = np.arange(start, start + rows, dtype=np.int32)
        side = Party(make_block(vectors, np.zeros_like(groups), groups), start, Best.empty(rows, k))
        meet(measure.metric, side, None)  # As in a real search, there are thresholds to start from.
        return side

    while True:
        a, b = party(0), party(rows)
        start = time.perf_counter()
        meet(measure.metric, a, b if plan.mutual else b._replace(best=None))
        seconds = time.perf_counter() - start
        if rows > 256 and (
            seconds > _TRIAL_SECONDS or 2 * rows > largest
        ):  # The first may compile.
            return rows * rows / seconds
        rows *= 2


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
