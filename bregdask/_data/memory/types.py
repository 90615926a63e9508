"""The types of a data frame's columns, and its numbers that are held as text."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bregdask._data.formats.cells import is_value
from bregdask._data.formats.columns import is_named_like_id
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.notation import YES_NO, Notation, are_yes_no, is_number
from bregdask._data.inference import Survey
from bregdask._data.wording import some
from bregdask._errors import InputError
from bregdask._preprocess.columns import GAPS, Name

_CHUNK_ROWS, _HEAD_ROWS = 2**16, 200


def texts_of(values: Any, title: Any, rows: int) -> pa.Array:
    """With the empty string for a missing one."""
    if not pd.api.types.is_list_like(values) or len(values) != rows:
        raise InputError(f"Column {title!r} needs one value for each of the {rows:,} samples.")
    column = pd.Series(list(values), dtype=object)
    return pa.array(list(map(str, column.where(column.notna(), ""))), pa.string())


def survey_of(
    frame: pd.DataFrame, settled: Collection[Any], dates: dict[Any, Any], infer: bool
) -> Survey:
    """Of its `dates`, and under `infer` of the other columns that may not be numbers."""
    survey, columns = Survey(), {f"date:{title}": (title, each) for title, each in dates.items()}
    for title, column in frame.items() if infer else ():
        if title not in settled:
            plain = pd.api.types.is_numeric_dtype(column.dtype)
            survey.has_gaps |= column.hasnans
            if not plain or is_named_like_id(title) or (column.hasnans and not column.count()):
                columns[f"infer:{title}"] = title, column
    for role, (title, column) in columns.items():
        texts = texts_of(column, title, len(frame))
        for start in range(0, len(texts), _CHUNK_ROWS):
            survey.add({role: texts[start : start + _CHUNK_ROWS]}, {role: title})
    return survey


def with_numbers(
    frame: pd.DataFrame, besides: Collection[Any], decimal: str | None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The frame with its other columns read as a file's are, and their units. A gap is NaN."""
    texts = {
        at: texts_of(frame.iloc[:, at], title, len(frame))
        for at, (title, dtype) in enumerate(frame.dtypes.items())
        if not pd.api.types.is_numeric_dtype(dtype) and title not in besides
    }
    if not texts:
        return frame, {}
    heads: dict[Name, list[str]] = {
        frame.columns[at]: each[:_HEAD_ROWS].to_pylist() for at, each in texts.items()
    }
    if textual := [title for title, cells in heads.items() if _are_words(cells)]:
        title, *others = textual
        raise InputError(
            f"Column {title!r} holds {dict(frame.dtypes)[title]}, and features must be numbers. "
            + f"Nor are these: {some(others, 100)}. " * bool(others)
            + "Drop it, or give it to as_features as categorical, text, date, keep, labels, ids "
            "or groups. With infer=True, that works out the types."
        )
    notation, frame = Notation.of(heads, decimal, "The frame"), frame.copy(deep=False)
    for at, each in texts.items():
        values, faults = notation.read(each, frame.columns[at])
        refuse(faults)
        frame.isetitem(at, np.array(values))
    return frame, {str(title): unit for title, unit in notation.units.items() if unit}


def with_booleans(frame: pd.DataFrame, titles: Collection[Any]) -> pd.DataFrame:
    """With true and false in those of these columns that say yes and no."""
    frame = frame.copy(deep=False)
    for at, (title, dtype) in enumerate(frame.dtypes.items()):
        if title in titles and not pd.api.types.is_numeric_dtype(dtype):
            cells = frame.iloc[:, at].astype("string").str.strip()
            if are_yes_no(cells[~cells.isin(GAPS)].dropna().unique()):
                frame.isetitem(at, cells.str.lower().map(YES_NO).array)
    return frame


def _are_words(cells: list[str]) -> bool:
    cells = [cell for cell in cells if cell.strip() not in GAPS]
    return bool(cells) and not any(is_value(cell) or is_number(cell) for cell in cells)


def refuse(faults: dict[int, Fault]) -> None:
    """A frame's rows are never left out, since results are to line up with them."""
    for row in sorted(faults):
        problem, column, remedy = faults[row]
        raise InputError(f"Row {row}, column {column!r}: {problem}. {remedy}.")
