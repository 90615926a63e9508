"""From the input to the result in place, reusing whatever an interrupted run left."""

import logging
import platform
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import xarray as xr

from bregdask import __version__
from bregdask._errors import InputError
from bregdask._io import paths, schema, store
from bregdask._io.features import describe
from bregdask._io.ingest import ingest
from bregdask._options import EvaluateJob, IngestJob, KnnJob, Planning, Running, TexturesJob
from bregdask._runtime import recipes, sizes
from bregdask._runtime.checkpoints import StoredCheckpoints
from bregdask._runtime.cluster import connect
from bregdask._runtime.identity import fingerprint, key_of, refuse_another, short_hash
from bregdask._runtime.inputs import Input, inputs_of, read_by_workers
from bregdask._runtime.output import Output, inspect
from bregdask._runtime.timekeeper import Timekeeper
from bregdask._search.context import Context
from bregdask._search.digests import Digests

LIBRARIES = ("dask", "distributed", "numba", "numpy", "xarray", "zarr")

logger = logging.getLogger("bregdask")


class Work:
    """The work of one run that holds the claim on its output."""

    def __init__(
        self, job: Running, output: Output, keeper: Timekeeper, flow_run_id: str | None
    ) -> None:
        self.job, self.output, self.keeper, self.flow_run_id = job, output, keeper, flow_run_id
        self.inputs, self.digests = inputs_of(job), Digests()
        self.attributes: dict[str, Any] = {
            "parameters": job.model_dump(mode="json"),
            "started": _now(),
        }

    def complete(self) -> None:
        job, output = self.job, self.output
        needed = [output.claim.file, *read_by_workers(job, self.inputs)]
        # The cluster closes first, so that no task of ours writes into what is then cleared.
        with output.undoing_bad_input(), connect(job, needed, self.keeper.graph_progress):
            work = self._begin()
            stage = output.staged(work) or self._make(work)
        self.keeper.stage("finish the store", lambda: output.commit(stage))

    def _begin(self) -> str:
        job, kind = self.job, recipes.kind_of(self.job)
        data = self.keeper.stage(
            "fingerprint the input", lambda: fingerprint(job, self.inputs, self.digests)
        )
        refuse_another(job, inspect(self.output.url), data)
        self.attributes["fingerprint"] = data
        return self.output.begin(key_of(job, data), schema.identity(kind) | self.attributes)

    def _make(self, work: str) -> str:
        job, stage = self.job, self.output.new_stage(work)
        if isinstance(job, IngestJob):
            self._ingest(self.inputs[0], stage)
            made = store.read_attributes(stage) or {}
        else:
            made = self._compute(work, stage)
        recorded = {
            "parameters": made.get("parameters", {}) | self.attributes["parameters"],
            "versions": _versions(),
            "timings": self.keeper.timings,
            "created": _now(),
            "flow_run_id": self.flow_run_id,
        }
        store.finish(stage, **self.attributes | recorded)
        if isinstance(job, IngestJob | TexturesJob):
            logger.info("%s", describe(store.open_store(stage)))
        return stage

    def _compute(self, work: str, stage: str) -> dict[str, Any]:
        job = self.job
        sets: list[xr.Dataset] = []
        for each in self.inputs:
            width = sets[0].sizes["feature"] if sets else None
            sets.append(self._features(each, f"{work}/{each.role}", width))
        if sets:
            rows = [each.sizes["sample"] for each in sets]
            sizes.require_room(job, rows, sets[0].sizes["feature"])
        previous = _previous(job)
        block_rows = job.block_rows if isinstance(job, Planning) else None
        # These leave the result as it is, but not the checkpoints.
        layout = short_hash([block_rows, previous is not None and previous.attrs["fingerprint"]])
        checkpoints = StoredCheckpoints(f"{work}/checkpoints-{layout}", self.output.claim.confirm)
        if checkpoints.names():
            logger.info("Resuming from the checkpoints in %s.", job.out)

        def write() -> dict[str, Any]:
            context = Context(checkpoints, self.keeper, block_rows, self.digests)
            result = recipes.compute(job, sets, previous, context)
            paths.remove(stage)
            sizes.require_few_blocks(result)
            self.keeper.stage("write the result", lambda: store.write_dataset(result, stage))
            return result.attrs

        return checkpoints.mending(write)

    def _features(self, source: Input, copy: str, width: int | None) -> xr.Dataset:
        features = source.in_place
        if features is None:
            if not _is_whole(copy):
                self._ingest(source, copy, width)
                store.finish(copy)
            features = store.open_store(copy)
        logger.info("%s", describe(features))
        return features

    def _ingest(self, source: Input, target: str, width: int | None = None) -> None:
        def work() -> None:
            paths.remove(target)
            ingest(
                source.sources,
                source.reading,
                target,
                self.keeper,
                optional_label=source.lenient,
                width=width,
            )

        self.keeper.stage(f"read the {source.role}", work)


def _is_whole(copy: str) -> bool:
    """Whether an interrupted run left these features finished, with every chunk sound."""
    try:
        Digests().of(store.open_store(copy))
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
