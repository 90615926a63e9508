"""LIBSVM or SVMlight text: on each line a label, and then pairs such as 3:0.5.

The format gives no width, so a file is read once to find its indices, and again for its rows.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import coo_array

from bregdask._data.formats.changes import stamp
from bregdask._data.formats.columns import Request, assign, fold
from bregdask._data.formats.faults import Fault
from bregdask._data.formats.lists import refuse_features
from bregdask._data.formats.notation import as_numbers
from bregdask._data.formats.rows import Batch, Source, as_text
from bregdask._data.formats.text.lines import SplitLines, open_lines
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


def open_libsvm(url: str, request: Request) -> Source:
    name, reading = public_name(url), request.reading
    refuse_features(request, name, "is LIBSVM text")
    count, first, last, labelled = _survey(url, reading.encoding, json.dumps(stamp(url)))
    wanted = getattr(reading, answer := request.answer)
    if fold(wanted or "1") not in (answer, "label", "first", "1", "#1") and not request.optional:
        remedy = f"Give {option('target', 'first')} for" if reading.target else "Leave out"
        raise InputError(
            f"{name} is LIBSVM text, where each line starts with its {answer}. {remedy} "
            f"{option(answer, wanted)}."
        )
    own = {answer: answer} if labelled else {}
    own |= {role: "qid" for role, spec in request.specs() if fold(spec) == "qid" and role != "drop"}
    names = range(1, last - first + 2)
    columns = assign(names, request.without(answer, *own, drop=["qid"]), name, sparse=True)
    columns.titles |= own

    def batches() -> Iterator[Batch]:
        with open_lines(url, reading.encoding) as lines:
            for block in lines.words("#"):
                labels, queries, rows, indices, values, faults = _parsed(block)
                if ((indices < first) | (indices > last)).any():
                    raise ChangedError.of(name)
                shape = len(block.lines), len(names)
                x, texts = columns.split(coo_array((values, (rows, indices - first)), shape))
                texts |= {r: labels if title == answer else queries for r, title in own.items()}
                texts = {role: as_text(each, name) for role, each in texts.items()}
                yield Batch(x, texts, lines.done(), faults, block.lines)

    ends = (first, last) if columns.features == names else None
    return Source(name, columns, np.dtype(float), count, batches, sparse=True, index_range=ends)


@lru_cache(1024)
def _survey(url: str, encoding: str | None, version: str) -> tuple[int, int, int, bool]:
    """The number of rows, the first index (0 or 1), the last, and whether there are labels.

    A job opens its sources several times, so this is kept for each version of a file.
    """
    rows, first, last, labelled = 0, 1, 1, False
    with open_lines(url, encoding) as lines:
        for own in map(_parsed, lines.words("#")):
            rows += len(own.labels)
            first, last = int(own.indices.min(initial=first)), int(own.indices.max(initial=last))
            labelled |= pc.max(own.labels).as_py() != ""
    return rows, first, last, labelled


def _parsed(block: SplitLines) -> _Rows:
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
