"""The earlier result that a job was asked to build on."""

import logging

import xarray as xr

from bregdask._errors import option
from bregdask._options import Planning
from bregdask._runtime.job import Job
from bregdask._store import store
from bregdask._store.integrity import damage, open_pinned, was_edited

logger = logging.getLogger("bregdask")


def open_previous(job: Job) -> dict[str, xr.Dataset]:
    """That result as an entry of the job's data. If it cannot serve, no entry and a warning."""
    if (previous := job.value("previous")) is None:
        return {}
    given = isinstance(previous, xr.Dataset)
    found = previous.attrs if given else store.read_attributes(previous)
    if not job.incremental:
        reason = f"{job.name} does not build on an earlier result"
    elif not found:
        reason = "it is not a bregdask store"
    elif not given and not found.get("finished"):
        reason = "it is unfinished"
    elif found.get("kind") != job.kind:
        reason = f"it is a store of kind {found.get('kind')}"
    elif given:
        return {"previous": previous}
    elif not (reason := damage(previous) or "it has been edited" * was_edited(previous)):
        return {"previous": open_pinned(previous)}
    named = option("previous", Planning.of(job).previous)
    logger.warning("Running in full, without %s: %s.", named, reason)
    return {}
