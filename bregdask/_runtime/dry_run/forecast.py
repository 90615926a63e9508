"""The text of a dry run: the plan, its memory, the output's size and the time it should take."""

from bregdask._errors import format_size
from bregdask._options import Planning
from bregdask._runtime.dry_run.costs import Cost, Trials
from bregdask._runtime.dry_run.sampling import sample_of
from bregdask._runtime.job import Job, Searching
from bregdask._runtime.sizes import glance, require_room
from bregdask._tasks.resources import Resources


def forecast(job: Job) -> str:
    rows, width, exact = glance(inputs := job.inputs())
    if inputs[0].first().columns.listed("categorical"):  # Their levels show only in the rows.
        width, exact = sample_of(inputs[0]).values.shape[1], False
    size, planning, resources = job.size(rows, width), Planning.of(job), Resources.current()
    reference, queries = size.reference, size.queries
    if exact:
        require_room(job.out, size)

    about = "" if exact else "about "
    shape = f"{about}{reference:,} rows × {width:,} features"
    most = "at most " if size.at_most else ""
    lines = {
        "Input": shape if queries is None else f"{shape}, and {about}{queries:,} queries",
        "Cluster": f"{resources.threads:,} threads; {format_size(resources.worker_memory)} for "
        f"a worker of {resources.worker_threads}",
        "Output": f"{most}{format_size(size.output_bytes)} before compression",
    }
    if not (searches := job.searches(size, width)):
        lines["Plan"] = "one pass, a few tens of MB at a time on each thread, and no search"
        lines["Time"] = "mostly that of reading the input and writing the output"
    else:
        given = searches[0].features
        sample = sample_of(inputs[0] if given is None else given)
        trials = {search.measure.name: Trials(search, sample) for search in reversed(searches)}
        costs = [trials[s.measure.name].cost(s, resources, planning.block_rows) for s in searches]
        lines |= _searches(searches, costs, resources)
    if planning.previous is not None:
        lines["Previous"] = "not counted: these figures are for a full run"
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _searches(searches: list[Searching], costs: list[Cost], resources: Resources) -> dict[str, str]:
    each = list(zip(searches, costs, strict=True))
    pairs, tasks, seconds = (
        sum(search.times * getattr(cost, name) for search, cost in each)
        for name in ("pairs", "tasks", "seconds")
    )
    names = dict.fromkeys(search.measure.name for search in searches)
    skipping = dict.fromkeys(search.measure.name for search, cost in each if cost.skips)
    peak = max(cost.plan.peak_bytes(resources.worker_threads) for cost in costs)
    largest = max(costs, key=lambda cost: cost.checkpoint_bytes)
    blocks, band = largest.plan.reference_blocks, largest.plan.band_blocks
    if largest.whole_reference:
        blocks, band = [range(largest.plan.reference)], 1
    if skipping:
        cells = f"used: pairs are skipped under {', '.join(skipping)}, going by a trial on a sample"
        work = f"about {pairs:.2g} pairs of rows"
    else:
        read = round(sum(search.times * cost.bytes_read for search, cost in each))
        cells = "not used: every pair is compared"
        work = f"{pairs:.3g} pairs of rows, reading {format_size(read)}"
    if skipping or len(costs) > len(names):
        counted = f"about {tasks:,.0f}"
    elif largest.whole_reference:
        counted = f"{tasks:,.0f}, each some queries against the whole gallery"
    else:
        counted = f"{tasks:,.0f}, each " + (f"{band} × {band}" if band > 1 else "a pair of")
        counted += " blocks"
    return {
        "Measures": ", ".join(names),
        "Cells": cells,
        "Blocks": f"{len(blocks):,} of {'about' if largest.skips else 'up to'} "
        f"{len(blocks[0]):,} rows",
        "Work": work,
        "Tasks": counted,
        "Peak memory": f"{format_size(peak)} on a worker",
        "Checkpoints": f"up to {format_size(largest.checkpoint_bytes)}, in the output until it is "
        "done",
        "Time": f"about {_duration(seconds)} of search, at the rate of a trial on a sample",
    }


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"
