"""Streaming sources into a feature store, going on from where an interrupted run stopped."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import pyarrow.compute as pc
import xarray as xr

from bregdask._data.formats import expand, open_source
from bregdask._data.formats.changes import Snapshot
from bregdask._data.formats.columns import ANSWERS, FILTERS, ROLES, Request, order_like
from bregdask._data.formats.files import folder_kind
from bregdask._data.formats.rows import Batch, Source
from bregdask._data.formats.stored import is_exact
from bregdask._data.inference import notes_of
from bregdask._data.ingest.checkpoint import IngestCheckpoint
from bregdask._data.ingest.ingestion import Ingestion, require_few_rows
from bregdask._data.ingest.survey import settled, surveyed
from bregdask._errors import InputError, option
from bregdask._monitor import Monitor
from bregdask._options import Reading
from bregdask._preprocess.columns import Name
from bregdask._store import paths, store
from bregdask._store.integrity import open_pinned

_SILENT = Monitor()
_FILE_ROWS = 2000  # Opening a file, and reading a small one, each take as long as so many rows.
_SLOW_TO_HASH = 2**30  # bytes

log = logging.getLogger("bregdask")


class _Place(NamedTuple):
    source: int
    batches: int  # that were read of it
    line: int  # the last of those


def ingest(
    sources: list[str],
    reading: Reading,
    url: str,
    monitor: Monitor = _SILENT,
    *,
    optional_label: bool = False,
    width: int | None = None,
    wanted: Sequence[Name] | None = None,
    checkpoint: IngestCheckpoint | None = None,
) -> None:
    """Stream the sources into an empty folder, and leave the store for the caller to finish.

    With `optional_label` they are a query set, which may lack the label, group, id and dropped
    columns. `width`, the reference set's numeric columns, then tells whether a column given by
    its position is there. `wanted` names those of a model, and then any others are left out. With
    a `checkpoint`, the folder may hold what an interrupted run left.
    """
    request = Request(reading, optional_label, width, wanted)
    _require_fitting_options(reading)
    state = checkpoint.load() if checkpoint else None
    survey = state["survey"] if state else surveyed(sources, request)
    opened = _open_all(sources, request := settled(request, survey), monitor)
    begin = partial(Ingestion, opened, request, url, inferred=notes_of(survey) if survey else {})
    ingestion, place = _resumed(begin, url, checkpoint, state)
    sizes = [_FILE_ROWS + source.rows for source in opened]
    first, total = place.source if place else 0, len(opened) * _FILE_ROWS + sum(sizes)
    done = total - sum(sizes[first:])
    for at, source in enumerate(opened[first:], first):
        ingestion.start(source, again=place is not None)
        batches = _rest(source, place) if place else source.batches()
        for count, batch in enumerate(batches, place.batches + 1 if place else 1):
            ingestion.add(source, batch)
            if checkpoint and checkpoint.is_due():
                here = _Place(at, count, batch.last_line)
                checkpoint.save(ingestion.state() | {"place": here, "survey": survey})
            monitor.progress(done + min(batch.done, 1) * sizes[at], total)
        done, place = done + sizes[at], None
    ingestion.close()


def _resumed(
    begin: Callable[..., Ingestion],
    url: str,
    checkpoint: IngestCheckpoint | None,
    state: dict[str, Any] | None,
) -> tuple[Ingestion, _Place | None]:
    if checkpoint is None:
        return begin(lambda: None), None
    if state and not (store.read_attributes(url) or {"finished": True}).get("finished"):
        ingestion = begin(checkpoint.guard)
        if ingestion.restore(state):
            log.info("Resuming after the %s rows that were read before.", f"{ingestion.read:,}")
            return ingestion, _Place(*state["place"])
    checkpoint.discard()
    paths.remove(url)
    return begin(checkpoint.guard), None


def _rest(source: Source, place: _Place) -> Iterator[Batch]:
    """Text is not parsed again. Other formats are about as quick to decode as to pass over."""
    if source.after_line is not None:
        return source.after_line(place.line)
    return islice(source.batches(), place.batches, None)


def digest_of(files: Snapshot, request: Request) -> str:
    """Their hash. What shows at the top of large files is refused first, such as too many rows."""
    if files.size > _SLOW_TO_HASH:
        with files.unchanged():
            _open_all(files.urls, request)
    return files.digest


def in_place(sources: list[str], request: Request) -> xr.Dataset | None:
    """The feature store itself, if it is the only source and the options leave it as it is."""
    reading, (url, *others) = request.reading, expand(sources)
    if others or folder_kind(url) != "store":
        return None
    features = open_pinned(url)
    columns = open_source(url, request).columns
    changed = any([reading.files(), reading.group_by_file, reading.classes, reading.scale != 1])
    unlearnt = reading.missing and "feature_median" not in features
    unmarked = len(set(columns.numeric)) > len(features.attrs.get("numeric", ()))
    unmarked |= reading.exact_labels and not is_exact(features)
    changed |= any(role in columns.titles and role not in features for role in ANSWERS)
    if changed or unlearnt or unmarked or columns.roles or columns.dropped:
        return None
    return features


def peek(sources: list[str], request: Request) -> tuple[int, int, bool]:
    """The rows and features that `ingest` would store, and whether the rows are a true count."""
    reading, opened = request.reading, _open_all(sources, request)
    exact = all(s.exact for s in opened) and not reading.classes and reading.invalid == "error"
    return sum(source.rows for source in opened), len(opened[0].columns.features), exact


def _require_fitting_options(reading: Reading) -> None:
    for role, ways in (
        ("id", ("id", "ids")),
        ("label", ("label", "labels")),
        ("group", ("group", "groups", "group_by_file")),
    ):
        given = [option(way) for way in ways if getattr(reading, way)]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each give the {role}s. Keep one of them.")
    if reading.target and (reading.label or reading.labels):
        raise InputError(
            f"{option('target')} names a number to predict, and "
            f"{option('label' if reading.label else 'labels')} a class. Keep one of them."
        )
    if reading.scale == 0:
        raise InputError(
            f"{option('scale', 0)} would make every feature zero. Give another factor."
        )


def _open_all(sources: list[str], request: Request, monitor: Monitor = _SILENT) -> list[Source]:
    """The sources, once it is clear that they and the options fit together."""
    _require_fitting_options(reading := request.reading)
    urls, opened, rows, counted = expand(sources), [], 0, 0
    for number, url in enumerate(urls, 1):
        opened.append(source := open_source(url, request))
        rows += source.rows
        counted += source.rows if source.exact and not reading.classes else 0
        require_few_rows(counted, source.name)
        monitor.progress(number * _FILE_ROWS, len(urls) * (2 * _FILE_ROWS + rows / number))
    first, *others = opened = _told_apart(_widened_alike(opened))
    for source in opened:
        if not source.rows:
            raise InputError(f"{source.name} has no rows. Export it again, or leave it out.")
    for source in () if reading.infer else others:  # Their types are still to be settled.
        order_like(source.columns.features, first.columns.features, source.name, first.name)
        for role in set(source.columns.titles) ^ set(first.columns.titles):
            what = f"{role}s" if role in ROLES else f"the column {role.partition(':')[2]!r}"
            what = f"a column for {option(role)}" if role in FILTERS else what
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


def _widened_alike(sources: list[Source]) -> list[Source]:
    """Files that give no width, each with empty columns for the indices that only others have."""
    ranges = [source.index_range for source in sources if source.index_range]
    if len(ranges) < len(sources):
        return sources
    low, high = min(first for first, _ in ranges), max(last for _, last in ranges)
    return [
        replace(
            source,
            columns=replace(source.columns, features=range(1, high - low + 2)),
            batches=partial(_padded, source, first - low, high - last),
            index_range=(low, high),
        )
        for source, (first, last) in zip(sources, ranges, strict=True)
    ]


def _told_apart(sources: list[Source]) -> list[Source]:
    """Samples of cells draw on the same barcodes. Each then gets its file's number."""
    barcodes = [each for source in sources for each in source.barcodes] if sources[1:] else []
    if len(set(barcodes)) == len(barcodes):
        return sources
    return [
        replace(source, batches=partial(_numbered, source, number)) if source.barcodes else source
        for number, source in enumerate(sources)
    ]


def _numbered(source: Source, number: int) -> Iterator[Batch]:
    for batch in source.batches():
        ids = pc.binary_join_element_wise(batch.texts["id"], str(number), "-")
        yield replace(batch, texts=batch.texts | {"id": ids})


def _padded(source: Source, before: int, after: int) -> Iterator[Batch]:
    for batch in source.batches():
        yield replace(batch, values=batch.values.padded(before, after))
