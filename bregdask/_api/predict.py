"""The `predict` command: a model's class or number for each new row, with the evidence for it."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from os import fspath
from typing import TYPE_CHECKING, Annotated, Any, Self, Unpack

from pydantic import BaseModel, Field, PrivateAttr

from bregdask._api.calling import call
from bregdask._api.command import SourceCommand
from bregdask._api.parameters import Computing, Location, takes
from bregdask._errors import BelowTargetError, InputError, option
from bregdask._monitor import Monitor
from bregdask._options import Coverage, Planning, Reading, Traits
from bregdask._results.tables import ENDINGS, require_free, write_table
from bregdask._runtime.job import Outcome, Searching, Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.measure import Measure
    from bregdask._results.summaries.summary import Summary
    from bregdask._runtime.job.inputs import Input
    from bregdask._tasks.context import Context
    from bregdask._tasks.digests import Digests

_PREDICTIONS = schema.declare(
    predicted=("sample", "The class that won the vote, or the neighbours' weighted mean"),
    confidence=("sample", "The probability of that class"),
    probability=("sample class", "The calibrated probability of each class, for up to 64 classes"),
    plausible=("sample class", "Whether the class is in the row's conformal set"),
    top_class=("sample place", "Among more classes, the positions along class of the 20 likeliest"),
    top_probability=("sample place", "Their probabilities"),
    top_plausible=("sample place", "Whether each is in the row's conformal set"),
    low=("sample", "Lower end of the number's conformal interval"),
    high=("sample", "Upper end of that"),
    coverage=("", "Share of new rows whose truth should lie in their set or interval"),
    weight=("sample rank", "The neighbour's part in the prediction, before calibration"),
    near=(
        "sample heaviest main",
        "Positions along compared of what makes it near; or -1",
    ),
    far=("sample heaviest main", "Those of the others with the most of its distance; or -1"),
    compared=("compared", "Each column that the model uses"),
    novelty=("sample", "Share of training rows that lie nearer to their neighbours than this does"),
    accuracy=("", "Fraction of the labelled rows that were classified correctly"),
    balanced_accuracy=("", "Mean recall of their classes"),
    log_loss=("", "Mean of minus the logarithm of their own class's probability"),
    r2=("", "R² of the rows that came with a target"),
    mae=("", "Their mean absolute error"),
    covered=("", "Share of those rows whose truth does lie in their set or interval"),
    labelled_rows=("", "Rows that came with a label or a target"),
    drift=("", "Whether the rows differ from the training rows, beyond chance and by much"),
    drift_p=("", "The p-value of there being no difference at all"),
    column=("column", "Each column that the model uses, but for dates"),
    column_drift=("column", "The share of rows that it moved for: 0 as by chance, 1 for all"),
    column_change=("column", "How it moved, if that counts as drift; otherwise empty"),
) | {"class": schema.Variable(("class",), "Every class of the model, sorted")}
_LISTS = {name: schema.NEIGHBOURS[name] for name in ("neighbor", "score", "separation")}


class _OfModel(BaseModel):
    """Declared apart, so that it is the first argument."""

    model: Annotated[str, Traits("MODEL", positional=True, path=True)] = Field(
        description="A model that tune stored, or the folder of a scheduled job's models."
    )


class ModelCommand(SourceCommand, Planning, _OfModel):
    """A command that reads a model, and rows like those that it was tuned on."""

    _pinned: Any = PrivateAttr(None)

    def pinned(self) -> Self:
        from bregdask._store.integrity import open_pinned

        job = self.model_copy()
        job._pinned = open_pinned(self.model) if "model" in self.paths() else None
        return job

    def _model(self, pinned: Collection[str] = ()) -> xr.Dataset:
        """A stored one's `pinned` variables cannot be read once they have changed."""
        from bregdask._results.lookup import opened
        from bregdask._store.integrity import open_pinned
        from bregdask._store.store import read_attributes

        if "model" in self.paths() and not read_attributes(self.model):
            raise InputError(
                f"{self.model} is not a bregdask store, and holds no finished model. Give the "
                f"{option('out')} of tune, or the folder of a tune job that has run."
            )
        if pinned and self._pinned is None and "model" in self.paths():
            return opened(open_pinned(self.model, pinned), "model")
        return opened(self.value("model") if self._pinned is None else self._pinned, "model")

    def inputs(self) -> list[Input]:
        """The rows are read as the training set was, but for any option that is given again."""
        from bregdask._data.formats.columns import ANSWERS
        from bregdask._preprocess.encoding import numeric_columns

        model, (rows,) = self._model(), super().inputs()
        defaults = Reading.model_construct()
        inherited = {
            name: value
            for name, value in model.attrs["reading"].items()
            if name != "scale" and getattr(rows.reading, name) == getattr(defaults, name)
        }
        inherited["drop"] = [*model.attrs["reading"].get("drop", []), *self.drop]
        inherited["keep"] = [*model.attrs["reading"].get("keep", []), *self.keep]
        for column, others in (
            ("id", [self.ids]),
            ("label", [self.labels]),
            ("group", [self.groups, self.group_by_file]),
        ):
            if any(others):
                inherited.pop(column, None)
        inherited = {n: v for n, v in inherited.items() if n not in ANSWERS or v not in self.drop}
        reading = rows.reading.inheriting(inherited)
        reading, wanted = reading.model_copy(update={"infer": False}), numeric_columns(model)
        width = len(wanted) + len(model.attrs.get("set_aside", []))
        return [replace(rows, reading=reading, lenient=True, width=width, wanted=wanted)]

    def read_by_workers(self, inputs: list[Input]) -> list[str]:
        from bregdask._store.paths import absolute

        stored = [absolute(self.model)] if "model" in self.paths() else []
        return stored + super().read_by_workers(inputs)

    def fingerprint(self, inputs: list[Input], digests: Digests) -> str:
        from bregdask._results.lookup import winner_of
        from bregdask._runtime.job.inputs import short_hash

        model = self._model()
        fitted = model["calibration"].values.tolist(), model.attrs["parameters"]["temperature"]
        # A job's store has the digest of its source. A dataset may have been changed since.
        stored = "model" in self.paths() and model.attrs.get("fingerprint")
        reference = [stored, model.sizes["sample"]] if stored else digests.of(model)
        identity = [reference, winner_of(model), fitted, model.attrs["reading"]]
        if model.sizes["member"] > 1:
            identity += [
                model[f"member_{name}"].values.tolist() for name in ("candidate", "weight")
            ]
        return short_hash([super().fingerprint(inputs, digests), identity], 64)

    def details(self, inputs: list[Input]) -> list[Any]:
        """Any part of the model may have been edited, in its store or in memory."""
        from bregdask._store.integrity import array_checksums
        from bregdask._tasks.digests import checksum

        model = self._model()
        own = {str(n): v for n, v in model.variables.items() if n not in schema.INDEX}
        if "model" in self.paths():
            sums = array_checksums(self.model, [*own, *schema.SPARSE])
        else:  # The fingerprint has the training rows.
            fitted = (n for n, v in own.items() if "sample" not in v.dims or n == "mean_distance")
            sums = {name: checksum(own[name]) for name in fitted}
        return [*super().details(inputs), sums, model.attrs.get("taps")]

    def resolve_measures(self) -> list[Measure]:
        from bregdask._model.stored import StoredModel

        return [member.measure for member in StoredModel(self._model()).members]

    def searches(self, size: Size, width: int) -> list[Searching]:
        from bregdask._model.predictions import least_depth
        from bregdask._model.stored import StoredModel

        stored, found = StoredModel(self._model()), []
        model, features = stored.model(), stored.training_set()
        for member, index, k in zip(
            model.members, model.indexes, model.depths(least_depth(model.members[0])), strict=True
        ):
            shape = (
                size.reference,
                size.queries,
                k,
                member.transform.name if member.transform else "none",
            )
            found.append(Searching(member.measure, *shape, features=features, of=index))
        return found

    def _scale(self, rows: xr.Dataset) -> float:
        """The training set's applies to rows that have not been given one of their own."""
        from bregdask._data.formats.stored import how_read

        return 1 if "scale" in how_read(rows) else self._model().attrs["reading"].get("scale", 1)

    def _run(self, monitor: Monitor, dated: bool, how: dict[str, Any]) -> Outcome:
        from bregdask._runtime.recurring.retention import in_use

        while True:
            with in_use(job := self._with_latest_model()):
                # If a newer one came before the lease on this one, this one may have been pruned.
                if job.model == self._with_latest_model().model:
                    return job._run_held(monitor, dated, how)

    def _run_held(self, monitor: Monitor, dated: bool, how: dict[str, Any]) -> Outcome:
        return SourceCommand._run(self, monitor, dated, how)

    def preflight_dated(self, only_new: bool, roots: Collection[str]) -> None:
        SourceCommand.preflight_dated(self._with_latest_model(), only_new, roots)

    def _with_latest_model(self) -> Self:
        from bregdask._runtime.faults import explained
        from bregdask._store.series import latest_sound

        with explained(self.model):
            newest = latest_sound(self.model.rstrip("/")) if "model" in self.paths() else None
        return self.model_copy(update={"model": newest}) if newest else self


