"""A job that runs again and again, and keeps each result at ROOT/DATE.zarr."""

import logging
import re
from datetime import UTC, datetime

from bregdask._io import paths
from bregdask._io.store import read_attributes
from bregdask._monitor import Monitor
from bregdask._runtime.faults import explained
from bregdask._runtime.job import Job, Outcome
from bregdask._runtime.runner import run, unchanged

logger = logging.getLogger("bregdask")
DATED = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z\.zarr")


def run_dated(job: Job, monitor: Monitor, *, flow_run_id: str | None = None) -> Outcome:
    """Run a job whose `out` is the root.

    Nothing is done if the last finished result has the same data and parameters. An interrupted
    run that has them is resumed. Otherwise the result gets a new date, in UTC.
    """
    root = job.out.rstrip("/")
    with explained(root):
        finished, interrupted = latest(root)

    def matches(url: str, which: str) -> bool:
        return monitor.stage(f"compare with the {which}", lambda: unchanged(job, url))

    if finished and matches(finished, "last result"):
        return Outcome(finished, "up to date")
    update = {"out": f"{root}/{datetime.now(UTC):%Y-%m-%dT%H%M%SZ}.zarr"}
    if interrupted and matches(interrupted, "interrupted run"):
        update["out"] = interrupted
    elif interrupted:
        logger.info("%s is unfinished, and the job or its data has changed since.", interrupted)
    if finished and job.incremental:
        update["previous"] = finished
    return run(job.model_copy(update=update), monitor, flow_run_id=flow_run_id)


def latest(root: str) -> tuple[str | None, str | None]:
    """The newest finished result, and the newest unfinished one that came after it."""
    interrupted = None
    for name in sorted(filter(DATED.fullmatch, paths.listdir(root)), reverse=True):
        url = f"{root}/{name}"
        if attributes := read_attributes(url):
            if attributes.get("finished"):
                return url, interrupted
            interrupted = interrupted or url
    return None, interrupted
