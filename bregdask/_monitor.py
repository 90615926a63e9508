"""How a caller follows a computation. Messages for the user go to the `bregdask` logger."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from bregdask._errors import for_command_line

T = TypeVar("T")

_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


class Monitor:
    """Runs stages and hears of their progress. This one stays silent.

    The command line's draws a progress bar, and a flow's makes each stage a Prefect task.
    """

    def stage(self, name: str, work: Callable[[], T]) -> T:
        """Run one named stage. Stages do not nest."""
        return work()

    def progress(self, done: float, total: float) -> None:
        """The current stage has done `done` of `total`, in units proportional to time."""

    def took_over(self, flow_run_id: str) -> None:
        """That run of the same recurring job died, and this one has taken its place."""


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """The distinct warnings that are logged meanwhile in this context, spelled for a shell."""
    found: list[str] = []
    token = _collectors.set((*_collectors.get(), found))
    try:
        yield found
    finally:
        _collectors.reset(token)


def with_warnings(attributes: dict[str, Any], warned: list[str]) -> dict[str, Any]:
    """The attribute that holds a result's own warnings and the logged ones, if there are any."""
    distinct = list(dict.fromkeys([*attributes.get("warnings", []), *warned]))
    return {"warnings": distinct} if distinct else {}


def _collect(record: logging.LogRecord) -> bool:
    """A filter, since a handler would keep Python from printing warnings where there is none."""
    if record.levelno >= logging.WARNING:
        message = for_command_line(vars(record)["marked"])
        for found in _collectors.get():
            found += [message] * (message not in found)
    return True


logging.getLogger("bregdask").addFilter(_collect)
