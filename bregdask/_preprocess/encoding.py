"""How a table's columns become features: levels as 0 or 1, and medians for missing values.

A feature set holds its encoded values, its encoding, and which values were missing. So a test set
that was read on its own can be encoded again as its gallery was.
"""

import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from bregdask._errors import InputError, option
from bregdask._preprocess.columns import GAPS, Name, check_width
from bregdask._store.schema import ENCODING, build
from bregdask._store.sparse import feature_names
from bregdask._store.store import chunk_rows

MAX_LEVELS = 10_000
MISSING_LEVEL = "NA"


class Encoding(NamedTuple):
    """Each of these has an entry for each feature."""

    columns: list[Name]  # where it comes from
    levels: list[str]  # the level that it marks, or "" for a column of numbers
    medians: np.ndarray | None = None  # NaN for a level, and for a column without any value

    @classmethod
    def of(cls, features: xr.Dataset) -> Self:
        columns = features["feature"].values.tolist()
        levels = [""] * len(columns)
        if "feature_level" in features:
            levels = features["feature_level"].values.tolist()
            columns = [
                int(name[1:]) if re.fullmatch(r"#[0-9]+", name) else name
                for name in features["feature_column"].values.tolist()
            ]
        medians = features["feature_median"].values if "feature_median" in features else None
        return cls(columns, levels, medians)

    @property
    def is_level(self) -> np.ndarray:
        return np.array(list(map(bool, self.levels)))

    @property
    def numeric(self) -> list[Name]:
        return [name for name, level in self.pairs() if not level]

    @property
    def categorical(self) -> list[Name]:
        return list(dict.fromkeys(name for name, level in self.pairs() if level))

    def pairs(self) -> list[tuple[Name, str]]:
        return list(zip(self.columns, self.levels, strict=True))

    def without_values(self) -> list[Name]:
        """The columns of numbers that have no median."""
        if self.medians is None:
            return []
        return [self.columns[at] for at in np.flatnonzero(np.isnan(self.medians) & ~self.is_level)]

    def variables(self) -> dict[str, np.ndarray]:
        found = {"feature": np.array(self.columns)}
        if any(self.levels):
            texts = {
                "feature": [f"{c}={level}" if level else str(c) for c, level in self.pairs()],
                "feature_column": [c if isinstance(c, str) else f"#{c}" for c in self.columns],
                "feature_level": self.levels,
            }
            found = {name: np.array(values, object) for name, values in texts.items()}
        return found if self.medians is None else found | {"feature_median": self.medians}


def is_encoded(features: xr.Dataset) -> bool:
    return any(name in features.variables for name in ENCODING)


def numeric_columns(features: xr.Dataset) -> Sequence[Name]:
    """The columns of numbers that a set was read from. Unnamed sparse ones are not listed."""
    return Encoding.of(features).numeric if is_encoded(features) else feature_names(features)


class Encoder(NamedTuple):
    """Makes the features of an encoding from the columns of a matrix."""

    encoding: Encoding
    source: np.ndarray  # for each feature, the matrix's column
    match: np.ndarray  # for a level, the value there that stands for it
    scale: float = 1

    def gaps(self, x: np.ndarray, imputed: np.ndarray | None = None) -> np.ndarray:
        missing = np.isnan(x) if imputed is None else np.isnan(x) | imputed
        return missing[:, self.source] & ~self.encoding.is_level

    def values(self, x: np.ndarray, imputed: np.ndarray | None = None) -> np.ndarray:
        values, is_level = x[:, self.source].astype(np.float64, order="C"), self.encoding.is_level
        with np.errstate(over="ignore"):
            values = np.where(is_level, values == self.match, values * self.scale)
        if self.encoding.medians is not None:
            np.copyto(values, self.encoding.medians, where=self.gaps(x, imputed))
        return values

    def encoded(self, features: xr.Dataset) -> xr.Dataset:
        """The set with its values encoded. One that is lazy stays so."""
        given = [features.variables[n] for n in ("features", "imputed") if n in features.variables]
        steps = {"features": (self.values, float)}
        if self.encoding.medians is not None:
            steps["imputed"] = self.gaps, bool
        made: dict[str, Any] = self.encoding.variables()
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


