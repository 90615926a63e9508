"""The `normals` command: the unit surface normal of a cost at each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import SourceCommand
from bregdask._api.parameters import Computing, takes
from bregdask._options import Planning, Taps, Traits
from bregdask._runtime.job import Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.costs import Cost
    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context

_NORMALS = schema.declare(
    normal=("sample component", "Unit surface normal: [∇f, -1] over its norm")
)


class NormalsJob(SourceCommand, Planning):
    """Store the unit surface normal of a convex cost at each row."""

    name = "normals"
    example = "digits.csv --label digit --cost tv --out normals.zarr"
    kinds = schema.register(normals=schema.SAMPLES | schema.SKIPPED | schema.ENCODING | _NORMALS)

    cost: Annotated[str, Traits("NAME", measure=True)] = Field(
        description="The cost, such as entropy or tv."
    )
    taps: Taps = None

    @property
    def keeps_chunks(self) -> bool:
        return True

    def resolve_measures(self) -> list[Measure]:
        from bregdask._metrics.catalogue import angle_of

        return [angle_of(self.value("cost"), self.taps)]

    def size(self, rows: list[int], width: int) -> Size:
        return Size(rows[0], None, 8 * rows[0] * (width + 1))

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._protocols.prepare import prepare
        from bregdask._store.store import chunk_rows
        from bregdask._tasks.rows import chunked, concatenated

        prepared = prepare(self.resolve_measures(), data["sources"], None, self.invalid, context)
        (measure,), rows = prepared.measures, prepared.reference.rows
        width = rows.width + 1
        chunks = chunked(0, len(rows), self.block_rows or chunk_rows(8 * width))
        normal = concatenated(rows.map("normals", measure.vectors, chunks), chunks, (width,), float)
        attributes = prepared.attributes(cost=measure.name.removeprefix("angle-"))
        return schema.build(self.kind, prepared.variables() | {"normal": normal}, **attributes)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.summary import of_variables
        from bregdask._results.wording import count

        samples, cost = count(result.sizes["sample"], "sample"), result.attrs["parameters"]["cost"]
        return of_variables(result, f"Unit normals of {samples} under the cost {cost}.")


@takes(Computing)
def normals(
    x: Any, cost: str | Cost, *, taps: Sequence[float] | None = None, **options: Unpack[Computing]
) -> xr.DataArray:
    """The unit surface normal [∇f, -1] / ‖[∇f, -1]‖ of a convex cost at each row.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes.
    cost
        ``entropy``, ``modified-entropy``, ``l2``, ``tv``, ``filtered-variation`` or a `Cost`.

    Returns
    -------
    A lazy array (sample, component). The rows are read once beforehand, to check them.

    Examples
    --------
    >>> bd.normals([[1, 1]], "l2").values.round(3)
    array([[ 0.667,  0.667, -0.333]])
    """
    return call(NormalsJob, locals(), lazy=True, x="sources")["normal"]
