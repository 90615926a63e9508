"""Numbers as people write them: money, percentages, thousands separators and booleans."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.formats.faults import Fault, gap_fault
from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name

BOOLEAN = "true or false"  # stands where a unit does
FRACTIONS = "fractions"  # the unit of numbers that a spreadsheet shows as percentages
YES_NO = {"yes": "true", "no": "false"}  # Elsewhere than in a column of booleans, categories.
_TRUE, _FALSE = ("true", "wahr", "vrai", "verdadero"), ("false", "falsch", "faux", "falso")
_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_SPACE = " \u00a0\u202f"
_MONEY = (
    r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₫₱₴]|kr\.?|zł|Kč"
    "|USD|EUR|GBP|CHF|JPY|CAD|AUD|NZD|CNY|INR|SEK|NOK|DKK|PLN|BRL|MXN|ZAR"
)
_SPELT = (
    (
        rf"^(?P<open>\(?)(?P<sign>[-+\u2212]?)(?P<before>{_MONEY}|)[{_SPACE}]*(?P<inner>[-+\u2212(]?)"
        rf"(?P<digits>[0-9.,](?:[0-9.,'\u2019{_SPACE}]*[0-9])?(?:[eE][-+]?[0-9]+)?|-)"
        rf"(?P<shut>\)?)[{_SPACE}]*(?P<after>{_MONEY}|%|)(?P<close>\)?)$"
    )
    .replace(r"\u2212", "\u2212")
    .replace(r"\u2019", "\u2019")
)
_DIGITS = {
    mark: rf"^(([0-9]+([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+)?"
    rf"|([1-9][0-9]{{0,2}}(([{other}][0-9]{{3}})+|(['\u2019{_SPACE}][0-9]{{3}})+)"
    rf"|[1-9][0-9]?({indian}[0-9]{{2}})+{indian}[0-9]{{3}})([{mark}][0-9]+)?)$".replace(
        r"\u2019", "\u2019"
    )
    for mark, other, indian in ((".", ",", ","), (",", ".", " "))
}
_UNCLEAR = r"^[1-9][0-9]{0,2}[.,][0-9]{3}$"
_WITH_POINTS = ("$", "US$", "£", "¥", "₹")  # Beside these, the comma in 1,250 marks thousands.
_PATTERN = re.compile(_SPELT)


def spelt(cell: str) -> tuple[str, str] | None:
    """The digits and the unit of a number, under either decimal mark."""
    if not (found := _PATTERN.match(cell.strip())):
        return None
    digits, unit = found["digits"], found["before"] or found["after"]
    valid = any(re.match(pattern, digits) for pattern in _DIGITS.values())
    return (digits, unit) if valid or (digits == "-" and unit) else None


def is_boolean(cell: str) -> bool:
    return cell.strip().lower() in _TRUE + _FALSE


def are_yes_no(cells: Iterable[str]) -> bool:
    return all(cell.strip().lower() in YES_NO for cell in cells)


def is_number(cell: str) -> bool:
    return is_boolean(cell) or spelt(cell) is not None


def are_numbers(texts: pa.Array) -> np.ndarray:
    """Which of these trimmed cells are numbers, under either decimal mark."""
    return _parsed(texts, ".", True)[1] | _parsed(texts, ",", True)[1]


def as_numbers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The number that each text spells as programs do, or else NaN; and whether it spells one."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.float64()).to_numpy(), np.ones(len(texts), bool)
    valid = pc.match_substring_regex(texts, _FLOAT)
    values = pc.if_else(valid, texts, "nan").cast(pa.float64())
    return values.to_numpy(), valid.to_numpy(zero_copy_only=False)


def mask(booleans: pa.Array) -> np.ndarray:
    return booleans.fill_null(False).to_numpy(zero_copy_only=False)


def are_gaps(texts: pa.Array) -> np.ndarray:
    return mask(pc.is_in(texts, pa.array(GAPS, texts.type)))


@dataclass
class Notation:
    """How one table writes its numbers."""

    decimal: str = "."
    sure: bool = False  # whether the other mark is known to stand for thousands
    # Of the columns that are not written as programs do, such as $ or %, and else "".
    units: dict[Name, str] = field(default_factory=dict)
    unseen: set[Name] = field(default_factory=set)  # columns that have had only gaps so far
    ungrouped: set[Name] = field(default_factory=set)  # with fractions, and no sign of thousands

    @classmethod
    def of(
        cls, heads: Mapping[Name, list[str]], decimal: str | None, name: str, yes_no: bool = False
    ) -> "Notation":
        """From the first cells of each column of numbers, and any mark that the user gave."""
        found = cls(decimal or ".", bool(decimal))
        marked: dict[str, tuple[str, str]] = {}  # the cells that may show the decimal mark
        for title, cells in heads.items():
            cells = [cell for cell in map(str.strip, cells) if cell not in GAPS]
            if not cells:
                found.unseen.add(title)
            elif yes_no and are_yes_no(cells):
                found.units[title] = BOOLEAN
            elif re.search(r"[^-+0-9.eE]|\.\d*\.", "e".join(cells)):
                numbers = {cell: each for cell in cells if (each := spelt(cell))}
                marked |= numbers
                if not decimal and _is_ungrouped(numbers.values()):
                    found.ungrouped.add(title)
                units = Counter(
                    BOOLEAN if is_boolean(cell) else numbers[cell][1]
                    for cell in cells
                    if is_boolean(cell) or (cell in numbers and cell != "0")
                )
                if len(units) > 1 and not {"%", BOOLEAN} & set(units):
                    del units[""]  # Some sums of money may lack their sign.
                unit = max(units, key=units.__getitem__, default="")
                if unit or not all(re.fullmatch(r"[-+]?\d*,?\d*([eE].*)?", c) for c in numbers):
                    found.units[title] = unit
            elif "." in "".join(cells):
                if not decimal and not all(
                    re.match(_UNCLEAR, c.lstrip("+-")) for c in cells if "." in c
                ):
                    found.ungrouped.add(title)
                cells = cells if len(marked) < 10_000 else []
                marked |= {cell: (cell.lstrip("+-"), "") for cell in cells if "." in cell}
        if not decimal:
            found.decimal, found.sure = _decimal_mark(marked, name)
        return found

    def read(self, texts: pa.Array, title: Name) -> tuple[np.ndarray, dict[int, Fault]]:
        """A column's numbers, with NaN for a gap; and the cells that are neither."""
        texts = pc.utf8_trim_whitespace(texts)
        for word, boolean in YES_NO.items() if self.units.get(title) == BOOLEAN else ():
            texts = pc.replace_substring_regex(texts, f"(?i)^{word}$", boolean)
        values, valid, units = _parsed(
            texts, self.decimal, self.sure and title not in self.ungrouped
        )
        if title in self.unseen and valid.any():
            self.unseen.remove(title)
            self.units[title] = units[valid.argmax()].as_py()
        unit, bare = self.units.get(title, ""), mask(pc.equal(units, ""))
        if unit in ("%", BOOLEAN):
            bare = bare & ((values == 0) | ((values == 1) & (unit == BOOLEAN)))
        faults = {}
        fitting = valid & (bare | mask(pc.equal(units, unit)))
        for at in np.flatnonzero(~fitting & ~are_gaps(texts)).tolist():
            cell = texts[at].as_py()
            faults[at] = _unlike(cell, title, unit) if valid[at] else self.fault(cell, title)
        return np.where(fitting, values, np.nan), faults

    def fault(self, cell: str, column: Name) -> Fault:
        """For a cell that is no number."""
        if cell in GAPS:
            return gap_fault(f"{cell!r} is not a number" if cell else "the cell is empty", column)
        other = "," if self.decimal == "." else "."
        remedy = (
            f"Correct it, give the column to {option('categorical')}, {option('keep')} or "
            f"{option('drop')}"
        )
        if cell == "...":
            remedy = "NumPy leaves out the middle of a long array: save its tolist() instead"
        elif (found := spelt(cell)) and re.match(_DIGITS[self.decimal], found[0]):
            if other in found[0]:
                mark, given = _MARKS[other], option("decimal", self.decimal)
                remedy = f"If the {mark} marks thousands, add {given}. Otherwise correct it"
        elif found:
            remedy = f"Use one {option('decimal')} mark (now {self.decimal!r})"
        return Fault(f"{cell[:60]!r} is not a number", column, remedy)


