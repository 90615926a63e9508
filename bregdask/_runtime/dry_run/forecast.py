"""The text of a dry run: the plan, its memory, the output's size and the time it should take."""

from inspect import getdoc

from bregdask._errors import format_duration, format_size
from bregdask._neighbors.strategy import SUGGESTED_RECALL, is_worth_saying
from bregdask._options import Planning
from bregdask._results.wording import count
from bregdask._runtime.dry_run.costs import Planned, Planner
from bregdask._runtime.dry_run.sampling import sample_of
from bregdask._runtime.job import Job, Searching
from bregdask._runtime.sizes import glance, require_room
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources


def forecast(job: Job) -> str:
    rows, width, exact = glance(inputs := job.inputs())
    if inputs[0].first().columns.listed("categorical"):  # Their categories show only in the rows.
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
        "Cluster": f"{count(resources.threads, 'thread')}; each worker has "
        f"{resources.worker_threads}, and {format_size(resources.worker_memory)}",
        "Output": f"{most}{format_size(size.output_bytes)} before compression",
    }
    if not (searches := job.searches(size, width)):
        lines["Plan"] = "one pass, a few tens of MB at a time on each thread, and no search"
        lines["Time"] = "mostly that of reading the input and writing the output"
    else:
        given = searches[0].features
        sample = sample_of(inputs[0] if given is None else given)
        planners = {search.measure.name: Planner(search, sample) for search in reversed(searches)}
        context = Context(dry=True, **job.search_options())
        lines |= _searches(searches, [planners[s.measure.name].plan(s, context) for s in searches])
    if planning.previous is not None:
        lines["Previous"] = "not counted: these figures are for a full run"
    return "\n".join(f"{name:<13}{text}" for name, text in lines.items())


def _searches(searches: list[Searching], plans: list[Planned]) -> dict[str, str]:
    each = list(zip(searches, plans, strict=True))
    pairs, tasks, read = (
        sum(search.times * getattr(plan.cost, name) for search, plan in each)
        for name in ("pairs", "tasks", "bytes_read")
    )
    seconds = sum(search.times * plan.seconds for search, plan in each)
    measures: dict[str, dict[str, None]] = {}  # by strategy
    for search, plan in each:
        measures.setdefault(plan.strategy.name, {})[search.measure.name] = None
    strategies = "; ".join(f"{name} under {', '.join(own)}" for name, own in measures.items())
    names = dict.fromkeys(search.measure.name for search in searches)
    largest = max((plan.cost for plan in plans), key=lambda cost: cost.checkpoint_bytes)
    if len(measures) == 1:
        strategies = (
            f"{plans[0].strategy.name}. {(getdoc(plans[0].strategy) or '').splitlines()[0]}"
        )
    counted = all(plan.cost.task for plan in plans)  # Else they follow from trials.
    lines = {"Measures": ", ".join(names), "Strategy": strategies}
    if blocks := largest.blocks:
        lines["Blocks"] = (
            f"{len(blocks):,} of {'up to' if largest.task else 'about'} {len(blocks[0]):,} rows"
        )
    lines["Work"] = f"about {pairs:.2g} pairs of rows"
    if counted:
        lines["Work"] = f"{pairs:.3g} pairs of rows, reading {format_size(round(read))}"
    if tasks:
        alike = counted and len(plans) == len(names)
        lines["Tasks"] = f"{tasks:,.0f}, each {largest.task}" if alike else f"about {tasks:,.0f}"
    if peak := max(plan.cost.worker_bytes for plan in plans):
        lines["Peak memory"] = f"{format_size(peak)} on a worker"
    if kept := largest.checkpoint_bytes:
        lines["Checkpoints"] = f"up to {format_size(kept)}, in the output until it is done"
    lines["Time"] = (
        f"about {format_duration(seconds)} of search, at the rate of a trial on a sample"
    )
    quicker = sum(search.times * plan.quicker for search, plan in each)
    if is_worth_saying(seconds, quicker):
        lines["Quicker"] = (
            f"--recall {SUGGESTED_RECALL} would take roughly {format_duration(quicker)}"
        )
    return lines
