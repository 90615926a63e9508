"""The rows of a brute-force search, mapped to blocks of vectors."""

from bisect import bisect_left
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.blocks import make_block
from bregdask._kernels.metrics import Euclidean
from bregdask._kernels.sketch import SAMPLE_ROWS, Basis, fit, may_pay, sketch
from bregdask._metrics.measure import Measure
from bregdask._neighbors.plan import BandPair, Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import task
from bregdask._tasks.rows import LabelledRows, chunked, read


class Band(NamedTuple):
    """Consecutive blocks, with the positions of each one's rows."""

    blocks: list[Handle]
    chunks: list[range]

    @classmethod
    def of(cls, rows: range, blocks: list[Handle], chunks: list[range]) -> "Band":
        ends = (
            bisect_left(chunks, end, key=attrgetter("start")) for end in (rows.start, rows.stop)
        )
        part = slice(*ends)
        return cls(blocks[part], chunks[part])


class Blocks:
    """They are kept as a checkpoint if several tasks need each, and there is room."""

    def __init__(self, search: Search, plan: Plan) -> None:
        (reference, queries), self._plan = search.sides, plan
        # Most reference blocks are paired with just the query blocks that are new.
        uses = sum(chunk.start >= plan.old_queries for chunk in plan.query_blocks)
        keep = uses > 1 and search.has_room(len(reference))
        basis = _basis(search, plan) if keep and not search.sparse else None
        blocks = mapped(search, "reference", reference, plan.reference_blocks, keep, basis)
        self._reference = self._queries = blocks
        if queries is not None:
            keep = len(plan.reference_blocks) > 1 and search.has_room(len(queries))
            self._queries = mapped(search, "queries", queries, plan.query_blocks, keep, basis)

    def bands(self, pair: BandPair) -> tuple[Band, Band | None]:
        """A task's share of the blocks. A band that is searched with itself is given once."""
        plan = self._plan
        own = Band.of(plan.query_bands[pair.query], self._queries, plan.query_blocks)
        other = Band.of(
            plan.reference_bands[pair.reference], self._reference, plan.reference_blocks
        )
        return own, None if pair.alone else other


def mapped(
    search: Search,
    side: str,
    labelled: LabelledRows,
    chunks: list[range],
    keep: bool = True,
    basis: Handle | None = None,
) -> list[Handle]:
    name, checkpoints = f"{search.tag}-{side}", search.context.checkpoints
    if (kept := checkpoints.load(name)) is not None:
        return kept
    blocks: list[Any] = []
    for chunk in chunks:
        work = partial(block_of, search.measure, labelled.codes(chunk))
        source = labelled.rows.source(chunk)
        direct = isinstance(source, partial) and basis is None and not keep
        blocks.append(partial(work, source) if direct else task("map-rows", work, source, basis))
    if not keep:
        return blocks
    rows = "queries" if side == "queries" else "reference set"
    stage = f"map the {rows} to vectors for {search.measure.name}"
    return search.context.monitor.stage(stage, lambda: checkpoints.save(name, blocks))


def block_of(
    measure: Measure, codes: tuple[np.ndarray, ...], source: Any, basis: Any = None
) -> Arrays:
    block = make_block(measure.vectors(read(source)), *map(np.copy, codes))
    if basis is not None:
        block = block._replace(sketch=sketch(block.vectors, Basis(**fetch(basis))))
    return block.arrays()


def _basis(search: Search, plan: Plan) -> Handle | None:
    """For sketches of wide vectors, fitted on eight chunks from across the reference set."""
    name, checkpoints = f"{search.tag}-basis", search.context.checkpoints
    if not (isinstance(search.measure.metric, Euclidean) and may_pay(plan.width, plan.pairs)):
        return None
    stretches = chunked(0, plan.reference, -(-plan.reference // 8))
    sample = [search.sides[0].rows.source(chunk[: SAMPLE_ROWS // 8]) for chunk in stretches]
    fitting = task("fit-basis", partial(_fitted_basis, search.measure, plan), *sample)
    return (checkpoints.load(name) or checkpoints.save(name, [fitting]))[0]


def _fitted_basis(measure: Measure, plan: Plan, *sources: Any) -> Arrays:
    sample = measure.vectors(np.concatenate([read(source) for source in sources]))
    pairs_a_row = plan.pairs / (plan.queries or plan.reference)
    return fit(sample, plan.k, plan.reference, pairs_a_row)._asdict()
