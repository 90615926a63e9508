"""How a job is known again, and told from another."""

from typing import Any

from bregdask import __version__
from bregdask._errors import InputError, either, option
from bregdask._options import Planning, Running
from bregdask._runtime.job import Job
from bregdask._runtime.job.inputs import Input, short_hash
from bregdask._store.integrity import written_since_finished
from bregdask._store.migrations import has_fingerprint
from bregdask._tasks.digests import Digests


def settings(job: Job) -> dict[str, Any]:
    """The parameters that shape the result. The fingerprint stands for the paths."""
    own = {name for name, _ in job if job.traits(name).path or job.traits(name).incidental}
    return job.model_dump(
        mode="json", exclude={*own, *Running.model_fields, *Planning.model_fields}
    )


def fingerprint_of(job: Job, inputs: list[Input], digests: Digests) -> str:
    """Stands for everything that the job reads."""
    values, details = job.fingerprint(inputs, digests), job.details(inputs)
    return f"{values}-{short_hash(details)}" if details else values


def key_of(job: Job, data: str) -> str:
    """Names the job's work in progress. Another version may keep its checkpoints differently."""
    return short_hash([job.kind, settings(job), data, __version__])


def difference(job: Job, found: dict[str, Any], data: str | None = None) -> str | None:
    """What a store with these attributes holds, unless that is this job on this `data`."""
    if found.get("kind") != job.kind:
        return f"a store of kind {found.get('kind')}"
    if "fingerprint" not in found:
        return "a result that was saved from Python"
    stored = found["parameters"]
    changes = [
        f"{name} was {stored.get(name)!r} and is now {value!r}"
        for name, value in settings(job).items()
        if name not in stored or stored[name] not in _meanings(job, name, value)
    ]
    if changes:
        return f"another job ({'; '.join(changes)})"
    if data is not None and (
        not has_fingerprint(found, data) or _model_was_edited(job, found, data)
    ):
        return f"this job on data{either(', or a cost of yours,', '')} that has since changed"
    return None


def _meanings(job: Job, name: str, value: Any) -> list[Any]:
    return [None, *job.settled_by_input.get(name, ())] if value is None else [value]


def _model_was_edited(job: Job, found: dict[str, Any], data: str) -> bool:
    """If a result's fingerprint lacks the details of its model, only the files' times can tell."""
    model = job.paths().get("model")
    return bool(model and found["fingerprint"] != data and written_since_finished(model))


def refuse_another(job: Job, found: dict[str, Any] | None, data: str | None = None) -> None:
    if found and not job.overwrite and (other := difference(job, found, data)):
        holds = "holds" if found.get("finished") else "holds the unfinished work of"
        raise InputError(
            f"{job.out} {holds} {other}. Choose another {option('out')}, or replace it with "
            f"{option('overwrite', True)}."
        )
