"""What a job reads, and how the job and its input are known again."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import xarray as xr

from bregdask._compute.digest import digest
from bregdask._io import ingest, sources
from bregdask._options import (
    EvaluateJob,
    KnnJob,
    PairwiseJob,
    Planning,
    Reading,
    Running,
    SourceJob,
    TexturesJob,
)

# Where the data lies does not matter, since the fingerprint stands for it.
PATHS = ("sources", "folder", "labels", "groups", "against", "queries", "test", "test_labels")
_INCIDENTAL = {*PATHS, *Running.model_fields, *Planning.model_fields, "max_pairs"}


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

    def fingerprint(self) -> str:
        if self.in_place is not None:
            return digest(self.in_place)
        return sources.fingerprint(self.sources, self.reading)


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


def fingerprint(job: Running, inputs: list[Input]) -> str:
    """A digest of everything that the job reads."""
    if isinstance(job, TexturesJob):
        from bregdask._compute import textures

        return textures.fingerprint(job.folder)
    parts = [each.fingerprint() for each in inputs]
    return parts[0] if len(parts) == 1 else short_hash(parts, 64)


def settings(job: Running) -> dict[str, Any]:
    """The parameters that shape the result."""
    return job.model_dump(mode="json", exclude=_INCIDENTAL)


def short_hash(value: Any, digits: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]
