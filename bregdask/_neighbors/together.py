"""The lists of several searches for the same queries, side by side and with their rows' vectors."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import chunked

_MOST_VALUES = 2**24  # of the vectors that one task has, and of a band of them


def together(found: Sequence[Found], indexes: Sequence[Index | None] = ()) -> list[Found]:
    """All in the same chunks, or all at hand.

    The blocks of one whose index is given gain some `vectors`, and each neighbour's `place` there.
    """
    indexes = indexes or [None] * len(found)
    chunks, queries = found[0].chunks, found[0].chunks[-1].stop
    for own, index in zip(found, indexes, strict=True):
        if index and not own.at_hand and len(index.reference) * _width(index) > _MOST_VALUES:
            size = max(_MOST_VALUES // (own.k * _width(index)), 1)
            chunks = chunked(0, queries, min(size, max(map(len, chunks))))
    here = all(each.at_hand for each in found)
    cut = (
        each
        if here or (each.chunks == chunks and not each.at_hand)
        else each.take(np.arange(queries), chunks)
        for each in found
    )
    return [
        _with_vectors(own, index) if index else own for own, index in zip(cut, indexes, strict=True)
    ]


def _width(index: Index) -> int:
    return index.measure.width(index.reference.rows.width)


def _wanted(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct neighbours, or else row 0, and each one's place among them."""
    wanted, places = np.unique(np.maximum(positions, 0), return_inverse=True)
    return wanted, np.where(positions < 0, -1, places.reshape(positions.shape))


def _with_vectors(found: Found, index: Index) -> Found:
    rows, vectors = index.reference.in_form(sparse=False).rows, index.measure.vectors
    if (lists := found.at_hand) is not None:
        wanted, places = _wanted(lists["neighbor"])
        more = {"vectors": vectors(rows.take(wanted).load()), "place": places}
        return Found([lists | more], found.chunks, found.k)
    parts = rows.map("vectors", vectors, chunks := rows.chunks())
    step = max(_MOST_VALUES // (len(chunks[0]) * _width(index)), 1)
    bands = {
        chunks[n].start: task("band", np.concatenate, parts[n : n + step])
        for n in range(0, len(parts), step)
    }
    blocks = []
    for block in found.blocks:
        placed = task("place", _placed, block)
        picks = [task("pick", partial(_picked, at), placed, band) for at, band in bands.items()]
        blocks.append(task("gather", _gathered, placed, *picks))
    return Found(blocks, found.chunks, found.k)


def _placed(block: Any) -> Arrays:
    lists = fetch(block)
    return lists | dict(zip(("wanted", "place"), _wanted(lists["neighbor"]), strict=True))


def _picked(start: int, lists: Arrays, band: np.ndarray) -> np.ndarray:
    wanted = lists["wanted"]
    return band[wanted[slice(*np.searchsorted(wanted, [start, start + len(band)]))] - start]


def _gathered(lists: Arrays, *picks: np.ndarray) -> Arrays:
    return lists | {"vectors": np.concatenate(picks)}


def vectors_of(index: Index, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same two arrays for some lists in this process, from rows that tasks read."""
    (wanted, places), rows = _wanted(positions), index.reference.in_form(sparse=False).rows
    return index.measure.vectors(rows.take(wanted).gather()), places
