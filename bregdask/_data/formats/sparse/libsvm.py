"""LIBSVM or SVMlight text: on each line a label, and then pairs such as 3:0.5.

The format gives no width, so a file is read once to find its indices, and again for its rows.
"""

import json
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from bregdask._data.formats.changes import stamp
from bregdask._data.formats.columns import Columns, Request, fold
from bregdask._data.formats.files import size_of
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.rows import Batch, Fault, Source, as_text
from bregdask._data.formats.sparse.source import assign_sparse, split
from bregdask._data.formats.text.delimited import open_lines
from bregdask._data.formats.text.parsing import as_numbers
from bregdask._data.formats.text.words_of_lines import Words, blocks_of_words
from bregdask._errors import ChangedError, InputError, option
from bregdask._store.paths import public_name


class _Rows(NamedTuple):
    """Those of one block. A faulty row keeps the pairs that are sound."""

    labels: pa.Array
    queries: pa.Array  # the qid of each, or nothing
    rows: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    faults: dict[int, Fault]


class _Survey(NamedTuple):
    rows: int
    first: int  # 0 if that index occurs, and else 1
    last: int
    labelled: bool


def open_libsvm(url: str, request: Request) -> Source:
    name, reading = public_name(url), request.reading
    refuse_features(request, name, "is LIBSVM text")
    found = _survey(url, reading.encoding, json.dumps(stamp(url)))
    if (
        reading.label
        and fold(reading.label) not in ("label", "first", "1", "#1")
        and not request.optional
    ):
        raise InputError(
            f"{name} is LIBSVM text, where each line starts with its label. Leave out "
            f"{option('label', reading.label)}."
        )
    own = {"label": "label"} if found.labelled else {}
    own |= {role: "qid" for role, spec in request.specs() if fold(spec) == "qid" and role != "drop"}
    names = range(1, found.last - found.first + 2)
    columns = assign_sparse(names, request.without("label", *own, drop=["qid"]), name)
    columns.titles |= own
    return Source(
        name,
        columns,
        np.dtype(np.float64),
        found.rows,
        partial(_batches, url, reading.encoding, found, columns, own),
        sparse=True,
        index_range=(found.first, found.last) if columns.features == names else None,
    )


@lru_cache(1024)
def _survey(url: str, encoding: str | None, version: str) -> _Survey:
    """A job opens its sources several times, so this is kept for each version of a file."""
    found = _Survey(0, 1, 1, False)
    with open_lines(url, encoding) as (text, _):
        for block in blocks_of_words(text, public_name(url), "#"):
            own = _parsed(block)
            found = _Survey(
                found.rows + len(block.lines),
                int(own.indices.min(initial=found.first)),
                int(own.indices.max(initial=found.last)),
                found.labelled or pc.max(own.labels).as_py() != "",
            )
    return found


def _batches(
    url: str, encoding: str | None, found: _Survey, columns: Columns, own: dict[str, str]
) -> Iterator[Batch]:
    name, size = public_name(url), size_of(url)
    with open_lines(url, encoding) as (text, file):
        for block in blocks_of_words(text, name, "#"):
            labels, queries, rows, indices, values, faults = _parsed(block)
            if ((indices < found.first) | (indices > found.last)).any():
                raise ChangedError.of(name)
            shape = len(block.lines), found.last - found.first + 1
            x, texts = split(coo_array((values, (rows, indices - found.first)), shape), columns)
            texts |= {role: labels if title == "label" else queries for role, title in own.items()}
            texts = {role: as_text(each, name) for role, each in texts.items()}
            yield Batch(x, texts, file.tell() / size, faults, block.lines)


def _parsed(block: Words) -> _Rows:
    halves = pc.split_pattern(block.words, ":", max_splits=1)
    offsets, parts = halves.offsets.to_numpy(), halves.flatten()
    paired, rows = np.diff(offsets) == 2, np.repeat(np.arange(len(block.counts)), block.counts)
    firsts = block.counts.cumsum() - block.counts
    labels = pc.if_else(paired[firsts], "", block.words.take(firsts))
    is_query = pc.starts_with(block.words, "qid:").to_numpy(zero_copy_only=False)
    queries = np.full(len(firsts), "", object)
    queries[rows[is_query]] = parts.take(offsets[:-1][is_query] + 1).to_pylist()

    others = ~is_query
    others[firsts] &= paired[firsts]
    places = np.flatnonzero(others)
    indices, _ = as_numbers(parts.take(offsets[places]))
    values, valid = as_numbers(parts.take(offsets[places + 1] - 1))
    whole = (indices >= 0) & (indices < 2**53) & (indices == np.floor(indices))
    sound = paired[places] & valid & whole
    bad, first = np.unique(rows[places[~sound]], return_index=True)
    words = block.words.take(places[~sound][first]).to_pylist()
    faults = {
        row: Fault(f"{word[:60]!r} is no pair of an index and a number, such as 3:0.5")
        for row, word in zip(bad.tolist(), words, strict=True)
    }
    pairs = rows[places[sound]], indices[sound].astype(np.int64), values[sound]
    return _Rows(labels, pa.array(queries, pa.string()), *pairs, faults)
