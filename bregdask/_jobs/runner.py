"""A job from its options to a finished store, resuming whatever an earlier run left."""

import logging
import platform
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, Literal

import xarray as xr

from bregdask import __version__
from bregdask._compute.digest import digest
from bregdask._engine.context import Context
from bregdask._errors import InputError, TransientError
from bregdask._io import schema, store
from bregdask._io.features import describe
from bregdask._io.ingest import ingest
from bregdask._io.sources import expand
from bregdask._jobs import recipes, sizes
from bregdask._jobs.checkpoints import StoredShelf
from bregdask._jobs.cluster import connect
from bregdask._jobs.faults import explained
from bregdask._jobs.inputs import Input, fingerprint, inputs_of, paths_of, settings, short_hash
from bregdask._jobs.output import WORK, Output, claimed, inspect, require_every_chunk
from bregdask._jobs.place import Place
from bregdask._jobs.timekeeper import Timekeeper
from bregdask._monitor import Monitor
from bregdask._options import EvaluateJob, IngestJob, KnnJob, Planning, Running, TexturesJob

LIBRARIES = ("dask", "distributed", "numba", "numpy", "xarray", "zarr")

logger = logging.getLogger("bregdask")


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
        out = Place.of(job.out)
        for path in paths_of(job):
            _check_input(path, out)
        if (found := inspect(out)) and not job.overwrite:
            _refuse_if(_other_settings(job, found), job, found)


def unchanged(job: Running, result_url: str) -> bool:
    """Whether a store, finished or not, is of a job with these parameters and this input."""
    with explained(result_url):
        found = store.read_attributes(result_url)
        if found is None or _other_settings(job, found):
            return False
        return found.get("fingerprint") == _fingerprint_alone(job, Timekeeper(Monitor()))


def run(job: Running, monitor: Monitor = Monitor(), *, flow_run_id: str | None = None) -> Outcome:  # noqa: B008
    """Bring `job.out` up to date. Raises `InputError`, or `TransientError` if a rerun may pass."""
    check(job)
    out, keeper = Place.of(job.out), Timekeeper(monitor)
    with explained(job.out):
        if isinstance(job, Planning) and job.dry_run:
            from bregdask._jobs.forecast import forecast

            with connect(job, [], keeper.graph_progress):
                return Outcome(job.out, "planned", forecast(job))
        if _up_to_date(job, out, keeper):
            _tidy(job, out)
            return Outcome(job.out, "up to date")
        if not (out / WORK).children():  # Else the space may be taken by a half-written result.
            sizes.require_room_at_a_glance(job, inputs_of(job))
        with claimed(out) as output:
            # Another run may have finished between the first look and the claim.
            if _up_to_date(job, out, keeper):
                return Outcome(job.out, "up to date")
            _Run(job, output, keeper, flow_run_id).complete()
        return Outcome(job.out, "finished")


class _Run:
    """The work of one run that holds the claim on its output."""

    def __init__(
        self, job: Running, output: Output, keeper: Timekeeper, flow_run_id: str | None
    ) -> None:
        self.job, self.output, self.keeper, self.flow_run_id = job, output, keeper, flow_run_id
        self.inputs = inputs_of(job)
        self.attributes: dict[str, Any] = {
            "parameters": job.model_dump(mode="json"),
            "started": _now(),
        }

    def complete(self) -> None:
        job, output = self.job, self.output
        needed = [output.claim.file, *_read_by_workers(job, self.inputs)]
        # The cluster closes first, so that no task of ours writes into what is then cleared.
        with output.undoing_bad_input(), connect(job, needed, self.keeper.graph_progress):
            work = self._begin()
            stage = output.staged(work) or self._make(work)
        self.keeper.stage("finish the store", lambda: output.commit(stage))

    def _begin(self) -> Place:
        job, kind = self.job, recipes.kind_of(self.job)
        data = self.keeper.stage("fingerprint the input", lambda: fingerprint(job, self.inputs))
        if (found := inspect(self.output.place)) and not job.overwrite:
            _refuse_if(_other_settings(job, found) or _other_data(data, found), job, found)
        self.attributes["fingerprint"] = data
        return self.output.begin(_key(job, data), schema.identity(kind) | self.attributes)

    def _make(self, work: Place) -> Place:
        job, stage = self.job, self.output.new_stage(work)
        if isinstance(job, IngestJob):
            self._ingest(self.inputs[0], stage)
            made = store.read_attributes(stage.url) or {}
        else:
            made = self._compute(work, stage)
        recorded = {
            "parameters": made.get("parameters", {}) | self.attributes["parameters"],
            "versions": _versions(),
            "timings": self.keeper.timings,
            "created": _now(),
            "flow_run_id": self.flow_run_id,
        }
        store.finish(stage.url, **self.attributes | recorded)
        if isinstance(job, IngestJob | TexturesJob):
            logger.info("%s", describe(store.open_store(stage.url)))
        return stage

    def _compute(self, work: Place, stage: Place) -> dict[str, Any]:
        job = self.job
        sets: list[xr.Dataset] = []
        for each in self.inputs:
            width = sets[0].sizes["feature"] if sets else None
            sets.append(self._features(each, work / each.role, width))
        if sets:
            rows = [each.sizes["sample"] for each in sets]
            sizes.require_room(job, rows, sets[0].sizes["feature"])
        previous = _previous(job)
        block_rows = job.block_rows if isinstance(job, Planning) else None
        # These leave the result as it is, but not the checkpoints.
        layout = short_hash([block_rows, previous is not None and previous.attrs["fingerprint"]])
        shelf = StoredShelf(work / f"shelf-{layout}", self.output.claim.confirm)
        if shelf.names():
            logger.info("Resuming from the checkpoints in %s.", job.out)

        def write() -> dict[str, Any]:
            result = recipes.compute(job, sets, previous, Context(shelf, self.keeper, block_rows))
            stage.remove()
            sizes.require_few_blocks(result)
            self.keeper.stage("write the result", lambda: store.write_dataset(result, stage.url))
            return result.attrs

        return shelf.mending(write)

    def _features(self, source: Input, copy: Place, width: int | None) -> xr.Dataset:
        features = source.in_place
        if features is None:
            if not _is_whole(copy):
                self._ingest(source, copy, width)
                store.finish(copy.url)
            features = store.open_store(copy.url)
        logger.info("%s", describe(features))
        return features

    def _ingest(self, source: Input, target: Place, width: int | None = None) -> None:
        def work() -> None:
            target.remove()
            ingest(
                source.sources,
                source.reading,
                target.url,
                self.keeper,
                optional_label=source.lenient,
                width=width,
            )

        self.keeper.stage(f"read the {source.role}", work)


