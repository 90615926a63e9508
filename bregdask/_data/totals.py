"""Rows that sum up other rows, such as a spreadsheet's totals, subtotals and averages.

A name is no proof, since a class may be called total or average. So the numbers are checked.
"""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WORDS = (
    r"(sub[ -]?|grand |overall )?(total[es]?|sums?|means?|averages?|avg|median)"
    r"|(zwischen|gesamt)?summe|gesamt(ergebnis)?|mittelwert|somme|moyenne|suma|promedio"
)
_STATISTICS = r"all|overall|count|min(imum)?|max(imum)?|sd|st(d|\.? ?dev)"  # often other things
_NAMED = rf"(?i)^\W*(({_WORDS})\b.{{0,40}}|.{{0,40}}\b({_WORDS})|{_STATISTICS})\W*$"
_PLAIN = re.compile(rf"\W*({_WORDS})\W*")
_MANY = 10  # rows, whose sum no other row has by chance
_TAIL = 5  # so many rows at the end are checked even if they have no such name
_CLASS = 20  # so many rows of one name that sum up nothing are a class, and need no more checks


class _Fit(IntEnum):
    """How sure it is that a row sums up some others."""

    NONE = 0
    WEAK = 1  # They are so few that it may be chance.
    GOOD = 2
    CERTAIN = 3  # whatever the row is called


class _Sums:
    """Of each column, over some rows."""

    def __init__(self, width: int) -> None:
        self.total, self.count, self.peak = np.zeros((3, width))

    def add(self, rows: np.ndarray) -> None:
        known = np.isfinite(rows)
        rows = np.where(known, rows, 0)
        self.total += rows.sum(axis=0)
        self.count += known.sum(axis=0)
        self.peak = np.maximum(self.peak, np.abs(rows).max(axis=0, initial=0))

    def fit(self, row: np.ndarray) -> _Fit:
        """Cells may be empty, and some may be sums where others are means or ratios."""
        known = np.isfinite(row) & (self.count > 0) & ((self.total != 0) | (row != 0))
        if not known.any():
            return _Fit.NONE
        row, total, count, peak = (each[known] for each in (row, self.total, self.count, self.peak))
        sums = _is_sum(row, total, count)
        if 2 * sums.sum() >= len(row) and (sums & (np.abs(row) > 2.5 * peak)).any():
            return _Fit.CERTAIN if count.max() >= _MANY else _Fit.GOOD
        if not (sums | (np.abs(row - total / count) <= _rounding(row))).all():
            return _Fit.NONE
        enough = 2 if sums.all() and len(row) > 1 else 4
        return _Fit.GOOD if count.max() >= enough else _Fit.WEAK


def _rounding(row: np.ndarray) -> np.ndarray:
    """How far each value may be from the one that it was rounded from."""
    error = np.minimum(0.5, 0.01 * np.abs(row))
    for digits in range(8):
        error = np.where(row.round(digits) == row, error, 0.05 / 10**digits)
    return error + 1e-6 * np.abs(row)


def _is_sum(row: np.ndarray, total: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """The rows may have been rounded too, after they were added up."""
    return np.abs(row - total) <= _rounding(row) * (1 + np.sqrt(count))


class Chunk(NamedTuple):
    values: np.ndarray
    names: dict[int, str]  # from `named_rows`


class Totals(NamedTuple):
    """Rows by their position, each with its name."""

    sure: dict[int, str]
    doubtful: dict[int, str]  # They look like such rows, and their numbers do not bear it out.


class _Candidate(NamedTuple):
    row: int
    name: str
    fit: _Fit
    is_large: bool  # whether it has a value beyond all those above it


def named_rows(columns: Iterable[pa.Array]) -> dict[int, str]:
    """The rows that one of these columns of text calls a total or the like, with that text."""
    found: dict[int, str] = {}
    for texts in columns:
        rows = pc.indices_nonzero(pc.match_substring_regex(texts, _NAMED))
        found = dict(zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True)) | found
    return found


