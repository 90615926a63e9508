"""Streaming sources into a feature store: join, choose classes, check, scale, encode, write."""

import logging
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
import zarr
from scipy.sparse import issparse

from bregdask._errors import InputError, option, suggest
from bregdask._io import paths, store
from bregdask._io.appender import Appender
from bregdask._io.data_warnings import suspect_columns, warn_about_classes, warn_about_columns
from bregdask._io.paths import public_name
from bregdask._io.sources import expand, open_source
from bregdask._io.sources.columns import LISTED, ROLES, Name, Request, is_position, order_like
from bregdask._io.sources.encoder import column_medians, learn, level_codes
from bregdask._io.sources.files import kind_of
from bregdask._io.sources.labels import read_labels
from bregdask._io.sources.rows import Batch, Fault, Source, gap_fault, row_location
from bregdask._io.sources.sparse import widen_alike
from bregdask._io.sources.stored import REPEATABLE, open_features
from bregdask._io.sparse_array import as_csr
from bregdask._monitor import Monitor
from bregdask._options import Reading

_SILENT = Monitor()
_RAW = "_raw"  # holds the numbers and the codes of the levels, until all rows have been seen

log = logging.getLogger("bregdask")


def ingest(
    sources: list[str],
    reading: Reading,
    url: str,
    monitor: Monitor = _SILENT,
    *,
    optional_label: bool = False,
    width: int | None = None,
) -> None:
    """Stream the sources into an empty folder, and leave the store for the caller to finish.

    With `optional_label` they are a query set, which may lack the label, group, id and dropped
    columns. `width`, the gallery's columns of numbers, then tells whether a column given by its
    position is there.
    """
    request = Request(reading, optional_label, width)
    opened = _open_all(sources, request)
    run = _Ingestion(opened, request, url)
    total, done = sum(source.rows for source in opened), 0
    for source in opened:
        run.start(source)
        for batch in source.batches():
            run.add(source, batch)
            monitor.progress(done + min(batch.done, 1) * source.rows, total)
        done += source.rows
    run.close()


def in_place(sources: list[str], request: Request) -> xr.Dataset | None:
    """The feature store itself, if it is the only source and the options leave it as it is."""
    reading, (url, *others) = request.reading, expand(sources)
    if others or kind_of(url) != "store":
        return None
    features = open_features(url)
    columns = open_source(url, request).columns
    changed = reading.files() or reading.group_by_file or reading.classes or reading.scale != 1
    unlearnt = reading.missing and "feature_median" not in features
    if changed or unlearnt or columns.roles or columns.dropped:
        return None
    return features


def peek(sources: list[str], request: Request) -> tuple[int, int, bool]:
    """The rows and features that `ingest` would store, and whether the rows are a true count."""
    reading, opened = request.reading, _open_all(sources, request)
    exact = all(s.exact for s in opened) and not reading.classes and reading.invalid == "error"
    return sum(source.rows for source in opened), len(opened[0].columns.features), exact


def _open_all(sources: list[str], request: Request) -> list[Source]:
    """The sources, once it is clear that they and the options fit together."""
    reading = request.reading
    for role, ways in (
        ("id", ("id", "ids")),
        ("label", ("label", "labels")),
        ("group", ("group", "groups", "group_by_file")),
    ):
        given = [option(way) for way in ways if getattr(reading, way)]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each give the {role}s. Keep one of them.")
    if reading.scale == 0:
        raise InputError(
            f"{option('scale', 0)} would make every feature zero. Give another factor."
        )
    first, *others = opened = widen_alike([open_source(url, request) for url in expand(sources)])
    for source in opened:
        if not source.rows:
            raise InputError(f"{source.name} has no rows. Export it again, or leave it out.")
    for source in others:
        order_like(source.columns.features, first.columns.features, source.name, first.name)
        for role in set(source.columns.titles) ^ set(first.columns.titles):
            what = f"{role}s" if role in ROLES else f"the column {role.partition(':')[2]!r}"
            raise InputError(
                f"Only one of {first.name} and {source.name} has {what}. Joined sources need "
                "them all, or none."
            )
    labelled = reading.labels or "label" in first.columns.titles
    if reading.classes and not labelled and not request.optional:
        raise InputError(
            f"{option('classes')} chooses rows by their label. "
            f"Add {option('label')} or {option('labels')}."
        )
    return opened


