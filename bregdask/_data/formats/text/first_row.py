"""Whether a first row with numbers names the columns, as 0,1,2,... or wavelengths do."""

import re
from enum import Enum, auto

import numpy as np

from bregdask._data.formats.cells import NUMBER, Cells, is_value
from bregdask._data.formats.columns import Request, find, fold

_HEADINGS = {"id", "name", "sample", "label", "class", "target"}
_LIKELY_HEADINGS = {"y", "kind", "type", "category", "species", "group", "labels"}
_SURE = 8  # so many numbers are not in order by chance
_NARROW = 2  # with so few features, their order says nothing
_ODDS = 100  # among so many possible rows, a sample is not 0,1,... by chance


class Verdict(Enum):
    HEADER = auto()
    EITHER = auto()  # the user must say
    LIKELY_SAMPLE = auto()  # which is worth a warning
    SAMPLE = auto()


def words_in(cells: Cells) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell.strip() and not is_value(cell)]


def comes_again(top: Cells, below: list[Cells]) -> bool:
    """Whether a word of the row recurs in its column, as a label does and a name does not."""
    return any(cells[at : at + 1] == [top[at]] for at in words_in(top) for cells in below)


def judge(top: Cells, below: list[Cells], request: Request) -> Verdict:
    """What a row is, given the samples below it."""
    if not below or len(top) != len(below[0]) or comes_again(top, below):
        return Verdict.SAMPLE
    words, numbers = words_in(top), [at for at, cell in enumerate(top) if NUMBER.fullmatch(cell)]
    picked = {at for _, spec in request.specs() for at in find(range(1, len(top) + 1), spec)}
    # Signs of a name: a word over numbers or over labels that all recur, or a number over words.
    over_numbers = {at for at in words if all(NUMBER.fullmatch(cells[at]) for cells in below)}
    over_labels = any(2 * len({cells[at] for cells in below}) < len(below) for at in words)
    over_words = any(
        all(cells[at].strip() and not is_value(cells[at]) for cells in below) for at in numbers
    )
    own = _values(top, numbers)
    steps = _steps(own)
    whole = all(top[at].strip().isdecimal() for at in numbers)
    if len(steps) > 1 and not (_is_ordered(steps) or over_numbers):
        named = over_labels and any(fold(top[at]) in _HEADINGS for at in words)
        return Verdict.HEADER if named else Verdict.SAMPLE

    samples = np.array([_values(cells, numbers) for cells in below[:20]])
    steps_below = _steps(samples)
    even = _is_even(steps) and not (len(steps) > 1 and all(map(_is_even, steps_below)))
    counts, long = (even or len(numbers) == 1) and counts_up(top), len(numbers) >= _SURE
    signs = over_numbers or over_labels or over_words or not top[0].strip()
    if (even and (long or (counts and signs))) or any(fold(top[at]) in _HEADINGS for at in words):
        return Verdict.HEADER

    rising = whole and len(numbers) > 0 and bool((steps > 0).all())
    narrow = len(set(numbers) - picked) <= _NARROW
    large = rising and own[0] >= 100  # as years and wavelengths are
    heading = any(fold(top[at]) in _LIKELY_HEADINGS for at in words)
    fractions = all(any(re.search(r"[.,]", cells[at]) for at in numbers) for cells in below)
    if (
        picked & over_numbers
        or (long and _is_ordered(steps) and not any(map(_is_ordered, steps_below)))
        or (counts and (fractions or _is_too_neat(own, samples)))
        or (counts and own[0] == 0 and len(numbers) > _NARROW)  # as pandas names its columns
        or (over_labels and (counts or (large and narrow)))
        or (heading and (counts or large))
        or (large and _is_far(own, samples))
    ):
        return Verdict.EITHER
    odd = (over_labels or (fractions and whole)) and (_is_ordered(steps) or len(numbers) == 1)
    doubt = counts or odd or (even and len(steps) > 1) or (rising and narrow) or large
    return Verdict.LIKELY_SAMPLE if doubt else Verdict.SAMPLE


def _is_far(own: np.ndarray, samples: np.ndarray) -> bool:
    """Whether each value is far above all in its column, or is a year above other numbers."""
    with np.errstate(all="ignore"):
        beyond = own > samples.max(axis=0) + 10 * np.ptp(samples, axis=0)
        years = (abs(own - 2000) <= 100) & (abs(samples - 2000) > 500).all(axis=0)
    return len(samples) > 1 and bool((beyond | years).all())


def _is_too_neat(own: np.ndarray, samples: np.ndarray) -> bool:
    """Whether 0,1,... stands above values that are spread widely, and in no order."""
    if len(samples) < (2 if own[0] == 0 else 5) or (samples == own).all(axis=1).any():
        return False
    with np.errstate(all="ignore"):
        rows = np.vstack([own, samples])
        counted = any(_is_even(steps) for steps in _steps(rows.T)) or (_steps(rows.T) > 0).all()
        return not counted and bool(np.prod(np.ptp(rows, axis=0) + 1) >= _ODDS)


def counts_up(cells: Cells) -> bool:
    """Whether the row's numbers are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [cell.strip() for cell in cells if NUMBER.fullmatch(cell)]
    return any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))


def _values(cells: Cells, columns: list[int]) -> np.ndarray:
    texts = (cells[at] for at in columns)
    return np.array([float(t.replace(",", ".")) if NUMBER.fullmatch(t) else np.nan for t in texts])


def _steps(values: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.diff(values)


def _is_ordered(steps: np.ndarray) -> bool:
    return len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())


def _is_even(steps: np.ndarray) -> bool:
    return _is_ordered(steps) and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
