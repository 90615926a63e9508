"""The `pairwise` command: the score of every pair of rows, or of those that reach a threshold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import SearchCommand
from bregdask._api.parameters import Computing, takes
from bregdask._errors import InputError, either, format_size, option
from bregdask._options import MeasureName, Source, Taps, Traits, Transforming
from bregdask._runtime.job import Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.catalogue import Spec
    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context

MAX_PAIRS = 10_000_000
MAX_DENSE_BLOCKS = 2**18  # each is a task of one graph; 8.8 TB at the usual block size
_SMALLER = either(
    ", or use close_pairs or nearest_neighbors",
    ", or keep only the close pairs with --threshold, or use knn",
)

_OTHER_LABEL = schema.declare(other_label=("other", "Class of each reference row"))
_SHARED = schema.RESULT | schema.SENSE | schema.OTHER | _OTHER_LABEL
_DENSE = schema.declare(score=("sample other", "The measure's value, with sample as the query"))
_PAIRS = schema.declare(
    left=("pair", "Position along sample"),
    right=("pair", "Position along other"),
    score=("pair", "The measure's value, with left as the query"),
)


def require_reachable(measure: Measure, threshold: float | None) -> None:
    low, high = measure.score_range
    if threshold is not None and not low <= threshold <= high:
        raise InputError(
            f"The threshold is {threshold:g}, and {measure.name} lies between {low} and {high}. "
            f"Give the {'lowest' if measure.higher_is_closer else 'highest'} score to keep."
        )


class PairwiseJob(SearchCommand):
    """Store the score of every pair of rows, or of the pairs past a threshold."""

    name = "pairwise"
    example = "digits.csv --label digit --measure cosine --threshold 0.99 --out pairs.zarr"
    kinds = schema.register(pairwise=_SHARED | _DENSE, pairs=_SHARED | _PAIRS)

    measure: MeasureName = "cosine"
    taps: Taps = None
    transform: Transforming = "none"
    against: Source = Field(None, description="The reference set. Default: the source itself.")
    threshold: float | None = Field(None, description="Store only pairs at least this close.")
    max_pairs: Annotated[int, Traits(incidental=True)] = Field(
        MAX_PAIRS, ge=1, description="Refuse a threshold that more pairs than this pass."
    )

    @property
    def kind(self) -> str:
        return "pairwise" if self.threshold is None else "pairs"

    @property
    def quadratic(self) -> bool:
        return self.threshold is None

    def resolve_measures(self) -> list[Measure]:
        from bregdask._metrics.catalogue import resolve

        measure = resolve(self.value("measure"), self.taps)
        require_reachable(measure, self.threshold)
        return [measure]

    def size(self, rows: list[int], width: int) -> Size:
        reference, queries, pairs = rows[-1], rows[0] if len(rows) > 1 else None, rows[0] * rows[-1]
        if self.threshold is None:
            return Size(reference, queries, 8 * pairs, advice=_SMALLER)
        return Size(reference, queries, 24 * min(self.max_pairs, pairs), at_most=True, k=1)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._neighbors.index import Index
        from bregdask._protocols.matrix import score_matrix

        prepared = self.prepared(data, context)
        (measure,) = prepared.measures
        variables = prepared.variables() | prepared.reference.kept("other_kept")
        variables |= {
            "other": prepared.reference.column("sample"),
            "other_label": prepared.reference.column("label"),
            "higher_is_closer": measure.higher_is_closer,
        }
        attributes = prepared.attributes(measure=measure.name)
        if self.threshold is not None:
            rows, asked = prepared.labelled_rows()
            variables |= Index(measure, rows).pairs(asked, self.threshold, self.max_pairs, context)
            attributes["parameters"]["threshold"] = self.threshold
        else:
            variables["score"] = scores = score_matrix(prepared, context)
            if context.stored and scores.npartitions > MAX_DENSE_BLOCKS:
                raise InputError(
                    f"The matrix would take {format_size(scores.nbytes)} in "
                    f"{scores.npartitions:,} blocks, and the limit is {MAX_DENSE_BLOCKS:,} blocks. "
                    f"Raise {option('block_rows')}{_SMALLER}."
                )
        return schema.build(self.kind, variables, **attributes)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.pairs import of_pairs
        from bregdask._results.summaries.summary import of_variables, scored_by

        if "pair" in result.dims:
            return of_pairs(result)
        shape = f"{result.sizes['sample']:,} × {result.sizes['other']:,}"
        return of_variables(result, f"Scores of {shape} pairs {scored_by(result)}.")


@takes(Computing)
def pairwise(
    x: Any,
    other: Any = None,
    measure: Spec = "cosine",
    *,
    transform: str = "none",
    taps: Sequence[float] | None = None,
    **options: Unpack[Computing],
) -> xr.DataArray:
    """The score of each row of `x` with each row of `other`.

    Parameters
    ----------
    x
        The queries: a feature set, or anything that `as_features` takes.
    other
        The reference set, in the same form. Default: `x` itself.

    Returns
    -------
    A lazy array (sample, other).

    Examples
    --------
    >>> bd.pairwise([[0, 0], [3, 4]], measure="euclidean").values
    array([[0., 5.],
           [5., 0.]])
    """
    return call(PairwiseJob, locals(), lazy=True, x="sources", other="against")["score"]


@takes(Computing)
def close_pairs(
    x: Any,
    threshold: float,
    measure: Spec = "cosine",
    *,
    against: Any = None,
    max_pairs: int = MAX_PAIRS,
    transform: str = "none",
    taps: Sequence[float] | None = None,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """Every pair of rows that is at least as close as a threshold, without the whole matrix.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes. Rows of one group are never paired.
    threshold
        The lowest similarity, or the highest distance, to keep.
    against
        The rows to pair those of `x` with. Default: the other rows of `x`.
    max_pairs
        Raise `InputError` if more pairs than this reach the threshold.

    Returns
    -------
    A dataset with `left` (a position along `sample`), `right` (a position along `other`) and
    `score` for each `pair`.

    Examples
    --------
    >>> pairs = bd.close_pairs([[0, 0], [9, 9], [3, 4]], 5, "euclidean")
    >>> pairs[["left", "right", "score"]].to_pandas().to_dict("records")
    [{'left': 0, 'right': 2, 'score': 5.0}]
    """
    if threshold is None:
        raise InputError("threshold cannot be None. Give a number, or use pairwise for every pair.")
    return call(PairwiseJob, locals(), x="sources")
