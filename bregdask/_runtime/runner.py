"""Whether a job is refused, only planned, up to date or to be run."""

import logging
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from glob import has_magic
from typing import Any

from bregdask._data.formats import expand
from bregdask._data.ingest import peek
from bregdask._errors import InputError, TransientError, option
from bregdask._monitor import Monitor
from bregdask._options import Planning
from bregdask._runtime import sizes
from bregdask._runtime.cluster import connect
from bregdask._runtime.dry_run.forecast import forecast
from bregdask._runtime.faults import explained, outlasting
from bregdask._runtime.job import Job, Outcome
from bregdask._runtime.job.identity import difference, fingerprint_of, key_of, refuse_another
from bregdask._runtime.output import WORK, inspect, leased
from bregdask._runtime.timekeeper import Timekeeper
from bregdask._runtime.work import Connect, Work
from bregdask._store import paths, store
from bregdask._store.integrity import chunk_count, damage
from bregdask._store.origins import origins
from bregdask._tasks.digests import Digests

_OUT = option("out")
# A store under such a name would be taken for a file that it is not.
_FILE_NAME = re.compile(
    r"\.(csv|tsv|txt|xlsx?|parquet|pq|json|npy|pkl|pickle|joblib)(\.gz)?$", re.IGNORECASE
)
_FEW_CHUNKS = 256
_FEW_FILES = 100

logger = logging.getLogger("bregdask")


def check(job: Job) -> None:
    """Raise the refusals that need no cluster, read no data and write nothing."""
    job.resolve_measures()
    with explained(job.out):
        out = checked_output(job.out)
        if job.table_advice and _FILE_NAME.search(job.out):
            raise InputError(f"{option('out', job.out)} names a file, and {job.table_advice}.")
        spare_inputs(job)
        refuse_another(job, inspect(out))


def spare_inputs(job: Job) -> None:
    """Refuse an output that would replace an input, or lie inside a store that is one."""
    listed = (each if isinstance(each, list) else [each] for each in job.paths().values())
    objects = [value for name, value in job._objects.items() if name != "previous"]
    spare(job.out, [path for each in listed for path in expand(each)], objects)


def spare(location: str, sources: list[str], objects: list[Any]) -> None:
    """The same for these paths, and for those that objects in Python come from."""
    out = paths.absolute(location)
    named = option("out", out)
    for path in (*sources, *(origin for each in objects for origin in origins(each))):
        if paths.contains(out, path):
            raise InputError(f"{path} is an input, and {named} would replace it. Choose another.")
        if paths.contains(path, out) and store.read_attributes(path):
            raise InputError(f"{named} lies inside the store {path}. Choose another.")


def preflight(job: Job) -> None:
    """Raise those refusals, and the ones that a look at the top of the first sources shows."""
    check(job)
    with explained(job.out):
        for first in job.inputs()[:1]:
            peek(expand(first.sources)[:_FEW_FILES], first.request())
        if store.read_attributes(job.out) is None:
            sizes.require_room_at_a_glance(job)


def checked_output(location: str) -> str:
    """The absolute path or URL of a store to write."""
    if not location.strip():
        raise InputError(f"{_OUT} is empty. Give the path or URL of the store to write.")
    out = paths.absolute(location)
    if not paths.is_local(out) and has_magic(paths.resolve(out)[1]):
        raise InputError(f"{option('out', out)} would be taken for a glob. Leave out *, ? and [.")
    return out


def unchanged(job: Job, result_url: str) -> bool:
    """Whether a store, finished or not, is of a job with these parameters and this input."""
    with explained(result_url):
        found = store.read_attributes(result_url)
        if found is None or difference(job, found):
            return False
        return not difference(job, found, _fingerprint_alone(job, Timekeeper(Monitor()), connect))


def run(
    job: Job,
    monitor: Monitor = Monitor(),  # noqa: B008
    *,
    flow_run_id: str | None = None,
    cluster: Connect = connect,
    confirm: Callable[[], None] = lambda: None,
) -> Outcome:
    """Bring `job.out` up to date. Raises `InputError`, or `TransientError` if a rerun may pass."""
    check(job)
    if job.scheduler is not None:  # Python can lose a Ctrl-C in an import, so not under the lease.
        import bregdask._runtime.cluster.remote  # noqa: F401
    out, keeper = paths.absolute(job.out), Timekeeper(monitor)

    def attempt() -> Outcome:
        seen = inspect(out)
        if _up_to_date(job, out, keeper, cluster):
            _tidy(job, out)
            return Outcome(job.out, "up to date")
        if not paths.listdir(f"{out}/{WORK}"):  # Else a half-written result may take the space.
            sizes.require_room_at_a_glance(job)
        with leased(out, confirm=confirm) as output:
            # Another run may have finished between the first look and the lease.
            if inspect(out) != seen and _up_to_date(job, out, keeper, cluster):
                return Outcome(job.out, "up to date")
            Work(job, output, keeper, flow_run_id).complete(cluster)
        return Outcome(job.out, "finished")

    with explained(job.out):
        if Planning.of(job).dry_run:
            with cluster(job, [], keeper.graph_progress):
                return Outcome(job.out, "planned", forecast(job))
        return outlasting(attempt, out)


def _up_to_date(job: Job, out: str, keeper: Timekeeper, cluster: Connect) -> bool:
    """Whether the job's finished result is there. Another job's is refused."""
    found = inspect(out)
    if job.overwrite or found is None or not found.get("finished"):
        return False
    data = keeper.stage("fingerprint the input", lambda: _fingerprint_alone(job, keeper, cluster))
    refuse_another(job, found, data)
    return not needs_repair(job, out, keeper, cluster)


def needs_repair(job: Job, url: str, monitor: Monitor, cluster: Connect = connect) -> bool:
    """Whether a finished result has a damaged chunk. The workers read a large one."""
    keeper = Timekeeper(monitor)
    large = chunk_count(url) > _FEW_CHUNKS
    with cluster(job, [paths.absolute(url)], keeper.graph_progress) if large else nullcontext():
        found = keeper.stage("check the stored result", lambda: damage(url))
    if found:
        logger.warning("Making %s again: %s.", paths.public_name(url), found)
    return found is not None


def _tidy(job: Job, out: str) -> None:
    """Remove the checkpoints of a run that was cut short after its result was in place."""
    if paths.listdir(f"{out}/{WORK}"):
        # The store may be read-only to us, or another run may be replacing it.
        with suppress(OSError, TransientError), leased(out) as output:
            paths.remove(output.work(key_of(job, (inspect(out) or {})["fingerprint"])))


def _fingerprint_alone(job: Job, keeper: Timekeeper, cluster: Connect) -> str:
    """The input's fingerprint outside a run. Only a feature store needs the cluster for it."""
    inputs = job.inputs()
    needed = job.read_by_workers(inputs) if any(each.store for each in inputs) else None
    with cluster(job, needed, keeper.graph_progress) if needed else nullcontext():
        return fingerprint_of(job, inputs, Digests())
