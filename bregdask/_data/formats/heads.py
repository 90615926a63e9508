"""Which of a table's features are not numbers, going by their first cells."""

from collections.abc import Mapping

from bregdask._data.formats.cells import is_value
from bregdask._data.formats.columns import Columns, Request, is_named_like_id
from bregdask._data.formats.faults import not_numbers
from bregdask._data.formats.notation import are_yes_no, is_number
from bregdask._preprocess.columns import GAPS


def with_types(
    columns: Columns, heads: Mapping[int, list[str]], request: Request, name: str, advice: str = ""
) -> Columns:
    """Under --infer, those that may not be are left to a survey. Otherwise they are refused.

    `heads` has the first cells of the columns that are held as text, by position.
    """
    unknown, textual = set(), {}
    for at, title in zip(columns.positions, columns.features, strict=True):
        cells = [cell for cell in heads.get(at, ()) if cell.strip() not in GAPS]
        words = (cell for cell in cells if not _is_numeric(cell))
        if request.reading.infer and title not in columns.numeric:
            unsure = (at in heads and not cells) or any(words) or is_named_like_id(title)
            unknown |= {at} if unsure or any(map(_is_none, cells)) else set()
        elif request.wanted is not None and are_yes_no(cells):
            continue  # The model has booleans there.
        elif cells and title not in request.numbers and not any(map(_is_numeric, cells)):
            textual[title] = f"text, such as {cells[0][:60]!r}"
    if textual:
        raise not_numbers(textual, name, advice)
    return columns.with_unknown(unknown, name) if unknown else columns


def _is_numeric(cell: str) -> bool:
    return is_value(cell) or is_number(cell)


def _is_none(cell: str) -> bool:
    """It may stand for a gap, or be a category."""
    return cell.strip().lower() == "none"
