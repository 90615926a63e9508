"""What a job reads."""

from dataclasses import dataclass
from functools import cached_property

import xarray as xr

from bregdask._io import ingest, paths, sources
from bregdask._options import (
    EvaluateJob,
    KnnJob,
    PairwiseJob,
    Reading,
    Running,
    SourceJob,
    TexturesJob,
)
from bregdask._search.digests import Digests

PATHS = ("sources", "folder", "labels", "groups", "against", "queries", "test", "test_labels")


@dataclass
class Input:
    """One feature set that a job reads. Its role is "source", or the option that names it."""

    role: str
    sources: list[str]
    reading: Reading

    @cached_property
    def in_place(self) -> xr.Dataset | None:
        """The feature store that serves as it is, if the source is one."""
        return ingest.in_place(self.sources, self.reading)

    @property
    def lenient(self) -> bool:
        """Whether it may lack the source's label, id, group and dropped columns."""
        return self.role != "source" and (self.role != "test" or self.reading.labels is not None)

    def fingerprint(self, digests: Digests) -> str:
        if self.in_place is not None:
            return digests.of(self.in_place)
        return sources.hash_files(self.sources, self.reading)


def inputs_of(job: Running) -> list[Input]:
    if not isinstance(job, SourceJob):
        return []
    reading = Reading(**{name: getattr(job, name) for name in Reading.model_fields})
    inputs = [Input("source", job.sources, reading)]
    for kind, role in ((PairwiseJob, "against"), (KnnJob, "queries"), (EvaluateJob, "test")):
        if isinstance(job, kind) and (path := getattr(job, role)) is not None:
            labels = getattr(job, "test_labels", None)
            own = {"labels": labels, "label": None if labels else reading.label, "groups": None}
            inputs.append(Input(role, [path], reading.model_copy(update=own)))
    return inputs


def paths_of(job: Running) -> list[str]:
    """Every file or folder that the job reads. One that is missing is refused."""
    values = [value for name in PATHS if (value := getattr(job, name, None))]
    return [path for v in values for path in sources.expand(v if isinstance(v, list) else [v])]


def read_by_workers(job: Running, inputs: list[Input]) -> list[str]:
    if isinstance(job, TexturesJob):
        return [paths.absolute(job.folder)]
    return [paths.absolute(sources.expand(i.sources)[0]) for i in inputs if i.in_place is not None]
