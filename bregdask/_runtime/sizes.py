"""How large a job's output will be, and the refusal of one that cannot fit."""

import shutil
from pathlib import Path

import xarray as xr

from bregdask._errors import InputError, format_size
from bregdask._io import paths
from bregdask._io.ingest import peek
from bregdask._io.sources import expand, open_source
from bregdask._io.sources.columns import Request
from bregdask._options import EvaluateJob, KnnJob, NormalsJob, PairwiseJob, Running
from bregdask._runtime.inputs import Input
from bregdask._runtime.recipes import kind_of, measures_of

MAX_DENSE_BLOCKS = 2**18  # each is a task of one graph; 8.8 TB at the usual block size
_SMALLER = {"pairwise": ", or keep only the close pairs with --threshold, or use knn"}


def sides(job: Running, rows: list[int]) -> tuple[int, int | None]:
    """The rows of the gallery and of any separate queries, given those of each input."""
    if isinstance(job, EvaluateJob) and job.holdout is not None:
        tested = max(1, round(rows[0] * job.holdout))
        return max(1, rows[0] - tested), tested
    if len(rows) == 1:
        return rows[0], None
    return (rows[1], rows[0]) if isinstance(job, PairwiseJob) else (rows[0], rows[1])


def output_bytes(job: Running, rows: list[int], width: int) -> int:
    """Of the result's large arrays, before compression. For a threshold, the most it may be."""
    gallery, queries = sides(job, rows)
    samples = queries or gallery
    match job:
        case NormalsJob():
            return 8 * samples * (width + 1)
        case PairwiseJob(threshold=None):
            return 8 * samples * gallery
        case PairwiseJob():
            return 24 * min(job.max_pairs, samples * gallery)
        case KnnJob() | EvaluateJob():
            return len(measures_of(job)) * samples * (24 * job.k + 16)
    return 0


def require_room(job: Running, rows: list[int], width: int, *, margin: int = 1) -> None:
    """Refuse a result that is more than `margin` times the free space."""
    out, kind = paths.absolute(job.out), kind_of(job)
    if not paths.is_local(out) or kind == "pairs":
        return
    folder = next(p for p in (Path(out), *Path(out).parents) if p.exists())
    size, free = output_bytes(job, rows, width), shutil.disk_usage(folder).free
    if size > margin * free:
        raise InputError(
            f"The result would take {format_size(size)}, and the disk of {job.out} has "
            f"{format_size(free)} free. Choose an --out with more room{_SMALLER.get(kind, '')}."
        )


def require_room_at_a_glance(job: Running, inputs: list[Input]) -> None:
    """Refuse a dense matrix before its input is read, where an estimate leaves no doubt."""
    if kind_of(job) == "pairwise" and not inputs[0].reading.classes:
        rows, width, exact = glance(inputs)
        require_room(job, rows, width, margin=1 if exact else 4)


def glance(inputs: list[Input]) -> tuple[list[int], int, bool]:
    """Each input's rows, the features, and whether the rows were counted rather than estimated."""
    rows, width, exact = peek(inputs[0].sources, inputs[0].reading)
    counts = [rows]
    for each in inputs[1:]:
        request = Request(each.reading, each.lenient, width)
        opened = [open_source(url, request) for url in expand(each.sources)]
        counts.append(sum(source.rows for source in opened))
        exact = exact and all(source.exact for source in opened)
    return counts, width, exact


def require_few_blocks(result: xr.Dataset) -> None:
    if result.attrs["kind"] != "pairwise":
        return
    scores = result["score"]
    if (blocks := scores.data.npartitions) > MAX_DENSE_BLOCKS:
        raise InputError(
            f"The matrix would take {format_size(scores.nbytes)} in {blocks:,} blocks, and the "
            f"limit is {MAX_DENSE_BLOCKS:,} blocks. Raise --block-rows{_SMALLER['pairwise']}."
        )
