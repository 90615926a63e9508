"""The rows of a tie that runs past the end of a list, which a vote must count too.

Most such ties are short, and a longer search finds the rest. A mass of them is counted in one pass.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from bregdask._kernels.blocks import Block
from bregdask._kernels.census import count_at
from bregdask._kernels.metrics import Metric
from bregdask._kernels.ties import round_all
from bregdask._neighbors.brute.blocks import block_of
from bregdask._neighbors.filtered.parts import by_value
from bregdask._neighbors.found import Found
from bregdask._neighbors.index import Index
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.context import Context
from bregdask._tasks.graphs import compute, reduce_in_order, task
from bregdask._tasks.rows import LabelledRows

_FEW_ROWS = 2**15  # among so few, counting is quicker than a longer search
_PARTS = 16  # roughly, in which rows with filters are counted. Each is a pass over the source
_FURTHER = 48  # neighbours in the longer search


class Codes(NamedTuple):
    """An int32 code for each reference row, such as its class, by which tied rows are counted."""

    exact: np.ndarray
    coarse: np.ndarray  # for a mass of ties. It takes few values, so the counts stay small


def _keys(places: int, lists: Arrays) -> np.ndarray:
    """Each list's last reduced distance, rounded, if it ties with one of the first `places`."""
    last, voter = (round_all(lists["rdist"][:, n].copy()) for n in (-1, places - 1))
    return np.where((last == voter) & np.isfinite(last), last, np.nan)


def last_ties(
    index: Index,
    queries: LabelledRows | None,
    found: Found,
    places: int,
    codes: Codes,
    context: Context,
    tag: str,
) -> csr_array | None:
    """As (query, code), the rows of a tie that runs from the first `places` to the end of a list.

    It is None if there is no such tie.
    """
    labels = codes.exact
    if not places or found.k >= len(labels) - (queries is None):
        return None
    here = found.at_hand is not None
    keys = np.concatenate(found.map("last-ties", partial(_keys, min(places, found.k))))
    if not len(waiting := np.flatnonzero(~np.isnan(keys)).astype(np.int32)):
        return None
    asked, shape = queries or index.reference, (len(keys), int(codes.coarse.max()) + 1)
    counts = csr_array(shape, dtype=np.int32)
    if len(labels) > _FEW_ROWS:
        k = min(found.k + _FURTHER, len(labels) - 1)
        longer = index.query(asked.take(waiting), k, context.exact, own := f"{tag}-longer")
        rows, positions = np.concatenate(_tied(longer, keys[waiting]), axis=1)
        counts += csr_array(
            (np.ones(len(rows), np.int32), (waiting[rows], labels[positions])), shape
        )
        waiting = np.delete(waiting, np.unique(rows))
        for name in context.checkpoints.names():
            if name.startswith(f"{own}-"):
                context.checkpoints.discard(name)
    known = replace(index.reference, labels=codes.coarse)
    parts = [(known, waiting)] if len(waiting) else []
    if parts and asked.is_filtered:
        cut = by_value(known.filters, asked.filters[waiting], max(len(known) // _PARTS, _FEW_ROWS))
        parts = [(known.take(part.reference), waiting[part.queries]) for part in cut]
    for reference, rows in parts:
        sides = replace(index, reference=reference).search(asked.take(rows), 1, context).sides
        counted = _counted(index, *sides, keys[rows], shape[1], here).tocoo()
        counts += csr_array((counted.data, (rows[counted.row], counted.col)), shape)
    return counts


def _tied(found: Found, keys: np.ndarray) -> list[np.ndarray]:
    """The pairs of a query and a neighbour at its key, where its list now reaches beyond that."""

    def pairs(lists: Arrays, chunk: range, own: np.ndarray) -> np.ndarray:
        tied = round_all(lists["rdist"].flatten()).reshape(len(own), -1) == own[:, None]
        rows, ranks = np.nonzero(tied & ~tied[:, -1:])
        return np.array([rows + chunk.start, lists["neighbor"][rows, ranks]])

    each = [(chunk, keys[chunk.start : chunk.stop]) for chunk in found.chunks]
    return found.map("tied", pairs, each)


def _counted(
    index: Index, reference: Any, queries: Any, keys: np.ndarray, classes: int, here: bool
) -> csr_array:
    """In this process if the lists were found `here`, which may be inside a task."""
    run: Any = (lambda name, work, *inputs: work(*inputs)) if here else task

    def blocks(side: LabelledRows) -> Any:
        for chunk in side.rows.chunks():
            own = side.take(np.arange(chunk.start, chunk.stop))
            source = own.rows.load() if here else side.rows.source(chunk)
            yield (
                chunk,
                run("map-rows", partial(block_of, index.measure, own.codes()), source),
            )

    known, totals = [block for _, block in blocks(reference)], []
    for chunk, block in blocks(queries):
        work = partial(_count, index.measure.metric, keys[chunk.start : chunk.stop], classes)
        parts = [run("count-ties", work, block, other) for other in known]
        totals.append(sum(parts) if here else reduce_in_order("add-ties", csr_array.__add__, parts))
    return vstack(totals if here else compute(*totals))


def _count(
    metric: Metric, keys: np.ndarray, classes: int, queries: Any, reference: Any
) -> csr_array:
    a, b = (Block.from_arrays(fetch(each)) for each in (queries, reference))
    return count_at(metric, a, keys, b, classes)
