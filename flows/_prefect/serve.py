"""Serving jobs as Prefect deployments.

They have no concurrency limit. Its slot would stay taken after a reboot, and its lease would end a
healthy run when the server restarts. A lease beside the job's results keeps runs apart instead.
"""

import asyncio
import logging
import math
import signal
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.schedules import Cron, Interval
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType

from . import server
from .flows import flow_named
from .jobs_file import Served
from .recording import STILL_GOING

SECONDS_TO_BOOT = 120  # for a server that starts together with us

logger = logging.getLogger("bregdask")


def serve_jobs(jobs: list[Served]) -> None:
    """Run the jobs on their schedules until Ctrl-C, which pauses the schedules."""
    server.await_scheduler(SECONDS_TO_BOOT)
    deployments = list(map(_deployment, jobs))
    with suppress(KeyboardInterrupt, TerminationSignal):
        while not _served_until_stopped(deployments):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            logger.warning("The Prefect server was lost. Serving resumes when it answers again.")
            server.await_scheduler(math.inf)


def _served_until_stopped(deployments: list[Any]) -> bool:
    """Prefect's runner gives up when the server has been away for some minutes."""
    try:
        asyncio.run(_serve(deployments))
    except Exception as error:
        if not _is_outage(error):
            raise
        return False
    return True


def _is_outage(error: BaseException | None) -> bool:
    if isinstance(error, ExceptionGroup):
        return any(map(_is_outage, error.exceptions))
    if isinstance(error, httpx.HTTPStatusError):
        return error.response.is_server_error
    return error is not None and (
        isinstance(error, httpx.TransportError | ConnectionError)
        or "exceeded error threshold" in str(error)
        or _is_outage(error.__cause__)
    )


async def _serve(deployments: list[Any]) -> None:
    """Each job has a runner with one process. After a long stop, many runs are due at once."""
    runners = [Runner(limit=1) for _ in deployments]
    ids = [await r.aadd_deployment(each) for r, each in zip(runners, deployments, strict=True)]

    def stop(*_: object) -> None:
        for runner in runners:
            runner.handle_sigterm()

    async with asyncio.TaskGroup() as group:
        serving = [group.create_task(runner.start()) for runner in runners]
        cancelling = [
            group.create_task(_cancel_waiting_runs(*job)) for job in zip(runners, ids, strict=True)
        ]
        await asyncio.sleep(0)  # Each runner has now set a handler that would stop only itself.
        signal.signal(signal.SIGTERM, stop)
        await asyncio.wait(serving)
        for task in cancelling:
            task.cancel()


async def _cancel_waiting_runs(runner: Runner, deployment: UUID) -> None:
    """A run that is due while the job's previous one is going does not queue for the process."""
    start = datetime.now(UTC)
    async with get_client() as client:
        while True:
            await asyncio.sleep(runner.query_seconds / 2)
            if runner.has_slots_available():
                continue
            due = FlowRunFilter.model_validate(
                {
                    "deployment_id": {"any_": [deployment]},
                    "state": {"type": {"any_": ["SCHEDULED", "PENDING", "RUNNING"]}},
                    "expected_start_time": {"before_": datetime.now(UTC)},
                }
            )
            with suppress(httpx.HTTPError, ObjectNotFound):
                runs = await client.read_flow_runs(flow_run_filter=due)
                states = {run.id: run.state for run in runs if run.state}
                # The runner may be about to start a waiting one, unless it has started another.
                if any(not s.is_scheduled() and s.timestamp > start for s in states.values()):
                    for waiting in [id for id, state in states.items() if state.is_scheduled()]:
                        await client.set_flow_run_state(waiting, Cancelled(message=STILL_GOING))


def _deployment(served: Served) -> Any:
    when = served.schedule
    if when.interval:
        schedule = Interval(when.interval, anchor_date=when.anchor, timezone=when.timezone)
    else:
        schedule = Cron(str(when.cron), timezone=when.timezone)
    return flow_named(served.job.name).to_deployment(
        served.name,
        schedule=schedule,
        paused=False,
        parameters=served.parameters(),
        concurrency_limit=None,  # This also lifts one that an earlier release set.
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
