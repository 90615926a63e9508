"""The `update` command: a model with rows added, replaced or removed, and no new tuning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Self, Unpack

from pydantic import Field, field_serializer, model_validator

from bregdask._api.calling import call, listed
from bregdask._api.parameters import Computing, Location, takes
from bregdask._api.predict import ModelCommand, reachable
from bregdask._api.tune import TuneJob
from bregdask._errors import either, option
from bregdask._options import Traits
from bregdask._runtime.job import Searching, Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._runtime.job.inputs import Input
    from bregdask._tasks.context import Context

_UPDATE = schema.declare(
    added_rows=("", "After an update, the rows that it added"),
    replaced_rows=("", "The rows that it replaced"),
    removed_rows=("", "The rows that it removed"),
    searched_rows=("", "The rows whose neighbours it searched for among all"),
    changed_rows=("", "Rows that were added, replaced or removed since tune"),
    pending_rows=("", "Those of them since every row was last searched"),
    next_id=("", "The number that the next row without an id will get"),
    tuned_on=("sample", "Whether tune saw the row, or one that it replaced"),
    held_out=("sample", "Whether its evidence is from fits that never saw its label"),
    new_rows=("", "Added rows that the model was scored on before it saw them"),
    new_accuracy=("", "Accuracy on those"),
    new_balanced_accuracy=("", "Mean recall of their classes"),
    new_log_loss=("", "Log loss on them"),
    new_r2=("", "R² on them"),
    new_mae=("", "Mean absolute error on them"),
    new_covered=("", "Share of them whose truth was in its 90% set or interval"),
    tuning_due=("", "Whether to run tune again. The attribute tuning_due_since says why"),
)


class UpdateJob(ModelCommand):
    """Add, replace or remove a model's rows, and calibrate it again without tuning."""

    name = "update"
    example = "model.zarr more.csv --remove 17 --out updated.zarr"
    table_advice = TuneJob.table_advice
    kinds = schema.register(model=schema.KINDS["model"] | _UPDATE)
    artifact = TuneJob.artifact
    summary = staticmethod(TuneJob.summary)

    sources: Annotated[
        list[str], Traits("SOURCE", positional=True, path=True, feature_set=True)
    ] = Field([], description="Rows with their truth. Each replaces any row that has its id.")
    remove: Annotated[list[str], Traits("ID")] = Field(
        [], description="The id of a row to remove. May be repeated."
    )

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.sources and not self.remove:
            rows = either("rows", "a SOURCE")
            raise ValueError(f"There is nothing to update. Give {rows}, or {option('remove')}")
        if not self.sources and self.dry_run:
            raise ValueError("A dry run plans the search for new rows, and there are none")
        return self

    @field_serializer("remove", when_used="json")
    def _digest(self, ids: list[str]) -> str | None:
        """A store records its options, and must not name the rows that it is rid of."""
        from bregdask._runtime.job.inputs import short_hash

        return short_hash(sorted(set(ids))) if ids else None

    def inputs(self) -> list[Input]:
        return super().inputs() if self.sources else []

    def size(self, rows: list[int], width: int) -> Size:
        total = self._model().sizes["sample"] + rows[0]
        return Size(total, rows[0], total * (8 * width + 200), at_most=self.inputs()[0].sparse)

    def searches(self, size: Size, width: int) -> list[Searching]:
        """The new rows are looked up before the update and after it, and the old among them."""
        first, *others = super().searches(size, width)
        return [first._replace(times=3), *(each._replace(times=2) for each in others)]

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._model.stored import StoredModel
        from bregdask._selection.update import updated

        stored, rows = StoredModel(self._model()), data.get("sources")
        scale = 1 if rows is None else self._scale(rows)
        model = updated(
            stored, rows, self.remove, scale=scale, invalid=self.invalid, context=context
        )
        model.attrs["parameters"] |= {"fail_below": None, "remove": self._digest(self.remove)}
        return StoredModel(model).with_index(context)

    def preflight(self) -> None:
        ModelCommand.preflight(job := self._with_latest_model())
        job._model()


@takes(Computing)
def update(
    model: xr.Dataset | Location,
    rows: Any = None,
    *,
    remove: Any = None,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """A model with rows added, replaced or removed, and calibrated again. Nothing is tuned.

    Parameters
    ----------
    model
        A result of `tune` or `update`, or its path. It is left as it is.
    rows
        Rows with their labels or targets, in any form that `predict` takes. They may bring new
        classes. A row that has the id of one in the model replaces it.
    remove
        The id of a row to remove, or several.

    Returns
    -------
    A model for `predict`. `new_accuracy` or `new_r2` is how the old one did on the added rows, and
    `tuning_due` says whether to run `tune` again.

    Examples
    --------
    >>> model = bd.tune(digits.isel(sample=slice(1500)), measures="cosine", transforms="none")
    >>> model = bd.update(model, digits.isel(sample=slice(1500, None)), remove=[3, 4])
    >>> model.sizes["sample"], model["new_accuracy"].round(2).item()
    (1795, 0.95)

    Those rows were harder than its own, of which it got 99% right:

    >>> model["tuning_due"].item()
    True
    """
    from bregdask._data.features import as_features_like
    from bregdask._preprocess.encoding import numeric_columns

    model, known = reachable(model)
    ids = listed(remove.values.tolist() if hasattr(remove, "dims") else remove)
    given = {"model": model, "remove": list(map(str, ids)), "options": options}
    if rows is not None:
        how = known.attrs["reading"], numeric_columns(known)
        given["sources"] = as_features_like(rows, *how, grouped=True)
    return call(UpdateJob, given)
