"""How a table's columns become features: categories, text, dates, and medians for missing values.

A `Learner` sees the rows a chunk at a time and gives an `Encoder`, which is a transform. A feature
set holds its encoded values, its `Encoding`, which values were missing, and the cells of its text
and dates. So a test set that was read on its own can be encoded again as its training set was.
"""

import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name, check_width, option_of
from bregdask._preprocess.dates import PARTS, Dates
from bregdask._preprocess.spellings import canonical, commonest
from bregdask._preprocess.text import Text
from bregdask._preprocess.transforms.transform import Transform
from bregdask._store.schema import ENCODING, KINDS, build
from bregdask._store.sparse import feature_names
from bregdask._store.store import chunk_rows

MAX_CATEGORIES = 10_000
MISSING_CATEGORY = "NA"
FITTED_ROWS = 20_000  # Text and dates are fitted on so many.


class Encoding(NamedTuple):
    """Each of the first three has an entry for each feature."""

    columns: list[Name]  # where it comes from
    categories: list[str]  # the category that it marks, its part of a text or date, or else ""
    medians: np.ndarray | None = None  # NaN for a category, and for a column without any value
    derived: Mapping[Name, str] = {}  # the columns of text and of dates, each with that word
    fits: Mapping[Name, Text | Dates] = {}  # of those; read from a set only when they are wanted

    @classmethod
    def of(cls, features: xr.Dataset, *, fitted: bool = False) -> Self:
        columns = features["feature"].values.tolist()
        categories = [""] * len(columns)
        if "feature_level" in features:
            categories = features["feature_level"].values.tolist()
            columns = _titles(features["feature_column"])
        medians = features["feature_median"].values if "feature_median" in features else None
        if "derived_column" not in features:
            return cls(columns, categories, medians)
        titles, types = _titles(features["derived_column"]), features["derived_type"].values
        derived = dict(zip(titles, types.tolist(), strict=True))
        return cls(columns, categories, medians, derived, _fits(features) if fitted else {})

    @property
    def is_category(self) -> np.ndarray:
        """Or a part of a text or of a date."""
        return np.array(list(map(bool, self.categories)))

    @property
    def numeric(self) -> list[Name]:
        return [name for name, category in self.pairs() if not category]

    @property
    def categorical(self) -> list[Name]:
        names = (name for name, category in self.pairs() if category and name not in self.derived)
        return list(dict.fromkeys(names))

    def pairs(self) -> list[tuple[Name, str]]:
        return list(zip(self.columns, self.categories, strict=True))

    def without_values(self) -> list[Name]:
        """The columns of numbers that have no median."""
        if self.medians is None:
            return []
        empty = np.isnan(self.medians) & ~self.is_category
        return [self.columns[at] for at in np.flatnonzero(empty)]

    def arrays(self) -> dict[str, np.ndarray]:
        """What a feature set holds of it, by the names of the variables."""
        found = {"feature": np.array(self.columns)}
        if any(self.categories):
            texts = {
                "feature": [
                    f"{c}{': ' if c in self.derived else '='}{name}" if name else str(c)
                    for c, name in self.pairs()
                ],
                "feature_column": _specs(self.columns),
                "feature_level": self.categories,
            }
            found = {name: np.array(values, object) for name, values in texts.items()}
        found |= self._fitted_arrays() if self.derived else {}
        return found if self.medians is None else found | {"feature_median": self.medians}

    def _fitted_arrays(self) -> dict[str, np.ndarray]:
        fits = [self.fits[title] for title in self.derived]
        found = {
            "derived_column": np.array(_specs(self.derived), object),
            "derived_type": np.array(list(self.derived.values()), object),
            "derived_median": np.array(
                [f.median if isinstance(f, Dates) else np.nan for f in fits]
            ),
            "derived_unknown": np.array(
                [f.unknown_words if isinstance(f, Text) else [np.nan] * 2 for f in fits]
            ),
            "derived_ngrams": np.array(
                [len(f.buckets) if isinstance(f, Text) else 0 for f in fits]
            ),
        }
        if texts := [fit for fit in fits if isinstance(fit, Text) and len(fit.buckets)]:
            width = max(len(fit.parts) for fit in texts)
            padded = [np.pad(f.projection, ((0, 0), (0, width - len(f.parts)))) for f in texts]
            found["ngram_bucket"] = np.concatenate([fit.buckets for fit in texts])
            found["ngram_weight"] = np.concatenate([fit.weights for fit in texts])
            found["ngram_projection"] = np.concatenate(padded)
        return found


def _specs(titles: Iterable[Name]) -> list[str]:
    return [title if isinstance(title, str) else f"#{title}" for title in titles]


