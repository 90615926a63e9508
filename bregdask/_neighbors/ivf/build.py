"""The reference rows as an inverted file: int8 codes, each in two cells, in blocks of cells."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bregdask._kernels.ivf.quantizer import SPILL_CHOICES, Centroids, Quantizer
from bregdask._kernels.ivf.ranking import NO_CELL, Ranking
from bregdask._kernels.ivf.scan import InvertedLists
from bregdask._kernels.metrics import Dot
from bregdask._metrics.measure import Measure
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import bundled, task
from bregdask._tasks.rows import Codes, chunked, read
from bregdask._tasks.shuffle import counts_of, joined, plan_shuffle, shuffle, split

RANKED = 48  # cells, or twice or four times as many if the probes need that, and so on
_FEWEST_IN_A_CELL = 16
_SAMPLE_A_CELL = 32
_SCALE_ROWS = 1024
_MOST_SAMPLE_TASKS, _SAMPLE_A_TASK = 16, 2**15
_ITERATIONS = 3
_MAPPED_VALUES = 2**16  # at a time, which stay in the cache
_CODES_A_ROW = 4  # in a block, which then has half the bytes of a block of vectors


class InvertedFile(NamedTuple):
    """Inside a task, once Dask has delivered the handles."""

    quantizer: Quantizer
    centroids: Centroids
    blocks: Sequence[Any]

    @classmethod
    def of(cls, fitted: Any, blocks: Sequence[Any] = ()) -> "InvertedFile":
        arrays = fetch(fitted)
        quantizer = Quantizer(*(arrays[name] for name in Quantizer._fields))
        return cls(quantizer, Centroids(*(arrays[name] for name in Centroids._fields)), blocks)

    def ranking(self, codes: np.ndarray, probes: int) -> Ranking:
        """One that is long enough for so many probes."""
        return self.quantizer.ranking(codes, self.centroids, ranked_for(probes))

    def lists(self) -> Any:
        """Only one block is held at a time, if they come from storage."""
        return (InvertedLists(**fetch(block)) for block in self.blocks)


def cell_count(rows: int) -> int:
    return max(1, min(int(4 * math.sqrt(rows)), rows // _FEWEST_IN_A_CELL, NO_CELL))


def ranked_for(probes: int) -> int:
    return RANKED << ((probes - 1) // RANKED).bit_length()


def ranks_once(search: Search) -> bool:
    """Whether the rankings that give the rows their cells also serve them as queries."""
    return search.queries is None and not isinstance(search.measure.metric, Dot)


def rankings(search: Search, probes: int) -> list[Handle] | None:
    """One for each block of queries, if `build` has left any that are long enough."""
    return search.context.checkpoints.load(f"{search.tag}-rankings") if probes <= RANKED else None


def stored_ranking(block: Any) -> Ranking:
    return Ranking(*fetch(block, "ranking")["ranking"])


def build(search: Search, plan: Plan) -> tuple[Handle, Any]:
    """The arguments of `InvertedFile.of`."""
    checkpoints, tag, reference = search.context.checkpoints, search.tag, search.sides[0]
    (fitted,) = checkpoints.load(f"{tag}-cells") or checkpoints.save(
        f"{tag}-cells", [_fit(search, plan.threads)]
    )
    if (blocks := checkpoints.load(f"{tag}-inverted")) is not None:
        return fitted, bundled(blocks)
    most = _CODES_A_ROW * plan.block_rows
    keys = max(-(-3 * plan.reference // most), min(plan.threads, len(plan.reference_blocks)))
    keeps_ranking = ranks_once(search)

    def coded(chunk: range) -> Any:
        work = partial(_coded, search.measure, keeps_ranking, keys, chunk, reference.codes(chunk))
        return task("encode", work, reference.rows.source(chunk), fitted)

    codes = checkpoints.load(f"{tag}-codes") or checkpoints.save(
        f"{tag}-codes", list(map(coded, plan.reference_blocks))
    )
    if keeps_ranking and rankings(search, RANKED) is None:
        parts = [task("rankings", partial(fetch, prefix="ranking"), block) for block in codes]
        checkpoints.save(f"{tag}-rankings", parts)
    passes = plan_shuffle(counts_of(codes), most)
    blocks = shuffle(f"{tag}-inverted", lambda: codes, passes, lambda _: _inverted, checkpoints)
    checkpoints.discard(f"{tag}-codes")
    return fitted, bundled(blocks)


def _fit(search: Search, threads: int) -> Any:
    """The task that fits the quantizer and the centroids, on samples that only the seed decides."""
    rows, measure = search.sides[0].rows, search.measure
    random, cells = np.random.default_rng([search.context.seed, 0]), cell_count(len(rows))

    def drawn(among: int, count: int) -> np.ndarray:
        return np.sort(random.choice(among, min(among, count), replace=False))

    def sources(chosen: np.ndarray) -> list[Any]:
        size = min(-(-len(chosen) // min(threads, _MOST_SAMPLE_TASKS)), _SAMPLE_A_TASK)
        return list(map(rows.take(chosen).source, chunked(0, len(chosen), size)))

    few = [task("sample", read, source) for source in sources(drawn(len(rows), _SCALE_ROWS))]
    scaled = task("fit-quantizer", partial(_quantizer, measure), *few)
    sample = drawn(len(rows), _SAMPLE_A_CELL * cells)
    codes = [task("encode", partial(_sampled, measure), each, scaled) for each in sources(sample)]
    centroids = task("k-means", partial(_first_centroids, drawn(len(sample), cells)), *codes)
    for _ in range(_ITERATIONS):
        totals = [task("k-means", _totals, centroids, own) for own in codes]
        centroids = task("k-means", Centroids.of_totals, *totals)
    return task("k-means", _joined, scaled, centroids)


def _quantizer(measure: Measure, *rows: np.ndarray) -> Arrays:
    vectors = measure.vectors(np.concatenate(rows))
    return Quantizer.fit(vectors, dot=isinstance(measure.metric, Dot))._asdict()


def _sampled(measure: Measure, source: Any, scaled: Arrays) -> np.ndarray:
    return encoded(measure, Quantizer(**fetch(scaled)), read(source))


def _first_centroids(chosen: np.ndarray, *codes: np.ndarray) -> Centroids:
    return Centroids.at(np.concatenate(codes)[chosen])


def _totals(centroids: Centroids, codes: np.ndarray) -> np.ndarray:
    return centroids.totals(np.require(codes, requirements="W"))


def _joined(scaled: Arrays, centroids: Centroids) -> Arrays:
    return scaled | centroids._asdict()


def encoded(measure: Measure, quantizer: Quantizer, x: np.ndarray) -> np.ndarray:
    parts = chunked(0, len(x), max(1, _MAPPED_VALUES // x.shape[1]))
    return np.concatenate([quantizer.encode(measure.vectors(x[p.start : p.stop])) for p in parts])


def _coded(
    measure: Measure,
    keeps_ranking: bool,
    keys: int,
    chunk: range,
    labelled: Codes,
    source: Any,
    fitted: Any,
) -> Arrays:
    """A key stands for some consecutive cells."""
    (quantizer, centroids, _), (_, groups, filters) = InvertedFile.of(fitted), labelled
    codes = encoded(measure, quantizer, read(source))
    ranking = centroids.ranking(codes, RANKED if keeps_ranking else SPILL_CHOICES)
    cell = centroids.homes(codes, ranking).T.ravel()
    own = {"codes": codes, "bias": quantizer.bias(codes).astype(np.int32), "groups": groups}
    own |= {"positions": np.arange(chunk.start, chunk.stop, dtype=np.int32), "filters": filters}
    twice = {name: np.concatenate([column, column]) for name, column in own.items()}
    key = cell // -(-len(centroids.codes) // keys)
    block = split(range(keys), twice | {"cell": cell, "key": key})
    return block | {"ranking": np.stack(ranking)} if keeps_ranking else block


def _inverted(parts: list[Arrays]) -> Arrays:
    block = joined(parts)
    del block["key"]
    return InvertedLists.of(**block)._asdict()
