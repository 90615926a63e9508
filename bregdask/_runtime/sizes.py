"""The refusal of a result that cannot fit on its disk."""

import shutil
from pathlib import Path

from bregdask._data.ingest import peek
from bregdask._errors import InputError, format_size, option
from bregdask._runtime.job import Job, Size
from bregdask._runtime.job.inputs import Input
from bregdask._store import paths


def require_room(out: str, size: Size, *, margin: int = 1) -> None:
    """Refuse a result that is more than `margin` times the free space."""
    url = paths.absolute(out)
    if not paths.is_local(url) or size.at_most:
        return
    free = shutil.disk_usage(next(p for p in (Path(url), *Path(url).parents) if p.exists())).free
    if size.output_bytes > margin * free:
        raise InputError(
            f"The result would take {format_size(size.output_bytes)}, and the disk of {out} has "
            f"{format_size(free)} free. Choose an {option('out')} with more room{size.advice}."
        )


def require_room_at_a_glance(job: Job) -> None:
    """Refuse a huge result before its input is read, where an estimate leaves no doubt."""
    if job.quadratic and job.paths() and not (inputs := job.inputs())[0].reading.classes:
        rows, width, exact = glance(inputs)
        require_room(job.out, job.size(rows, width), margin=1 if exact else 4)


def glance(inputs: list[Input]) -> tuple[list[int], int, bool]:
    """Each input's rows, the features, and whether the rows were counted rather than estimated."""
    rows, width, exact = peek(inputs[0].sources, inputs[0].request())
    others = [each.opened(width) for each in inputs[1:]]
    counts = [sum(source.rows for source in opened) for opened in others]
    return [rows, *counts], width, exact and all(s.exact for opened in others for s in opened)