class PredictJob(ModelCommand):
    """Predict new rows' classes with probabilities, or their numbers with intervals."""

    name = "predict"
    example = "model.zarr new.csv --out predictions.csv"
    table_advice = "a table's name must end in .csv or .parquet"
    kinds = schema.register(
        predictions=schema.SAMPLES
        | schema.SKIPPED
        | schema.GALLERY
        | _LISTS
        | schema.SENSE
        | _PREDICTIONS
    )
    artifact = "Predictions"

    out: Annotated[str, Traits("FILE")] = Field(
        description="The Zarr store to write, or a table whose name ends in .csv or .parquet."
    )
    coverage: Coverage = 0.9
    fail_on_drift: Annotated[bool | None, Traits(incidental=True)] = Field(
        None,
        description="Store the result, then fail if the rows have drifted from the training rows. "
        "Default: only in a scheduled job.",
    )

    def size(self, rows: list[int], width: int) -> Size:
        from bregdask._model.classes import MOST_CLASSES
        from bregdask._model.stored import StoredModel

        k = StoredModel(model := self._model()).voters
        classes = min(model.sizes.get("known_class", 0), MOST_CLASSES)
        return Size(model.sizes["sample"], rows[0], rows[0] * (32 * k + 108 + 9 * classes), k=k)

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._model.predictions import gallery_variables, predictions
        from bregdask._model.stored import StoredModel
        from bregdask._results.lookup import SAMPLES, members_of, winner_of

        # The result may read these long after this call.
        model, rows = self._model(pinned=(*SAMPLES, "target")), data["sources"]
        self._require_kept(rows)
        stored, scale = StoredModel(model), self._scale(rows)
        variables = predictions(
            stored, rows, self.invalid, context, scale=scale, coverage=self.coverage, explained=True
        )
        variables |= stored.target.assessed(variables)
        blend = {"members": members_of(model)} if model.sizes["member"] > 1 else {}
        result = schema.build(self.kind, variables, parameters=winner_of(model), **blend)
        return result.assign(gallery_variables(model))

    def check_sources(self) -> None:
        from bregdask._model.predictions import check_rows
        from bregdask._model.stored import StoredModel

        model = self._model()
        with self.inputs()[0].read() as rows:
            self._require_kept(rows)
            check_rows(StoredModel(model), rows, self.invalid, self._scale(rows))

    def _require_kept(self, rows: xr.Dataset) -> None:
        """The rows may lack a column that the training set kept, but not one that is asked for."""
        from bregdask._data.formats.columns import find, is_position

        found = rows["kept_column"].values.tolist() if "kept" in rows else []
        for spec in self.keep:
            for part in [spec] if find(found, spec) else spec.split(","):
                if not find(found, part) and not is_position(part):
                    raise InputError(
                        f"The rows have no column {part!r} for {option('keep')}. Check its name."
                    )

    def collect(self, result: xr.Dataset) -> xr.Dataset:
        """The ids and labels of a large stored training set are read when they are used."""
        from bregdask._store.store import CHUNK_ROWS

        large = result.sizes["gallery"] > CHUNK_ROWS
        lazy = [name for name in schema.GALLERY if large and name in result.data_vars]
        return result.drop_vars(lazy).compute().assign({n: result.variables[n] for n in lazy})

    def judge(self, result: xr.Dataset) -> None:
        from bregdask._results.summaries.drift import finding

        if self.fail_on_drift and (said := finding(result)):
            raise BelowTargetError(f"{said} To accept that, give {option('fail_on_drift', False)}.")

    def _run_held(self, monitor: Monitor, dated: bool, how: dict[str, Any]) -> Outcome:
        fails = dated if self.fail_on_drift is None else self.fail_on_drift
        job = self.model_copy(update={"fail_on_drift": fails})
        if dated or not self.out.lower().endswith(ENDINGS):
            return SourceCommand._run(job, monitor, dated, how)
        from bregdask._results.export import tables_of
        from bregdask._runtime.tables import run_into_table

        return run_into_table(job, tables_of, job._conclude, monitor, **how)

    def preflight(self) -> None:
        from bregdask._data.formats.columns import order_like
        from bregdask._preprocess.encoding import numeric_columns
        from bregdask._runtime.faults import explained
        from bregdask._runtime.tables import staged

        job = self._with_latest_model()
        SourceCommand.preflight(staged(job) if self.out.lower().endswith(ENDINGS) else job)
        with explained(self.out):
            first, names = job.inputs()[0].first(), numeric_columns(job._model())
        if first.index_range is None and "set_aside" not in job._model().attrs:
            order_like(first.columns.features, names, first.name, "the model")

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.predictions import of_predictions

        return of_predictions(result)


