"""From the input to the result in place, reusing whatever an interrupted run left."""

import logging
import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import Any

import xarray as xr

from bregdask import __version__
from bregdask._data.features import describe
from bregdask._data.ingest import ingest
from bregdask._data.ingest.checkpoint import IngestCheckpoint
from bregdask._errors import ChangedError
from bregdask._monitor import collected_warnings, with_warnings
from bregdask._options import Planning
from bregdask._preprocess.encoding import numeric_columns
from bregdask._runtime import sizes
from bregdask._runtime.job import Job
from bregdask._runtime.job.identity import fingerprint_of, key_of, refuse_another
from bregdask._runtime.job.inputs import Input, short_hash
from bregdask._runtime.job.previous import open_previous
from bregdask._runtime.output import Output, blocks, inspect
from bregdask._runtime.output.checkpoints import StoredCheckpoints
from bregdask._runtime.timekeeper import Timekeeper
from bregdask._store import paths, schema, store
from bregdask._store.integrity import damage, record_checksums
from bregdask._store.resumable import write_resumably, written_bytes
from bregdask._tasks.context import Context
from bregdask._tasks.digests import Digests

# Makes a job's cluster current, given the paths that workers need and where to report progress.
Connect = Callable[[Job, Sequence[str], Callable[[float], None]], AbstractContextManager[Any]]
LIBRARIES = ("dask", "distributed", "numba", "numpy", "xarray", "zarr")

logger = logging.getLogger("bregdask")


class Work:
    """The work of one run that holds the lease on its output."""

    def __init__(
        self, job: Job, output: Output, keeper: Timekeeper, flow_run_id: str | None
    ) -> None:
        self.job = job = job.pinned()
        self.output, self.keeper, self.flow_run_id = output, keeper, flow_run_id
        self.inputs, self.digests = job.inputs(), Digests()
        self.attributes: dict[str, Any] = {
            "parameters": job.model_dump(mode="json"),
            "started": now(),
        }

    def complete(self, cluster: Connect) -> None:
        job, output = self.job, self.output
        needed = [output.lease.file, *job.read_by_workers(self.inputs)]
        # Any client closes first, so that no task of ours writes into what is then cleared.
        with (
            collected_warnings() as warned,
            output.undoing_bad_input(),
            cluster(job, needed, self.keeper.graph_progress),
        ):
            work = self._begin()
            stage = output.new_stage(work)
            if job.keeps_chunks or job.copies_source:
                stage = output.lasting_stage(work, Planning.of(job).block_rows)
            stage = output.staged(work, keep=stage) or self._make(work, stage, warned)
        self.keeper.stage("finish the store", lambda: output.commit(stage))

    def _begin(self) -> str:
        job = self.job
        # A store that is to be copied is fingerprinted by its values, and must not change since.
        files = self.inputs[0].files.unchanged() if job.copies_source else nullcontext()
        with files:
            data = self.keeper.stage(
                "fingerprint the input", lambda: fingerprint_of(job, self.inputs, self.digests)
            )
        refuse_another(job, inspect(self.output.url), data)
        self.attributes["fingerprint"] = data
        return self.output.begin(key_of(job, data), schema.identity(job.kind) | self.attributes)

    def _make(self, work: str, stage: str, warned: list[str]) -> str:
        if self.job.copies_source:
            self._ingest(self.inputs[0], work, stage)
            made = {}
        else:
            made = self._compute(work, stage)
            self._require_same_objects()
        recorded = {
            "parameters": (own := made.get("parameters", {}))
            | self.attributes["parameters"]
            | {name: own[name] for name in self.job.settled_by_input},
            "versions": versions(),
            "timings": self.keeper.timings,
            "created": now(),
            "flow_run_id": self.flow_run_id,
        } | with_warnings(made, warned)
        store.finish(stage, **self.attributes | recorded)
        if self.job.copies_source:
            logger.info("%s", describe(store.open_store(stage)))
        elif not self.job.keeps_chunks:  # Nothing builds on a matrix, and it has many chunks.
            record_checksums(stage)
        return stage

    def _require_same_objects(self) -> None:
        """What is neither copied nor pinned, such as an array in Python, is fingerprinted again."""
        job, inputs = self.job, self.inputs
        if not inputs or any(each.given is not None for each in inputs):
            work = partial(fingerprint_of, job, inputs, Digests())
            if self.keeper.stage("fingerprint the input", work) != self.attributes["fingerprint"]:
                raise ChangedError.of("The input")

    def _compute(self, work: str, stage: str) -> dict[str, Any]:
        job, width = self.job, None
        data: dict[str, xr.Dataset] = {}
        for each in self.inputs:
            each = each.typed_like(data[self.inputs[0].option]) if data else each
            data[each.option] = self._features(each, work, width)
            width = len(numeric_columns(data[self.inputs[0].option]))
        if data:
            rows = [features.sizes["sample"] for features in data.values()]
            size = job.size(rows, data[self.inputs[0].option].sizes["feature"])
            rest = size.output_bytes - written_bytes(stage)
            sizes.require_room(job.out, size._replace(output_bytes=rest))
        data |= open_previous(job)
        how = job.search_options()  # Even what leaves the result as it is shapes the checkpoints.
        basis = "previous" in data and data["previous"].attrs.get("basis")
        layout = short_hash([how, basis, blocks.FORMAT])
        checkpoints = StoredCheckpoints(f"{work}/checkpoints-{layout}", self.output.lease.confirm)
        if checkpoints.names() or paths.listdir(stage):
            logger.info("Resuming from the checkpoints in %s.", job.out)

        def write() -> dict[str, Any]:
            context = Context(checkpoints, self.keeper, digests=self.digests, **how)
            result = job.result(data, context)
            result.attrs |= {"strategies": context.strategies} if context.strategies else {}
            if not job.keeps_chunks:
                paths.remove(stage)
            writer = write_resumably if job.keeps_chunks else store.write_dataset
            self.keeper.stage("write the result", lambda: writer(result, stage))
            return result.attrs

        return checkpoints.with_repair(write)

    def _features(self, source: Input, work: str, width: int | None) -> xr.Dataset:
        features, copy = source.in_place, f"{work}/{source.role}"
        if features is None:
            if not (store.read_attributes(copy) or {}).get("finished") or damage(copy):
                with collected_warnings() as warned:
                    self._ingest(source, work, copy, width)
                store.finish(copy, **with_warnings({}, warned))
            else:  # An interrupted run read it.
                for warning in (store.read_attributes(copy) or {}).get("warnings", []):
                    logger.warning("%s", warning)
            features = store.open_store(copy)
        logger.info("%s", describe(features))
        return features

    def _ingest(self, source: Input, work: str, target: str, width: int | None = None) -> None:
        files, guard = source.files, self.output.lease.confirm
        saved = IngestCheckpoint(f"{work}/{source.role}.npz", short_hash(files.stamps), guard)

        def read() -> None:
            with files.reading():
                ingest(
                    files.urls,
                    source.reading,
                    target,
                    self.keeper,
                    optional_label=source.lenient,
                    width=source.width if width is None else width,
                    wanted=source.wanted,
                    checkpoint=saved,
                )

        self.keeper.stage(f"read the {source.role}", read)


def versions() -> dict[str, str]:
    ours = {"bregdask": __version__, "python": platform.python_version()}
    return ours | {name: version(name) for name in LIBRARIES}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
