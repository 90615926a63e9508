"""Working out what a table's columns hold, in one pass and in bounded memory.

The outcome is the options that a user would have typed, so new rows are read without any guess.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.columns import TYPED, is_named_like_id
from bregdask._data.formats.dates import readings
from bregdask._data.formats.notation import are_gaps, are_numbers
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import Name, option_of
from bregdask._preprocess.spellings import canonical

FEW_CATEGORIES = 64  # Up to so many each get a feature. More are known by their letters.
_TRACKED, _TRACKED_LENGTH = 5000, 100  # values of a column that are counted, and their characters
_DAY_OR_MONTH = r"^\D*\d\d?[-/.] ?\d\d?[-/.]"
_MOSTLY, _DISTINCT = 0.8, 0.95
_FEWEST_IDS = 10  # Fewer values may all differ by chance.


class Cells:
    """What is known of one column."""

    def __init__(self, title: Name, is_date: bool) -> None:
        self.title, self.is_date = title, is_date
        self.rows = self.filled = self.numbers = self.dates = 0
        self.counts: Counter[str] = Counter()  # of the first values that came
        # The first date that shows the day to come first or last, and one that could be either.
        self.shown: dict[bool | None, str] = {}

    def add(self, texts: pa.Array) -> None:
        texts, self.rows = pc.utf8_trim_whitespace(texts), self.rows + len(texts)
        texts, sizes = texts.filter(~are_gaps(texts)).value_counts().flatten()
        if not len(counts := sizes.to_numpy()):
            return
        numbers = np.zeros(len(texts), bool) if self.is_date else are_numbers(texts)
        both = readings(others := texts.filter(~numbers))
        day, month = (~np.isnat(each) for each in both)
        self.filled += int(counts.sum())
        self.numbers += int(counts[numbers].sum())
        self.dates += int(counts[~numbers][day | month].sum())
        either = day & month & (both.day_first != both.month_first)
        for order, cells in ((True, day & ~month), (False, month & ~day), (None, either)):
            if cells.any():
                self.shown.setdefault(order, others[cells.argmax()].as_py())
        texts = pc.utf8_slice_codeunits(texts, 0, _TRACKED_LENGTH)
        known = pc.is_in(texts, pa.array(list(self.counts), texts.type))
        chosen = known.to_numpy(zero_copy_only=False)
        chosen[np.flatnonzero(~chosen)[: _TRACKED - len(self.counts)]] = True
        for text, count in zip(texts.filter(chosen).to_pylist(), counts[chosen], strict=True):
            self.counts[text] += int(count)

    def verdict(self) -> tuple[str, str]:
        """The option that it goes to, and why if that is not plain."""
        values, counted = list(self.counts), self.counts.total()
        if not values:
            return "drop", "every cell is empty"
        distinct, named = len(set(map(canonical, values))), is_named_like_id(self.title)
        unique = len(values) >= _DISTINCT * counted
        if self.numbers == self.filled:
            if named and unique and counted >= _FEWEST_IDS and all(map(str.isdecimal, values)):
                return "keep", "it is an id"
            return "numeric", ""
        if self.dates >= _MOSTLY * self.filled:
            return "date", ""
        # Among numbers, a few other cells are faults to name. The likes of 1, 2 and 3+ are not.
        words = len(values) - int(are_numbers(pa.array(values, pa.string())).sum())
        is_scale = distinct <= 12 and counted >= 4 * distinct
        is_scale &= not any(re.search(r"\d[.,]\d", text) for text in values)
        mostly = self.numbers >= _MOSTLY * self.filled
        if not is_scale and (mostly or (words <= 3 and len(values) > 2 * words)):
            return "numeric", ""
        codes = sum(bool(re.fullmatch(r"\S*[0-9@]\S*", text)) for text in values)
        if unique and counted > 1 and (named or codes >= _MOSTLY * len(values)):
            return "keep", "it is an id"
        if distinct == 1 and self.filled == self.rows > 1:
            return "drop", "every cell is the same"
        if distinct <= FEW_CATEGORIES and (counted >= 2 * distinct or distinct < _FEWEST_IDS):
            return "categorical", ""
        return "text", "categories" if counted >= 3 * distinct else ""


class Survey:
    """Sees the columns of unknown type and those of dates, a chunk at a time."""

    def __init__(self) -> None:
        self.columns: dict[Name, Cells] = {}
        self.times: dict[Name, Cells] = {}  # They only show the order in dates.
        self.has_gaps = False

    def add(self, texts: Mapping[str, pa.Array], titles: Mapping[str, Name]) -> None:
        for role, title in titles.items():
            if option_of(role) in ("infer", "date"):
                cells = self.columns.setdefault(title, Cells(title, option_of(role) == "date"))
                cells.add(texts[role])
                self.has_gaps |= cells.filled < cells.rows
            elif role == "time":
                unclear = texts[role].filter(pc.match_substring_regex(texts[role], _DAY_OR_MONTH))
                self.times.setdefault(title, Cells(title, True)).add(unclear)

    def outcome(self, day_first: bool | None, source: str) -> dict[str, Any]:
        """As JSON can hold it: each column's title, option and note; the order in dates; and
        whether gaps are to be filled.
        """
        found = [
            (title, *cells.verdict()) for title, cells in self.columns.items() if not cells.is_date
        ]
        inferred = {title for title, name, _ in found if name == "date"}
        dates = [each for each in self.columns.values() if each.is_date or each.title in inferred]
        if day_first is None:
            day_first = _day_first([*dates, *self.times.values()], source)
        # New rows of a mixed table may well have gaps, even if these have none.
        fills = self.has_gaps or any(name in TYPED for _, name, _ in found)
        return {"columns": found, "day_first": day_first, "fills": fills}


def _day_first(dates: list[Cells], source: str) -> bool | None:
    """A table has one order, which any of its dates may show."""
    shown = {order: (each.title, cell) for each in dates for order, cell in each.shown.items()}
    if True in shown and False in shown:
        (title, cell), (other, second) = shown[True], shown[False]
        raise InputError(
            f"{source}: {cell!r} in column {title!r} has the day first, and {second!r} in column "
            f"{other!r} the month. Write all dates alike, as in 2024-01-31."
        )
    if set(shown) == {None}:
        title, cell = shown[None]
        raise InputError(
            f"{source}, column {title!r}: {cell!r} could have the day or the month first, and no "
            f"other date shows which. Add {option('day_first', True)} or "
            f"{option('day_first', False)}."
        )
    return next((order for order in (True, False) if order in shown), None)


def notes_of(outcome: Mapping[str, Any]) -> dict[str, str]:
    """For the attribute `inferred` of a feature set."""
    return {str(title): note for title, _, note in outcome["columns"] if note}
