"""What a search strategy is, and how one is chosen, for a run and for a dry run alike."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

from bregdask._errors import InputError, option
from bregdask._neighbors.costs import GRAPH_CYCLES, Cost
from bregdask._neighbors.found import Found
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._registry import STRATEGIES


class Strategy:
    """One way to do one search. Every strategy finds the same rows, with the same bits.

    The first line of a subclass's docstring is what a dry run says of it.
    """

    on_dask: ClassVar[bool] = False  # if so it has a `plan`, and resumes from its checkpoints

    def __init__(self, search: Search) -> None:
        self.search = search

    @property
    def name(self) -> str:
        return STRATEGIES.name_of(type(self))

    @cached_property
    def plan(self) -> Plan:
        return self.search.planned()

    def obstacle(self) -> str | None:
        """Why it cannot do this search, if so."""
        return None

    def offers(self) -> bool:
        """Whether to consider it when it is not named. This is asked first, and must be quick."""
        return True

    def cost(self, budget: float) -> Cost | None:
        """It may give up with None once it is sure to take more cycles than `budget`."""
        raise NotImplementedError

    def nearest(self) -> Found:
        raise NotImplementedError

    def pairs(self, wanted: Wanted) -> Parts:
        """A strategy need not have this."""
        raise NotImplementedError


def choose(search: Search, among: Iterable[str] = STRATEGIES) -> tuple[Strategy, Cost]:
    """The strategy that the context names, or else the cheapest. The first of equals wins."""
    if (named := search.context.strategy) != "auto":
        strategy = STRATEGIES.load(named)(search)
        if reason := _obstacle(strategy):
            raise InputError(
                f"{option('strategy', named)} cannot search under {search.measure.name}: {reason}. "
                "Leave it out, and the quickest strategy is chosen."
            )
        return strategy, strategy.cost(math.inf)
    best, budget = None, math.inf
    for kind in map(STRATEGIES.load, among):
        if kind.on_dask and budget < GRAPH_CYCLES:
            continue
        if (strategy := kind(search)).offers() and not _obstacle(strategy):
            cost = strategy.cost(budget)
            if cost is not None and cost.cycles < budget:
                best, budget = (strategy, cost), cost.cycles
    assert best is not None, "brute force has no obstacle"
    return best


def resumed(search: Search) -> Strategy:
    """The strategy with which an interrupted run began this search, or else the one to choose."""
    checkpoints, key = search.context.checkpoints, f"{search.tag}-strategy"
    if (begun := checkpoints.get(key)) is not None:
        name, *search.layout = begun
        return STRATEGIES.load(name)(search)
    strategy, _ = choose(search)
    if strategy.on_dask:
        plan = strategy.plan
        checkpoints.put(key, [strategy.name, plan.block_rows, plan.threads, plan.band_blocks])
    return strategy


def _obstacle(strategy: Strategy) -> str | None:
    if strategy.search.for_pairs and type(strategy).pairs is Strategy.pairs:
        return "it finds the k nearest, and not the pairs within a threshold"
    return strategy.obstacle()
