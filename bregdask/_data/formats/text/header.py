"""Where the samples of a text table begin, and which row names its columns.

This relies on the one thing known about a feature table: it is mostly numbers. A general
sniffer takes a header of numbers for a sample, and silently skips a short first row.
Here no row is left out without a warning, unless it is plainly a header.
"""

import logging
import re

from bregdask._data.formats.cells import NUMBER, Cells, count_numbers, filled, is_value, show
from bregdask._data.formats.columns import Request, fold, is_position
from bregdask._data.formats.text.first_row import Verdict, comes_again, counts_up, judge, words_in
from bregdask._errors import InputError, option

log = logging.getLogger("bregdask")


def find_start(
    rows: list[Cells], typical: Cells, spaced: bool, request: Request, name: str
) -> tuple[int, bool]:
    """The first row below any title, and whether it is a header. `typical` is some sample."""
    if not count_numbers(typical):
        return _start_of_words(rows, len(typical), request, name)
    named = {fold(spec) for _, spec in request.specs() if not is_position(spec)}
    headed, width = request.reading.header, len(typical)
    first = _first_with_numbers(rows, typical, spaced, named)

    def distinct(at: int) -> int:
        return len({cell.strip() for cell in rows[at][1:]} - {""}) + 1

    def could_head(at: int) -> bool:
        """A header of the wrong length is reported later, unless it may be just a sentence."""
        cells = rows[at]
        if count_numbers(cells) and filled(cells) != filled(typical) and is_title(at):
            return False
        if spaced or cells[0].startswith("#") or headed is False:
            names = len(cells) - (spaced and cells[0] == "#")
            short = spaced and first == 1  # R gives the row names no header
            return 2 * distinct(at) > width and names in (width, width - short)
        return 2 * distinct(at) >= max(width, 3) or width == 1

    def is_title(at: int) -> bool:
        return _is_title(rows[at], spaced)

    def below(at: int) -> list[Cells]:
        return [cells for cells in rows[at + 1 :] if len(cells) == width]

    above = list(filter(could_head, range(first)))
    naming = [at for at in (*above, first) if _names_a_column(rows[at], named)]
    naming = naming[:-1] if naming[1:] and naming[-1] == first else naming
    # In a narrow table a title can have as many cells as a header, and hide the header below it.
    verdict, heads = Verdict.SAMPLE, (Verdict.HEADER, Verdict.EITHER)
    if not naming and (not above or spaced or width < 3):
        verdict = judge(rows[first], below(first), request)
    if verdict in heads and all(map(is_title, above)):
        above = []
    elif width < 3 or spaced:
        above = [at for at in above if not is_title(at)] or above[-1:]
    if verdict is Verdict.LIKELY_SAMPLE and first and not above:
        verdict = Verdict.EITHER  # a table with a title mostly has a header too
    start = max(naming or above[:: -1 if width == 1 else 1] or [first], key=distinct)
    top = rows[start]
    if headed is None:
        headed = bool(naming or above) or verdict is Verdict.HEADER
        if not headed and verdict is Verdict.EITHER:
            raise _either(top, name)
        if not headed and verdict is Verdict.LIKELY_SAMPLE:
            log.warning(
                f"{name}: took the first row, {show(top)}, for a sample. "
                f"If it is a header, add {option('header', True)}."
            )
        samples = below(max(start, first - 1))
        if headed and not naming and (count_numbers(top) or comes_again(top, samples)):
            log.warning(
                f"{name}: took the row {show(top)} for a header. "
                f"If it is a sample, add {option('header', False)}."
            )
    doubtful = verdict in heads and (spaced or width == 1)
    doubtful |= verdict is Verdict.LIKELY_SAMPLE and is_title(start)
    if start < first and (doubtful or (count_numbers(rows[first]) > 2 and counts_up(rows[first]))):
        log.warning(f"{name}: took the row {show(rows[first])} for a sample, not a second header.")
    _warn_of_title(rows[:start], name)
    return start, headed


def _first_with_numbers(rows: list[Cells], typical: Cells, spaced: bool, named: set[str]) -> int:
    """The first sample, which may have little more than its label, or else a header of numbers."""
    usual = count_numbers(typical)
    numeric = [cells for cells in rows if _is_numeric(cells, usual)]
    for at, cells in enumerate(rows):
        others = [other for other in numeric if other is not cells]
        if _is_labelled(cells, others):
            return at
        if _is_numeric(cells, usual):
            after = rows[at + 1] if at + 2 < len(rows) else typical
            header_next = _names_a_column(after, named) or len(words_in(after)) == len(typical)
            if (
                (_fits(cells, typical) and not header_next)
                or cells is typical
                or not _is_title(cells, spaced)
            ):
                return at
    return rows.index(typical)


def _names_a_column(cells: Cells, named: set[str]) -> bool:
    return bool(named) and any(fold(cell.removeprefix("# ")) in named for cell in cells)


def _start_of_words(rows: list[Cells], width: int, request: Request, name: str) -> tuple[int, bool]:
    """The same for a table of categorical columns alone, whose categories recur."""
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


def _is_labelled(top: Cells, below: list[Cells]) -> bool:
    """Whether most of the row's words recur in their columns."""
    again = [any(cells[at : at + 1] == [top[at]] for cells in below) for at in words_in(top)]
    return 2 * sum(again) > len(again)


def _is_title(cells: Cells, spaced: bool) -> bool:
    """Whether a row is a comment, a year, or words with a number such as Table 1."""
    text = (" " if spaced else ",").join(cells[: filled(cells)]).strip()
    if text.startswith("#"):  # as a spreadsheet's errors do too
        return not re.fullmatch(r"#[A-Z/0]+[!?]|#N/A|#{3,}", cells[0]) or filled(cells) == 1
    if re.fullmatch(r"(19|20)\d\d", text):
        return True
    return count_numbers(cells) < 2 and bool(re.search(r"[^\W\d_][:,]? +\d+(?![.,]?\d)", text))


def _fits(cells: Cells, typical: Cells) -> bool:
    """Whether a row has a value wherever a sample has a number."""
    return len(cells) == len(typical) and all(
        is_value(cell)
        for cell, usual in zip(cells, typical, strict=True)
        if NUMBER.fullmatch(usual)
    )
