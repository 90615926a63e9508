"""The pairs that reach a threshold, round by round, with a checkpoint after each."""

from collections.abc import Iterator
from copy import copy
from functools import lru_cache, partial
from itertools import chain, starmap
from typing import Any

from bregdask._kernels.blocks import Block
from bregdask._kernels.close import Pairs, pairs_within
from bregdask._neighbors.brute.blocks import Blocks
from bregdask._neighbors.brute.rounds import Round, Rounds, block_pairs
from bregdask._neighbors.pairs import Parts, Wanted, saved_round
from bregdask._neighbors.plan import BandPair, Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, fetch
from bregdask._tasks.graphs import task


def pairs_in_rounds(search: Search, plan: Plan, wanted: Wanted) -> Parts:
    blocks = Blocks(search, plan)
    parts: Parts = [[] for _ in plan.query_bands]

    def searched(pair: BandPair) -> Any:
        a, b = blocks.bands(pair)
        work = partial(_in_bands, copy(wanted), a.chunks, (b or a).chunks)
        return task("search", work, a.blocks, b and b.blocks)

    def advance(step: Round) -> None:
        pairs = [BandPair(min(p[:2]), max(p[:2]), True) if p.mutual else p for p in step.pairs]
        found = saved_round(search, wanted, step.name, list(map(searched, pairs)))
        for pair, (block, count) in zip(pairs, found, strict=True):
            parts[pair.query] += [(block, count)] if count else []

    # A few tasks at a time, since each may find nearly all the pairs that there is room for.
    search.run(partial(Rounds(search, plan, few=True).run, advance))
    return parts


def _in_bands(
    wanted: Wanted,
    query_chunks: list[range],
    reference_chunks: list[range],
    queries: list[Any],
    reference: list[Any] | None,
) -> Arrays:
    query = lru_cache(1)(lambda q: Block.from_arrays(fetch(queries[q])))

    def batches(q: int, g: int) -> Iterator[Pairs]:
        b = Block.from_arrays(fetch((reference or queries)[g])) if reference or q != g else None
        for i, j, values in pairs_within(wanted.measure.metric, query(q), b, wanted.limit):
            yield i + query_chunks[q].start, j + reference_chunks[g].start, values

    each = block_pairs(len(queries), len(reference) if reference else None)
    return wanted.kept(chain.from_iterable(starmap(batches, each)), reference is None)
