"""What a flow run shows in Prefect's UI: stages as tasks, messages, progress and a table."""

import logging
import re
import string
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar, cast
from uuid import UUID

import httpx
from prefect import State, task
from prefect.artifacts import (
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound
from prefect.logging.handlers import APILogHandler
from prefect.runtime import deployment, flow_run
from prefect.states import Crashed

from bregdask._interface import Error, Monitor

if TYPE_CHECKING:
    from bregdask._interface import Summary

T = TypeVar("T")
SECONDS_BETWEEN_UPDATES = 5
SECONDS_AFTER_FAULT = 600
STILL_GOING = "The job's previous run is still going."

_watcher: ContextVar[Monitor | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(monitor: Monitor) -> Iterator[None]:
    """Let this monitor follow the flows that are called here. It cannot be a flow parameter."""
    token = _watcher.set(monitor)
    try:
        yield
    finally:
        _watcher.reset(token)


class Recorder(Monitor):
    """Makes each stage a Prefect task, with a progress artifact if the stage reports progress."""

    def __init__(self) -> None:
        self._watcher = _watcher.get() or Monitor()
        self._stage = ""
        self._artifact: UUID | None = None
        self._next_update = self._next_try = 0.0

    def stage(self, name: str, work: Callable[[], T]) -> T:
        self._stage, self._artifact, self._next_update = name, None, 0.0
        results: list[T] = []

        # The result goes round Prefect, which would walk through it and record where it went.
        @task(name=name, task_run_name=lambda: name, cache_policy=NO_CACHE, retries=0)
        def run_stage() -> None:
            results.append(self._watcher.stage(name, work))
            if self._artifact:
                self._show(100.0)

        try:
            run_stage()
        finally:
            self._stage = ""
        return results[0]

    def progress(self, done: float, total: float) -> None:
        self._watcher.progress(done, total)
        if self._stage and total and time.monotonic() >= self._next_update:
            self._show(min(100.0, float(100 * done / total)))

    def took_over(self, flow_run_id: str) -> None:
        """A run that died with its machine would be shown as running for ever."""
        with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
            state = client.read_flow_run(UUID(flow_run_id)).state
            if state and not state.is_final():
                crashed: State = Crashed(message=f"It stopped, and {flow_run.name} took over.")
                client.set_flow_run_state(UUID(flow_run_id), crashed)

    def _show(self, percent: float) -> None:
        # Each update blocks, for a minute if the server is away. That must not hold up the work.
        if time.monotonic() < self._next_try:
            return
        try:
            if self._artifact is None:
                created = create_progress_artifact(percent, description=plain(self._stage))
                self._artifact = cast(UUID, created)
            else:
                update_progress_artifact(self._artifact, percent)
        except httpx.HTTPError:
            self._next_try = time.monotonic() + SECONDS_AFTER_FAULT
        self._next_update = time.monotonic() + SECONDS_BETWEEN_UPDATES


@contextmanager
def forwarded_log() -> Iterator[None]:
    """Send what the `bregdask` logger says, from any thread, to the flow run's log."""
    run_id = flow_run.id

    def name_the_run(record: logging.LogRecord) -> bool:
        record.flow_run_id = run_id
        return True

    handler = APILogHandler()
    handler.addFilter(name_the_run)
    with ExitStack() as undo:
        ours, dasks = logging.getLogger("bregdask"), logging.getLogger("distributed")
        ours.addHandler(handler)
        undo.callback(ours.removeHandler, handler)
        # Prefect's console would show every step of a client's start and end.
        for logger, level in ((ours, ours.level or logging.INFO), (dasks, logging.WARNING)):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        yield


def omit_tracebacks() -> None:
    """Have Prefect log the errors that are meant for users as their messages alone."""
    for name in ("engine", "flow_runs", "task_runs"):
        logging.getLogger(f"prefect.{name}").addFilter(_without_traceback)


def _without_traceback(record: logging.LogRecord) -> bool:
    if record.exc_info and isinstance(error := record.exc_info[1], Error):
        record.msg, record.args, record.exc_info = "%s", (error,), None
    return True


def publish_table(title: str, summary: "Summary", url: str) -> None:
    """Show the main table of a result's summary. Runs of one deployment share a key."""
    rows = next(iter(summary.tables.values())).round(4).to_dict("records")
    table = [
        {key: plain(cell) if isinstance(cell, str) else cell for key, cell in row.items()}
        for row in rows
    ]
    words = re.findall("[a-z0-9]+", f"{title} {deployment.name or ''}".lower())
    with suppress(httpx.HTTPError):  # The result is stored, whatever becomes of the server.
        create_table_artifact(table, key="-".join(words), description=f"{title} in {plain(url)}")


def plain(text: str) -> str:
    """Text that stays text in Markdown, which the UI applies to descriptions and table cells."""
    return re.sub(f"[{re.escape(string.punctuation.replace('-', ''))}]", r"\\\g<0>", text)
