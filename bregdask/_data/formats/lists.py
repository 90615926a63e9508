"""A column whose cells each hold all the features of a row, as a list or as the text of one."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.columns import Columns, Request, assign, find
from bregdask._data.formats.faults import Fault
from bregdask._data.wording import some
from bregdask._errors import InputError, option, suggest
from bregdask._preprocess.columns import Name, check_width

# As JSON, Python, NumPy, PyTorch and PostgreSQL print a list of numbers.
_START = r"""(?:(?:np\.)?array\(|tensor\()?[\[({][\s\[(']*(?:np\.\w+\()?"""
_FIRST = r"""[-+]?(?:\d+\.?\d*|\.\d+|nan|inf|null|None)(?:e[-+]?\d+)?[\s,')\]}]"""
_LIST = re.compile(rf"\s*{_START}{_FIRST}", re.IGNORECASE)
_WRAPPING = r",\s*(dtype|device|grad_fn|requires_grad)=.*|(np\.\w+|array|tensor)\(|[\[\](){}']"

log = logging.getLogger("bregdask")


def is_list(cell: str) -> bool:
    """An interval such as (0, 5] is none, and nor is an accountant's negative number, (5)."""
    if not _LIST.match(cell) or (cell.lstrip().startswith("(") and "," not in cell):
        return False
    return all(
        cell.count(opening) == cell.count(closing) for opening, closing in ("[]", "()", "{}")
    )


def split_lists(texts: pa.Array) -> pa.ListArray:
    """The items of each list, still as text."""
    bare = pc.replace_substring_regex(texts, _WRAPPING, "")
    # Commas that do not stand between all the items may be decimal marks. They stay, as faults.
    mixed = pc.and_(*(pc.match_substring_regex(bare, gap) for gap in (r"\d,\d", r"\S\s+\S")))
    bare = pc.ascii_trim_whitespace(pc.if_else(mixed, bare, pc.replace_substring(bare, ",", " ")))
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(bare, ""), None, bare))


def usual_length(lists: Iterable[pa.Array], title: Name, name: str) -> int:
    """The commonest length in the first of these batches that has any values."""
    for batch in lists:
        if lengths := Counter(filter(None, pc.list_value_length(batch).to_pylist())):
            ((width, _),) = lengths.most_common(1)
            check_width(width, name)
            return width
    raise InputError(f"{name} has no values in column {title!r}. Export it again.")


def whole_lists(lists: pa.Array, title: Name, width: int, faults: dict[int, Fault]) -> np.ndarray:
    """Which lists have so many values. The others are added to `faults`."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    for at in np.flatnonzero(lengths != width).tolist():
        faults.setdefault(at, Fault(f"the list has {lengths[at]} values, not {width}", title))
    return lengths == width


def assign_with_lists(
    names: Sequence[Name], lists: Collection[int], request: Request, name: str, index: Sequence[int]
) -> tuple[Columns, int | None]:
    """Give each column its role, and say which of the `lists` holds the features, if one does.

    Then `features` has that column's name, until `with_length` gives its items.
    """
    wanted = request.reading.features
    named = [at for at in find(names, wanted) if at in lists] if wanted else []
    # The reference set's width tells which columns a query set lacks, unless one holds them all.
    columns = assign(names, replace(request, width=None) if lists else request, name, index)
    found = named or [at for at in columns.positions if at in lists]
    if not named:
        hint = suggest(wanted or "", (str(names[at]) for at in lists)) if lists else ""
        refuse_features(request, name, "has no column of lists by that name", hint)
    if not found:
        return columns, None
    title, *others = (names[at] for at in found)
    if others:
        raise InputError(
            f"{name} has the list columns {title!r} and {others[0]!r}, and only one can hold the "
            f"features. Name it with {option('features')}."
        )
    if not named and (unused := [other for other in columns.features if other != title]):
        log.warning(f"{name}: the features are the lists in {title!r}; left out {some(unused, 8)}.")
    return replace(columns, features=[title], positions=found), found[0]


def with_length(columns: Columns, width: int) -> Columns:
    items: list[Name] = list(range(1, width + 1))
    return replace(
        columns, features=items, numeric=items * (columns.features[0] in columns.numeric)
    )


def refuse_features(request: Request, name: str, reason: str, hint: str = "") -> None:
    """The option names nothing here."""
    if (wanted := request.reading.features) and request.for_reference:
        raise InputError(
            f"{option('features', wanted)} names an array, a sheet or a column of lists, and "
            f"{name} {reason}. "
            + (hint or f"Leave the option out, and any columns with {option('drop')}.")
        )
