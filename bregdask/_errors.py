"""The exceptions that users are meant to see, and phrases that their messages share.

A message often names an option, which is ``invalid='skip'`` in Python and ``--invalid skip`` on the
command line. It may be written on a worker, which cannot know who will read it. So `option` marks
both spellings in the text, and whoever shows the message keeps one. Unmarked text is never changed.
"""

import logging
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

# Unicode reserves these code points for a program's internal use.
_MARKED = re.compile("\ufdd0(.*?)\ufdd1(.*?)\ufdd2", re.DOTALL)


class Error(Exception):
    """An error that the command line prints without a traceback, and exits with `exit_status`."""

    exit_status: int
    outcome: Any = None  # of a job that stored a result before it failed

    def __init__(self, message: str) -> None:
        super().__init__(for_python(message))
        self.marked = message


class InputError(Error, ValueError):
    """Something the user must correct. The message gives the place, the value and the remedy.

    The command line exits with status 2. Flows never retry it.

    Parameters
    ----------
    message
        The text to show.

    Examples
    --------
    >>> try:
    ...     bd.nearest_neighbors([[1, 0], [0, 1]], k=5)
    ... except bd.InputError as error:
    ...     print(error)
    k is 5, but there are only 1 other rows. Give k=1 or less.
    """

    exit_status = 2


class BadFileError(InputError):
    """A file that a recurring job cannot use, which is no reason to stop serving its others."""


class TransientError(Error, RuntimeError):
    """A fault that may pass: a lost cluster or object store, a full disk, another run's lease.

    Nothing is lost, and the same call goes on from its last checkpoint. The command line exits
    with status 1. Flows retry it.

    Parameters
    ----------
    message
        The text to show.

    Examples
    --------
    >>> for attempt in range(3):
    ...     try:
    ...         found = bd.nearest_neighbors(digits, out="nearest.zarr")
    ...         break
    ...     except bd.TransientError as error:
    ...         print(error)
    """

    exit_status = 1


class OverlapError(TransientError):
    """Another run is writing the same output."""


class ChangedError(TransientError):
    """An input that changed while a run read it. The run's work is then of no use."""

    @classmethod
    def of(cls, name: str) -> "ChangedError":
        return cls(
            f"{name} changed while it was being read, so nothing was stored. Once it has stopped "
            f"changing, {either('open it and call again', 'run the same command again')}."
        )


class BelowTargetError(Error, RuntimeError):
    """A result that is stored and sound, but scores less than `fail_below`, or shows drift."""

    exit_status = 3


def either(python: str, command_line: str) -> str:
    """Part of an error or a logged message that reads one way in Python and another in a shell."""
    return f"\ufdd0{python}\ufdd1{command_line}\ufdd2"


def option(name: str, value: object = None) -> str:
    """An option, perhaps with a value, as the reader of an error or a logged message types it."""
    flag = flag_for(name)
    if value is None:
        return either(f"{name}=", flag)
    spelled = flag if value is True else f"--no{flag[1:]}" if value is False else f"{flag} {value}"
    return either(f"{name}={value!r}", spelled)


def flag_for(name: str) -> str:
    """The usual flag for a keyword: ``-k`` or ``--block-rows``."""
    return f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"


def for_python(marked: str) -> str:
    return _MARKED.sub(r"\1", marked)


def for_command_line(marked: str) -> str:
    return _MARKED.sub(r"\2", marked)


def _spell_for_python(record: logging.LogRecord) -> bool:
    record.marked = record.getMessage()
    record.msg, record.args = for_python(record.getMessage()), None
    return True


logging.getLogger("bregdask").addFilter(_spell_for_python)


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped `name`, or else the first few."""
    known = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), known, n=1):
        return f"Did you mean {known[nearest[0]]!r}?"
    shown = [repr(choice) for choice in list(known.values())[:12]]
    return f"Choose from {', '.join(shown)}{', ...' if len(known) > len(shown) else '.'}"


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} seconds" if seconds >= 1.5 else "a second"


def format_size(size: float) -> str:
    """A number of bytes in decimal units, such as '3.2 GB'."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} PB"