class _Ingestion:
    """The state of one pass over the sources."""

    def __init__(self, sources: list[Source], request: Request, url: str) -> None:
        self.reading = reading = request.reading
        self.optional = request.optional
        # Where only some sources have a header, the others are in the order of the first that does.
        self.model = next(
            (s for s in sources if all(isinstance(n, str) for n in s.columns.features[:1])),
            sources[0],
        )
        self.names, self.sparse = self.model.columns.features, any(s.sparse for s in sources)
        self.kept_columns, self.categorical = map(self.model.columns.listed, LISTED)
        self.codes: dict[Name, dict[str, int]] = {name: {} for name in self.categorical.values()}
        self.missing = bool(reading.missing or any("missing" in s.reading for s in sources))
        self.dtype = np.result_type(*{source.dtype for source in sources})
        self.titles = {r: title for r, title in self.model.columns.titles.items() if r in ROLES}
        self.beside: dict[str, pa.ChunkedArray] = {}
        if files := reading.files():
            rows = sum(
                s.rows if s.exact else sum(len(batch.values) for batch in s.batches())
                for s in sources
            )
            self.beside = {r: read_labels(file, r, rows, reading) for r, file in files.items()}
            self.titles |= {role: public_name(file) for role, file in files.items()}
        self.files: list[dict[str, Any]] = []
        self.order: list[int] | None = None
        self.read = self.kept = self.skipped = self.next_row = 0
        self.first_fault = ""
        self.classes_seen: set[str] = set()
        self.class_sizes: Counter[str] = Counter()
        self.suspects: dict[Name, str] = {}
        self.url, self.out = url, Appender(url)
        self.raw = Appender(f"{url}/{_RAW}") if self.missing or self.codes else None
        if self.raw:
            self.dtype = np.dtype(np.float64)

    def start(self, source: Source) -> None:
        self.files.append({"name": source.name, "start": self.next_row})
        self.order = order_like(source.columns.features, self.names, source.name, self.model.name)

    def add(self, source: Source, batch: Batch) -> None:
        count, start = len(batch.values), self.files[-1]["start"]
        if not count:
            return
        values = batch.values if self.order is None else batch.values[:, self.order]
        values = as_csr(values) if self.sparse else values
        rows = self.next_row + np.arange(count) if batch.rows is None else start + batch.rows
        lines = np.zeros(count, np.int64) if batch.lines is None else batch.lines
        texts = batch.texts | {
            role: text.slice(self.read, count).combine_chunks()
            for role, text in self.beside.items()
        }
        if self.reading.group_by_file:
            texts["group"] = pa.repeat(source.name, count)
        first_batch = self.next_row == start
        self.read, self.next_row = self.read + count, int(rows[-1]) + 1

        values, faults = self._check(values, texts)
        faults |= batch.faults
        keep = self._in_classes(texts.get("label"), count)
        if bad := sorted(at for at in faults if keep[at]):
            self._skip(source, [faults[at] for at in bad], rows[bad] - start, lines[bad])
            keep[bad] = False
        if not keep.all():
            values, rows, lines = values[keep], rows[keep], lines[keep]
            texts = {role: text.filter(keep) for role, text in texts.items()}
        if first_batch and not self.sparse:
            self.suspects |= suspect_columns(self.names, values)
        if "label" in texts:
            self.class_sizes.update(
                {c["values"]: c["counts"] for c in texts["label"].value_counts().to_pylist()}
            )
        self._write(values, texts, rows, lines)

    def _write(
        self, values: np.ndarray, texts: dict[str, pa.Array], rows: np.ndarray, lines: np.ndarray
    ) -> None:
        if self.categorical:
            codes = [
                level_codes(texts[role], self.codes[title], title, self.missing)
                for role, title in self.categorical.items()
            ]
            values = np.column_stack([values, *codes])
        if self.sparse:
            self.out.append_sparse(values)
        else:
            (self.raw or self.out).append(features=values)
        self.out.append(source_row=rows, source_line=lines)
        if "id" not in texts:
            self.out.append(sample=rows)
        for role in ROLES:
            if role in texts:
                self.out.append_text("sample" if role == "id" else role, texts[role])
        if self.kept_columns:
            self.out.append_text("kept", *(texts[role] for role in self.kept_columns))
        self.kept += len(rows)

    def _check(
        self, values: np.ndarray, texts: dict[str, pa.Array]
    ) -> tuple[np.ndarray, dict[int, Fault]]:
        """The values as they are stored, and the rows with a missing text or value."""
        faults: dict[int, Fault] = {}
        for role in ("id",) if self.optional else ROLES:
            if role in texts:
                title = self.titles.get(role)
                fault = (
                    Fault(f"the {role} is missing from {title}", None, "Fill it in")
                    if role in self.beside
                    else Fault(f"the {role} is missing", title, "Fill it in")
                )
                faults |= dict.fromkeys(np.flatnonzero(_is_blank(texts[role])).tolist(), fault)
        for role, title in () if self.missing else self.categorical.items():
            blank = np.flatnonzero(_is_blank(texts[role])).tolist()
            faults |= dict.fromkeys(blank, gap_fault("the cell is empty", title))
        scale = self.reading.scale
        with np.errstate(over="ignore"):
            stored = (
                values.astype(self.dtype, copy=False)
                if scale == 1
                else values.astype(np.float64) * scale
            )
        for at, column in _not_finite(stored, self.missing):
            value, name = values[at, column], self.names[column]
            if np.isnan(value) and not self.sparse:
                faults[at] = gap_fault("NaN is not a finite number", name)
            elif not np.isfinite(value):
                shown = "NaN" if np.isnan(value) else value
                faults[at] = Fault(f"{shown} is not a finite number", name, "Correct it")
            else:
                remedy = f"Give a smaller {option('scale')}"
                faults[at] = Fault(f"{value} times {scale:g} overflows", name, remedy)
        return stored, faults

    def _in_classes(self, labels: pa.Array | None, count: int) -> np.ndarray:
        """Which rows --classes keeps. A row without a label might belong, so it stays a fault."""
        if labels is None or not self.reading.classes:
            return np.ones(count, bool)
        self.classes_seen.update(labels.unique().to_pylist())
        chosen = pc.is_in(labels, pa.array(self.reading.classes))
        return chosen.to_numpy(zero_copy_only=False) | _is_blank(labels)

    def _skip(
        self, source: Source, faults: list[Fault], rows: np.ndarray, lines: np.ndarray
    ) -> None:
        problem, column, remedy = faults[0]
        message = f"{row_location(source.name, rows[0], lines[0], column)}: {problem}."
        if self.reading.invalid == "error":
            header = (
                f" If this row is a header, add {option('header', True)}."
                if rows[0] == 0 < lines[0]
                else ""
            )
            raise InputError(
                f"{message} {remedy}, or leave such rows out with "
                f"{option('invalid', 'skip')}.{header}"
            )
        self.first_fault = self.first_fault or message
        self.skipped += len(faults)
        reasons = [
            f.problem if f.column is None else f"column {f.column!r}: {f.problem}" for f in faults
        ]
        self.out.append(
            skipped_source=np.full(len(faults), source.name, object),
            skipped_row=rows,
            skipped_reason=np.array(reasons, object),
        )

    def close(self) -> None:
        reading, name = self.reading, self.model.name
        absent = [label for label in reading.classes if label not in self.classes_seen]
        if absent and self.classes_seen and not (self.optional and self.kept):
            raise InputError(
                f"No row of {name} has the class {absent[0]!r} that {option('classes')} asks for. "
                + suggest(absent[0], sorted(self.classes_seen))
            )
        if not self.kept:
            raise InputError(
                f"None of the {self.read:,} rows can be used. The first fault is at "
                f"{self.first_fault} Correct the file, or the options that it is read with."
            )
        if self.raw:
            self._encode(self.raw.close()["features"])
        elif not isinstance(self.names, range) or not self.sparse:
            self.out.append(feature=np.array(self.names))
        if self.kept_columns:
            self.out.append(kept_column=np.array(list(map(str, self.kept_columns.values()))))
        group = self.out.close(
            files=self.files,
            columns=self.titles,
            dropped=reading.drop,
            reading=self._how_read(),
            **({"index_range": self.model.index_range} if self.model.index_range else {}),
        )
        if "id" in self.titles:
            self._refuse_repeated_ids(group)
        if self.skipped:
            log.warning(
                f"Skipped {self.skipped:,} of {self.read:,} rows, which the variable skipped_row "
                f"lists. The first is at {self.first_fault}"
            )
        warn_about_columns(self.suspects)
        if not self.optional:
            warn_about_classes(self.class_sizes)

    def _encode(self, raw: Any) -> None:
        """Write the features, now that the levels and the medians are known."""
        width, medians, gaps = len(self.names), None, False

        def blocks(step: int) -> Iterator[np.ndarray]:
            for start in range(0, self.kept, raw.chunks[0]):
                chunk = raw[start : start + raw.chunks[0]]
                yield from (chunk[at : at + step] for at in range(0, len(chunk), step))

        if self.missing:
            numbers = (block[:, :width] for block in blocks(self.kept))
            medians = column_medians(numbers, self.kept, width)
            gaps = any(np.isnan(block).any() for block in blocks(self.kept))
        encoder = learn(self.names, self.codes, medians)
        for block in blocks(store.chunk_rows(8 * len(encoder.source))):
            self.out.append(features=encoder.values(block))
            if gaps:
                self.out.append(imputed=encoder.gaps(block))
        self.out.append(**encoder.encoding.variables())
        paths.remove(f"{self.url}/{_RAW}")

    def _how_read(self) -> dict[str, Any]:
        """The options with which new rows can be read alike. A feature store brings its own."""
        earlier, own = (
            self.model.reading,
            self.reading.model_dump(include=REPEATABLE, exclude_defaults=True),
        )
        # Another file's columns may stand in another order, so a header is kept for a position.
        columns = self.model.columns
        own |= {r: t for r, t in columns.titles.items() if r in own and isinstance(t, str)}
        named = [title for title in columns.dropped if isinstance(title, str)]
        positional = any(map(is_position, self.reading.drop))
        drop = named if positional and named and named == columns.dropped else self.reading.drop
        both = {
            "drop": [*earlier.get("drop", []), *drop],
            "scale": earlier.get("scale", 1) * self.reading.scale,
        }
        how = own | earlier | {name: both[name] for name in both if name in own}
        for name in LISTED:
            titles = list(columns.listed(name).values())
            how[name] = [t if isinstance(t, str) else f"#{t}" for t in titles]
        if self.missing:
            how["missing"] = "median"
        return {name: value for name, value in how.items() if value != []}

    def _refuse_repeated_ids(self, group: zarr.Group) -> None:
        """Only the ids' hashes are in memory, so ids with equal hashes are read back to compare."""
        stored: Any = group
        ids = stored["sample"]
        chunks = (ids.blocks[number].astype(object) for number in range(ids.nchunks))
        hashes = np.concatenate([pd.util.hash_array(each, categorize=False) for each in chunks])
        ordered = np.sort(hashes)
        for shared in np.unique(ordered[1:][ordered[1:] == ordered[:-1]]):
            seen: dict[str, int] = {}
            for at in np.flatnonzero(hashes == shared).tolist():
                key = str(stored["sample"][at : at + 1][0])
                if seen.setdefault(key, at) != at:
                    where = [
                        row_location(
                            *file_row(self.files, int(stored["source_row"][p])),
                            int(stored["source_line"][p]),
                        )
                        for p in (seen[key], at)
                    ]
                    raise InputError(
                        f"The id {key!r} is at {where[0]} and again at {where[1]}. Ids must be "
                        f"unique: correct them, or give the column to {option('group')} or "
                        f"{option('drop')} instead."
                    )


def file_row(files: list[dict[str, Any]], row: int) -> tuple[str, int]:
    """The file that a row of the joined sources came from, and its number there."""
    file = files[bisect_right(files, row, key=lambda file: file["start"]) - 1]
    return file["name"], row - file["start"]


def _not_finite(x: Any, allow_nan: bool) -> list[tuple[int, int]]:
    """Each row that has such a value, with the first one's column."""
    values = x.data if issparse(x) else x
    if x.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return []
    if issparse(x):
        rows, columns = (each[~finite] for each in x.tocoo().coords)
    else:
        rows, columns = np.nonzero(np.isinf(values) if allow_nan else ~finite)
    rows, first = np.unique(rows, return_index=True)
    return list(zip(rows.tolist(), columns[first].tolist(), strict=True))


def _is_blank(texts: pa.Array) -> np.ndarray:
    return pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).to_numpy(zero_copy_only=False)