def learn(
    numeric: Sequence[Name], codes: Mapping[Name, dict[str, int]], medians: np.ndarray | None
) -> Encoder:
    """For a matrix of these columns of numbers, and then a code for each categorical column."""
    found = [(name, "", at, 0) for at, name in enumerate(numeric)]
    for at, (name, known) in enumerate(codes.items(), len(numeric)):
        found += [(name, level, at, known[level]) for level in sorted(known)]
    check_width(len(found), "With a feature for each level, the table")
    columns, levels, source, match = map(list, zip(*found, strict=True))
    if medians is not None:
        medians = np.concatenate([medians, np.full(len(found) - len(numeric), np.nan)])
    return Encoder(Encoding(columns, levels, medians), np.array(source), np.array(match))


def level_codes(texts: pa.Array, known: dict[str, int], column: Name, missing: bool) -> np.ndarray:
    """The code of each row's level. `known` gains the levels that are new."""
    distinct = texts.unique()
    levels = [_level(text, missing) for text in distinct.to_pylist()]
    codes = np.array([known.setdefault(level, len(known)) for level in levels], np.float64)
    if len(known) > MAX_LEVELS:
        raise InputError(
            f"The categorical column {column!r} has more than {MAX_LEVELS:,} levels, which is the "
            f"limit, since each becomes a feature. Give it to {option('keep')} or "
            f"{option('drop')} instead."
        )
    return codes[pc.index_in(texts, distinct).to_numpy()]


def _level(text: str, missing: bool) -> str:
    """One spelling for what programs write in several ways: 3 and 3.0, or true and TRUE."""
    level = unicodedata.normalize("NFC", text.strip())
    if missing and level in GAPS:
        return MISSING_LEVEL
    if level.lower() in ("true", "false"):
        return level.capitalize()
    return whole[1] if (whole := re.fullmatch(r"(-?[0-9]+)[.,]0", level)) else level


def column_medians(blocks: Iterable[np.ndarray], rows: int, width: int) -> np.ndarray:
    """The exact medians, leaving out NaN. The rows go through a temporary file, by column."""
    medians, done = np.full(width, np.nan), 0
    if not width:
        return medians
    with tempfile.TemporaryFile() as file:
        columns = np.memmap(file, np.float64, "w+", shape=(width, rows))
        for block in blocks:
            columns[:, done : done + len(block)] = block.T
            done += len(block)
        for at, column in enumerate(np.asarray(columns)):
            if len(known := column[~np.isnan(column)]):
                medians[at] = np.median(known, overwrite_input=True)
    return medians


def blocks_with_gaps(features: xr.Dataset) -> Iterator[tuple[slice, np.ndarray]]:
    """A set's values a chunk at a time, with NaN again where a median stands."""
    rows, width = features["features"].shape
    step = chunk_rows(width * features["features"].dtype.itemsize)
    for span in (slice(start, start + step) for start in range(0, rows, step)):
        values = features.variables["features"][span].values
        if "imputed" in features:
            values = np.where(features.variables["imputed"][span].values, np.nan, values)
        yield span, values


def medians_of(features: xr.Dataset, chosen: np.ndarray | None = None) -> np.ndarray:
    """The medians of a set's rows, or of those that the mask `chosen` picks."""
    numeric = ~Encoding.of(features).is_level
    chosen = np.ones(features.sizes["sample"], bool) if chosen is None else chosen
    blocks = (values[np.ix_(chosen[span], numeric)] for span, values in blocks_with_gaps(features))
    medians = np.full(len(numeric), np.nan)
    medians[numeric] = column_medians(blocks, int(chosen.sum()), int(numeric.sum()))
    return medians
