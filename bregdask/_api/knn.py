"""The `knn` command: each sample's nearest neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import SearchCommand
from bregdask._api.parameters import Computing, takes
from bregdask._options import MeasureName, Neighbours, Recall, Seed, Source, Taps, Transforming
from bregdask._runtime.job import Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.catalogue import Spec
    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context


class KnnJob(SearchCommand):
    """Store each sample's nearest neighbours."""

    name = "knn"
    example = "digits.csv --label digit --measure angle-modified-entropy -k 5 --out knn.zarr"
    kinds = schema.register(
        knn=schema.RESULT | schema.GALLERY | schema.NEIGHBOURS | schema.SENSE | schema.RECALL
    )
    incremental = True

    measure: MeasureName = "cosine"
    taps: Taps = None
    transform: Transforming = "none"
    queries: Source = Field(None, description="Rows to look up. Default: leave one out.")
    k: Neighbours = 1
    recall: Recall = 1
    seed: Seed = 0

    def resolve_measures(self) -> list[Measure]:
        from bregdask._metrics.catalogue import resolve

        return [resolve(self.value("measure"), self.taps)]

    def size(self, rows: list[int], width: int) -> Size:
        output = rows[-1] * (24 * self.k + 16)
        return super().size(rows, width)._replace(output_bytes=output, k=self.k)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._protocols.neighbors import nearest_rows

        prepared = self.prepared(data, context)
        (found,), basis = nearest_rows(prepared, self.k, context, previous=data.get("previous"))
        del found["ties_correct"]
        variables = prepared.variables() | found | prepared.gallery_variables()
        name = prepared.measures[0].name
        attributes = prepared.attributes(measure=name, k=self.k, protocol=prepared.protocol)
        return schema.build(self.kind, variables, **attributes | basis)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.lookup import parameter
        from bregdask._results.summaries.summary import of_variables, scored_by
        from bregdask._results.wording import classifier, count

        after = classifier("", parameter(result, "transform"), None)
        summary = of_variables(
            result,
            f"{count(result.sizes['rank'], 'nearest neighbour')} for each of "
            f"{count(result.sizes['sample'], 'sample')}, among "
            f"{count(result.sizes['gallery'], 'row')}, {scored_by(result)}{after and ','}{after}.",
        )
        if tied := int((result["ties"].values > 1).sum()):
            summary.notes.append(
                f"Several rows tie for nearest to {count(tied, 'sample')}; the earliest comes "
                "first."
            )
        return summary


@takes(Computing)
def nearest_neighbors(
    x: Any,
    measure: Spec = "cosine",
    k: int = 1,
    queries: Any = None,
    *,
    same: Any = None,
    time: Any = None,
    transform: str = "none",
    taps: Sequence[float] | None = None,
    recall: float = 1,
    seed: int = 0,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """The k nearest rows of the reference set `x`. Among tied rows the lowest comes first.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes. No neighbour comes from a query's own
        group, if there are groups.
    k
        Neighbours for each query.
    queries
        The rows to look up. By default each row of `x` is looked up among the others.

    Returns
    -------
    A dataset with `neighbor` (a position along `gallery`) and `score`, both (sample, rank).

    Examples
    --------
    >>> found = bd.nearest_neighbors([[0, 0], [9, 9], [3, 4]], "euclidean", 2, queries=[[0, 4]])
    >>> found["neighbor"].values.tolist(), found["score"].values.tolist()
    ([[2, 0]], [[3.0, 4.0]])
    """
    return call(KnnJob, locals(), x="sources")
