"""The tasks that search the inverted file for a chunk of queries, and rescore what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.blocks import SourceRows
from bregdask._kernels.filters import are_asking, stamps_of, unfiltered
from bregdask._kernels.ivf.quantizer import LOWEST
from bregdask._kernels.ivf.ranking import NO_CELL, WIDEST_GAP, Ranking
from bregdask._kernels.ivf.scan import Probes, Shortlists
from bregdask._kernels.topk import TopK, offer
from bregdask._metrics.measure import Measure
from bregdask._neighbors.ivf.build import InvertedFile, rankings, stored_ranking
from bregdask._neighbors.pairs import Wanted
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import bundled, shared, task
from bregdask._tasks.rows import Codes, RowMap, read

_TIED_PLACES = 32  # Small crowds of copies are common, and an exact search reads every row.


@dataclass(frozen=True)
class Probing:
    """How queries are searched: for their k nearest, or for the pairs that are `wanted`."""

    measure: Measure
    k: int
    wanted: Wanted | None
    probes: int  # at most
    places: int  # in a shortlist
    usual_gap: int = WIDEST_GAP  # as in `Ranking.probes`; by default each query takes them all

    def shortlists(
        self,
        file: InvertedFile,
        codes: np.ndarray,
        ranking: Ranking,
        groups: np.ndarray,
        filters: np.ndarray,
    ) -> Shortlists:
        floor = LOWEST if self.wanted is None else file.quantizer.floor(codes, self.wanted.limit)
        spare = _TIED_PLACES if self.wanted is None else 0
        found = Shortlists(codes, groups.copy(), self.places, floor, filters.copy(), spare)
        probed = ranking.probes(self.probes, self.usual_gap)
        probed[~are_asking(filters)] = NO_CELL
        probes = Probes.of(probed, len(file.centroids.codes))
        for lists in file.lists():
            found.scan(lists, probes)
        return found

    def unsettled(self, found: Shortlists) -> np.ndarray:
        """The queries that are left to an exact search.

        They have more pairs than places, or fewer rows than k, or a tie that fills their list.
        """
        if self.wanted is not None:
            return found.has(self.places)
        return (~found.has(self.k) | found.overflowing) & are_asking(found.filters)


class _Reference(NamedTuple):
    """What it takes to score reference rows, besides a handle to each chunk of them."""

    starts: np.ndarray  # of the chunks
    transform: RowMap | None
    labels: np.ndarray


def searcher(search: Search, probing: Probing, file: Sequence[Any], chunks: list[range]) -> Any:
    """A function that makes the task for the chunk of queries with a number."""
    (reference, queries), checkpoints = search.sides, search.context.checkpoints
    plain, name = replace(reference.rows, transform=None), f"{search.tag}-reference"
    sources = list(map(plain.source, parts := plain.chunks()))
    if isinstance(sources[0], partial):  # A task can read these itself, one at a time.
        rows = bundled([partial(_as_block, source) for source in sources])
    else:
        reading = [task("read-rows", _as_block, source) for source in sources]
        rows = bundled(checkpoints.load(name) or checkpoints.save(name, reading))
    starts = np.array([*(part.start for part in parts), len(plain)])
    about = shared(_Reference(starts, reference.rows.transform, reference.labels))
    asked, ranked = queries or reference, rankings(search, probing.probes)

    def make(number: int) -> Any:
        chunk = chunks[number]
        work = partial(_search, probing, queries is None, chunk.start, asked.codes(chunk))
        own = asked.rows.source(chunk), ranked and ranked[number]
        return task("search", work, *own, about, rows, *file)

    return make


def _as_block(source: Any) -> Arrays:
    return {"rows": read(source)}


def _search(
    probing: Probing,
    unordered: bool,
    first: int,
    labelled: Codes,
    source: Any,
    ranked: Any,
    reference: _Reference,
    rows: Sequence[Any],
    *handles: Any,
) -> Arrays:
    """A `TopK` or some pairs, and the positions of the queries that are `unsettled`."""
    labels, groups, filters = labelled
    file, vectors = InvertedFile.of(*handles), probing.measure.vectors(read(source))
    codes = file.quantizer.encode(vectors)
    ranking = file.ranking(codes, probing.probes) if ranked is None else stored_ranking(ranked)
    found = probing.shortlists(file, codes, ranking, groups, filters)
    i, j = found.pairs(~(unsettled := probing.unsettled(found)))
    del found, codes, ranking
    if probing.wanted is not None and unordered:  # A pair counts for its lower row.
        i, j = i[lower := j >= first + i], j[lower]
    values = _rescored(probing.measure, vectors, reference, rows, i, j)
    if probing.wanted is not None:
        result = probing.wanted.kept(iter([(first + i, j, values)]), unordered=False)
    else:
        best, thresholds = TopK.empty(len(vectors), probing.k), np.full(len(vectors), np.inf)
        sides = _alone(np.arange(len(vectors)), labels), _alone(j, reference.labels[j])
        offer(best, thresholds, *sides, 0, i, np.arange(len(j), dtype=np.int32), values, None)
        result = best._asdict()
    return result | {"unsettled": first + np.flatnonzero(unsettled)}


def _alone(rows: np.ndarray, labels: np.ndarray) -> SourceRows:
    """Each row behind a vector of its own. Groups and filters have been seen to."""
    starts, labels = np.arange(len(rows) + 1, dtype=np.int32), labels.astype(np.int32)
    filters = unfiltered(len(rows))
    codes = labels, labels, labels, np.zeros(0, np.int64), filters, stamps_of(filters)
    return SourceRows(starts, rows.astype(np.int32), *codes)


def _rescored(
    measure: Measure,
    vectors: np.ndarray,
    reference: _Reference,
    rows: Sequence[Any],
    i: np.ndarray,
    j: np.ndarray,
) -> np.ndarray:
    """Reference rows are mapped as they are needed, so no float64 copy of them is kept."""
    order = np.sort(j.astype(np.int64) << 32 | np.arange(len(j)))
    j, order, values = order >> 32, order.astype(np.int32), np.empty(len(j))
    ends = np.searchsorted(j, reference.starts)
    for n in np.flatnonzero(np.diff(ends)).tolist():
        pairs, own = order[ends[n] : ends[n + 1]], j[ends[n] : ends[n + 1]] - reference.starts[n]
        new = np.diff(own, prepend=-1) > 0
        x = fetch(rows[n])["rows"][own[new]]
        theirs = measure.vectors(x if reference.transform is None else reference.transform.apply(x))
        which = new.cumsum(dtype=np.int32) - np.int32(1)
        values[pairs] = measure.metric.exact(vectors, theirs, i[pairs], which, None)
    return values