@np.errstate(all="ignore")
def sum_and_tail(values: np.ndarray, before: np.ndarray | float) -> tuple[np.ndarray | float, bool]:
    """The sum of these rows and those before, and whether one of the last may be such a sum."""
    total = values.sum(axis=0, dtype=float)
    total = before + (np.nansum(values, axis=0, dtype=float) if np.isnan(total).any() else total)
    tail = np.nan_to_num(values[: -_TAIL - 1 : -1].astype(float))
    sums = _is_sum(tail, total - tail.cumsum(axis=0), 100) & (tail != 0)
    return total, bool((2 * sums.sum(axis=1) >= np.maximum((tail != 0).sum(axis=1), 1)).any())


@np.errstate(all="ignore")
def find_totals(chunks: Iterable[Chunk], width: int) -> Totals:
    """Those of one table. The name "" stands for a blank label."""
    candidates, rows = _candidates(chunks, width)
    fitting = Counter(each.name.casefold() for each in candidates if each.fit)
    others = Counter(each.name.casefold() for each in candidates if not each.fit)
    unlike_class = [c for c in candidates if fitting[c.name.casefold()] > others[c.name.casefold()]]
    sure = {each.row: each.name for each in candidates if each.fit is _Fit.CERTAIN}
    if sure or any(each.fit is _Fit.GOOD for each in unlike_class):
        sure |= {each.row: each.name for each in unlike_class if each.fit}

    rest = [each for each in candidates if each.name and each.row not in sure]
    sizes, end = Counter(each.name.casefold() for each in rest), rows
    named = {each.row for each in rest if sizes[each.name.casefold()] == 1} | sure.keys()
    while end - 1 in named:
        end -= 1
    doubtful = {}
    for row, name, fit, is_large in rest:
        alone, at_edge = sizes[name.casefold()] == 1, row == 0 or row >= end
        plain = _PLAIN.fullmatch(name.casefold()) and (fit or is_large or rows >= _MANY)
        among_others = row >= end and rows - end > 1 and (sure or rows >= _MANY)
        if (alone and ((plain and at_edge) or among_others or (sure and is_large))) or re.match(
            r"(?i)\W*(sub|grand)[ -]?total\W*$", name
        ):
            doubtful[row] = name
    return Totals(sure, doubtful)


def _candidates(chunks: Iterable[Chunk], width: int) -> tuple[list[_Candidate], int]:
    """How well each row in question fits, and the number of all rows."""
    # The samples, those since the last subtotal, and all rows, as a careless SUM has them.
    samples, section, everything = _Sums(width), _Sums(width), _Sums(width)
    found: list[_Candidate] = []
    misses: Counter[str] = Counter()
    top, last, start = None, -2, 0

    def add(rows: np.ndarray, position: int) -> None:
        nonlocal section
        if len(rows):
            section = _Sums(width) if position == last + 1 else section
            for sums in (samples, section, everything):
                sums.add(rows)

    for chunk in chunks:
        values, done = chunk.values.astype(float), 0
        for at in sorted({*chunk.names, *range(len(values))[-_TAIL:]}):
            name = chunk.names.get(at) if misses[chunk.names.get(at, "")] < _CLASS else None
            if name is None and at < len(values) - _TAIL:
                continue
            add(values[done:at], start + done)
            row, done = values[at], at
            if name is None:
                fit = samples.fit(row)
                follows = fit is _Fit.GOOD and last == start + at - 1
                if fit is not _Fit.CERTAIN and not follows:
                    continue
                fit = _Fit.CERTAIN
            else:
                fit = max(sums.fit(row) for sums in (samples, section, everything))
                misses[name] += -1 if fit else 1
            is_large = bool((np.abs(row) > samples.peak).any() and samples.count.any())
            found.append(_Candidate(start + at, name or "", fit, is_large))
            if fit:
                everything.add(row[None])
                last, done = start + at, at + 1
            elif start + at == 0:
                top, done = row, 1
        add(values[done:], start + done)
        start += len(values)
    if top is not None:  # It may sum up those below it.
        found[0] = found[0]._replace(fit=samples.fit(top))
    return found, start
