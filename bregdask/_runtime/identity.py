"""How a job and its input are known again, and told from another's."""

import hashlib
import json
from typing import Any

from bregdask import __version__
from bregdask._errors import InputError
from bregdask._options import Planning, Running, TexturesJob
from bregdask._runtime.inputs import PATHS, Input
from bregdask._runtime.recipes import kind_of
from bregdask._search.digests import Digests

# Where the data lies does not matter, since the fingerprint stands for it.
_INCIDENTAL = {*PATHS, *Running.model_fields, *Planning.model_fields, "max_pairs"}


def fingerprint(job: Running, inputs: list[Input], digests: Digests) -> str:
    """A digest of everything that the job reads."""
    if isinstance(job, TexturesJob):
        from bregdask._compute import textures

        return textures.fingerprint(job.folder)
    parts = [each.fingerprint(digests) for each in inputs]
    return parts[0] if len(parts) == 1 else short_hash(parts, 64)


def settings(job: Running) -> dict[str, Any]:
    """The parameters that shape the result."""
    return job.model_dump(mode="json", exclude=_INCIDENTAL)


def short_hash(value: Any, digits: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]


def key_of(job: Running, data: str) -> str:
    """Names the job's work in progress. Another version may keep its checkpoints differently."""
    return short_hash([kind_of(job), settings(job), data, __version__])


def difference(job: Running, found: dict[str, Any], data: str | None = None) -> str | None:
    """What a store with these attributes holds, unless that is this job on this `data`."""
    if found.get("kind") != kind_of(job):
        return f"a store of kind {found.get('kind')}"
    # A store from before an option existed was made with its default.
    defaults = {name: field.default for name, field in type(job).model_fields.items()}
    stored = defaults | found.get("parameters", {})
    changes = [
        f"{name} was {stored[name]!r} and is now {value!r}"
        for name, value in settings(job).items()
        if stored[name] != value
    ]
    if changes:
        return f"another job ({'; '.join(changes)})"
    if data is not None and found.get("fingerprint") != data:
        return "this job on data that has since changed"
    return None


def refuse_another(job: Running, found: dict[str, Any] | None, data: str | None = None) -> None:
    if found and not job.overwrite and (other := difference(job, found, data)):
        holds = "holds" if found.get("finished") else "holds the unfinished work of"
        raise InputError(
            f"{job.out} {holds} {other}. Choose another --out, or replace it with --overwrite."
        )
