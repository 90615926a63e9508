"""Storing a dataset that Python already holds, as safely as a job stores its result."""

import xarray as xr

from bregdask._errors import InputError
from bregdask._options import Running
from bregdask._runtime.cluster import as_it_is
from bregdask._runtime.faults import explained
from bregdask._runtime.output import inspect, leased
from bregdask._runtime.runner import checked_output
from bregdask._runtime.work import now, versions
from bregdask._store import paths, store
from bregdask._store.integrity import record_checksums
from bregdask._store.sparse_array import sparse_rows
from bregdask._tasks.reach import within_reach


def save_dataset(dataset: xr.Dataset, where: Running) -> None:
    """An older store stays whole until the new one is complete."""
    # A dataset may have changed since a job stored it, so it must not pass for that job's result.
    of_the_job = ("finished", "fingerprint", "basis", "checksums")
    dataset = within_reach(dataset).copy()
    dataset.attrs = {name: v for name, v in dataset.attrs.items() if name not in of_the_job}
    is_lazy = any(v.chunks or sparse_rows(v) is not None for v in dataset.variables.values())
    made = {"versions": versions(), "created": now()}
    with explained(where.out):
        inspect(out := checked_output(where.out))
        with leased(out) as output:
            if inspect(out) and not where.overwrite:
                raise InputError(
                    f"{where.out} already holds a store. Choose another path, or replace it with "
                    "overwrite=True."
                )
            stage = output.new_stage(output.work("saved"))
            try:
                with as_it_is(where, [output.lease.file] * is_lazy, lambda share: None):
                    store.write_dataset(dataset, stage)
                store.finish(stage, **made | dataset.attrs)
                record_checksums(stage)
                output.commit(stage)
            finally:
                paths.remove(output.work("saved"))
