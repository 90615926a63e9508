"""The `duplicates` command: which rows repeat an earlier row, or a row of another set."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from pydantic import Field

from bregdask._api.calling import call
from bregdask._api.command import SearchCommand
from bregdask._api.pairwise import require_reachable
from bregdask._api.parameters import Computing, takes
from bregdask._errors import InputError, option
from bregdask._options import Seed, Source, Taps, Traits, Transforming
from bregdask._runtime.job import Searching, Size
from bregdask._store import schema

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._metrics.catalogue import Spec
    from bregdask._metrics.measure import Measure
    from bregdask._results.report.copies import Sources
    from bregdask._results.summaries.summary import Summary
    from bregdask._tasks.context import Context

_DUPLICATES = schema.declare(
    duplicate_of=("sample", "Position of the row that this one repeats; -1 if it is kept"),
    duplicate_group=("sample", "Lowest position among the rows that close pairs join to this one"),
    score=("sample", "The measure's value with the row that it repeats; NaN if it is kept"),
    exact_copy=("sample", "Whether an earlier row, or one of the other set, has the same features"),
    label_conflict=("sample", "Whether its group, or it and its match, have more than one label"),
    nearest_score=("probe", "Score of the nearest row, for some distinct rows; closest first"),
)
_SOURCE_ROW = {"source_row": schema.KINDS["features"]["source_row"]}


class DuplicatesJob(SearchCommand):
    """Find exact or near copies among the rows, or of the rows of another set."""

    name = "duplicates"
    example = "digits.csv --label digit --measure cosine --threshold 0.99 --out copies.zarr"
    table_advice = "the result is a Zarr store, which export turns into a table"
    kinds = schema.register(
        duplicates=schema.RESULT
        | schema.GALLERY
        | schema.SENSE
        | _SOURCE_ROW
        | _DUPLICATES
        | schema.RECALL
    )
    artifact = "Duplicates"

    measure: Annotated[str | None, Traits("NAME", measure=True)] = Field(
        None, description="The measure, such as cosine. A threshold needs one. Default: euclidean."
    )
    threshold: float | None = Field(
        None, description="Rows at least this close are copies. Default: exact copies only."
    )
    against: Source = Field(None, description="Find the rows that are also in this set.")
    taps: Taps = None
    transform: Transforming = "none"
    recall: Annotated[float, Traits("R")] = Field(
        1, gt=0, le=1, description="Find at least this share of the close pairs. 1 is exact."
    )
    seed: Seed = 0

    def resolve_measures(self) -> list[Measure]:
        from bregdask._metrics.catalogue import resolve
        from bregdask._metrics.measure import Score

        if self.threshold is not None and self.measure is None:
            raise InputError(
                f"{option('threshold', self.threshold)} needs a measure. Add one, such as "
                f"{option('measure', 'cosine')} or {option('measure', 'euclidean')}."
            )
        measure = resolve("euclidean" if self.measure is None else self.value("measure"), self.taps)
        if measure.score is Score.NEGATED:
            raise InputError(
                f"Under {measure.name} a row may be closer to another row than to its own copy. "
                "Use cosine, which is the same for rows of length 1."
            )
        require_reachable(measure, self.threshold)
        return [measure]

    def size(self, rows: list[int], width: int) -> Size:
        return Size(rows[-1], rows[0] if len(rows) > 1 else None, 42 * rows[0], k=1)

    def searches(self, size: Size, width: int) -> list[Searching]:
        from bregdask._audit.duplicates import PROBES

        (whole,) = super().searches(size, width)
        probes = whole._replace(queries=min(PROBES, size.queries or size.reference), threshold=None)
        return [probes] if self.threshold is None else [whole, probes]

    def compute(self, data: dict[str, xr.Dataset], context: Context) -> xr.Dataset:
        from bregdask._audit.duplicates import find_duplicates, label_conflicts

        data = {name: each.drop_vars("group", errors="ignore") for name, each in data.items()}
        prepared = self.prepared(data, context)
        (measure,), samples = prepared.measures, prepared.samples
        variables = find_duplicates(measure, *prepared.labelled_rows(), self.threshold, context)
        variables |= prepared.variables() | {"higher_is_closer": measure.higher_is_closer}
        if all("label" in each for each in data.values()):
            variables["label_conflict"] = label_conflicts(*prepared.codes("label"), variables)
        if prepared.queries is not None:
            variables |= prepared.gallery_variables()
        else:
            read = samples.column("source_row")
            variables["source_row"] = samples.positions if read is None else read
        attributes = prepared.attributes(measure=measure.name, threshold=self.threshold)
        return schema.build(self.kind, variables, **attributes)

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        from bregdask._results.summaries.duplicates import of_duplicates

        return of_duplicates(result)


def searched_rows(result: xr.Dataset, rows: Any, against: Any) -> Sources | None:
    """Those that are given, or else the result's local sources if they are still as they were."""
    from bregdask._data.features import as_features, read_features
    from bregdask._results.report.copies import Sources
    from bregdask._runtime.job.identity import fingerprint_of
    from bregdask._store.migrations import has_fingerprint
    from bregdask._tasks.digests import Digests

    if rows is not None:
        if (against is not None) != ("gallery" in result.dims):
            raise InputError("Give against= if the search for duplicates had it, and only then.")
        return Sources(*map(as_features, (rows, rows if against is None else against)))
    if "fingerprint" not in result.attrs or not (result["duplicate_of"] >= 0).any():
        return None
    with suppress(InputError, OSError):
        job = DuplicatesJob.checked(result.attrs["parameters"])
        if any("://" in path or "::" in path for path in job.named_paths()):  # It may be any host.
            return None
        if has_fingerprint(result.attrs, fingerprint_of(job, inputs := job.inputs(), Digests())):
            sets = [
                read_features(each.sources, **each.reading.model_dump(exclude_defaults=True))
                for each in inputs
            ]
            return Sources(sets[0], sets[-1])
    return None


