"""What the cells of a text table look like, before any is parsed."""

import re

Cells = list[str]

NUMBER = re.compile(r"\s*[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s*")
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}([.,]\d{3})+([.,]\d+)?\s*")
_NO_VALUE = r"\s*(?i:[-+]?(nan|inf|infinity)|#?n/?a|null|none|\?)\s*"
_VALUE = re.compile("|".join([NUMBER.pattern, _NO_VALUE, _THOUSANDS.pattern]))


def is_value(cell: str) -> bool:
    """Whether a cell is a number, readable or not, or a usual word for a missing one."""
    return _VALUE.fullmatch(cell) is not None


def count_numbers(cells: Cells) -> int:
    return sum(map(bool, map(NUMBER.fullmatch, cells)))


def filled(cells: Cells) -> int:
    """The cells up to the last one that is not empty."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def show(cells: Cells) -> str:
    text = ",".join(cells[: filled(cells)][:40])
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
