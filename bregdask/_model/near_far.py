"""The source columns that make a neighbour near, and those that keep it far."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from bregdask._data.column_types import column_name
from bregdask._metrics.catalogue import resolve
from bregdask._model.parts import Parts
from bregdask._model.stored import StoredModel
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._neighbors.together import together
from bregdask._preprocess.encoding import Encoding
from bregdask._protocols.subset import Subset
from bregdask._results.lookup import heaviest_first
from bregdask._results.wording import EXPLAINED
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import compute, shared, task
from bregdask._tasks.rows import Rows, chunked, read

_MOST_COLUMNS, _MOST_UNNAMED = 250, 32
_LISTED = 3  # columns of each kind, at most
_ALIKE = 0.25  # of a column's usual part, below which two rows are alike in it
_LEAST_SHARE = (
    0.1  # of the distance for a far column, and of the most that one saves for a near one
)
_MOST_SAMPLED = 1024  # training rows, which give the usual parts
_MOST_VALUES = 2**21  # of one task's pairs


def of_own_rows(stored: StoredModel, positions: np.ndarray) -> Arrays:
    """For these training rows and their stored neighbours."""
    ascending, order = np.unique(positions, return_inverse=True)
    rows, lists = Subset.of(stored.dataset).rows.take(ascending), stored.dataset["neighbor"]
    found = _variables(stored, stored.model().indexes[0], rows, lists.variable[ascending].values)
    return {name: each[order] if each.ndim > 1 else each for name, each in found.items()}


def of_new_rows(
    stored: StoredModel, index: Index, rows: Rows, defined: np.ndarray, lists: Arrays
) -> Arrays:
    """For the heaviest neighbours of the rows on which the model's measure is `defined`."""
    neighbor, weight = lists["neighbor"], lists["weight"]
    if isinstance(neighbor, da.Array):
        chunks = neighbor.chunks[0], min(EXPLAINED, neighbor.shape[1])
        lazy = da.map_blocks(_heaviest, neighbor, weight, chunks=chunks, dtype=neighbor.dtype)
        return _variables(stored, index, rows, da.where(defined[:, None], lazy, -1))
    return _variables(
        stored, index, rows, np.where(defined[:, None], _heaviest(neighbor, weight), -1)
    )


def _heaviest(neighbor: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return np.take_along_axis(neighbor, heaviest_first(weight)[:, :EXPLAINED], axis=1)


def _variables(stored: StoredModel, index: Index, rows: Rows, neighbor: Any) -> Arrays:
    """There are none where a column means little, or the distance is no sum over the columns."""
    training = index.reference.transformed(None)
    if training.rows.held_sparse or rows.held_sparse or not len(rows):
        return {}
    column, titles = pd.factorize(np.array(Encoding.of(stored.dataset).columns, object))
    most = _MOST_COLUMNS if any(isinstance(title, str) for title in titles) else _MOST_UNNAMED
    if not 1 < len(titles) <= most or (parts := Parts.of(stored.members[0], column)) is None:
        return {}
    neighbor = compute(neighbor)[0] if isinstance(neighbor, da.Array) else neighbor
    width, k = max(parts.columns.shape[0], training.rows.width + 1), neighbor.shape[1]
    chunks = chunked(0, len(rows), max(_MOST_VALUES // (k * width), 1))
    step = -(-len(sample := stored.sample) // _MOST_SAMPLED)
    known = parts, parts.coordinates(sample[::step].astype(np.float64))
    if len(chunks) == 1:
        wanted, place = np.unique(neighbor[paired := neighbor >= 0], return_inverse=True)
        lists = {"place": neighbor.copy(), "vectors": index.features(wanted).astype(np.float64)}
        lists["place"][paired] = place
        codes = _codes(known, rows.load(), lists)
    else:
        blocks: list[Any] = [partial(dict, neighbor=neighbor[c.start : c.stop]) for c in chunks]
        plain = Index(resolve("euclidean"), training)  # Its vectors are the rows.
        (found,), node = together([Found(blocks, chunks, k)], [plain]), shared(known)
        each = zip(map(rows.source, chunks), found.blocks, strict=True)
        codes = np.concatenate(compute(*(task("near-far", _codes, node, *own) for own in each)))
    names = np.array(list(map(column_name, titles)), object)
    return {"compared": names, "near": codes[:, :, 0], "far": codes[:, :, 1]}


def _codes(known: tuple[Parts, np.ndarray], source: Any, block: Any) -> np.ndarray:
    """As (row, neighbour, near or far, place), with -1 for none."""
    (parts, sample), lists = known, fetch(block)
    place = lists["place"]
    codes = np.full((*place.shape, 2, _LISTED), -1, np.int16)
    if not (paired := place >= 0).any():
        return codes
    asked, row = np.unique(np.nonzero(paired)[0], return_inverse=True)
    with np.errstate(all="ignore"):
        own = parts.coordinates(np.asarray(read(source), np.float64)[asked])
        alone, shares = parts.between(parts.coordinates(lists["vectors"])[place[paired]] - own[row])
        usual = parts.usual(own, sample)[row]
        saved = np.where(alone < _ALIKE * usual, usual - alone, 0)
        near = _largest(saved, saved.max(axis=1))
        whole = shares.sum(axis=1)
        np.put_along_axis(shares := np.c_[shares, whole], near, 0, axis=1)  # None is both.
        codes[paired] = np.stack([near, _largest(shares[:, :-1], whole)], axis=1)
    return codes


def _largest(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each row's columns with the largest values, if those are a fair share of its `unit`."""
    values, rows = values.copy(), np.arange(len(values))
    found = np.empty((len(values), _LISTED), int)
    for place in range(_LISTED):
        best = values.argmax(axis=1)
        found[:, place] = np.where(values[rows, best] > _LEAST_SHARE * unit, best, -1)
        values[rows, best] = -np.inf
    return found