def _titles(specs: xr.DataArray) -> list[Name]:
    return [int(s[1:]) if re.fullmatch(r"#[0-9]+", s) else s for s in specs.values.tolist()]


def _fits(features: xr.Dataset) -> dict[Name, Text | Dates]:
    types, medians, counts = (features[f"derived_{n}"].values for n in ("type", "median", "ngrams"))
    names = ("ngram_bucket", "ngram_weight", "ngram_projection")
    ngrams = [features[name].values for name in names if name in features]
    found: dict[Name, Text | Dates] = {}
    for at, title in enumerate(_titles(features["derived_column"])):
        if types[at] == "date":
            found[title] = Dates(medians[at], PARTS)
        elif counts[at]:
            buckets, weights, axes = (each[counts[:at].sum() :][: counts[at]] for each in ngrams)
            found[title] = Text(buckets, weights, axes, features["derived_unknown"].values[at])
        else:
            found[title] = Text.of(pa.array([], pa.string()))
    return found


def off_topic(features: xr.Dataset, positions: np.ndarray) -> np.ndarray:
    """Whether some text in each of these rows is unlike those that its column was fitted on."""
    found = np.zeros(len(positions), bool)
    fits = Encoding.of(features, fitted=True).fits if "cells" in features else {}
    for at, fit in enumerate(fits.values()):
        if not isinstance(fit, Text):
            continue
        for start in range(0, len(positions), FITTED_ROWS):
            cells = features.variables["cells"][positions[start : start + FITTED_ROWS], at].values
            found[start : start + FITTED_ROWS] |= fit.is_off_topic(cells.astype(object))
    return found


def fitted_rows(rows: int) -> np.ndarray:
    """The positions of those that text and dates are fitted on."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, FITTED_ROWS), replace=False))


def fitted(derived: Mapping[Name, str], cells: np.ndarray) -> dict[Name, Text | Dates]:
    """`cells` has a column for each, and some of the rows."""
    columns = zip(derived.items(), cells.astype(object).T, strict=True)
    return {t: DERIVED[kind].of(pa.array(each, pa.string())) for (t, kind), each in columns}


def is_encoded(features: xr.Dataset) -> bool:
    return any(name in features.variables for name in ENCODING)


def numeric_columns(features: xr.Dataset) -> Sequence[Name]:
    """The columns of numbers that a set was read from. Unnamed sparse ones are not listed."""
    return Encoding.of(features).numeric if is_encoded(features) else feature_names(features)


@dataclass(frozen=True, eq=False)
class Encoder(Transform):
    """Makes the features of an encoding from the columns of a matrix. A `Learner` fits it."""

    encoding: Encoding
    source: np.ndarray  # for each feature, the matrix's column
    match: np.ndarray  # for a category, the value there that stands for it
    scale: float = 1
    order: Sequence[int] | None = None  # of the columns of text and dates, among the cells

    def gaps(
        self, x: np.ndarray, imputed: np.ndarray | None = None, cells: Any = None
    ) -> np.ndarray:
        missing = np.isnan(x) if imputed is None else np.isnan(x) | imputed
        return missing[:, self.source] & ~self._is_category

    def apply(
        self, x: np.ndarray, imputed: np.ndarray | None = None, cells: Any = None
    ) -> np.ndarray:
        values = x[:, self.source].astype(np.float64, order="C")
        with np.errstate(over="ignore"):
            values = np.where(self._is_category, values == self.match, values * self.scale)
        if self.encoding.medians is not None:
            np.copyto(values, self.encoding.medians, where=self.gaps(x, imputed))
        for number, (fit, features, parts) in enumerate(self._derived):
            found = fit.apply(cells[:, self.order[number] if self.order else number].astype(object))
            values[:, features] = found[:, parts]
        return values

    @cached_property
    def _is_category(self) -> np.ndarray:
        return self.encoding.is_category

    @cached_property
    def _derived(self) -> list[tuple[Text | Dates, np.ndarray, np.ndarray]]:
        """For each column of text or dates, its fit, its features, and the fit's part for each."""
        found = []
        for title, fit in self.encoding.fits.items():
            parts, pairs = PARTS if isinstance(fit, Dates) else fit.parts, self.encoding.pairs()
            own = {at: parts.index(part) for at, (name, part) in enumerate(pairs) if name == title}
            found.append((fit, np.array([*own], int), np.array([*own.values()], int)))
        return found

    def variables(self) -> dict[str, tuple[list[str], np.ndarray, dict[str, str]]]:
        return {
            name: (list(declared.dims), array, {"long_name": declared.meaning})
            for name, array in self.encoding.arrays().items()
            for declared in [KINDS["features"][name]]
        }

    def encoded(self, features: xr.Dataset) -> xr.Dataset:
        """The set with its values encoded. One that is lazy stays so."""
        given = [features.variables.get(name) for name in ("features", "imputed", "cells")]
        x, _, cells = given
        assert x is not None
        steps = {"features": (self.apply, float)}
        if self.encoding.medians is not None:
            steps["imputed"] = self.gaps, bool
        made: dict[str, Any] = self.encoding.arrays()
        own: dict[Any, xr.Variable] = {}
        if cells is not None:
            own["cells"] = (cells[:, list(self.order)] if self.order else cells).to_base_variable()
        if not x.chunks and not x.encoding:  # Only stored variables have one.
            arrays: list[Any] = [None if each is None else each.values for each in given]
            made |= {name: step(*arrays) for name, (step, _) in steps.items()}
        else:
            width = len(self.source)
            rows = chunk_rows(8 * max(width, x.shape[1]))
            # A name of its own, or a cluster would take changed data for what it has already.
            arrays = [
                None
                if each is None
                else each.to_base_variable()
                .chunk({"sample": rows, each.dims[1]: -1}, name=uuid4().hex)
                .data
                for each in given
            ]
            for name, (step, dtype) in steps.items():
                made[name] = da.map_blocks(
                    step,
                    *arrays,
                    chunks=(arrays[0].chunks[0], (width,)),
                    meta=np.empty((0, 0), dtype),
                    name=f"encode-{uuid4().hex}",
                )
        others = features.drop_dims(["feature", "derived", "ngram"], errors="ignore")
        return others.assign(dict(build("features", made).variables) | own)


