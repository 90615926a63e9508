"""Dates and times in their usual spellings, as one: ISO 8601, and in UTC if they have a zone."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.faults import Fault
from bregdask._data.formats.notation import are_gaps, mask
from bregdask._errors import option
from bregdask._preprocess.columns import Name

_MONTHS = "january february march april may june july august september october november december"
_NUMBERS = {name[:n]: at for at, name in enumerate(_MONTHS.split(), 1) for n in (3, 9)} | {
    "sept": 9
}
_NAME, _NTH = f"(?P<month>{'|'.join(_NUMBERS)})\\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +|,? at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d):?(?P<part>\d\d)?)?)?"
)
_FORMS = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<one>\d\d?)(?:[-/]|\. ?)(?P<two>\d\d?)(?:[-/]|\. ?)(?P<year>\d{4})",
    r"(?P<one>\d\d?)/(?P<two>\d\d?)/(?P<year>\d\d)",
    r"(?P<one>\d\d)\.(?P<two>\d\d)\.(?P<year>\d\d)",
    rf"{_NTH}\.?[-/ ]?{_NAME},?[-/ ]?(?P<year>\d{{4}}|\d\d)",
    rf"{_NAME}[- ]{_NTH},?[- ](?P<year>\d{{4}}|\d\d)",
    rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_NTH}",
    rf"{_NAME}[- ](?P<year>\d{{4}})",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
)


class Readings(NamedTuple):
    """Of each cell, with NaT where it has none. They differ only for the likes of 01/02/2024."""

    day_first: np.ndarray
    month_first: np.ndarray


def readings(texts: pa.Array) -> Readings:
    """Of these trimmed cells."""
    found = Readings(*np.full((2, len(texts)), np.datetime64("NaT", "s")))
    rows = np.flatnonzero(mask(pc.match_substring_regex(texts, r"^.{0,30}\d\d.{0,40}$")))
    for form in _FORMS:
        if not len(rows):
            break
        parts = pc.extract_regex(pc.ascii_lower(texts.take(rows)), f"^{_WEEKDAY}{form}{_TIME}$")
        matched = mask(parts.is_valid())
        parts, own, rows = parts.filter(matched), rows[matched], rows[~matched]
        fields = {
            f.name: _numbers(each) for f, each in zip(parts.type, parts.flatten(), strict=True)
        }
        if "one" in fields:
            one, two = fields["one"], fields["two"]
            found.day_first[own] = _moments(fields | {"day": one, "month": two})
            found.month_first[own] = _moments(fields | {"day": two, "month": one})
            usual = own[_are_dotted(texts.take(own)) & ~np.isnat(found.day_first[own])]
            found.month_first[usual] = found.day_first[usual]
        else:
            found.day_first[own] = found.month_first[own] = _moments(fields)
    return found


def _are_dotted(texts: pa.Array) -> np.ndarray:
    """As in 31.01.2024, where the day always comes first."""
    return mask(pc.match_substring_regex(texts, r"^\D*\d\d?\. ?\d\d?\."))


def _numbers(texts: pa.Array) -> np.ndarray:
    coded, words = texts.dictionary_encode(), _NUMBERS | {"": 0, "am": 1, "pm": 2}
    values = [words[text] if text in words else int(text) for text in coded.dictionary.to_pylist()]
    return np.array(values, np.int64)[coded.indices.to_numpy()]


def _moments(fields: dict[str, np.ndarray]) -> np.ndarray:
    year, month, hour, half = (fields[name] for name in ("year", "month", "hour", "half"))
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)  # as POSIX has it
    start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    day = start.astype("M8[D]") + (fields.get("day", 1) - 1)
    sound = (month >= 1) & (month <= 12) & (day.astype("M8[M]") == start)
    sound &= (hour <= np.where(half, 12, 24)) & (fields["minute"] < 60) & (fields["second"] <= 60)
    hour = np.where(half, hour % 12 + 12 * (half - 1), hour)
    zone = 60 * fields["zone"] + np.where(fields["zone"] < 0, -1, 1) * fields["part"]
    seconds = 60 * (60 * hour + fields["minute"] - zone) + fields["second"]
    return np.where(sound, day.astype("M8[s]") + seconds, np.datetime64("NaT", "s"))


def read_dates(
    texts: pa.Array, title: Name, day_first: bool | None
) -> tuple[pa.Array, dict[int, Fault]]:
    """The cells in ISO 8601, with the empty string for a gap; and those that are neither."""
    coded = pc.utf8_trim_whitespace(texts).dictionary_encode()
    texts, codes = coded.dictionary, coded.indices.to_numpy()
    both = readings(texts)
    both.month_first[_are_dotted(texts) & np.isnat(both.day_first)] = np.datetime64("NaT")
    chosen, other = both if day_first else both[::-1]
    wrong = np.isnat(chosen) & ~are_gaps(texts)
    faults = {}
    for row in np.flatnonzero(wrong[codes]).tolist():
        cell = texts[codes[row]].as_py()[:60]
        if np.isnat(other[codes[row]]):
            faults[row] = Fault(f"{cell!r} is not a date", title, "Write it as in 2024-01-31")
        else:
            problem = f"{cell!r} is not a date with the {'day' if day_first else 'month'} first"
            remedy = (
                f"Correct it, add {option('day_first', not day_first)} if all are the other way"
            )
            faults[row] = Fault(problem, title, remedy)
    return pa.array(chosen, from_pandas=True).cast(pa.string()).fill_null("").take(codes), faults
