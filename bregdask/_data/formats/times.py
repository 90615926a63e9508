"""The column of `--time`: numbers or dates in their usual spellings, as text in one spelling."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.dates import read_dates
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.notation import Notation, are_gaps, mask
from bregdask._preprocess.columns import Name

PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d\d?)?$"
_THOUSANDS = r"^-?[1-9]\d{0,2}\.\d{3}$"  # where the decimal mark is a comma
_FRACTION = r":\d\d:\d\d[.,](?P<digits>\d{1,6})"


def read_times(
    texts: pa.Array, title: Name, day_first: bool | None, notation: Notation
) -> tuple[pa.Array, dict[int, Fault]]:
    """Numbers as programs write them, and dates in ISO 8601; and the cells that are neither."""
    texts = pc.utf8_trim_whitespace(texts)
    plain = mask(pc.match_substring_regex(texts, PLAIN))
    faults = dict.fromkeys(
        np.flatnonzero(are_gaps(texts)).tolist(), Fault("the time is missing", title, "Fill it in")
    )
    if notation.decimal == ",":
        for at in np.flatnonzero(mask(pc.match_substring_regex(texts, _THOUSANDS))).tolist():
            problem = f"the point in {texts[at].as_py()!r} could mark thousands or decimals"
            faults[at] = Fault(problem, title, "Write it without one")
    if plain.all():
        return texts, faults
    rows, others = np.flatnonzero(~plain), texts.filter(~plain)
    dates, wrong = read_dates(others, title, day_first)
    digits = pc.struct_field(pc.extract_regex(others, _FRACTION), "digits")
    dates = pc.coalesce(pc.binary_join_element_wise(dates, digits, "."), dates)
    if wrong:
        numbers = notation.read(others, title)[0]
        dates = pc.if_else(np.isfinite(numbers), pa.array(numbers).cast(pa.string()), dates)
        for at in (at for at in wrong if not np.isfinite(numbers[at])):
            problem = wrong[at].problem
            problem += " or a number" * problem.endswith("a date")
            faults[int(rows[at])] = wrong[at]._replace(problem=problem)
    return pc.replace_with_mask(texts, pa.array(~plain), dates), faults
