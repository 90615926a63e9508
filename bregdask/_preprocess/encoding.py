"""How a table's columns become features: categories as 0 or 1, and medians for missing values.

A `Learner` sees the rows a chunk at a time and gives an `Encoder`, which is a transform. A feature
set holds its encoded values, its `Encoding`, and which values were missing. So a test set that was
read on its own can be encoded again as its training set was.
"""

import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name, check_width, option_of
from bregdask._preprocess.spellings import canonical, commonest
from bregdask._preprocess.transforms.transform import Transform
from bregdask._store.schema import ENCODING, KINDS, build
from bregdask._store.sparse import feature_names
from bregdask._store.store import chunk_rows

MAX_CATEGORIES = 10_000
MISSING_CATEGORY = "NA"


class Encoding(NamedTuple):
    """Each of these has an entry for each feature."""

    columns: list[Name]  # where it comes from
    categories: list[str]  # the category that it marks, or "" for a column of numbers
    medians: np.ndarray | None = None  # NaN for a category, and for a column without any value

    @classmethod
    def of(cls, features: xr.Dataset) -> Self:
        columns = features["feature"].values.tolist()
        categories = [""] * len(columns)
        if "feature_level" in features:
            categories = features["feature_level"].values.tolist()
            columns = [
                int(name[1:]) if re.fullmatch(r"#[0-9]+", name) else name
                for name in features["feature_column"].values.tolist()
            ]
        medians = features["feature_median"].values if "feature_median" in features else None
        return cls(columns, categories, medians)

    @property
    def is_category(self) -> np.ndarray:
        return np.array(list(map(bool, self.categories)))

    @property
    def numeric(self) -> list[Name]:
        return [name for name, category in self.pairs() if not category]

    @property
    def categorical(self) -> list[Name]:
        return list(dict.fromkeys(name for name, category in self.pairs() if category))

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
                "feature": [f"{c}={name}" if name else str(c) for c, name in self.pairs()],
                "feature_column": [c if isinstance(c, str) else f"#{c}" for c in self.columns],
                "feature_level": self.categories,
            }
            found = {name: np.array(values, object) for name, values in texts.items()}
        return found if self.medians is None else found | {"feature_median": self.medians}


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

    def gaps(self, x: np.ndarray, imputed: np.ndarray | None = None) -> np.ndarray:
        missing = np.isnan(x) if imputed is None else np.isnan(x) | imputed
        return missing[:, self.source] & ~self.encoding.is_category

    def apply(self, x: np.ndarray, imputed: np.ndarray | None = None) -> np.ndarray:
        values = x[:, self.source].astype(np.float64, order="C")
        with np.errstate(over="ignore"):
            values = np.where(self.encoding.is_category, values == self.match, values * self.scale)
        if self.encoding.medians is not None:
            np.copyto(values, self.encoding.medians, where=self.gaps(x, imputed))
        return values

    def variables(self) -> dict[str, tuple[list[str], np.ndarray, dict[str, str]]]:
        return {
            name: (["feature"], array, {"long_name": KINDS["features"][name].meaning})
            for name, array in self.encoding.arrays().items()
        }

    def encoded(self, features: xr.Dataset) -> xr.Dataset:
        """The set with its values encoded. One that is lazy stays so."""
        given = [features.variables[n] for n in ("features", "imputed") if n in features.variables]
        steps = {"features": (self.apply, float)}
        if self.encoding.medians is not None:
            steps["imputed"] = self.gaps, bool
        made: dict[str, Any] = self.encoding.arrays()
        if not given[0].chunks and not given[0].encoding:  # Only stored variables have one.
            made |= {name: step(*(v.values for v in given)) for name, (step, _) in steps.items()}
        else:
            width = len(self.source)
            chunks = {"sample": chunk_rows(8 * max(width, given[0].shape[1])), "feature": -1}
            # A name of its own, or a cluster would take changed data for what it has already.
            arrays = [v.to_base_variable().chunk(chunks, name=uuid4().hex).data for v in given]
            for name, (step, dtype) in steps.items():
                made[name] = da.map_blocks(
                    step,
                    *arrays,
                    chunks=(arrays[0].chunks[0], (width,)),
                    meta=np.empty((0, 0), dtype),
                    name=f"encode-{uuid4().hex}",
                )
        return features.drop_dims("feature").assign(build("features", made).variables)


class Categories:
    """A categorical column while it is learnt. Each of its categories becomes a 0/1 feature."""

    def __init__(self, title: Name, missing: bool, exact: bool) -> None:
        self.title, self.missing, self.exact = title, missing, exact
        # The rows with each spelling, in the order of their coming; all that a checkpoint keeps.
        self.seen: dict[str, int] = {}

    def add(self, texts: pa.Array) -> np.ndarray:
        """A number to stand for each cell until all rows have been seen."""
        distinct, counts = texts.value_counts().flatten()
        spellings = list(map(self._spelt, distinct.to_pylist()))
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

    def _spelt(self, text: str) -> str:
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
COLUMN_TYPES = {"categorical": Categories}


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
            role: COLUMN_TYPES[option_of(role)](title, missing, exact)
            for title, role in roles.items()
        }

    @property
    def is_needed(self) -> bool:
        return self.missing or bool(self.columns)

    def gaps(self, texts: Mapping[str, pa.Array]) -> dict[int, Name]:
        """The rows that cannot be added since a cell is empty, each with that cell's column."""
        found: dict[int, Name] = {}
        for role, column in () if self.missing else self.columns.items():
            empty = pc.equal(pc.utf8_trim_whitespace(texts[role]), "")
            found |= dict.fromkeys(pc.indices_nonzero(empty).to_pylist(), column.title)
        return found

    def add(self, numbers: np.ndarray, texts: Mapping[str, pa.Array]) -> np.ndarray:
        """The chunk as one matrix, which the caller keeps for `finish` and for the encoder."""
        codes = [column.add(texts[role]) for role, column in self.columns.items()]
        return np.column_stack([numbers, *codes]) if codes else numbers

    def finish(self, chunks: Iterable[np.ndarray], rows: int) -> Encoder:
        """`chunks` has all the rows that `add` gave. Exact medians need to see them again."""
        width, medians = len(self.numeric), None
        found = [(name, "", at, 0) for at, name in enumerate(self.numeric)]
        for at, column in enumerate(self.columns.values(), width):
            found += [(column.title, name, at, code) for name, code in column.features()]
        check_width(len(found), "With a feature for each category, the table")
        titles, categories, source, match = map(list, zip(*found, strict=True))
        if self.missing:
            medians = np.full(len(found), np.nan)
            medians[:width] = _medians((chunk[:, :width] for chunk in chunks), rows, width)
        return Encoder(Encoding(titles, categories, medians), np.array(source), np.array(match))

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
