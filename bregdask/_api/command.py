"""What the command line, the flows and the jobs file ask of a command."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from bregdask._errors import BadFileError, BelowTargetError, Error, InputError, option
from bregdask._monitor import Monitor
from bregdask._options import Planning, Reading, Traits
from bregdask._runtime.job import Job, Outcome

if TYPE_CHECKING:
    import xarray as xr

    from bregdask._protocols.prepare import Prepared
    from bregdask._results.summaries.summary import Summary
    from bregdask._runtime.job.inputs import Input
    from bregdask._tasks.context import Context


class Command(Job):
    """A subclass declares a command, with its docstring as the help. An instance is one job."""

    example: ClassVar[str]  # arguments, for --help
    artifact: ClassVar[str | None] = None  # the title of the summary's main table in Prefect's UI

    @staticmethod
    def summary(result: xr.Dataset, measure: str | None) -> Summary:
        """What a result holds. `measure` is the one to detail, if the result has several."""
        raise NotImplementedError

    def collect(self, result: xr.Dataset) -> xr.Dataset:
        """A lazy result as a function without `out` returns it."""
        from bregdask._tasks.graphs import limit

        return result.compute(**limit())

    def judge(self, result: xr.Dataset) -> None:
        """Raise `BelowTargetError` if the result is not as good as the options ask."""

    def preflight(self) -> None:
        """Raise the mistakes that show without a cluster, before Prefect or a schedule starts."""
        from bregdask._runtime.runner import preflight

        preflight(self)

    def preflight_dated(self, only_new: bool, roots: Collection[str]) -> None:
        """The same for the next dated run, which may wait for a first result in one of `roots`."""
        from bregdask._runtime.recurring.dated import next_job

        if job := next_job(self, only_new, roots):
            job.resolve_measures()
            try:
                job.preflight()
            except InputError as error:
                raise (BadFileError(error.marked) if only_new else error) from None

    def run(self, monitor: Monitor, *, dated: bool = False, **how: Any) -> Outcome:
        """Bring `out` up to date. Every way of starting a job that stores its result ends here.

        With `dated`, `out` is a folder of results named by their dates. `how` is for the runner.
        """
        from bregdask._runtime.recurring.failures import recorded

        with recorded(self, how.get("flow_run_id")) if dated else nullcontext():
            return self._run(monitor, dated, how)

    def _run(self, monitor: Monitor, dated: bool, how: dict[str, Any]) -> Outcome:
        from bregdask._runtime.recurring.dated import run_dated
        from bregdask._runtime.recurring.retention import in_use
        from bregdask._runtime.runner import run
        from bregdask._store.store import open_store

        with in_use(self):
            outcome = (run_dated if dated else run)(self, monitor, **how)
        judged = self.value("fail_below") is not None or self.value("fail_on_drift")
        self._conclude(outcome, open_store(outcome.url) if judged and outcome.has_result else None)
        return outcome

    def _conclude(self, outcome: Outcome, result: xr.Dataset | None) -> None:
        """Fail a run that stored what it could, if that is not good enough or lacks some files."""
        error: Error | None = BadFileError(outcome.refused) if outcome.refused else None
        try:
            if result is not None:
                self.judge(result)
        except BelowTargetError as below:
            error = BadFileError(f"{below.marked} {outcome.refused}") if error else below
        if error:
            error.outcome = outcome
            raise error

    def summary_of(self, outcome: Outcome) -> Summary:
        """What to show when the job has run."""
        from bregdask._store.store import open_store

        if outcome.summary is not None:
            return outcome.summary
        result = open_store(outcome.url)
        return self.summary(result, None).with_omissions(result)


class SourceCommand(Reading, Command):
    """A command that reads tables, arrays or a feature store."""

    sources: Annotated[
        list[str], Traits("SOURCE", positional=True, path=True, feature_set=True)
    ] = Field(
        min_length=1,
        description="Tables, arrays or a feature store. Several are joined in sorted order.",
    )


class SearchCommand(SourceCommand, Planning):
    """A command that compares rows under one measure, after the option `transform`."""

    def prepared(self, data: dict[str, xr.Dataset], context: Context) -> Prepared:
        """The sources are looked up `against` other rows, or other `queries` among them."""
        from bregdask._protocols.prepare import prepare

        sides = data["sources"], data.get("queries")
        if "against" in data:
            sides = data["against"], data["sources"]
        measures, transform = self.resolve_measures(), self.value("transform")
        return prepare(measures, *sides, self.invalid, context, transform=transform)


class LabelledCommand(SourceCommand):
    """A command that needs labels, and has the options `test` and `test_labels`."""

    takes_target: ClassVar[bool] = False  # whether numbers will do in place of labels

    def inputs(self) -> list[Input]:
        inputs = super().inputs()
        for test in inputs[1:]:
            test.lenient = bool(self.value("test_labels"))
            if self.value("test_labels"):
                own = {"labels": self.value("test_labels"), "label": None}
                test.reading = test.reading.model_copy(update=own)
        return inputs

    def preflight(self) -> None:
        from bregdask._runtime.faults import explained

        super().preflight()
        with explained(self.out):
            first = self.inputs()[0].first()
        roles = {"label", "target"} if self.takes_target else {"label"}
        if not self.labels and not roles & first.columns.titles.keys():
            raise InputError(
                f"{self.name} needs labels for {first.name}. Name their column with "
                f"{option('label')}, or give {option('labels')} for an array."
                + f" To predict a number, name its column with {option('target')}."
                * self.takes_target
            )


def require_score(subject: str, score: float, target: float | None) -> None:
    if target is not None and score < target:
        raise BelowTargetError(
            f"{subject} is {score:.4f}, less than {option('fail_below', target)}."
        )