class Categories:
    """A categorical column while it is learnt. Each of its categories becomes a 0/1 feature."""

    def __init__(self, title: Name, missing: bool, exact: bool) -> None:
        self.title, self.missing, self.exact = title, missing, exact
        # The rows with each spelling, in the order of their coming; all that a checkpoint keeps.
        self.seen: dict[str, int] = {}

    def add(self, texts: pa.Array) -> np.ndarray:
        """A number to stand for each cell until all rows have been seen."""
        distinct, counts = texts.value_counts().flatten()
        spellings = list(map(self.spelt, distinct.to_pylist()))
        for text, count in zip(spellings, counts.to_pylist(), strict=True):
            self.seen[text] = self.seen.get(text, 0) + count
        known = self._codes()
        codes = [known[text] for text in spellings]
        if max(codes, default=0) >= MAX_CATEGORIES:
            raise InputError(
                f"The categorical column {self.title!r} has more than {MAX_CATEGORIES:,} "
                "categories, which is the limit, since each becomes a feature. Give it to "
                f"{option('keep')} or {option('drop')} instead."
            )
        return np.array(codes, np.float64)[pc.index_in(texts, distinct).to_numpy()]

    def features(self) -> list[tuple[str, int]]:
        """The name of each feature that it gives, and the code of the rows that have a 1 there."""
        rare = self.respelt()
        return sorted((text, code) for text, code in self._codes().items() if text not in rare)

    def respelt(self) -> dict[str, str]:
        """The rarer spellings, each with the one that is kept."""
        return {} if self.exact else commonest(self.seen)

    def _codes(self) -> dict[str, int]:
        codes: dict[str | float, int] = {}
        key = str if self.exact else canonical
        return {text: codes.setdefault(key(text), len(codes)) for text in self.seen}

    def spelt(self, text: str) -> str:
        """One spelling for what programs write in several ways: 3 and 3.0, or true and TRUE."""
        if self.missing and text.strip() in GAPS:
            return MISSING_CATEGORY
        if self.exact:
            return text
        text = unicodedata.normalize("NFC", text.strip())
        if text.lower() in ("true", "false"):
            return text.capitalize()
        return whole[1] if (whole := re.fullmatch(r"(-?[0-9]+)[.,]0", text)) else text


# The columns that are read as text and become features, by the option that names them.
DERIVED: dict[str, type[Text] | type[Dates]] = {"text": Text, "date": Dates}
COLUMN_TYPES = {"categorical": Categories, **DERIVED}


