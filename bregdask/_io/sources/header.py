"""Where the samples of a text table begin, and which row names its columns.

This relies on the one thing known about a feature table: it is mostly numbers. A general
sniffer takes a header of numbers for a sample, and silently skips a short first row.
Here no row is left out without a warning, unless it is plainly a header.
"""

import logging
import re

import numpy as np

from bregdask._errors import InputError, option
from bregdask._io.sources.cells import NUMBER, Cells, count_numbers, filled, is_value, show
from bregdask._io.sources.columns import Request, find, fold, is_position

_HEADINGS = {"id", "name", "sample", "label", "class", "target"}
_SURE = 8  # so many numbers are not in order by chance

log = logging.getLogger("bregdask")


def find_start(
    rows: list[Cells], typical: Cells, spaced: bool, request: Request, name: str
) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header. `typical` is some sample."""
    if not (usual := count_numbers(typical)):
        return _start_of_words(rows, len(typical), request, name)
    numeric = [cells for cells in rows if _is_numeric(cells, usual)]
    first = next(
        at for at, cells in enumerate(rows) if cells is numeric[0] or _is_labelled(cells, numeric)
    )  # which may be a sample with little more than its label
    named = {fold(spec) for _, spec in request.specs() if not is_position(spec)}
    headed, width = request.reading.header, len(typical)

    def distinct(at: int) -> int:
        return len({cell.strip() for cell in rows[at][1:]} - {""}) + 1

    def could_head(at: int) -> bool:
        """A header of the wrong length is reported later, unless it may be just a sentence."""
        cells = rows[at]
        if spaced or cells[0].startswith("#") or headed is False:
            names = len(cells) - (spaced and cells[0] == "#")
            short = spaced and first == 1  # R gives the row names no header
            return 2 * distinct(at) > width and names in (width, width - short)
        return 2 * distinct(at) >= max(width, 3) or width == 1

    def names_a_column(at: int) -> bool:
        return any(fold(cell.removeprefix("# ")) in named for cell in rows[at])

    above = list(filter(could_head, range(first)))
    naming = list(filter(names_a_column, above)) or list(filter(names_a_column, [first]))
    start = max(naming or above or [first], key=distinct)
    top = rows[start]
    below = [cells for cells in rows[max(start + 1, first) :] if len(cells) == width]
    if headed is None:
        headed = bool(naming or above) or _is_numeric_header(top, below, request, name)
        if headed and not naming and (count_numbers(top) or _comes_again(top, below)):
            log.warning(
                f"{name}: took the row {show(top)} for a header. "
                f"If it is a sample, add {option('header', False)}."
            )
    if start < first and count_numbers(rows[first]) > 2 and _counts_up(rows[first]):
        log.warning(f"{name}: took the row {show(rows[first])} for a sample, not a second header.")
    _warn_of_title(rows[:start], name)
    return start, headed


def _start_of_words(rows: list[Cells], width: int, request: Request, name: str) -> tuple[int, bool]:
    """The same for a table of categorical columns alone, whose levels recur."""
    start = next((at for at, cells in enumerate(rows) if 2 * filled(cells) > width), 0)
    top, headed = rows[start], request.reading.header
    if headed is None:
        named = {fold(part) for _, spec in request.specs() for part in spec.split(",")}
        headed = any(fold(cell) in named and not is_position(cell) for cell in top)
        if not headed and not _is_labelled(top, rows[start + 1 :]):
            raise _either(top, name)
    _warn_of_title(rows[:start], name)
    return start, headed


def _warn_of_title(title: list[Cells], name: str) -> None:
    if title:
        log.warning(
            f"{name}: took {len(title)} row(s) above the table for a title, and left them out. "
            f"The first is {show(title[0])}."
        )


def _either(top: Cells, name: str) -> InputError:
    return InputError(
        f"{name}: the first row, {show(top)}, could be a header or a sample. "
        f"Add {option('header', True)} or {option('header', False)}."
    )


def _is_numeric(cells: Cells, usual: int) -> bool:
    """Whether a row holds about as many values as a sample, or else nothing but values."""
    values = sum(map(is_value, cells))
    return 2 * values >= usual or values == sum(bool(c.strip()) for c in cells)


def _words(cells: Cells) -> list[int]:
    return [at for at, cell in enumerate(cells) if cell.strip() and not is_value(cell)]


def _comes_again(top: Cells, below: list[Cells]) -> bool:
    """Whether a word of the row recurs in its column, as a label does and a name does not."""
    return any(cells[at : at + 1] == [top[at]] for at in _words(top) for cells in below)


def _is_labelled(top: Cells, below: list[Cells]) -> bool:
    """Whether most of the row's words recur in their columns."""
    again = [any(cells[at : at + 1] == [top[at]] for cells in below) for at in _words(top)]
    return 2 * sum(again) > len(again)


def _is_numeric_header(top: Cells, below: list[Cells], request: Request, name: str) -> bool:
    """Whether a first row of numbers names the columns, as 0,1,2,... or wavelengths do."""
    if not below or len(top) != len(below[0]) or _comes_again(top, below):
        return False
    words, numbers = _words(top), [at for at, cell in enumerate(top) if NUMBER.fullmatch(cell)]
    # Signs that a word is a name: it stands over numbers, or over labels that all recur.
    over_numbers = {at for at in words if all(NUMBER.fullmatch(cells[at]) for cells in below)}
    over_labels = any(2 * len({cells[at] for cells in below}) < len(below) for at in words)
    steps, *steps_below = (_steps([cells[at] for at in numbers]) for cells in [top, *below[:20]])
    even = _is_even(steps) and not (len(steps) > 1 and all(map(_is_even, steps_below)))
    counts, long = even and _counts_up(top), len(numbers) >= _SURE
    if (even and long) or (counts and (over_numbers or over_labels or not top[0].strip())):
        return True
    jumbled = len(steps) > 1 and not (_is_ordered(steps) or over_labels or over_numbers)
    if any(fold(top[at]) in _HEADINGS for at in words) and not jumbled:
        return True

    picked = {at for _, spec in request.specs() for at in find(range(1, len(top) + 1), spec)}
    fractions = all(any(re.search(r"[.,]", cells[at]) for at in numbers) for cells in below)
    in_order = long and _is_ordered(steps) and not any(map(_is_ordered, steps_below))
    if in_order or (counts and fractions) or picked & over_numbers:
        raise _either(top, name)
    odd = over_labels or (fractions and all(top[at].strip().isdecimal() for at in numbers))
    if counts or (even and len(steps) > 1) or (odd and (_is_ordered(steps) or len(numbers) == 1)):
        log.warning(
            f"{name}: took the first row, {show(top)}, for a sample. "
            f"If it is a header, add {option('header', True)}."
        )
    return False


def _counts_up(cells: Cells) -> bool:
    """Whether the row's numbers are 0, 1, 2, ... or 1, 2, 3, ..."""
    numbers = [cell.strip() for cell in cells if NUMBER.fullmatch(cell)]
    return any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))


def _steps(cells: Cells) -> np.ndarray:
    values = [float(c.replace(",", ".")) if NUMBER.fullmatch(c) else np.nan for c in cells]
    with np.errstate(all="ignore"):
        return np.diff(values)


def _is_ordered(steps: np.ndarray) -> bool:
    return len(steps) > 0 and bool((steps > 0).all() or (steps < 0).all())


def _is_even(steps: np.ndarray) -> bool:
    return _is_ordered(steps) and np.allclose(steps, steps[0], rtol=1e-6, atol=0)
