"""One flow for each computing command. Its parameters are the fields of the command's job."""

import inspect
import logging
from collections.abc import Callable
from datetime import UTC
from functools import cache
from textwrap import fill
from typing import Annotated, Any

from prefect import Flow, State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import deployment, flow_run, task_run
from prefect.states import Cancelled
from pydantic import Field

from bregdask import TransientError
from bregdask._interface import (
    COMMANDS,
    Command,
    Error,
    Experiment,
    Options,
    Outcome,
    OverlapError,
    collected_warnings,
)

from .._parameters import Dating, Retrying, sign
from .recording import STILL_GOING, Recorder, forwarded_log, omit_tracebacks, publish_table

logger = logging.getLogger("bregdask")


@cache
def flow_named(name: str) -> Flow[..., Any]:
    """The flow of a computing command, or that of `reproduce`."""
    omit_tracebacks()
    if name not in COMMANDS:
        return _as_flow(name, _reproduce, Experiment)

    def run(**values: Any) -> Outcome | State:
        # A cleared field in the UI, or an unset variable in prefect.yaml, arrives as "".
        values = {key: value for key, value in values.items() if value != ""}
        dating, retrying = Dating.of_command(name).taken_from(values), Retrying.taken_from(values)
        return _run(COMMANDS[name].checked(values), dating, retrying)

    return _as_flow(name, run, COMMANDS[name], Dating.of_command(name), Retrying)


def _run(job: Command, dating: Dating, retrying: Retrying) -> Outcome | State:
    how = dating.model_dump(exclude_defaults=True)

    def may_pass(_task: object, _run: object, state: State) -> bool:
        return isinstance(state.data, TransientError)

    # A flow's own retries take no condition, and a stage's would meet the same lost cluster.
    @task(
        name=job.name,
        task_run_name=job.name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retrying.retries,
        retry_delay_seconds=retrying.retry_delay,
        retry_condition_fn=may_pass,
    )
    def attempt() -> Outcome | None:
        try:
            return job.run(Recorder(), flow_run_id=flow_run.id, **how)
        except TransientError as fault:
            if isinstance(fault, OverlapError) and dating.dated and deployment.id:
                return None
            if (count := task_run.run_count) <= retrying.retries:
                again = f"Retry {count} of {retrying.retries} in {retrying.retry_delay:g} s."
                logger.warning("%s %s", fault.marked, again)
            raise

    try:
        with forwarded_log(), collected_warnings() as warned:
            outcome = attempt()
    except Error as error:
        if error.outcome and error.outcome.has_result:
            _record(job, error.outcome, warned)
        raise
    return _record(job, outcome, warned) if outcome else Cancelled(message=STILL_GOING)


def _record(job: Command, outcome: Outcome, warned: list[str]) -> Outcome:
    """Log what the command line would print at the end, but for the warnings already given."""
    log = get_run_logger()
    if outcome.has_result:
        summary = job.summary_of(outcome)
        for line in filter(None, [summary.verdict, *summary.notes]):
            log.info("%s", line)
        for warning in summary.warnings:
            if warning not in warned:
                log.warning("%s", warning)
        if job.artifact:
            publish_table(job.artifact, summary, outcome.url)
    said = outcome.plan if outcome.state == "planned" else f"{outcome.url} is {outcome.state}."
    log.info("%s", said)
    return outcome


def _reproduce(**values: Any) -> str:
    with forwarded_log():
        return Experiment.checked(values).run(Recorder())


def _run_name(command: str) -> str:
    """The job's name, or else the command's, and the time for which the run was scheduled."""
    due = flow_run.scheduled_start_time.astimezone(UTC)
    return f"{deployment.name or command}-{due:%Y-%m-%dT%H%M%SZ}"


def _as_flow(name: str, function: Callable[..., Any], *models: type[Options]) -> Flow[..., Any]:
    """A flow with a typed, described parameter for each field, the required ones first."""
    fields = [item for model in models for item in model.model_fields.items()]
    plain, described, lines = {}, {}, [inspect.getdoc(models[0]) or "", "\nParameters\n----------"]
    for key, field in sorted(fields, key=lambda item: not item[1].is_required()):
        default = inspect.Parameter.empty if field.is_required() else field.default
        parts = field.annotation, *field.metadata, Field(description=field.description)
        plain[key] = field.annotation, default
        described[key] = Annotated[parts], default
        lines += [
            key,
            fill(field.description or "", 76, initial_indent="    ", subsequent_indent="    "),
        ]
    sign(function, described)
    # Deployments take their entry point from these.
    function.__module__, function.__name__, function.__qualname__ = "bregdask_flows", name, name
    function.__doc__ = lines[0]
    made = flow(
        name=f"bregdask-{name}",
        flow_run_name=lambda: _run_name(name),
        retries=0,
        persist_result=False,
    )(function)
    # Prefect reads the function's signature, and `help` reads the flow's.
    sign(made, plain)
    made.__doc__ = "\n".join(lines)
    return made
