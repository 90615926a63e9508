"""The paper's experiments by name, for the `reproduce` command and its flow."""

import fsspec

from bregdask._errors import InputError
from bregdask._monitor import Monitor

from ._models import ReproduceJob


def check(job: ReproduceJob) -> None:
    if job.experiment == "figures":
        return
    filesystem, path = fsspec.url_to_fs(job.source or "")
    if not job.source or not filesystem.exists(path):
        raise InputError(f"{job.source} does not exist. Give the {job.experiment} data's path.")


def run(job: ReproduceJob, monitor: Monitor) -> str:
    """Write the experiment's files, and return the text to print."""
    from bregdask import _reproduce

    check(job)
    if job.experiment == "figures":
        return _reproduce.figures(job.out, monitor)
    table = _reproduce.gesture if job.experiment == "gesture" else _reproduce.textures
    return table(str(job.source), job.out, monitor)
