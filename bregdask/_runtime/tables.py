"""A job whose `out` is a table. It runs into a store beside that, so that it too can resume."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import pyarrow as pa
import xarray as xr

from bregdask._monitor import Monitor
from bregdask._results.tables import require_free, write_table
from bregdask._runtime.faults import explained
from bregdask._runtime.job import Job, Outcome
from bregdask._runtime.runner import run, spare_inputs
from bregdask._store import paths
from bregdask._store.store import open_store

J = TypeVar("J", bound=Job)


def staged(job: J) -> J:
    """The job that writes the store, once it is clear that the table may be written."""
    with explained(job.out):
        spare_inputs(job)
        require_free(job.out, job.overwrite)
    return job.model_copy(update={"out": f"{job.out}.partial.zarr", "overwrite": True})


def run_into_table(
    job: Any,
    chunks: Callable[[xr.Dataset], Iterable[pa.Table]],
    conclude: Callable[[Outcome, xr.Dataset], None],
    monitor: Monitor,
    **how: Any,
) -> Outcome:
    """The store is removed once the table is whole, so the outcome carries its summary."""
    outcome = run(staged(job), monitor, **how)
    if outcome.state == "planned":
        return replace(outcome, url=job.out)
    with explained(job.out):
        monitor.stage(
            "write the table", lambda: write_table(chunks(open_store(outcome.url)), job.out)
        )
        final = replace(outcome, url=job.out, summary=job.summary_of(outcome))
        try:
            conclude(final, open_store(outcome.url))
        finally:
            paths.remove(outcome.url)
    return final