_MARKS = {".": "point", ",": "comma"}


def _is_ungrouped(numbers: Iterable[tuple[str, str]]) -> bool:
    """Whether 1.250 beside these is more likely a slip of the decimal mark than a thousand."""
    marks = [
        len(re.findall("[.,]", digits)) for digits, _ in numbers if not re.match(_UNCLEAR, digits)
    ]
    return max(marks, default=0) == 1


def _unlike(cell: str, column: Name, unit: str) -> Fault:
    others = {"": "plain numbers", BOOLEAN: BOOLEAN}.get(unit, f"in {unit}")
    return Fault(f"{cell[:60]!r} stands among cells that are {others}", column, "Write them alike")


def _decimal_mark(cells: Mapping[str, tuple[str, str]], name: str) -> tuple[str, bool]:
    """The mark, and whether some of these cells show it and none shows the other."""
    shown, unclear = Counter[str](), []
    for cell, (digits, unit) in cells.items():
        if not re.match(_UNCLEAR, digits):
            marks = [mark for mark, pattern in _DIGITS.items() if re.match(pattern, digits)]
            shown.update(marks if len(marks) == 1 else ())
        elif "," in digits and unit in _WITH_POINTS:
            shown["."] += 1
        elif "," in digits or unit not in ("", "%"):
            unclear.append(cell)
    if not shown and unclear:
        raise _unclear(unclear[0], name)
    return "," if shown[","] and shown[","] >= shown["."] else ".", len(shown) == 1


