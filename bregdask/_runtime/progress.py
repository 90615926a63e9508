"""The progress of a call from Python, on one line that only a long call shows."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from time import monotonic
from typing import Any, TypeVar

from dask.callbacks import Callback

from bregdask._monitor import Monitor

T = TypeVar("T")
QUIET_SECONDS = 2.0
SECONDS_BETWEEN_UPDATES = 0.25


def someone_is_watching() -> bool:
    """Whether standard error is a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (
        stream.isatty() or type(stream).__module__ == "ipykernel.iostream"
    )


class StatusLine(Monitor):
    """Rewrites one line with a carriage return, which needs no widget in a notebook."""

    def __init__(self) -> None:
        self._stage, self._width = "", 0
        self._first: tuple[float, float] | None = None
        self._next_update = monotonic() + QUIET_SECONDS

    def stage(self, name: str, work: Callable[[], T]) -> T:
        self._stage, self._first = name[:1].upper() + name[1:], None
        try:
            return work()
        finally:
            if self._width:
                self._show("")

    def progress(self, done: float, total: float) -> None:
        now = monotonic()
        since, before = self._first = self._first or (now, done)  # It may have resumed midway.
        if now >= self._next_update and total and someone_is_watching():
            self._next_update = now + SECONDS_BETWEEN_UPDATES
            left = round((now - since) * (total - done) / (done - before)) if done > before else 0
            estimate = f" ({timedelta(seconds=left)} left)" if left else ""
            self._show(f"{self._stage}: {done / total:.0%}{estimate}")

    def _show(self, text: str) -> None:
        print(f"\r{text:<{self._width}}", end="" if text else "\r", file=sys.stderr, flush=True)
        self._width = len(text)


def reporting_graphs(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """Report the finished share of each graph that runs on this process's own threads."""

    def after_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        tasks = sum(len(state[name]) for name in ("waiting", "ready", "running", "finished"))
        report(len(state["finished"]) / tasks)

    return Callback(posttask=after_task) if someone_is_watching() else nullcontext()