class Learner:
    """Learns an encoding from a table's rows, a chunk at a time.

    `titles` has the title of each column of text by its role, such as categorical:soil, and a
    chunk's `texts` have the same keys. Columns whose role is no column type are passed over.
    """

    def __init__(
        self, numeric: Sequence[Name], titles: Mapping[str, Name], missing: bool, exact: bool
    ) -> None:
        self.numeric, self.missing = numeric, missing
        roles = {title: role for role, title in titles.items() if option_of(role) in COLUMN_TYPES}
        self.columns = {
            role: Categories(title, missing, exact)
            for title, role in roles.items()
            if option_of(role) not in DERIVED
        }
        self.derived = {role: title for title, role in roles.items() if role not in self.columns}

    @property
    def is_needed(self) -> bool:
        return self.missing or bool(self.columns or self.derived)

    def gaps(self, texts: Mapping[str, pa.Array]) -> dict[int, Name]:
        """The rows that cannot be added since a cell is empty, each with that cell's column."""
        found: dict[int, Name] = {}
        needed = {role: column.title for role, column in self.columns.items()}
        needed |= {role: title for role, title in self.derived.items() if option_of(role) == "date"}
        for role, title in () if self.missing else needed.items():
            empty = pc.equal(pc.utf8_trim_whitespace(texts[role]), "")
            found |= dict.fromkeys(pc.indices_nonzero(empty).to_pylist(), title)
        return found

    def add(self, numbers: np.ndarray, texts: Mapping[str, pa.Array]) -> np.ndarray:
        """The chunk as one matrix, which the caller keeps for `finish` and for the encoder."""
        codes = [column.add(texts[role]) for role, column in self.columns.items()]
        if not codes and not numbers.shape[1]:  # A matrix without columns cannot be stored.
            codes = [np.zeros(len(numbers))]
        return np.column_stack([numbers, *codes]) if codes else numbers

    def cells(self, texts: Mapping[str, pa.Array]) -> np.ndarray | None:
        """The chunk's text and dates, which the caller keeps likewise."""
        columns = [texts[role].to_numpy(zero_copy_only=False) for role in self.derived]
        return np.stack(columns, axis=1) if columns else None

    def finish(self, chunks: Iterable[np.ndarray], rows: int, cells: Any = None) -> Encoder:
        """`chunks` has all the rows that `add` gave, for exact medians. `cells` has some."""
        width, medians = len(self.numeric), None
        found = [(name, "", at, 0) for at, name in enumerate(self.numeric)]
        for at, column in enumerate(self.columns.values(), width):
            found += [(column.title, name, at, code) for name, code in column.features()]
        derived = {title: option_of(role) for role, title in self.derived.items()}
        fits = fitted(derived, cells) if derived else {}
        found += [(title, part, 0, 0) for title, fit in fits.items() for part in fit.parts]
        check_width(len(found), "With a feature for each category, the table")
        titles, categories, source, match = map(list, zip(*found, strict=True))
        if self.missing:
            medians = np.full(len(found), np.nan)
            medians[:width] = _medians((chunk[:, :width] for chunk in chunks), rows, width)
        encoding = Encoding(titles, categories, medians, derived, fits)
        return Encoder(encoding, np.array(source), np.array(match))

    def state(self) -> list[Any]:
        """What has been learnt so far, as JSON can hold it."""
        return [column.seen for column in self.columns.values()]

    def restore(self, state: list[Any]) -> None:
        for column, seen in zip(self.columns.values(), state, strict=True):
            column.seen = seen


def _medians(chunks: Iterable[np.ndarray], rows: int, width: int) -> np.ndarray:
    """The exact medians, leaving out NaN. The rows go through a temporary file, by column."""
    medians, done = np.full(width, np.nan), 0
    if not width:
        return medians
    with tempfile.TemporaryFile() as file:
        columns = np.memmap(file, np.float64, "w+", shape=(width, rows))
        for chunk in chunks:
            columns[:, done : done + len(chunk)] = chunk.T
            done += len(chunk)
        for at, column in enumerate(np.asarray(columns)):
            if len(known := column[~np.isnan(column)]):
                medians[at] = np.median(known, overwrite_input=True)
    return medians


def chunks_with_gaps(features: xr.Dataset) -> Iterator[tuple[slice, np.ndarray]]:
    """A set's values a chunk at a time, with NaN again where a median stands."""
    rows, width = features["features"].shape
    step = chunk_rows(width * features["features"].dtype.itemsize)
    for chunk in (slice(start, start + step) for start in range(0, rows, step)):
        values = features.variables["features"][chunk].values
        if "imputed" in features:
            values = np.where(features.variables["imputed"][chunk].values, np.nan, values)
        yield chunk, values


def medians_of(features: xr.Dataset, chosen: np.ndarray | None = None) -> np.ndarray:
    """The medians of a set's rows, or of those that the mask `chosen` picks."""
    numeric = ~Encoding.of(features).is_category
    chosen = np.ones(features.sizes["sample"], bool) if chosen is None else chosen
    chunks = (x[np.ix_(chosen[chunk], numeric)] for chunk, x in chunks_with_gaps(features))
    medians = np.full(len(numeric), np.nan)
    medians[numeric] = _medians(chunks, int(chosen.sum()), int(numeric.sum()))
    return medians
