"""Whether a job is refused, only planned, up to date or to be run."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from glob import has_magic
from typing import Literal

from bregdask._errors import InputError, TransientError
from bregdask._io import paths, store
from bregdask._monitor import Monitor
from bregdask._options import Planning, Running
from bregdask._runtime import recipes, sizes
from bregdask._runtime.cluster import connect
from bregdask._runtime.faults import explained
from bregdask._runtime.identity import difference, fingerprint, key_of, refuse_another
from bregdask._runtime.inputs import inputs_of, paths_of, read_by_workers
from bregdask._runtime.output import WORK, claimed, inspect, require_every_chunk
from bregdask._runtime.timekeeper import Timekeeper
from bregdask._runtime.work import Work
from bregdask._search.digests import Digests


@dataclass(frozen=True)
class Outcome:
    url: str
    state: Literal["finished", "up to date", "planned"]
    plan: str | None = None


def check(job: Running) -> None:
    """Raise the refusals that need no cluster, read no data and write nothing."""
    recipes.measures_of(job)
    if not job.out.strip():
        raise InputError("--out is empty. Give the path or URL of the store to write.")
    with explained(job.out):
        out = paths.absolute(job.out)
        if not paths.is_local(out) and has_magic(paths.resolve(out)[1]):
            raise InputError(f"--out {out} would be taken for a glob. Leave out *, ? and [.")
        for path in paths_of(job):
            _check_input(path, out)
        refuse_another(job, inspect(out))


def unchanged(job: Running, result_url: str) -> bool:
    """Whether a store, finished or not, is of a job with these parameters and this input."""
    with explained(result_url):
        found = store.read_attributes(result_url)
        if found is None or difference(job, found):
            return False
        return found.get("fingerprint") == _fingerprint_alone(job, Timekeeper(Monitor()))


def run(job: Running, monitor: Monitor = Monitor(), *, flow_run_id: str | None = None) -> Outcome:  # noqa: B008
    """Bring `job.out` up to date. Raises `InputError`, or `TransientError` if a rerun may pass."""
    check(job)
    out, keeper = paths.absolute(job.out), Timekeeper(monitor)
    with explained(job.out):
        if isinstance(job, Planning) and job.dry_run:
            from bregdask._runtime.forecast import forecast

            with connect(job, [], keeper.graph_progress):
                return Outcome(job.out, "planned", forecast(job))
        if _up_to_date(job, out, keeper):
            _tidy(job, out)
            return Outcome(job.out, "up to date")
        if not paths.listdir(f"{out}/{WORK}"):  # Else a half-written result may take the space.
            sizes.require_room_at_a_glance(job, inputs_of(job))
        with claimed(out) as output:
            # Another run may have finished between the first look and the claim.
            if _up_to_date(job, out, keeper):
                return Outcome(job.out, "up to date")
            Work(job, output, keeper, flow_run_id).complete()
        return Outcome(job.out, "finished")


def _check_input(path: str, out: str) -> None:
    if paths.contains(out, path):
        raise InputError(f"{path} is an input, and --out {out} would replace it. Choose another.")
    if paths.contains(path, out) and store.read_attributes(path):
        raise InputError(f"--out {out} lies inside the store {path}. Choose another.")


def _up_to_date(job: Running, out: str, keeper: Timekeeper) -> bool:
    """Whether the job's finished result is there. Another job's is refused."""
    found = inspect(out)
    if job.overwrite or found is None or not found.get("finished"):
        return False
    data = keeper.stage("fingerprint the input", lambda: _fingerprint_alone(job, keeper))
    refuse_another(job, found, data)
    require_every_chunk(out)
    return True


def _tidy(job: Running, out: str) -> None:
    """Remove the checkpoints of a run that was cut short after its result was in place."""
    if paths.listdir(f"{out}/{WORK}"):
        # The store may be read-only to us, or another run may be replacing it.
        with suppress(OSError, TransientError), claimed(out) as output:
            paths.remove(output.work(key_of(job, (inspect(out) or {})["fingerprint"])))


def _fingerprint_alone(job: Running, keeper: Timekeeper) -> str:
    """The input's fingerprint outside a run. Only a feature store needs the cluster for it."""
    inputs = inputs_of(job)
    cluster: AbstractContextManager[None] = nullcontext()
    if any(each.in_place is not None for each in inputs):
        cluster = connect(job, read_by_workers(job, inputs), keeper.graph_progress)
    with cluster:
        return fingerprint(job, inputs, Digests())
