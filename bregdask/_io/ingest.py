"""Streaming sources into a feature store: join, choose classes, check, scale, write."""

import logging
from bisect import bisect_right
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr
import zarr

from bregdask._errors import InputError, option, suggest
from bregdask._io.appender import Appender
from bregdask._io.data_warnings import suspect_columns, warn_about_classes, warn_about_columns
from bregdask._io.paths import public_name
from bregdask._io.sources import expand, open_source
from bregdask._io.sources.columns import ROLES, Name, Request, is_position, order_like
from bregdask._io.sources.files import kind_of
from bregdask._io.sources.labels import read_labels
from bregdask._io.sources.rows import Batch, Fault, Source, row_location
from bregdask._io.sources.stored import REPEATABLE, open_features
from bregdask._monitor import Monitor
from bregdask._options import Reading

_SILENT = Monitor()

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
    columns. `width`, the gallery's number of features, then tells whether a column given by its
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
    changed = reading.labels or reading.groups or reading.group_by_file or reading.classes
    if changed or reading.scale != 1 or len(columns.features) < features.sizes["feature"]:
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
    first, *others = opened = [open_source(url, request) for url in expand(sources)]
    for source in opened:
        if not source.rows:
            raise InputError(f"{source.name} has no rows. Export it again, or leave it out.")
    for source in others:
        order_like(source.columns.features, first.columns.features, source.name, first.name)
        for role in set(source.columns.titles) ^ set(first.columns.titles):
            raise InputError(
                f"Only one of {first.name} and {source.name} has {role}s. Joined sources need "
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
            (s for s in sources if isinstance(s.columns.features[0], str)), sources[0]
        )
        self.names = self.model.columns.features
        self.dtype = np.result_type(*{source.dtype for source in sources})
        self.titles = dict(self.model.columns.titles)
        self.beside: dict[str, pa.ChunkedArray] = {}
        if files := {r: f for r, f in (("label", reading.labels), ("group", reading.groups)) if f}:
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
        self.id_hashes: list[np.ndarray] = []
        self.suspects: dict[Name, str] = {}
        self.out = Appender(url)

    def start(self, source: Source) -> None:
        self.files.append({"name": source.name, "start": self.next_row})
        self.order = order_like(source.columns.features, self.names, source.name, self.model.name)

    def add(self, source: Source, batch: Batch) -> None:
        count, start = len(batch.values), self.files[-1]["start"]
        if not count:
            return
        values = batch.values if self.order is None else batch.values[:, self.order]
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
        if first_batch:
            self.suspects |= suspect_columns(self.names, values)
        if "label" in texts:
            self.class_sizes.update(
                {c["values"]: c["counts"] for c in texts["label"].value_counts().to_pylist()}
            )
        strings = {role: text.to_numpy(zero_copy_only=False) for role, text in texts.items()}
        if "id" in strings:
            self.id_hashes.append(pd.util.hash_array(strings["id"], categorize=False))
        ids = strings.pop("id", rows)
        self.out.append(features=values, sample=ids, source_row=rows, source_line=lines, **strings)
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
        scale = self.reading.scale
        with np.errstate(over="ignore"):
            stored = (
                values.astype(self.dtype, copy=False)
                if scale == 1
                else np.multiply(values, scale, dtype=np.float64)
            )
        if stored.dtype.kind == "f" and not (finite := np.isfinite(stored)).all():
            for at in np.flatnonzero(~finite.all(axis=1)).tolist():
                column = int(finite[at].argmin())
                value, name = values[at, column], self.names[column]
                faults[at] = (
                    Fault(
                        f"{value} times {scale:g} overflows",
                        name,
                        f"Give a smaller {option('scale')}",
                    )
                    if np.isfinite(value)
                    else Fault(
                        f"{'NaN' if np.isnan(value) else value} is not a finite number",
                        name,
                        "Correct it",
                    )
                )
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
        self.out.append(feature=np.array(self.names))
        group = self.out.close(
            files=self.files, columns=self.titles, dropped=reading.drop, reading=self._how_read()
        )
        if self.id_hashes:
            self._refuse_repeated_ids(group)
        if self.skipped:
            log.warning(
                f"Skipped {self.skipped:,} of {self.read:,} rows, which the variable skipped_row "
                f"lists. The first is at {self.first_fault}"
            )
        warn_about_columns(self.suspects)
        if not self.optional:
            warn_about_classes(self.class_sizes)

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
        return own | earlier | {name: both[name] for name in both if name in own}

    def _refuse_repeated_ids(self, group: zarr.Group) -> None:
        """Only the ids' hashes are in memory, so ids with equal hashes are read back to compare."""
        hashes = np.concatenate(self.id_hashes)
        ordered = np.sort(hashes)
        stored: Any = group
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


def _is_blank(texts: pa.Array) -> np.ndarray:
    return pc.equal(pc.utf8_trim_whitespace(texts), "").to_numpy(zero_copy_only=False)
