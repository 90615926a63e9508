"""The progress of the current stage and its time left, on standard error."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress, TextColumn

from bregdask._monitor import Monitor

T = TypeVar("T")
QUIET_SECONDS = 2.0
SECONDS_BETWEEN_LINES = 30


def _someone_is_watching() -> bool:
    """Whether standard error is a terminal or a notebook."""
    stream = sys.stderr
    return stream is not None and (
        stream.isatty() or type(stream).__module__ == "ipykernel.iostream"
    )


class ProgressBar(Monitor):
    """A bar that only a long call shows, and only to someone who is watching.

    On the command line's own `console` it shows at once, and a log gets a line now and then.
    """

    def __init__(self, console: Console | None = None) -> None:
        self._console, self._ours = console, console is not None
        self._shown_from = time.monotonic() + (0 if self._ours else QUIET_SECONDS)
        self._next_line = 0.0

    @cached_property
    def _bar(self) -> Progress:
        """Making it takes as long as an estimator's search for one row, which has no stage."""
        # A notebook is drawn on as a terminal is, since rich would ask for ipywidgets.
        console = self._console or Console(
            stderr=True, force_terminal=_someone_is_watching(), force_jupyter=False
        )
        return Progress(
            TextColumn("{task.description}", markup=False),
            *Progress.get_default_columns()[1:],  # the bar, the percentage and the time left
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
            redirect_stdout=False,
            redirect_stderr=self._ours,
        )

    def stage(self, name: str, work: Callable[[], T]) -> T:
        task = self._bar.add_task(name[:1].upper() + name[1:], total=None)
        self._next_line = self._bar.get_time() + SECONDS_BETWEEN_LINES
        try:
            self._show_if_due()
            return work()
        finally:
            if self._bar.live.is_started:
                self._bar.stop()
            self._bar.remove_task(task)

    def progress(self, done: float, total: float) -> None:
        console = self._bar.console
        for task in self._bar.tasks:  # There is none between stages.
            self._bar.update(task.id, total=total, completed=done)
            self._show_if_due()
            if self._ours and not console.is_interactive and console.get_time() >= self._next_line:
                self._next_line = console.get_time() + SECONDS_BETWEEN_LINES
                seconds = task.time_remaining
                left = f" ({timedelta(seconds=seconds)} left)" if seconds else ""
                console.out(f"{task.description}: {task.percentage:.0f}%{left}", highlight=False)

    def _show_if_due(self) -> None:
        if self._bar.console.is_interactive and time.monotonic() >= self._shown_from:
            self._bar.start()


def reporting_graphs(report: Callable[[float], None]) -> AbstractContextManager[Any]:
    """Report the finished share of each graph that runs on this process's own threads."""
    from dask.callbacks import Callback

    from bregdask._tasks.threads import share_done

    def after_task(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        report(share_done(state))

    return Callback(posttask=after_task) if _someone_is_watching() else nullcontext()
