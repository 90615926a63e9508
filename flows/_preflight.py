"""The mistakes that a look at the top of the sources shows, before Prefect or a schedule starts."""

from bregdask import _runtime
from bregdask._errors import InputError
from bregdask._io.ingest import peek
from bregdask._io.sources import expand, open_source
from bregdask._io.sources.columns import Request
from bregdask._io.store import read_attributes
from bregdask._options import EvaluateJob, Running
from bregdask._runtime.faults import explained
from bregdask._runtime.inputs import inputs_of
from bregdask._runtime.sizes import require_room_at_a_glance


def check(job: Running) -> None:
    _runtime.check(job)
    with explained(job.out):
        if inputs := inputs_of(job):
            peek(inputs[0].sources, inputs[0].reading)
        if read_attributes(job.out) is None:
            require_room_at_a_glance(job, inputs)
        if isinstance(job, EvaluateJob) and not job.labels:
            first = open_source(expand(job.sources)[0], Request(inputs[0].reading))
            if "label" not in first.columns.titles:
                raise InputError(
                    f"An evaluation needs labels for {first.name}. Name their column with "
                    "--label, or give --labels for an array."
                )
