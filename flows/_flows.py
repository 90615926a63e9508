"""One flow for each computing command. Its parameters are the fields of the command's job."""

import inspect
import logging
from collections.abc import Callable
from typing import Annotated, Any

from prefect import Flow, State, flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run, task_run
from pydantic import BaseModel, Field

from bregdask import _runtime
from bregdask._errors import TransientError
from bregdask._options import EvaluateJob, Running

from . import _dated, _experiments
from ._models import JOBS, Dating, ReproduceJob, Retrying, sign, take, validate
from ._recording import Recorder, logged_remarks, publish_accuracies

logger = logging.getLogger("bregdask")


def _run(name: str, job: Running, dating: Dating, retrying: Retrying) -> _runtime.Outcome:
    def may_pass(_task: object, _run: object, state: State) -> bool:
        return isinstance(state.data, TransientError)

    # A flow's own retries take no condition, and a stage's would meet the same lost cluster.
    @task(
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=retrying.retries,
        retry_delay_seconds=retrying.retry_delay,
        retry_condition_fn=may_pass,
    )
    def attempt() -> _runtime.Outcome:
        try:
            run = _dated.run if dating.dated else _runtime.run
            return run(job, Recorder(), flow_run_id=flow_run.id)
        except TransientError as fault:
            if (count := task_run.run_count) <= retrying.retries:
                again = f"Retry {count} of {retrying.retries} in {retrying.retry_delay:g} s."
                logger.warning("%s %s", fault, again)
            raise

    with logged_remarks():
        outcome = attempt()
    said = outcome.plan if outcome.state == "planned" else f"{outcome.url} is {outcome.state}."
    get_run_logger().info("%s", said)
    if isinstance(job, EvaluateJob) and outcome.state != "planned":
        publish_accuracies(outcome.url)
    return outcome


def _job_flow(name: str) -> Flow[..., _runtime.Outcome]:
    def run(**values: Any) -> _runtime.Outcome:
        # A cleared field in the UI, or an unset variable in prefect.yaml, arrives as "".
        values = {key: value for key, value in values.items() if value != ""}
        dating = validate(Dating, take(Dating, values))
        retrying = validate(Retrying, take(Retrying, values))
        return _run(name, validate(JOBS[name], values), dating, retrying)

    return _as_flow(name, run, JOBS[name], Dating, Retrying)


def _reproduce(**values: Any) -> str:
    with logged_remarks():
        return _experiments.run(validate(ReproduceJob, values), Recorder())


def _as_flow(name: str, function: Callable[..., Any], *models: type[BaseModel]) -> Flow[..., Any]:
    """A flow with a typed, described parameter for each field, the required ones first."""
    fields = [item for model in models for item in model.model_fields.items()]
    parameters: dict[str, tuple[Any, Any]] = {}
    for key, field in sorted(fields, key=lambda item: not item[1].is_required()):
        parts = field.annotation, *field.metadata, Field(description=field.description)
        kind = Annotated[parts]  # type: ignore[valid-type]
        parameters[key] = kind, inspect.Parameter.empty if field.is_required() else field.default
    sign(function, parameters)
    # Deployments take their entry point from these.
    function.__module__, function.__name__, function.__qualname__ = __package__, name, name
    function.__doc__ = inspect.getdoc(models[0])
    return flow(name=f"bregdask-{name}", retries=0, persist_result=False)(function)


ingest = _job_flow("ingest")
textures = _job_flow("textures")
normals = _job_flow("normals")
pairwise = _job_flow("pairwise")
knn = _job_flow("knn")
evaluate = _job_flow("evaluate")
diagnose = _job_flow("diagnose")
reproduce = _as_flow("reproduce", _reproduce, ReproduceJob)
