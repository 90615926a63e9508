"""A sample of a job's rows, read at a cost that does not grow with the input."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.sparse import issparse, vstack

from bregdask._data.formats import expand, open_source
from bregdask._data.formats.dates import read_dates
from bregdask._data.formats.rows import Source, fills_gaps
from bregdask._data.ingest.survey import settled, surveyed
from bregdask._kernels.blocks import Matrix
from bregdask._kernels.cells.trial import SAMPLE_ROWS
from bregdask._kernels.filters import ALWAYS, unfiltered
from bregdask._metrics.rules import FINITE, defined_rows
from bregdask._preprocess.encoding import Learner
from bregdask._runtime.job.inputs import Input
from bregdask._store.sparse_array import as_csr, sparse_rows

_MOST_VALUES = 2**23
_PLACES = 32  # stretches of a feature store, or files, that a sample is drawn from
_BATCHES = 8  # that are read from the starts of the files, but at least one from each


class Sample(NamedTuple):
    """Rows in float64, with int32 codes. Without groups, each row is one of its own."""

    values: Matrix
    labels: np.ndarray
    groups: np.ndarray
    filters: np.ndarray  # only by value, since times hardly change the work

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(column[rows] for column in self))

    @property
    def length(self) -> int:
        """The values of the average row."""
        rows, width = self.values.shape
        return -(-self.values.nnz // max(rows, 1)) + 1 if issparse(self.values) else width

    def dense(self) -> "Sample":
        """As many of the sparse rows as there is room for."""
        some = self.take(_drawn(len(self.labels), _wanted(self.values.shape[1])))
        return some._replace(values=some.values.toarray())


Chunk = tuple[Matrix, dict[str, Any]]  # rows, and their labels and other texts by role


def sample_of(source: Input | xr.Dataset) -> Sample:
    """From all over a feature set, or else from the starts of a few files."""
    if isinstance(source, xr.Dataset):
        return _joined(list(_from_features(source)))
    if source.in_place is not None:
        return sample_of(source.in_place)
    request = source.request()
    request = settled(request, surveyed(source.sources, request, batches=1))
    opened = [open_source(url, request) for url in expand(source.sources)]
    chunks = [(rows * source.reading.scale, texts) for rows, texts in _from_files(opened)]
    columns = opened[0].columns
    missing, exact = fills_gaps(opened, request.reading), source.reading.exact_labels
    learner = Learner(columns.features, columns.titles, missing, exact)
    if learner.is_needed:  # The sample gets categories, words and medians of its own.
        for _, texts in chunks:
            for role, title in columns.listed("date").items():
                texts[role] = read_dates(texts[role], title, request.reading.day_first)[0]
        chunks = [(learner.add(rows, texts), texts) for rows, texts in chunks]
        rows, cells = sum(len(x) for x, _ in chunks), learner.cells(chunks[0][1])
        encoder = learner.finish((x for x, _ in chunks), rows, cells)
        chunks = [(encoder.apply(x, None, learner.cells(texts)), texts) for x, texts in chunks]
    return _joined(chunks)


def _wanted(width: int) -> int:
    return max(2, min(SAMPLE_ROWS, _MOST_VALUES // max(width, 1)))


def _drawn(rows: int, count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, count), replace=False))


def _from_features(features: xr.Dataset) -> Iterator[Chunk]:
    rows, width = features["features"].shape
    sparse = sparse_rows(features.variables["features"])
    each = -(-_wanted(width if sparse is None else int(sparse.counts.mean())) // _PLACES)
    step = max(-(-rows // _PLACES), each)
    for start in range(0, rows, step):
        part = features.isel(sample=slice(start, start + min(step, 8 * each)))
        chosen = _drawn(part.sizes["sample"], each)
        texts = {
            role: part[role].values[chosen] for role in ("label", "group", "same") if role in part
        }
        values = (part["features"].values if sparse is None else part["features"].data)[chosen]
        yield values if sparse is None else as_csr(values), texts


def _from_files(sources: list[Source]) -> Iterator[Chunk]:
    sources = sources[:: -(-len(sources) // _PLACES)]
    sparse = any(source.sparse for source in sources)  # Their batches have few enough values.
    each = -(-_wanted(1 if sparse else len(sources[0].columns.features)) // len(sources))
    for source in sources:
        for _, batch in zip(range(-(-_BATCHES // len(sources))), source.batches(), strict=False):
            sound = np.setdiff1d(np.arange(len(batch.values)), list(batch.faults))
            chosen = sound[_drawn(len(sound), each)]
            texts = {role: each.take(chosen) for role, each in batch.texts.items()}
            yield as_csr(batch.values[chosen]) if sparse else batch.values[chosen], texts


def _joined(chunks: list[Chunk]) -> Sample:
    join = vstack if issparse(chunks[0][0]) else np.concatenate
    values = join([rows for rows, _ in chunks], dtype=np.float64)

    def codes(role: str, default: np.ndarray) -> np.ndarray:
        if not all(role in texts for _, texts in chunks):
            return default
        column = np.concatenate([texts[role] for _, texts in chunks])
        return np.unique(column, return_inverse=True)[1].astype(np.int32)

    own = np.arange(values.shape[0], dtype=np.int32)
    filters = unfiltered(len(own))
    if (same := codes("same", 0 * own)).any():
        filters = np.column_stack([same, 0 * own, np.full_like(own, ALWAYS)])
    sample = Sample(values, codes("label", 0 * own), codes("group", own), filters)
    finite = defined_rows([FINITE], values)
    return sample.take(finite[_drawn(len(finite), _wanted(sample.length))])
