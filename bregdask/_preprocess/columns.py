"""What readers and encoders both know of a table's columns."""

from bregdask._errors import InputError
from bregdask._options import MAX_COLUMNS

Name = str | int  # a column's header, or else its position from 1
GAPS = ("", "?", "NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "null")


def option_of(role: str) -> str:
    """The option that gave a column its role, such as keep for keep:note."""
    return role.partition(":")[0]


def check_width(width: int, source: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. If its samples "
            "are in columns, transpose it; otherwise reduce the features first."
        )
