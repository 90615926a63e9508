"""The feature sets that a job reads, and the digest by which they are known again."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from tempfile import TemporaryDirectory
from typing import Any

import dask
import numpy as np
import xarray as xr

from bregdask._data import formats, ingest
from bregdask._data.formats.changes import Snapshot
from bregdask._data.formats.columns import LISTED, Request
from bregdask._data.formats.rows import Source
from bregdask._metrics.measure import Measure
from bregdask._metrics.rules import defined_rows
from bregdask._options import Reading
from bregdask._preprocess.columns import Name
from bregdask._protocols.subset import Subset
from bregdask._store import paths
from bregdask._store.sparse import feature_names
from bregdask._store.store import finish, open_store, read_attributes
from bregdask._tasks.digests import Digests


@dataclass
class Input:
    """One feature set that a job reads."""

    option: str
    sources: list[str]
    reading: Reading
    given: xr.Dataset | None = None  # from Python, in place of the sources
    lenient: bool = False  # whether it may lack the label, id, group and dropped columns
    width: int | None = None  # the reference set's features, if it is no earlier input of the job
    wanted: Sequence[Name] | None = None  # a model's numeric columns

    @property
    def role(self) -> str:
        """What stages and folders call it."""
        return "source" if self.option == "sources" else self.option

    @cached_property
    def in_place(self) -> xr.Dataset | None:
        """The feature set, if it serves as it is and need not be read into a store."""
        return ingest.in_place(self.sources, self.request()) if self.given is None else self.given

    @cached_property
    def files(self) -> Snapshot:
        return Snapshot(self.sources, self.reading)

    @property
    def store(self) -> str | None:
        """The feature store that workers read in place, if the source is one."""
        if self.given is not None or self.in_place is None:
            return None
        return paths.absolute(formats.expand(self.sources)[0])

    def reading_for_others(self) -> Reading:
        """How a test or query set is read. A feature store passes on how its columns were."""
        changes: dict[str, Any] = dict.fromkeys(("labels", "groups", "ids"))
        if self.given is None:
            how = (read_attributes(formats.expand(self.sources)[0]) or {}).get("reading", {})
            unset = (
                n for n in ("missing", "features", "exact_labels") if not getattr(self.reading, n)
            )
            changes |= {name: how[name] for name in unset if name in how}
            changes |= {
                name: [*how.get(name, []), *getattr(self.reading, name)]
                for name in (*LISTED, "numeric")
            }
        return self.reading.model_copy(update=changes)

    @property
    def sparse(self) -> bool:
        if self.given is not None:
            return Subset.of(self.given).rows.held_sparse
        return any(source.sparse for source in self.opened())

    def request(self, width: int | None = None) -> Request:
        width = self.width if width is None else width
        return Request(self.reading, self.lenient, width, self.wanted)

    def typed_like(self, first: xr.Dataset) -> "Input":
        """With the types that were found for the columns of the job's first input."""
        how, own = first.attrs.get("reading", {}), self.reading
        changes = {name: how[name] for name in ("missing", "day_first") if name in how}
        for name in ("drop", *LISTED) if own.infer else ():
            changes[name] = list(dict.fromkeys([*getattr(own, name), *how.get(name, [])]))
        other = copy(self)
        other.reading = own.model_copy(update=changes | {"infer": False})
        return other

    def opened(self, width: int | None = None) -> list[Source]:
        """The sources, of which only the tops have been read."""
        return [
            formats.open_source(url, self.request(width)) for url in formats.expand(self.sources)
        ]

    def first(self) -> Source:
        return formats.open_source(formats.expand(self.sources)[0], self.request())

    @contextmanager
    def read(self) -> Iterator[xr.Dataset]:
        """The feature set outside a run, for as long as it is needed."""
        with TemporaryDirectory(prefix="bregdask-") as folder:
            if self.in_place is None:
                how: dict[str, Any] = {"optional_label": self.lenient, "width": self.width}
                ingest.ingest(self.sources, self.reading, folder, wanted=self.wanted, **how)
                finish(folder)
            yield open_store(folder) if self.in_place is None else self.in_place

    def names(self) -> list[Any]:
        """Those that `digest` leaves out: of a feature set's columns, or of files as groups."""
        if self.in_place is None:
            grouped = self.files.urls if self.reading.group_by_file else []
            return [url.rpartition("/")[2] for url in grouped]
        names = feature_names(self.in_place)
        numbered = isinstance(names, range) or names == list(range(1, len(names) + 1))
        return [] if numbered else list(map(str, names))

    def digest(self, digests: Digests) -> str:
        if self.in_place is not None:
            return digests.of(self.in_place)
        return ingest.digest_of(self.files, self.request())


def fingerprint(inputs: list[Input], digests: Digests, measures: list[Measure]) -> str:
    """A digest of the inputs, and of the vectors that these measures make of their rows.

    A user's cost is known by its vectors, since its name and its code can change without the other.
    """
    parts = [each.digest(digests) for each in inputs]
    for rows in (Subset.of(i.given).rows for i in inputs if measures and i.given is not None):
        parts += dask.compute(*rows.map("digest", partial(_digest, measures), rows.chunks()))
    return parts[0] if len(parts) == 1 else short_hash(parts, 64)


def _digest(measures: list[Measure], x: np.ndarray) -> str:
    total = hashlib.sha256()
    for measure in measures:
        if x.shape[1] >= len(measure.taps) and len(rows := defined_rows(measure.rules, x)):
            total.update(rows.tobytes() + measure.vectors(x[rows]).tobytes())
    return total.hexdigest()


def short_hash(value: Any, digits: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]
