"""A few rows as a model's features, without the making of a feature set, which takes far longer.

Whatever is unusual or wrong is left to `as_features_like` and `aligned`, which have the messages.
"""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bregdask._data.formats.dates import read_dates
from bregdask._data.formats.notation import Notation
from bregdask._data.formats.stored import how_read, is_exact
from bregdask._data.wording import some
from bregdask._preprocess.columns import Name
from bregdask._preprocess.encoding import Categories, Encoder, Encoding
from bregdask._preprocess.spellings import canonical
from bregdask._preprocess.text import Text

log = logging.getLogger("bregdask")

_MOST_ROWS = 1024  # of a table, which is read a cell at a time
_LONGEST_NAME = 100
_ISO = re.compile(r"([1-9]\d{3}-\d\d-\d\d)(?:([T ]\d\d:\d\d:\d\d)(?:Z|\+00:00)?)?", re.ASCII)
_NUMBERS = (float, int, np.number, np.bool_)


class _UnusualError(ValueError):
    pass


class _Remembered(Text):
    """Single rows bring the same names again and again, and each takes a millisecond to read."""

    def apply(self, x: np.ndarray) -> np.ndarray:
        return (
            self._of_name(x[0]) if len(x) == 1 and len(x[0]) < _LONGEST_NAME else super().apply(x)
        )

    @cached_property
    def _of_name(self) -> Callable[[str], np.ndarray]:
        return lru_cache(2**12)(lambda name: Text.apply(self, np.array([name], object)))


class Records:
    """Reads rows like those of one dense training set. Threads may share it."""

    def __init__(self, training: xr.Dataset) -> None:
        self._encoding = encoding = Encoding.of(training, fitted=True)
        self._reading, self._units = how_read(training), training.attrs.get("units", {})
        self._exact, self._numeric = is_exact(training), encoding.numeric
        # By column, the position of each category's feature.
        self._codes: dict[Name, dict[Any, int]] = {title: {} for title in encoding.categorical}
        places = {title: at for at, title in enumerate([*self._numeric, *self._codes])}
        for at, (title, category) in enumerate(encoding.pairs()):
            if title in self._codes:
                self._codes[title][category if self._exact else canonical(category)] = at
        self._columns: list[Name] = [*self._numeric, *self._codes, *encoding.derived]
        source = np.array([places.get(title, -1) for title in encoding.columns])
        scale = self._reading.get("scale", 1)
        fits = {
            title: _Remembered(**asdict(fit)) if isinstance(fit, Text) else fit
            for title, fit in encoding.fits.items()
        }
        self._encoder = Encoder(encoding._replace(fits=fits), source, np.arange(len(source)), scale)

    def read(self, x: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The features, and whether each row is off topic. None for what it does not take."""
        with suppress(ValueError, KeyError, OverflowError):
            numbers, cells = self._array(x) if type(x) is np.ndarray else self._table(x)
            if np.isfinite(features := self._encoder.apply(numbers, None, cells)).all():
                off_topic = np.zeros(len(features), bool)
                for at, fit in enumerate(self._encoding.fits.values()):
                    off_topic |= isinstance(fit, Text) and fit.is_off_topic(cells[:, at])
                return features, off_topic
        return None

    def _array(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        plain = len(self._numeric) == len(self._columns) and x.dtype.kind in "fi" and x.size
        if not plain or x.shape[1:] != (len(self._columns),) or "%" in self._units.values():
            raise _UnusualError
        return x, None

    def _table(self, x: Any) -> tuple[np.ndarray, Any]:
        table = _columns_of(x, self._columns)
        rows, texts = len(table[self._columns[0]]), {}
        for title, cells in table.items():
            typed = title in self._codes or title in self._encoding.derived
            if typed or not all(isinstance(cell, _NUMBERS) for cell in cells):
                texts[title] = ["" if pd.isna(cell) else str(cell) for cell in cells]
            elif self._units.get(title) == "%":  # They may be fractions.
                raise _UnusualError
        table |= self._written({title: texts[title] for title in self._numeric if title in texts})
        numbers = [table[title] for title in self._numeric]
        numbers += [self._categories(title, texts[title]) for title in self._codes]
        derived = [
            self._dates(title, texts[title]) if kind == "date" else texts[title]
            for title, kind in self._encoding.derived.items()
        ]
        # The last column is for the features of text and dates, which take none.
        return np.array([*numbers, [0] * rows], float).T, np.array(derived, object).T

    def _written(self, texts: dict[Name, list[str]]) -> dict[Name, Any]:
        """Numbers that are held as text."""
        notation, found = Notation.of(texts, self._reading.get("decimal"), ""), {}
        for title, cells in texts.items():
            found[title], faults = notation.read(pa.array(cells, pa.string()), title)
            alike = notation.units.get(title, "") == self._units.get(title, "")
            if faults or not (alike or np.isnan(found[title]).all()):
                raise _UnusualError
        return found

    def _categories(self, title: Name, texts: list[str]) -> list[int]:
        missing = bool(self._reading.get("missing"))
        if not missing and not all(map(str.strip, texts)):
            raise _UnusualError
        texts = list(map(Categories(title, missing, self._exact).spelt, texts))
        codes = [self._codes[title].get(t if self._exact else canonical(t), -1) for t in texts]
        if unknown := sorted({text for text, code in zip(texts, codes, strict=True) if code < 0}):
            log.warning(
                f"Column {title!r} has categories that the model lacks: {some(unknown)}. Their "
                "rows have 0 for every category."
            )
        return codes

    def _dates(self, title: Name, texts: list[str]) -> list[str]:
        if all(found := list(map(_ISO.fullmatch, texts))):
            return [each[1] + (each[2] or "") for each in found if each]
        given, cells = self._reading.get("day_first"), pa.array(texts, pa.string())
        orders = (False, True) if given is None else (given,)
        first, *others = (read_dates(cells, title, day_first) for day_first in orders)
        dates = first[0].to_pylist()
        unclear = any(other[0] != first[0] for other in others)
        if first[1] or unclear or not (all(dates) or self._reading.get("missing")):
            raise _UnusualError
        return dates


def _columns_of(x: Any, titles: list[Name]) -> dict[Name, Any]:
    """The cells of these columns, of a frame, a record or a list of records."""
    if isinstance(x, pd.DataFrame) and 0 < len(x) <= _MOST_ROWS and x.columns.is_unique:
        columns = dict(zip(x.columns.tolist(), x.to_numpy(object).T.tolist(), strict=True))
        found = {title: columns[title] for title in titles}
    elif isinstance(x, dict):
        found = {title: [x[title]] for title in titles}
    elif (
        isinstance(x, list) and 0 < len(x) <= _MOST_ROWS and all(isinstance(r, Mapping) for r in x)
    ):
        found = {title: [row[title] for row in x] for title in titles}
    else:
        raise _UnusualError
    cells = (cell for each in found.values() for cell in each)
    if not all(isinstance(t, str) for t in titles) or not all(map(pd.api.types.is_scalar, cells)):
        raise _UnusualError
    return found
