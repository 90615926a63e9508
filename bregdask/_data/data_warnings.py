"""Warnings about a feature set that reads without a fault, and may not be what was meant."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

import numpy as np

from bregdask._data.formats.columns import fold
from bregdask._data.wording import some
from bregdask._errors import either, option
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Learner

_BOOKKEEPING = re.compile(
    r"#|id|idx|index|row|no\.?|nr\.?|level_0|(row|sample|record|frame)[ _]?(id|no|num|number)"
    r"|time|date|datetime|time[ _]?stamp|unnamed: \d+"
)
_CLASS = re.compile(r"label|class|target|category")

log = logging.getLogger("bregdask")


def suspect_columns(names: Sequence[Name], values: np.ndarray) -> dict[Name, str]:
    """The features that look like something else, going by their names and a file's first rows."""
    values = values[:2000]
    rising = (values[1:] > values[:-1]).sum(axis=0) >= 0.95 * (len(values) - 1)
    if len(values) < 50:  # in so few rows a measurement may well keep rising
        rising &= (values == np.round(values)).all(axis=0) & (len(values) >= 4)
    if rising.all():
        rising[:] = False
    suspects = {}
    for name, rises in zip(names, rising, strict=True):
        if rises or _BOOKKEEPING.fullmatch(fold(name)):
            suspects[name] = "a row number, an id or a timestamp"
        elif _CLASS.fullmatch(fold(name)):
            suspects[name] = "a label"
    return suspects


def warn_about_columns(suspects: dict[Name, str]) -> None:
    for name, likeness in list(suspects.items())[:5]:
        key = "label" if likeness == "a label" else "drop"
        log.warning(
            f"Column {name!r} looks like {likeness}, and was read as a feature. If it is none, "
            f"add {either(f'{key}={name!r}', f'--{key} {name!r}')}."
        )


def _spelt_alike(texts: Iterable[str]) -> str:
    spellings = defaultdict(list)
    for text in texts:
        key: str | Decimal = fold(text).replace(" ", "").rstrip(".")
        with suppress(InvalidOperation):
            key = number if (number := Decimal(str(key).replace(",", "."))).is_finite() else key
        spellings[key].append(text)
    alike = [" and ".join(map(repr, same[:4])) for same in spellings.values() if same[1:]]
    return "; ".join(alike[:5]) + "; ..." * (len(alike) > 5)


def warn_about_categories(learner: Learner) -> None:
    for column in learner.columns.values():
        if alike := _spelt_alike(column.seen):
            log.warning(
                f"Column {column.title!r} has categories that differ only in case, spaces or the "
                f"spelling of a number: {alike}. Correct them if they are the same."
            )


def warn_about_classes(counts: Counter[str]) -> None:
    if alike := _spelt_alike(counts):
        log.warning(
            "Labels that differ only in case, spaces or the spelling of a number count as "
            f"different classes: {alike}. Correct them if they are the same."
        )
    if alone := [label for label, count in counts.items() if count == 1]:
        log.warning(
            f"{len(alone):,} of {len(counts):,} classes have one member, which leave-one-out can "
            f"never classify correctly: {some(alone)}. Check for typing errors, or choose "
            f"with {option('classes')}."
        )
