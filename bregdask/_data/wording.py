"""What the messages about data have in common."""

from collections.abc import Collection
from itertools import islice


def some(values: Collection[object], most: int = 5) -> str:
    """The first few, as Python shows them."""
    shown = ", ".join(repr(value)[:60] for value in islice(values, most))
    return shown + ", ..." * (len(values) > most)
