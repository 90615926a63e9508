"""The public functions. They use the current Dask client if there is one, and threads otherwise."""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from pydantic import ValidationError

from bregdask._compute import diagnose as _diagnose
from bregdask._compute import evaluate as _evaluate
from bregdask._compute import knn as _knn
from bregdask._compute import normals as _normals
from bregdask._compute import pairwise as _pairwise
from bregdask._errors import InputError
from bregdask._io.features import as_features
from bregdask._measures.catalogue import Spec
from bregdask._measures.costs import Cost, CostMeasure
from bregdask._options import Classifier, EvaluateJob, Invalid
from bregdask._search.context import Context

Taps = Sequence[float] | None


def _context(**options: Any) -> Context:
    """Checks the options as a job's are checked."""
    try:
        job = EvaluateJob(sources=["-"], out="-", **options)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{fault['loc'][0]} is {fault['input']!r}. {fault['msg']}.") from None
    return Context(block_rows=job.block_rows)


def _optional(x: Any) -> xr.Dataset | None:
    return None if x is None else as_features(x)


def normals(
    x: Any, cost: str | Cost, *, taps: Taps = None, invalid: Invalid = "error"
) -> xr.DataArray:
    """The unit surface normal [∇f, -1] / ‖[∇f, -1]‖ of a convex cost at each row.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes.
    cost
        ``entropy``, ``modified-entropy``, ``l2``, ``tv``, ``filtered-variation`` or a `Cost`.
    taps
        The filter of ``filtered-variation``. Default: (-1, 2, -1).
    invalid
        ``"skip"`` leaves out the rows on which the cost is undefined, instead of raising.

    Returns
    -------
    A lazy array (sample, component). The rows are read once beforehand, to check them.
    """
    context = _context(invalid=invalid)
    result = _normals.normals(
        as_features(x), cost=cost, taps=taps, invalid=invalid, context=context
    )
    return result["normal"]


def pairwise(
    x: Any,
    other: Any = None,
    measure: Spec = "cosine",
    *,
    taps: Taps = None,
    invalid: Invalid = "error",
    block_rows: int | None = None,
) -> xr.DataArray:
    """The score of each row of `x`, the query, with each row of `other`, by default `x` itself.

    Returns a lazy array (sample, other). The arguments are those of `nearest_neighbors`.
    """
    context = _context(invalid=invalid, block_rows=block_rows)
    return _pairwise.pairwise(
        as_features(x),
        _optional(other),
        measure=measure,
        taps=taps,
        invalid=invalid,
        context=context,
    )["score"]


def nearest_neighbors(
    x: Any,
    measure: Spec = "cosine",
    k: int = 1,
    queries: Any = None,
    *,
    taps: Taps = None,
    invalid: Invalid = "error",
    block_rows: int | None = None,
) -> xr.Dataset:
    """The exact k nearest rows of the gallery `x`. Among tied rows the lowest comes first.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes. No neighbour comes from a query's own
        group, if there are groups.
    measure
        A name such as ``"angle-entropy"``, or the `angle`, `tangent` or `divergence` of a `Cost`.
    k
        Neighbours for each query.
    queries
        The rows to look up. By default each row of `x` is looked up among the others.
    taps
        The filter of ``filtered-variation``. Default: (-1, 2, -1).
    invalid
        ``"skip"`` leaves out the rows on which the measure is undefined, instead of raising.
    block_rows
        Rows in a block; by default planned from memory. It never changes the result.

    Returns
    -------
    A dataset in memory, with `neighbor` (a position along `gallery`) and `score`, (sample, rank).
    """
    context = _context(k=k, invalid=invalid, block_rows=block_rows)
    return _knn.knn(
        as_features(x),
        _optional(queries),
        measure=measure,
        taps=taps,
        k=int(k),
        invalid=invalid,
        context=context,
    ).compute()


def evaluate(
    features: Any,
    measures: Sequence[Spec] | Spec | None = None,
    k: int = 1,
    test: Any = None,
    *,
    holdout: float | None = None,
    seed: int = 0,
    classifier: Classifier = "knn",
    taps: Taps = None,
    invalid: Invalid = "error",
    block_rows: int | None = None,
) -> xr.Dataset:
    """How well each measure classifies a labelled feature set; by default, leaving one out.

    Parameters
    ----------
    features
        A feature set with labels, from `read_features` or `as_features`.
    measures
        Default: cosine, Euclidean, and the angle and tangent of each built-in cost, less any that
        is undefined on some row.
    k
        Neighbours that vote. A tied vote goes to the class with the nearest member.
    test
        A labelled feature set to classify, with `features` as the gallery.
    holdout, seed
        Classify this fraction of each class instead, drawn with this seed. Groups stay whole.
    classifier
        ``"knn"``, or ``"nearest-mean"``, where the gallery is the class means.
    taps, invalid, block_rows
        As in `nearest_neighbors`.

    Returns
    -------
    A dataset in memory, with the variables that ``bregdask evaluate`` stores.
    """
    context = _context(
        k=k,
        holdout=holdout,
        seed=seed,
        classifier=classifier,
        invalid=invalid,
        block_rows=block_rows,
    )
    listed = [measures] if isinstance(measures, str | CostMeasure) else measures
    return _evaluate.evaluate(
        as_features(features),
        _optional(test),
        measures=[] if listed is None else list(listed),
        taps=taps,
        k=int(k),
        holdout=holdout,
        seed=int(seed),
        classifier=classifier,
        invalid=invalid,
        context=context,
    ).compute()


def diagnose(features: Any, *, invalid: Invalid = "error") -> xr.Dataset:
    """How far a labelled feature set is from the four assumptions behind whitened cosine."""
    context = _context(invalid=invalid)
    return _diagnose.diagnose(as_features(features), invalid=invalid, context=context)