def _check_input(path: str, out: Place) -> None:
    place = Place.of(path)
    if out.holds(place):
        raise InputError(f"{path} is an input, and --out {out} would replace it. Choose another.")
    if place.holds(out) and store.read_attributes(place.url):
        raise InputError(f"--out {out} lies inside the store {path}. Choose another.")


def _other_settings(job: Running, found: dict[str, Any]) -> str | None:
    if found.get("kind") != recipes.kind_of(job):
        return f"a store of kind {found.get('kind')}"
    stored = found.get("parameters", {})
    changes = [
        f"{name} was {stored.get(name)!r} and is now {value!r}"
        for name, value in settings(job).items()
        if stored.get(name) != value
    ]
    return f"another job ({'; '.join(changes)})" if changes else None


def _other_data(data: str, found: dict[str, Any]) -> str | None:
    return None if found.get("fingerprint") == data else "this job on data that has since changed"


def _refuse_if(difference: str | None, job: Running, found: dict[str, Any]) -> None:
    if difference:
        state = "holds" if found.get("finished") else "holds the unfinished work of"
        raise InputError(
            f"{job.out} {state} {difference}. Choose another --out, or replace it with --overwrite."
        )


def _up_to_date(job: Running, out: Place, keeper: Timekeeper) -> bool:
    """Whether the job's finished result is there. Another job's is refused."""
    found = inspect(out)
    if job.overwrite or found is None or not found.get("finished"):
        return False
    _refuse_if(_other_settings(job, found), job, found)
    data = keeper.stage("fingerprint the input", lambda: _fingerprint_alone(job, keeper))
    _refuse_if(_other_data(data, found), job, found)
    require_every_chunk(out)
    return True


def _tidy(job: Running, out: Place) -> None:
    """Remove the checkpoints of a run that was cut short after its result was in place."""
    if (out / WORK).children():
        # The store may be read-only to us, or another run may be replacing it.
        with suppress(OSError, TransientError), claimed(out) as output:
            output.work(_key(job, (inspect(out) or {})["fingerprint"])).remove()


def _key(job: Running, data: str) -> str:
    return short_hash([recipes.kind_of(job), settings(job), data, __version__])


def _fingerprint_alone(job: Running, keeper: Timekeeper) -> str:
    """The input's fingerprint outside a run. Only a feature store needs the cluster for it."""
    inputs = inputs_of(job)
    cluster: AbstractContextManager[None] = nullcontext()
    if any(each.in_place is not None for each in inputs):
        cluster = connect(job, _read_by_workers(job, inputs), keeper.graph_progress)
    with cluster:
        return fingerprint(job, inputs)


def _read_by_workers(job: Running, inputs: list[Input]) -> list[Place]:
    if isinstance(job, TexturesJob):
        return [Place.of(job.folder)]
    return [Place.of(expand(each.sources)[0]) for each in inputs if each.in_place is not None]


def _is_whole(copy: Place) -> bool:
    """Whether an interrupted run left these features finished, with every chunk sound."""
    try:
        digest(store.open_store(copy.url))
    except InputError:
        return False
    return True


def _previous(job: Running) -> xr.Dataset | None:
    if not isinstance(job, Planning) or job.previous is None:
        return None
    found = store.read_attributes(job.previous)
    if not isinstance(job, KnnJob | EvaluateJob):
        reason = "only knn and evaluate build on an earlier result"
    elif found is None:
        reason = "it is not a bregdask store"
    elif not found.get("finished"):
        reason = "it is unfinished"
    elif found["kind"] != recipes.kind_of(job):
        reason = f"it is a store of kind {found['kind']}"
    else:
        return store.open_store(job.previous)
    logger.warning("Running in full, without --previous %s: %s.", job.previous, reason)
    return None


def _versions() -> dict[str, str]:
    ours = {"bregdask": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in LIBRARIES}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
