"""A record of each run of a recurring job that failed, which `runs` and `trend` show."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from uuid import uuid4

from bregdask._errors import Error, OverlapError
from bregdask._options import Planning
from bregdask._runtime.faults import explained
from bregdask._runtime.job import Job
from bregdask._store import paths
from bregdask._store.series import FAILED, name_of


@contextmanager
def recorded(job: Job, flow_run_id: str | None) -> Iterator[None]:
    """Of a run that is retried, only the last attempt counts. One that gave way has not failed."""
    folder, ending = f"{job.out.rstrip('/')}/{FAILED}", f"-{flow_run_id or uuid4()}.json"
    writes = not Planning.of(job).dry_run
    with suppress(Error), explained(folder):  # The run itself says what is wrong with the storage.
        for name in paths.listdir(folder) if writes else ():
            if name.endswith(ending):
                paths.remove(f"{folder}/{name}")
    try:
        yield
    except Exception as error:
        if writes and not isinstance(error, OverlapError):
            now, outcome = datetime.now(UTC), getattr(error, "outcome", None)
            made = outcome and outcome.state == "finished"
            record = {
                "kind": job.kind,
                "date": now.isoformat(timespec="milliseconds"),
                "reason": str(error) if isinstance(error, Error) else repr(error),
                "result": outcome.url.rpartition("/")[2] if outcome and made else None,
            }
            with suppress(Error), explained(folder):
                paths.makedirs(folder)
                paths.write_json(f"{folder}/{name_of(now).removesuffix('.zarr')}{ending}", record)
        raise
