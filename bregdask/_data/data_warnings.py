"""Warnings about a feature set that reads without a fault, and may not be what was meant."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from bregdask._data.formats.columns import fold
from bregdask._data.wording import some
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Learner

_BOOKKEEPING = re.compile(
    r"#|id|idx|index|row|no\.?|nr\.?|level_0|(row|sample|record|frame)[ _]?(id|no|num|number)"
    r"|time|date|datetime|time[ _]?stamp|unnamed: \d+"
)
_CLASS = re.compile(r"label|class|target|category")

log = logging.getLogger("bregdask")


def suspect_columns(names: Sequence[Name], values: np.ndarray) -> list[Name]:
    """The features that look like ids or times, going by their names and a file's first rows."""
    values = values[:2000]
    rising = (values[1:] > values[:-1]).sum(axis=0) >= 0.95 * (len(values) - 1)
    if len(values) < 50:  # in so few rows a measurement may well keep rising
        rising &= (values == np.round(values)).all(axis=0) & (len(values) >= 4)
    if rising.all():
        rising[:] = False
    pairs = zip(names, rising, strict=True)
    return [name for name, rises in pairs if rises or _BOOKKEEPING.fullmatch(fold(name))]


def warn_about_columns(suspects: list[Name]) -> None:
    for name in suspects[:5]:
        log.warning(
            f"Column {name!r} looks like a row number, an id or a timestamp, and was read as a "
            f"feature. If it is none, add {option('drop', name)}."
        )


def named_like_labels(names: Iterable[Name]) -> list[Name]:
    return [name for name in names if isinstance(name, str) and _CLASS.fullmatch(fold(name))]


def refuse_labels(names: Iterable[Name], source: str, *, labelled: bool) -> None:
    """A label among the features decides the neighbours, and flatters every score."""
    for name in named_like_labels(names):
        raise InputError(
            f"{source}: column {name!r} is named like a label, and would be read as a feature. "
            f"Add {option('drop' if labelled else 'label', name)}, or if it is a feature, "
            f"{option('numeric', name)}."
        )


def note_spellings(respelt: Mapping[str, str], what: str) -> dict[str, str]:
    """Say which spellings were merged, and return the first few for the attribute `respelt`."""
    first = dict(islice(respelt.items(), 5))
    if first:
        shown = ", ".join(f"{text!r} as {usual!r}" for text, usual in first.items())
        log.warning(
            f"Among {what}, read {shown}{', ...' * (len(respelt) > len(first))}. If they differ, "
            f"add {option('exact_labels', True)}."
        )
    return first


def note_categories(learner: Learner) -> dict[str, str]:
    """`note_spellings` for each categorical column."""
    found: dict[str, str] = {}
    for column in learner.columns.values():
        found |= note_spellings(column.respelt(), f"the categories of {column.title!r}")
    return found


def refuse_respelt(respelt: Mapping[str, str], name: str) -> None:
    """Spellings that were merged in reading cannot be compared as written later."""
    for text, usual in respelt.items():
        raise InputError(
            f"In {name}, {text!r} was read as {usual!r}, and here labels and categories count as "
            f"written. Read it from its source again, with {option('exact_labels', True)}."
        )


def warn_about_classes(counts: Counter[str]) -> None:
    if alone := [label for label, count in counts.items() if count == 1]:
        log.warning(
            f"{len(alone):,} of {len(counts):,} classes have one member, which leave-one-out can "
            f"never classify correctly: {some(alone)}. Check for typing errors, or choose "
            f"with {option('classes')}."
        )
