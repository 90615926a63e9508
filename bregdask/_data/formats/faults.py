"""Why a row or a column cannot be used."""

from collections.abc import Mapping
from typing import NamedTuple

from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name

_SHOWN = 100


class Fault(NamedTuple):
    """Why a row cannot be used."""

    problem: str
    column: str | int | None = None
    remedy: str = "Correct the row"


def gap_fault(problem: str, column: str | int) -> Fault:
    """For a feature that is missing."""
    remedy = f"Fill it in, add {option('missing', 'median')}"
    return Fault(problem, column, f"{remedy}, leave the column out with {option('drop')}")


def not_numbers(holds: Mapping[Name, str], source: str, advice: str = "") -> InputError:
    """For all the columns of text among a table's features, with what each holds."""
    (title, held), *others = holds.items()
    more = ", ".join(repr(title) for title, _ in others[:_SHOWN]) + ", ..." * (len(others) > _SHOWN)
    return InputError(
        f"{source}: column {title!r} holds {held}, and features must be numbers. "
        + f"Nor are these: {more}. " * bool(others)
        + f"Add {option('infer', True)} to have the types worked out, or give a column to "
        f"{option('categorical')}, {option('text')} or {option('date')}, name it with "
        f"{option('label')}, {option('id')}, {option('group')} or {option('keep')}, or leave it "
        f"out with {option('drop')}.{advice}"
    )
