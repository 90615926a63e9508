"""The steps of a search with an inverted file. Each leaves a checkpoint.

Random queries are searched exactly. Half of them set the probes, and the others then measure the
recall of the result. The queries that the file leaves unsettled are searched exactly too.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from bregdask._monitor import Monitor
from bregdask._neighbors.found import STORED, Found
from bregdask._neighbors.ivf.build import build, cell_count
from bregdask._neighbors.ivf.probing import Probing, searcher
from bregdask._neighbors.ivf.recall import Truth, sample_size
from bregdask._neighbors.ivf.setting import Setting, least_setting
from bregdask._neighbors.pairs import Parts, TooManyPairsError, Wanted
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import Strategy, resumed
from bregdask._tasks.checkpoints import Arrays, Handle, fetch
from bregdask._tasks.graphs import compute, for_each, shared, task

_PAIR_PLACES = 32
_FEWEST_TRIED_PROBES = 256
_LARGEST_SAMPLE = 1 / 8  # of the queries; searching so many takes a quarter of an exact search
_PAIRS_A_SAMPLE = 2**22

logger = logging.getLogger("bregdask")


class Run:
    """If `thorough`, it may sample every query and probe every cell, though that cannot pay."""

    def __init__(self, search: Search, plan: Plan, *, thorough: bool) -> None:
        self._search, self._plan, self._thorough = search, plan, thorough
        self._checkpoints, self._tag = search.context.checkpoints, f"{search.tag}-ivf"
        self._own = replace(search, tag=self._tag)
        self._asked = search.sides[1] or search.sides[0]
        self._wanted = None
        if search.threshold is not None:
            self._wanted = Wanted(search.measure, search.threshold, _PAIRS_A_SAMPLE)

    @cached_property
    def setting(self) -> Setting | None:
        """None if the recall is out of reach, or the sample cannot show that it is not."""
        if (known := self._checkpoints.get(key := f"{self._tag}-setting")) is None:
            stage = f"find the probes that reach the recall with {self._search.measure.name}"
            known = self._search.context.monitor.stage(stage, self._calibrate) or ()
            self._checkpoints.put(key, list(known))
        return Setting(*known) if known else None

    def clear(self, keep: str = "") -> None:
        for name in self._checkpoints.names():
            if name.startswith(f"{self._tag}-") and not (keep and name.startswith(keep)):
                self._checkpoints.discard(name)

    def _calibrate(self) -> Setting | None:
        try:
            if (halves := self._samples) is None:
                return None
        except TooManyPairsError:
            return None
        search, truth, cells = self._search, halves[0], cell_count(self._plan.reference)
        probes = cells if self._thorough else max(_FEWEST_TRIED_PROBES, cells // 8)
        most = self._probing(probes, _PAIR_PLACES if self._wanted else 4 * search.k + 32)
        own = self._asked.take(truth.asked)
        work = partial(least_setting, most, search.context.recall, truth, own.groups, own.filters)
        source = own.rows.source(range(len(own)))
        return compute(task("calibrate", work, source, *build(self._own, self._plan)))[0]

    def _probing(self, *setting: int) -> Probing:
        return Probing(self._search.measure, self._search.k, self._wanted, *setting)

    @cached_property
    def _samples(self) -> tuple[Truth, Truth] | None:
        """Where close pairs are rare, the sample grows until enough of its queries have one."""
        search, count = self._search, len(self._asked)
        wanted, most = sample_size(search), count * (1 if self._thorough else _LARGEST_SAMPLE)
        size = min(2 * wanted, count)
        while True:
            drawn = np.random.default_rng([search.context.seed, 2]).choice(count, size, False)
            truth = self._truth(np.sort(drawn), f"sample-{size}")
            paired = len(np.unique(truth.left))
            if self._wanted is None or paired >= wanted / 2 or size == count:
                halves = truth.of(np.sort(drawn[::2])), truth.of(np.sort(drawn[1::2]))
                return halves if all(len(half.left) for half in halves) else None
            if (size := min(size * max(wanted // (paired + 1), 2), count)) > most:
                return None

    def _exactly(self, asked: np.ndarray, step: str) -> Strategy:
        search, tag = self._search, f"{self._tag}-{step}"
        context = replace(search.context.exact, monitor=Monitor())
        own: dict[str, Any] = {"shape": (0, None), "layout": None, "cache": {}, "is_part": True}
        return resumed(
            replace(search, queries=self._asked.take(asked), context=context, tag=tag, **own)
        )

    def _close(self, wanted: Wanted, asked: np.ndarray, step: str) -> Arrays:
        """These queries' pairs. Among the reference rows, a pair counts for its lower row."""
        parts = self._exactly(asked, step).pairs(replace(wanted, most=2 * wanted.most, found=0))
        blocks = compute(*(task("fetch", fetch, block) for part in parts for block, _ in part))
        blocks += (wanted.kept(iter(()), unordered=False),)
        pairs = {name: np.concatenate([each[name] for each in blocks]) for name in blocks[0]}
        pairs["left"] = asked[pairs["left"]]
        kept = (pairs["left"] < pairs["right"]) | (self._search.queries is not None)
        return {name: column[kept] for name, column in pairs.items()}

    def _truth(self, asked: np.ndarray, step: str) -> Truth:
        if self._wanted is not None:
            pairs = self._close(self._wanted, asked, step)
            return Truth(asked, pairs["left"], pairs["right"])
        return Truth.of_lists(asked, self._exactly(asked, step).nearest().compute()["neighbor"])

    def _probed(self) -> tuple[list[Handle], list[np.ndarray]]:
        """Each chunk's result, and its unsettled queries."""
        assert self.setting is not None
        chunks, probing = self._plan.query_blocks, self._probing(*self.setting[:3])
        make = searcher(self._own, probing, build(self._own, self._plan), chunks)
        blocks = self._own.run(partial(self._own.in_batches, "probed", len(chunks), make))
        return blocks, for_each("unsettled", _unsettled, [[block] for block in blocks])

    @property
    def _audit(self) -> Truth:
        assert self._samples is not None
        return self._samples[1]

    def _measure(self, probed: Truth, unsettled: np.ndarray) -> None:
        found = self._audit.among(probed) | np.isin(self._audit.left, unsettled)
        self._search.context.note_recall(*(measured := self._audit.recall(found)))
        logger.info(
            "The recall under %s is %.3f (%.3f to %.3f).", self._search.measure.name, *measured
        )

    def nearest(self) -> Found:
        chunks, k, name = self._plan.query_blocks, self._plan.k, f"{self._search.tag}-found"
        if (done := self._checkpoints.load(name)) is None:
            blocks, unsettled = self._probed()
            asked, rest = self._audit.asked, np.concatenate(unsettled)
            audited = Found(blocks, chunks, k).take(asked, [range(len(asked))]).compute()
            self._measure(Truth.of_lists(asked, audited["neighbor"]), rest)
            parts: Sequence[Any] = [{}] * len(chunks)
            if len(rest):
                ends = np.r_[0, np.cumsum(list(map(len, unsettled)))].tolist()
                exact = self._exactly(rest, "unsettled").nearest()
                parts = exact.take(
                    np.arange(len(rest)), [range(*each) for each in pairwise(ends)]
                ).blocks
            lists = [
                task("settle", partial(_settled, chunk.start), block, part)
                for chunk, block, part in zip(chunks, blocks, parts, strict=True)
            ]
            done = self._checkpoints.save(name, lists)
        self.clear()
        return Found(done, chunks, k)

    def pairs(self, wanted: Wanted) -> Parts:
        self._wanted, asked = replace(wanted), self._audit.asked
        blocks, unsettled = self._probed()
        tallies = compute(*(task("count", partial(_tally, asked), block) for block in blocks))
        parts: Parts = [[(block, count)] for block, (count, _) in zip(blocks, tallies, strict=True)]
        if len(rest := np.concatenate(unsettled)):
            pairs = self._close(wanted, rest, "unsettled")
            for part, chunk in zip(parts, self._plan.query_blocks, strict=True):
                own = (chunk.start <= pairs["left"]) & (pairs["left"] < chunk.stop)
                part.append((shared({n: column[own] for n, column in pairs.items()}), own.sum()))
        wanted.count(sum(count for part in parts for _, count in part))
        self._measure(Truth(asked, *np.concatenate([own for _, own in tallies], axis=1)), rest)
        self.clear(keep=f"{self._tag}-probed")
        return [[(block, int(count)) for block, count in part if count] for part in parts]


def _unsettled(block: Any) -> np.ndarray:
    return fetch(block, "unsettled")["unsettled"]


def _settled(first: int, block: Any, exact: Arrays) -> Arrays:
    found = fetch(block)
    lists = {name: found[name].copy() for name in STORED}
    for name, values in exact.items():
        lists[name][found["unsettled"] - first] = values
    return lists


def _tally(asked: np.ndarray, block: Any) -> tuple[int, np.ndarray]:
    """The number of pairs, and those of some queries."""
    pairs = fetch(block)
    own = np.isin(pairs["left"], asked)
    return len(own), np.array([pairs["left"][own], pairs["right"][own]])