def refuse_unclear_points(cells: Iterable[str], name: str) -> None:
    """Where semicolons stand between cells, a point often marks thousands."""
    points = {cell: found[0] for cell in cells if "." in cell and (found := spelt(cell))}
    if points and all(re.match(_UNCLEAR, digits) for digits in points.values()):
        raise _unclear(next(iter(points)).strip(), name)


def _unclear(cell: str, name: str) -> InputError:
    mark, other = ",." if "," in cell else ".,"
    return InputError(
        f"{name}: the {_MARKS[mark]} in {cell!r} could mark decimals or thousands. For decimals "
        f"add {option('decimal', mark)}, and for thousands {option('decimal', other)}."
    )


def _parsed(texts: pa.Array, decimal: str, sure: bool) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """The values, which cells have one, and their units."""
    other = "," if decimal == "." else "."
    plain = texts
    if decimal == ",":  # A point is then no part of a plain number.
        plain = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    values, valid = as_numbers(plain)
    if valid.all():
        return values, valid & ~are_gaps(texts), pa.repeat("", len(texts))
    parts = pc.extract_regex(texts.cast(pa.string()), _SPELT)
    part = {f.name: each.fill_null("") for f, each in zip(parts.type, parts.flatten(), strict=True)}

    def has(pattern: str, *names: str) -> np.ndarray:
        return sum(mask(pc.match_substring_regex(part[n], pattern)).astype(int) for n in names)  # type: ignore[return-value]

    digits, units = part["digits"], pc.binary_join_element_wise(part["before"], part["after"], "")
    signs, shut = has(".", "open", "sign", "inner"), has(".", "shut", "close")
    sound = (signs <= 1) & (has(r"\(", "open", "inner") == shut) & (has(".", "before", "after") < 2)
    zero = (
        has("^-$", "digits") & has(".", "before", "after") & (signs == 0)
    ) > 0  # as accountants do
    sound &= has(_DIGITS[decimal], "digits") > 0
    if not sure:
        doubtful = (has(_UNCLEAR, "digits") & has(f"[{other}]", "digits")) > 0
        sound &= ~doubtful | (mask(pc.is_in(units, pa.array(_WITH_POINTS))) & (other == ","))
    digits = pc.replace_substring_regex(digits, f"[{other}'\u2019{_SPACE}]", "")
    size, _ = as_numbers(pc.if_else(sound, pc.replace_substring(digits, ",", "."), "0"))
    size = np.where(has("[-\u2212(]", "open", "sign", "inner"), -size, size)
    lower = pc.ascii_lower(texts)
    true, false = (mask(pc.is_in(lower, pa.array(each, texts.type))) for each in (_TRUE, _FALSE))
    values = np.select([valid, sound | zero, true, false], [values, size, 1, 0], np.nan)
    valid = (valid & ~are_gaps(texts)) | sound | zero | true | false
    return values, valid, pc.if_else(true | false, BOOLEAN, units)