@takes(Computing)
def duplicates(
    x: Any,
    measure: Spec | None = None,
    threshold: float | None = None,
    *,
    against: Any = None,
    same: Any = None,
    time: Any = None,
    transform: str = "none",
    taps: Sequence[float] | None = None,
    recall: float = 1,
    seed: int = 0,
    **options: Unpack[Computing],
) -> xr.Dataset:
    """Which rows to keep, and which row each of the others repeats.

    Parameters
    ----------
    x
        A feature set, or anything that `as_features` takes. Its groups play no part.
    measure
        A name such as ``"cosine"``, or a measure of a `Cost`. A threshold needs one. Without a
        threshold it only scores `nearest_score`, by default as ``"euclidean"``.
    threshold
        The lowest similarity, or the highest distance, at which two rows are copies. By default
        their features must be equal.
    against
        Another set. The rows of `x` are then looked up in it, and not in each other.
    recall
        Find at least this share of the close pairs, if that is quicker than finding all. Exact
        copies are always found.

    Returns
    -------
    A dataset. Going down the rows, `duplicate_of` is the position of the first kept row within the
    threshold, or -1 if this row is kept; with `against`, of the first such row of that set.
    With `time`, the rows are taken from the earliest on.
    `duplicate_group` is the lowest position among the rows that a chain of close pairs joins.

    Examples
    --------
    >>> found = bd.duplicates([[0], [2], [4], [9], [0]], "euclidean", 2)
    >>> found["duplicate_of"].values.tolist(), found["duplicate_group"].values.tolist()
    ([-1, 0, -1, -1, 0], [0, 0, 0, 3, 0])
    """
    arguments = dict(locals())
    if measure is None:
        del arguments["measure"]
    return call(DuplicatesJob, arguments, x="sources")
