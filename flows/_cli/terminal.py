"""Messages on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from bregdask._interface import for_command_line

console = Console(stderr=True)


def say(message: str, style: str | None = None) -> None:
    console.print(Text(message), style=style, soft_wrap=True)


class _Printer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = for_command_line(vars(record).get("marked") or record.getMessage())
        if record.levelno < logging.WARNING or record.name == "bregdask.compiling":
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
