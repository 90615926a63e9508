"""What each kind of job computes. A computation's module loads only when a job needs it."""

import xarray as xr

from bregdask._measures.catalogue import DEFAULT, angle_of, resolve
from bregdask._measures.measure import Measure
from bregdask._options import (
    DiagnoseJob,
    EvaluateJob,
    KnnJob,
    NormalsJob,
    PairwiseJob,
    Running,
    TexturesJob,
)
from bregdask._search.context import Context


def kind_of(job: Running) -> str:
    """The kind of store that the job writes."""
    match job:
        case NormalsJob():
            return "normals"
        case PairwiseJob():
            return "pairwise" if job.threshold is None else "pairs"
        case KnnJob():
            return "knn"
        case EvaluateJob():
            return "evaluate"
        case DiagnoseJob():
            return "diagnose"
    return "features"


def measures_of(job: Running) -> list[Measure]:
    """An unknown measure or cost is refused."""
    match job:
        case NormalsJob():
            return [angle_of(job.cost, job.taps)]
        case PairwiseJob() | KnnJob():
            return [resolve(job.measure, job.taps)]
        case EvaluateJob():
            return [resolve(name, job.taps) for name in job.measures or DEFAULT]
    return []


def compute(
    job: Running, sets: list[xr.Dataset], previous: xr.Dataset | None, context: Context
) -> xr.Dataset:
    """The job's result from its feature sets. It is lazy, and may read checkpoints."""
    if isinstance(job, TexturesJob):
        from bregdask._compute.textures import textures

        return textures(job.folder, levels=job.levels, bins=job.bins, context=context)

    features, other = sets[0], sets[1] if len(sets) > 1 else None

    def options(*names: str) -> dict:
        return {name: getattr(job, name) for name in (*names, "invalid")} | {"context": context}

    match kind_of(job):
        case "normals":
            from bregdask._compute.normals import normals

            return normals(features, **options("cost", "taps"))
        case "pairwise":
            from bregdask._compute.pairwise import pairwise

            return pairwise(features, other, **options("measure", "taps"))
        case "pairs":
            from bregdask._compute.pairwise import close_pairs

            given = options("measure", "taps", "threshold", "max_pairs")
            return close_pairs(features, other, **given)
        case "knn":
            from bregdask._compute.knn import knn

            return knn(features, other, previous=previous, **options("measure", "taps", "k"))
        case "evaluate":
            from bregdask._compute.evaluate import evaluate

            given = options("measures", "taps", "k", "holdout", "seed", "classifier")
            return evaluate(features, other, previous=previous, **given)
        case _:
            from bregdask._compute.diagnose import diagnose

            return diagnose(features, **options())
