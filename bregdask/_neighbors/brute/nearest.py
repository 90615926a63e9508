"""The k nearest of every query, round by round, with a checkpoint after each."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from bregdask._kernels.blocks import Block
from bregdask._kernels.metrics import Metric
from bregdask._kernels.nearest import Operand, Update, search_pair
from bregdask._kernels.topk import TopK, absorb
from bregdask._neighbors.brute.blocks import Blocks
from bregdask._neighbors.brute.rounds import Round, Rounds, block_pairs
from bregdask._neighbors.found import blank
from bregdask._neighbors.plan import BandPair, Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import task

_FAN_IN = 4  # results that one task merges


def nearest_in_rounds(search: Search, plan: Plan) -> list[Handle]:
    """Each query band's final state.

    A round saves the states that it changed, and is kept while any of them is the latest.
    """
    checkpoints, earlier = search.context.checkpoints, search.earlier
    blocks, rounds = Blocks(search, plan), Rounds(search, plan)
    states = [
        earlier.start(band, plan.k) if earlier else partial(blank, len(band), plan.k)
        for band in plan.query_bands
    ]
    sources: dict[int, str] = {}  # the checkpoint of each band's latest state

    def adopt(name: str, bands: Sequence[int]) -> None:
        for band, handle in zip(bands, checkpoints.load(name) or [], strict=True):
            states[band], sources[band] = handle, name

    def prune() -> None:
        for name in {step.name for step in rounds.saved()} - set(sources.values()):
            checkpoints.discard(name)

    def advance(step: Round) -> None:
        name = f"{search.tag}-found" if step.last else step.name
        bands = range(len(states)) if step.last else _changed(step.pairs)
        checkpoints.save(name, _round(search, step.pairs, blocks, states, bands))
        adopt(name, bands)
        prune()

    saved = _resumable(rounds)
    for step in saved:
        adopt(step.name, _changed(step.pairs))
    prune()
    search.run(partial(rounds.run, advance, saved[-1].tasks.stop if saved else 0))
    return states


def _changed(pairs: list[BandPair]) -> list[int]:
    return sorted(
        {pair.query for pair in pairs} | {pair.reference for pair in pairs if pair.mutual}
    )


def _resumable(rounds: Rounds) -> list[Round]:
    """The saved rounds, or none if some band's latest state was in one that proved damaged."""
    saved, lost, done = rounds.saved(), set(), 0
    for step in saved:
        lost.update(_changed(rounds.pairs[done : step.tasks.start]))
        lost.difference_update(_changed(step.pairs))
        done = step.tasks.stop
    return [] if lost else saved


def _round(
    search: Search,
    pairs: list[BandPair],
    blocks: Blocks,
    states: list[Handle],
    bands: Sequence[int],
) -> list[Delayed]:
    """The states of these query bands after the pairs of bands.

    A merge takes whole results and picks its side of each, which spares the scheduler two tasks.
    """
    results: dict[int, list[tuple[int, Delayed]]] = {band: [] for band in bands}
    for pair in pairs:
        a, b = blocks.bands(pair)
        changed = pair[: 2 if pair.mutual and b else 1]
        work = partial(_search, search.measure.metric, a.chunks, b and b.chunks)
        found = task("search", work, [states[n] for n in changed], a.blocks, b and b.blocks)
        for side, band in enumerate(changed):
            results[band].append((side, found))
    merged: list[Any] = []
    for band, waiting in results.items():
        state = states[band]
        for start in range(0, max(len(waiting), 1), _FAN_IN):
            some = waiting[start : start + _FAN_IN]
            merge = partial(_merge, [side for side, _ in some])
            state = task("merge", merge, state, *(found for _, found in some))
        merged.append(state)
    return merged


class _BandUpdate:
    """A band's search of the reference positions `among`. It works on a copy of `best`."""

    def __init__(self, best: TopK, among: Sequence[range]) -> None:
        self._rows = np.arange(len(best.ties), dtype=np.int32)
        self._among, self.best = (among[0].start, among[-1].stop), best.take(self._rows)

    def merge_into(self, best: TopK) -> None:
        absorb(best, self.best, self._rows, *self._among)


def _search(
    metric: Metric,
    query_chunks: list[range],
    reference_chunks: list[range] | None,
    states: list[Any],
    queries: list[Any],
    reference: list[Any] | None,
) -> Sequence[Update | _BandUpdate]:
    """An update for each state that is given. Only two blocks are held at a time."""
    chunks, blocks = (
        (query_chunks, reference_chunks or query_chunks),
        (queries, reference or queries),
    )
    bests = [TopK(**fetch(state)) for state in states]

    def operand(side: int, number: int) -> Operand:
        chunk, first, best = chunks[side][number], chunks[side][0].start, None
        if (own := side if reference else 0) < len(bests):
            best = TopK(*(array[chunk.start - first : chunk.stop - first] for array in bests[own]))
        return Operand(Block.from_arrays(fetch(blocks[side][number])), chunk, best)

    if len(chunks[0]) == len(chunks[1]) == 1:
        return search_pair(metric, operand(0, 0), operand(1, 0) if reference else None)
    updates = [_BandUpdate(best, among) for best, among in zip(bests, chunks[::-1], strict=False)]
    bests, query = [update.best for update in updates], lru_cache(1)(partial(operand, 0))

    def improve(a: Operand, b: Operand | None) -> None:
        for update, side in zip(search_pair(metric, a, b), (a, b), strict=False):
            assert side is not None
            assert side.best is not None
            update.merge_into(side.best)

    for i, j in block_pairs(len(queries), len(reference) if reference else None):
        improve(query(i), operand(1, j) if reference or i != j else None)
    return updates


def _merge(sides: list[int], state: Any, *results: Sequence[Update | _BandUpdate]) -> Arrays:
    best = TopK(**fetch(state))
    if results:
        best = TopK(*(array.copy() for array in best))
    for side, updates in zip(sides, results, strict=True):
        updates[side].merge_into(best)
    return best._asdict()