def reachable(model: xr.Dataset | Location) -> tuple[xr.Dataset | Location, xr.Dataset]:
    """A function's model as a job can take it on the current cluster, and as a dataset."""
    from bregdask._results.lookup import opened
    from bregdask._tasks.reach import within_reach

    known = within_reach(given := opened(model, "model"))
    return model if known is given else known, known


@takes(Computing)
def predict(
    model: xr.Dataset | Location,
    x: Any,
    *,
    coverage: float = 0.9,
    fail_on_drift: bool | None = None,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """A model's class or number for each new row, how sure that is, and the neighbours behind it.

    Parameters
    ----------
    model
        A result of `tune`, or its path.
    x
        A feature set, or anything that `as_features` takes. Named columns are matched by name, and
        read as the training set's were. Any that the model does not use are left out. A pandas
        series is one row.
    coverage
        The share of new rows whose truth lies in their set or interval.
    fail_on_drift
        Raise a `RuntimeError` if the rows have drifted, after storing any `out`.
    out
        A path or fsspec URL to store the result at, as with the other functions. If it ends in
        ``.csv`` or ``.parquet``, a table is written there, and the result stays in memory.

    Returns
    -------
    A dataset with `predicted` and `novelty` along `sample`, and the evidence in `neighbor`, `score`
    and `weight`. Classes come with `confidence`, `probability` and the set `plausible`, and numbers
    with the interval from `low` to `high`. Rows that have their truth give `accuracy` or `r2`.
    `drift` says whether the rows differ from the training rows, and `column_drift` where.

    Examples
    --------
    >>> model = bd.tune(digits.isel(sample=slice(1500)), measures="cosine", transforms="none")
    >>> found = bd.predict(model, digits.isel(sample=slice(1500, None)))
    >>> found["predicted"].values[:3].tolist(), found["accuracy"].round(2).item()
    (['1', '7', '4'], 0.95)
    """
    from bregdask._data.features import as_features_like
    from bregdask._preprocess.encoding import numeric_columns
    from bregdask._results.export import tables_of

    model, known = reachable(model)
    given: dict[str, Any] = {
        "model": model,
        "coverage": coverage,
        "x": as_features_like(x, known.attrs["reading"], numeric_columns(known)),
    }
    if (out := options["out"]) is None or not fspath(out).lower().endswith(ENDINGS):
        given["fail_on_drift"] = fail_on_drift
        return call(PredictJob, given | {"options": options}, x="sources")
    from bregdask._runtime.runner import spare

    spare(fspath(out), [], [known, given["x"]])
    require_free(fspath(out), options["overwrite"])
    result = call(PredictJob, given | {"options": options | {"out": None}}, x="sources")
    write_table(tables_of(result), fspath(out))
    PredictJob.model_construct(fail_on_drift=fail_on_drift).judge(result)
    return result
