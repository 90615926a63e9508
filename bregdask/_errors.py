"""The two exceptions that users are meant to see, and phrases that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user must correct. The message gives the place, the value and the remedy.

    The command line prints it without a traceback and exits with 2. Flows never retry it.
    """


class TransientError(RuntimeError):
    """A fault that may pass: a lost cluster or object store, a full disk, another run's claim.

    Nothing is lost, and the same job goes on from its last checkpoint. Flows retry it.
    """


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a mistyped `name`, or else the first few."""
    known = {choice.casefold(): choice for choice in choices}
    if nearest := get_close_matches(name.casefold(), known, n=1):
        return f"Did you mean {known[nearest[0]]!r}?"
    shown = [repr(choice) for choice in list(known.values())[:12]]
    return f"Choose from {', '.join(shown)}{', ...' if len(known) > len(shown) else '.'}"


def format_size(size: float) -> str:
    """A number of bytes in decimal units, such as '3.2 GB'."""
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} PB"
