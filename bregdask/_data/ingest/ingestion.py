"""One pass over the sources' rows: choose classes, check, scale, encode, write."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bregdask._data.data_warnings import (
    note_categories,
    note_spellings,
    refuse_labels,
    refuse_respelt,
    suspect_columns,
    warn_about_classes,
    warn_about_columns,
)
from bregdask._data.formats.arrays.source import Stream, sliced
from bregdask._data.formats.columns import (
    ANSWERS,
    LISTED,
    ROLES,
    TYPED,
    Request,
    fold,
    is_position,
    order_like,
)
from bregdask._data.formats.dates import read_dates
from bregdask._data.formats.faults import Fault, gap_fault
from bregdask._data.formats.labels import read_labels
from bregdask._data.formats.rows import Batch, Source, fills_gaps, row_location
from bregdask._data.formats.times import read_times
from bregdask._data.ingest.appender import Appender
from bregdask._data.ingest.row_checks import is_blank, not_finite, refuse_repeated_ids, targets_of
from bregdask._data.totals import Chunk, Totals, find_totals, named_rows, sum_and_tail
from bregdask._errors import InputError, option, suggest
from bregdask._options import MAX_ROWS
from bregdask._preprocess.columns import Name, option_of
from bregdask._preprocess.encoding import Learner, fitted_rows
from bregdask._preprocess.spellings import canonical, commonest
from bregdask._store import paths, store
from bregdask._store.paths import public_name
from bregdask._store.sparse_array import as_csr

_RAW = "_raw"  # holds the numbers and the codes of the categories, until all rows are seen
_TALLIES = ("files", "read", "kept", "skipped", "next_row", "first_fault", "sums", "first_total")
_PARSING = ("header", "separator", "decimal", "encoding", "multiline")
_REPEATABLE = {*ROLES, *LISTED, *_PARSING, "drop", "missing", "day_first", "scale", "features"}

log = logging.getLogger("bregdask")


def require_few_rows(rows: int, name: str) -> None:
    if rows > MAX_ROWS:
        raise InputError(
            f"With {name} there are {rows:,} rows, and the limit is {MAX_ROWS:,}. Split the set."
        )


class Ingestion:
    """The state of the pass. `guard` is called before each write, and raises to forbid it."""

    def __init__(
        self,
        sources: list[Source],
        request: Request,
        url: str,
        guard: Callable[[], None],
        inferred: dict[str, str],
    ) -> None:
        self.sources, self.for_model = sources, request.wanted is not None
        self.inferred = inferred | {t: note for s in sources for t, note in s.inferred.items()}
        self.reading = reading = request.reading
        self.optional = request.optional
        # Where only some sources have a header, the others are in the order of the first that does.
        self.model = next(
            (s for s in sources if all(isinstance(n, str) for n in s.columns.features[:1])),
            sources[0],
        )
        self.names, self.sparse = self.model.columns.features, any(s.sparse for s in sources)
        # With no column to spare beside the reference set's features, none can be left out.
        self.all_needed = len(self.names) == request.width
        named = {name for source in sources for name in source.columns.numeric}
        self.numeric = [name for name in self.names if name in named] if named else []
        dates = self.model.columns.listed("date").values()
        self.dates = [title for title in dates if title not in request.dates]
        if self.model.is_table and request.for_reference:
            labelled = request.answer in self.model.columns.titles or bool(reading.labels)
            unsettled = (name for name in self.names if name not in named)
            refuse_labels(unsettled, self.model.name, labelled=labelled)
        self.kept_columns = self.model.columns.listed("keep")
        self.missing = fills_gaps(sources, reading)
        self.exact = reading.exact_labels or any("exact_labels" in s.reading for s in sources)
        for source in sources if self.exact else ():
            refuse_respelt(source.respelt, source.name)
        self.respelt = {text: usual for s in sources for text, usual in s.respelt.items()}
        self.key = str if self.exact else canonical
        self.learner = Learner(self.names, self.model.columns.titles, self.missing, self.exact)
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
        self.first_fault = self.first_total = ""
        self.sums: np.ndarray | float = 0.0  # of the rows of this source so far
        self.totals: Totals | None = None  # of this source, once a row has given cause to look
        self.classes_seen: set[str] = set()
        self.class_sizes: Counter[str] = Counter()
        self.suspects: list[Name] = []
        self.url, self.out = url, Appender(url, guard)
        self.raw = Appender(f"{url}/{_RAW}", guard) if self.learner.is_needed else None
        if self.raw:
            self.dtype = np.dtype(np.float64)

    def state(self) -> dict[str, Any]:
        """All that another run needs to go on from here, besides the chunks that are written."""
        return {name: getattr(self, name) for name in _TALLIES} | {
            "classes_seen": list(self.classes_seen),
            "class_sizes": self.class_sizes,
            "suspects": self.suspects,
            "codes": self.learner.state(),
            "stores": [each.state() for each in (self.out, self.raw) if each],
        }

    def restore(self, state: dict[str, Any]) -> bool:
        """Go on from there, unless a chunk has been lost since."""
        stores = list(zip(filter(None, (self.out, self.raw)), state["stores"], strict=True))
        if not all(appender.can_restore(saved) for appender, saved in stores):
            return False
        for appender, saved in stores:
            appender.restore(saved, besides=_RAW)
        vars(self).update({name: state[name] for name in _TALLIES})
        self.classes_seen, self.suspects = set(state["classes_seen"]), state["suspects"]
        self.class_sizes = Counter(state["class_sizes"])
        self.learner.restore(state["codes"])
        return True

    def start(self, source: Source, *, again: bool = False) -> None:
        if not again:
            self.files.append({"name": source.name, "start": self.next_row})
            self.sums = 0.0
        self.totals = None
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

        undated: dict[int, Fault] = {}
        for role, title in self.learner.derived.items():
            if option_of(role) == "date":
                texts[role], wrong = read_dates(texts[role], title, self.reading.day_first)
                undated |= wrong
        values, faults = self._check(values, texts)
        faults |= undated
        if "time" in texts:
            how = self.titles["time"], self.reading.day_first, source.notation
            texts["time"], wrong = read_times(texts["time"], *how)
            faults |= wrong
        if "target" in texts:
            title = self.titles["target"]
            targets, wrong = targets_of(texts["target"], title, source.notation, self.optional)
            texts["target"], faults = pa.array(targets), faults | wrong
        faults |= batch.faults
        keep = self._in_classes(texts.get("label"), count)
        if source.is_table:
            faults |= self._without_totals(source, batch, keep, rows - start, lines)
        if bad := sorted(at for at in faults if keep[at]):
            self._skip(source, [faults[at] for at in bad], rows[bad] - start, lines[bad])
            keep[bad] = False
        if not keep.all():
            values, rows, lines = values[keep], rows[keep], lines[keep]
            texts = {role: text.filter(keep) for role, text in texts.items()}
        if first_batch and not self.sparse:
            self.suspects = [*dict.fromkeys(self.suspects + suspect_columns(self.names, values))]
        if "label" in texts:
            self.class_sizes.update(
                {c["values"]: c["counts"] for c in texts["label"].value_counts().to_pylist()}
            )
        require_few_rows(self.kept + len(rows), source.name)
        self._write(values, texts, rows, lines)

    def _without_totals(
        self, source: Source, batch: Batch, keep: np.ndarray, rows: np.ndarray, lines: np.ndarray
    ) -> dict[int, Fault]:
        """Take the rows that sum up others out of `keep`. Those that may do so are faults."""
        self.sums, in_tail = sum_and_tail(batch.values, self.sums)
        if self.totals is None:
            if not in_tail and not self._named(batch):
                return {}
            # Only the whole table shows whether a name is a class, so it is read once more.
            chunks = (Chunk(each.values, self._named(each)) for each in source.batches())
            self.totals = find_totals(chunks, len(self.names))
        sure, doubtful = (
            {row - int(rows[0]): name for row, name in found.items() if rows[0] <= row <= rows[-1]}
            for found in self.totals
        )
        if chosen := sorted(at for at in sure if keep[at]):
            keep[chosen] = False
            where = row_location(source.name, rows[chosen[0]], lines[chosen[0]])
            self.first_total = self.first_total or where
            self._record(source, rows[chosen], ["the row sums up others"] * len(chosen))
        remedy = f"If it is a sample, add {option('exact_labels', True)}. Otherwise delete it"
        return {
            at: Fault(
                f"{name!r} may sum up other rows, but its numbers do not show it", None, remedy
            )
            for at, name in doubtful.items()
            if not self.exact
        }

    def _named(self, batch: Batch) -> dict[int, str]:
        """The rows that are called a total or the like, or lack the label or id that all need."""
        texts = batch.texts
        needed = [texts[r] for r in (("id",) if self.optional else ("id", *ANSWERS)) if r in texts]
        blank = [at for each in needed for at in np.flatnonzero(is_blank(each)).tolist()]
        return dict.fromkeys(blank, "") | named_rows(
            each for role, each in texts.items() if option_of(role) not in TYPED
        )

    def _write(
        self, values: np.ndarray, texts: dict[str, pa.Array], rows: np.ndarray, lines: np.ndarray
    ) -> None:
        if self.sparse:
            self.out.append_sparse(values)
        else:
            (self.raw or self.out).append(features=self.learner.add(values, texts))
        if self.raw and self.learner.derived and len(rows):
            self.raw.append_text("cells", *(texts[role] for role in self.learner.derived))
        self.out.append(source_row=rows, source_line=lines)
        if "id" not in texts:
            self.out.append(sample=rows)
        if "target" in texts:
            self.out.append(target=texts["target"].to_numpy())
        for role in ROLES:
            if role in texts and role != "target":
                self.out.append_text("sample" if role == "id" else role, texts[role])
        if self.kept_columns:
            self.out.append_text("kept", *(texts[role] for role in self.kept_columns))
        self.kept += len(rows)

    def _check(
        self, values: np.ndarray, texts: dict[str, pa.Array]
    ) -> tuple[np.ndarray, dict[int, Fault]]:
        """The values as they are stored, and the rows with a missing text or value."""
        faults: dict[int, Fault] = {}
        for role in ("id", "same") if self.optional else ROLES:
            if role in texts:
                title, noun = self.titles.get(role), "value" if role == "same" else role
                fault = (
                    Fault(f"the {role} is missing from {title}", None, "Fill it in")
                    if role in self.beside
                    else Fault(f"the {noun} is missing", title, "Fill it in")
                )
                faults |= dict.fromkeys(np.flatnonzero(is_blank(texts[role])).tolist(), fault)
        for at, title in self.learner.gaps(texts).items():
            faults[at] = gap_fault("the cell is empty", title)
        scale = self.reading.scale
        with np.errstate(over="ignore"):
            stored = (
                values.astype(self.dtype, copy=False)
                if scale == 1
                else values.astype(np.float64) * scale
            )
        for at, column in not_finite(stored, self.missing):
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
        self.classes_seen.update(found := labels.unique().to_pylist())
        wanted = set(map(self.key, self.reading.classes))
        chosen = pc.is_in(
            labels, pa.array([t for t in found if self.key(t) in wanted], pa.string())
        )
        return chosen.to_numpy(zero_copy_only=False) | is_blank(labels)

    def _skip(
        self, source: Source, faults: list[Fault], rows: np.ndarray, lines: np.ndarray
    ) -> None:
        problem, column, remedy = faults[0]
        if self.all_needed and option("drop") in remedy:
            remedy = "Give it a number"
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
        self._record(source, rows, reasons)

    def _record(self, source: Source, rows: np.ndarray, reasons: list[str]) -> None:
        self.out.append(
            skipped_source=np.full(len(rows), source.name, object),
            skipped_row=rows,
            skipped_reason=np.array(reasons, object),
        )

    def close(self) -> None:
        reading, name = self.reading, self.model.name
        seen = set(map(self.key, self.classes_seen))
        absent = [label for label in reading.classes if self.key(label) not in seen]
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
            self._encode(self.raw.close())
        elif not isinstance(self.names, range) or not self.sparse:
            self.out.append(feature=np.array(self.names))
        if self.kept_columns:
            self.out.append(kept_column=np.array(list(map(str, self.kept_columns.values()))))
        # Beside categories, the names of all features are text.
        typed = self.learner.columns or self.learner.derived
        numeric = list(map(str, self.numeric + self.dates)) if typed else self.numeric
        labels = {} if self.exact else commonest(self.class_sizes)
        notes = {
            "numeric": numeric,
            "respelt": self.respelt
            | note_spellings(labels, "the labels")
            | note_categories(self.learner),
            "inferred": self.inferred,
            "units": self._units(),
            "other_matrices": self.model.other_matrices,
            "index_range": self.model.index_range,
        }
        group = self.out.close(
            files=self.files,
            columns=self.titles,
            dropped=reading.drop,
            reading=self._how_read(),
            **{name: value for name, value in notes.items() if value},
        )
        if labels:
            self.out.replace("label", labels)
        for text, usual in labels.items():
            self.class_sizes[usual] += self.class_sizes.pop(text)
        if "id" in self.titles:
            refuse_repeated_ids(group, self.files)
        if self.first_total:
            log.warning(
                "Skipped the rows that sum up others, such as totals, which the variable "
                f"skipped_row lists. The first is at {self.first_total}."
            )
        if self.skipped:
            log.warning(
                f"Skipped {self.skipped:,} of {self.read:,} rows, which the variable skipped_row "
                f"lists. The first is at {self.first_fault}"
            )
        if not self.all_needed:
            warn_about_columns([name for name in self.suspects if name not in self.numeric])
        if not self.optional:
            warn_about_classes(self.class_sizes)

    def _units(self) -> dict[str, str]:
        """Of the columns that have one. Joined sources must agree on it."""
        found: dict[str, str] = {}
        for source in self.sources:
            own = {str(title): unit for title, unit in source.notation.units.items() if unit}
            found = own | found
        for source in self.sources if found else ():
            own = {fold(title): unit for title, unit in source.notation.units.items()}
            own |= {fold(t): "unseen" for t in source.notation.unseen}
            for title, unit in found.items():
                other = own.get(fold(title), "")
                if other not in (unit, "unseen") and (other or unit == "%"):
                    raise InputError(
                        f"{source.name}: column {title!r} is in {other or 'plain numbers'}, and in "
                        f"another source it is in {unit}. Write both alike."
                    )
        return found

    def _encode(self, stored: Any) -> None:
        """Write the features, now that the categories, the words and the medians can be known."""
        raw, cells, sample = stored["features"], stored.get("cells"), None
        if cells is not None:  # Rows for a model are encoded by its fits, and need none.
            sample = cells.oindex[fitted_rows(0 if self.for_model else self.kept), :]

        def chunks() -> Iterator[np.ndarray]:
            return (raw.blocks[number] for number in range(raw.cdata_shape[0]))

        encoder = self.learner.finish(chunks(), self.kept, sample)
        gaps = self.missing and any(np.isnan(chunk).any() for chunk in chunks())
        texts, step = None, store.chunk_rows(8 * len(encoder.source))
        if cells is not None:
            texts = Stream(cells.blocks[n].ravel() for n in range(cells.cdata_shape[0]))
            step = min(step, cells.chunks[0])
        for chunk in chunks():
            for rows in sliced(chunk, step):
                own = None
                if texts:
                    own = texts.take(len(rows) * cells.shape[1]).reshape(len(rows), -1)
                    self.out.append(cells=own)
                self.out.append(features=encoder.apply(rows, None, own))
                if gaps:
                    self.out.append(imputed=encoder.gaps(rows))
        self.out.append(**encoder.encoding.arrays())
        paths.remove(f"{self.url}/{_RAW}")

    def _how_read(self) -> dict[str, Any]:
        """The options with which new rows can be read alike. A feature store brings its own."""
        earlier = self.model.reading
        own = self.reading.model_dump(include=_REPEATABLE, exclude_defaults=True)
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
        both_ways = [t for t in self.kept_columns.values() if t in self.names]  # and are features
        how["numeric"] = [t if isinstance(t, str) else f"#{t}" for t in both_ways]
        if self.missing:
            how["missing"] = "median"
        if self.exact:
            how["exact_labels"] = True
        return {name: value for name, value in how.items() if value != []}
