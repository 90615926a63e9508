"""Progress and logged messages on standard error."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)
from rich.text import Text

from bregdask._interface import Monitor, for_command_line

T = TypeVar("T")
SECONDS_BETWEEN_LINES = 30

console = Console(stderr=True)


def say(message: str, style: str | None = None) -> None:
    console.print(Text(message), style=style, soft_wrap=True)


class _TimeLeft(ProgressColumn):
    def render(self, task: Task) -> Text:
        seconds = task.time_remaining
        return Text(f"({timedelta(seconds=seconds)} left)" if seconds else "")


class ProgressBar(Monitor):
    """Shows the current stage and its time left: a bar in a terminal, rare lines in a log."""

    def __init__(self) -> None:
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            _TimeLeft(),
            console=console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
            redirect_stdout=False,
            disable=not console.is_interactive,
        )
        self._task = self._bar.add_task("")
        self._last_line = console.get_time()

    def stage(self, name: str, work: Callable[[], T]) -> T:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name[:1].upper() + name[1:], total=None)
        self._last_line = console.get_time()
        with self._bar:
            return work()

    def progress(self, done: float, total: float) -> None:
        [task] = self._bar.tasks
        self._bar.update(self._task, total=total, completed=done)
        if self._bar.disable and console.get_time() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = console.get_time()
            say(f"{task.description}: {task.percentage:.0f}% {_TimeLeft().render(task)}")


class _Printer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = for_command_line(vars(record).get("marked") or record.getMessage())
        if record.levelno < logging.WARNING:
            say(message)
        elif message not in self.warned:  # A source is opened more than once.
            self.warned.add(message)
            say(f"Warning: {message}", "yellow")


def was_printed(warning: str) -> bool:
    """Whether this run has logged the warning already."""
    handlers = logging.getLogger("bregdask").handlers
    return any(isinstance(each, _Printer) and warning in each.warned for each in handlers)


@contextmanager
def printed_log() -> Iterator[None]:
    """Print what the `bregdask` logger says, above the progress bar."""
    logger, handler = logging.getLogger("bregdask"), _Printer()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
