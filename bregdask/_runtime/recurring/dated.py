"""A job that runs again and again, and keeps each result at ROOT/DATE.zarr.

ROOT/_work/claims/   the lease of the one run at a time; see `lease`
ROOT/_work/readers/  see `retention`
ROOT/handled.json    see `new_files`
ROOT/exported.json   see `exported`
ROOT/_failed/        see `failures`
"""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from bregdask._errors import OverlapError
from bregdask._monitor import Monitor
from bregdask._options import Planning
from bregdask._runtime.faults import explained
from bregdask._runtime.job import Job, Outcome
from bregdask._runtime.output import LEASES, WORK, leased
from bregdask._runtime.output.lease import Lease
from bregdask._runtime.recurring.exported import export_latest
from bregdask._runtime.recurring.new_files import run_new_files, unhandled
from bregdask._runtime.recurring.retention import prune
from bregdask._runtime.runner import needs_repair, run, unchanged
from bregdask._store.series import latest, next_url, note_target

J = TypeVar("J", bound=Job)

logger = logging.getLogger("bregdask")


def run_dated(
    job: Job,
    monitor: Monitor,
    *,
    flow_run_id: str | None = None,
    only_new: bool = False,
    keep_last: int | None = None,
    pinned: Sequence[str] = (),
    export: str | None = None,
) -> Outcome:
    """Run a job whose `out` is the root. Raises `OverlapError` if another run of it is going."""
    root = job.out.rstrip("/")
    step = run_new_files if only_new else _run_if_changed
    with explained(root):
        if Planning.of(job).dry_run:
            return step(job, root, monitor, flow_run_id)
        with _alone(root, monitor, flow_run_id):
            if export:  # The last run may have stopped between its result and its table.
                export_latest(root, export, monitor)
            outcome = step(job, root, monitor, flow_run_id)
            if export:
                export_latest(root, export, monitor)
            if keep_last:
                prune(root, keep_last, pinned, export)
    return outcome


def next_job(job: J, only_new: bool, roots: Collection[str]) -> J | None:
    """What the next run would do, for checking. None if it has nothing to work on yet.

    `roots` are those of other jobs, which this one may read before they have a result.
    """
    root = job.out.rstrip("/")
    update: dict[str, object] = {"out": f"{root}/DATE.zarr"}
    with explained(root):
        if only_new:
            update["sources"] = unhandled(job, root)
        awaited = (path for path in job.named_paths() if path.rstrip("/") in roots)
        if not all(latest(path.rstrip("/"))[0] for path in awaited):
            return None
        if only_new and not update["sources"]:
            job.resolve_measures()
            return None
    return job.model_copy(update=update)


def _run_if_changed(job: Job, root: str, monitor: Monitor, flow_run_id: str | None) -> Outcome:
    """Nothing is done if the last finished result has the same data and parameters.

    An interrupted run that has them is resumed. Otherwise the result gets a new date.
    """
    finished, interrupted = latest(root)

    def matches(url: str, which: str) -> bool:
        return monitor.stage(f"compare with the {which}", lambda: unchanged(job, url))

    if finished and matches(finished, "last result"):
        if not needs_repair(job, finished, monitor):
            if not Planning.of(job).dry_run:
                note_target(finished, job.value("fail_below"))
            return Outcome(finished, "up to date")
        again = job.model_copy(update={"out": finished, "overwrite": True})
        return run(again, monitor, flow_run_id=flow_run_id)
    update = {"out": next_url(root)}
    if interrupted and matches(interrupted, "interrupted run"):
        update["out"] = interrupted
    elif interrupted:
        logger.info("%s is unfinished, and the job or its data has changed since.", interrupted)
    if finished and job.incremental:
        update["previous"] = finished
    return run(job.model_copy(update=update), monitor, flow_run_id=flow_run_id)


@contextmanager
def _alone(root: str, monitor: Monitor, flow_run_id: str | None) -> Iterator[None]:
    """The lease lives with the results, so no scheduler's state can outlast a reboot."""
    if Lease(f"{root}/{WORK}/{LEASES}", root).holder_is_alive():
        raise OverlapError(f"The previous run of the job for {root} is still going.")
    with leased(root, flow_run_id) as held:
        if (stopped := held.lease.predecessor) and stopped != flow_run_id:
            monitor.took_over(stopped)
        yield
