"""Serving jobs as Prefect deployments."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from prefect import serve
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType

from . import server
from .flows import flow_named
from .jobs_file import Served


def serve_jobs(jobs: list[Served]) -> None:
    """Run the jobs on their schedules until Ctrl-C, which pauses the schedules."""
    server.connect(schedules=True)
    serve(*map(_deployment, jobs), print_starting_message=False)


def _deployment(served: Served) -> Any:
    when = served.schedule
    if when.interval:
        # Counted from a Monday's midnight, so that a restart does not shift the runs.
        anchor = datetime(2024, 1, 1, tzinfo=ZoneInfo(when.timezone))
        schedule = Interval(when.interval, anchor_date=anchor, timezone=when.timezone)
    else:
        schedule = Cron(str(when.cron), timezone=when.timezone)
    return flow_named(served.job.name).to_deployment(
        served.name,
        schedule=schedule,
        paused=False,
        parameters=served.parameters(),
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
