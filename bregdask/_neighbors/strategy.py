"""What a search strategy is, and how one is chosen, for a run and for a dry run alike."""

import logging
import math
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from bregdask._errors import InputError, format_duration, option
from bregdask._neighbors.costs import GRAPH_CYCLES, HERTZ, Cost
from bregdask._neighbors.found import Found
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import Plan
from bregdask._neighbors.search import Search
from bregdask._registry import STRATEGIES

SUGGESTED_RECALL = 0.95
_LONG_SECONDS = 30
_BY_PARTS = "filtered"

logger = logging.getLogger("bregdask")


class Strategy:
    """One way to do one search. Every exact one finds the same rows, with the same bits.

    The first line of a subclass's docstring is what a dry run says of it.
    """

    on_dask: ClassVar[bool] = False  # if so it has a `plan`, and resumes from its checkpoints
    # One that is not serves only a recall below 1. It changes the result, so it is not ranked with
    # the others on this cluster: its `cost` gives up where an exact search is quicker on any.
    exact: ClassVar[bool] = True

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


def choose(search: Search, among: Collection[str] = STRATEGIES) -> tuple[Strategy, Cost]:
    """The strategy that the context names, or else the cheapest. The first of equals wins."""
    named = search.context.strategy
    if named == "auto" and search.goes_by_parts and _BY_PARTS in among:
        named = _BY_PARTS
    if named != "auto" and not (named == _BY_PARTS and search.is_part):
        strategy = STRATEGIES.load(named)(search)
        if reason := _obstacle(strategy):
            raise InputError(
                f"{option('strategy', named)} cannot search under {search.measure.name}: {reason}. "
                "Leave it out, and the quickest strategy is chosen."
            )
        if (cost := strategy.cost(math.inf)) is not None:
            return strategy, cost
    elif search.context.recall < 1 and (inexact := _cheapest(search, among, exact=False)):
        return inexact
    best = _cheapest(search, among, exact=True)
    assert best is not None, "brute force has no obstacle"
    return best


def _cheapest(search: Search, among: Iterable[str], *, exact: bool) -> tuple[Strategy, Cost] | None:
    best, budget = None, math.inf
    for kind in map(STRATEGIES.load, among):
        if kind.exact != exact or (kind.on_dask and budget < GRAPH_CYCLES):
            continue
        if (strategy := kind(search)).offers() and not _obstacle(strategy):
            cost = strategy.cost(budget)
            if cost is not None and cost.cycles < budget:
                best, budget = (strategy, cost), cost.cycles
    return best


def started(search: Search) -> Strategy:
    """As `resumed`, and on record."""
    strategy = resumed(search)
    search.context.note(search.measure.name, strategy.name)
    return strategy


def resumed(search: Search) -> Strategy:
    """The strategy with which an interrupted run began this search, or else the one to choose."""
    checkpoints, key = search.context.checkpoints, f"{search.tag}-strategy"
    if (begun := checkpoints.get(key)) is not None:
        name, *search.layout = begun
        return STRATEGIES.load(name)(search)
    strategy, cost = choose(search)
    seconds = cost.cycles / HERTZ
    other = suggested(search) if is_worth_saying(seconds, 0) else None
    if other and is_worth_saying(seconds, quicker := other.cycles / HERTZ):
        logger.info(
            "The exact search under %s takes roughly %s, and %s would take %s.",
            search.measure.name,
            format_duration(seconds),
            option("recall", SUGGESTED_RECALL),
            format_duration(quicker),
        )
    if strategy.on_dask:
        plan = strategy.plan
        checkpoints.put(key, [strategy.name, plan.block_rows, plan.threads, plan.band_blocks])
    return strategy


def suggested(search: Search) -> Cost | None:
    """That of an exact search at a lower recall, if its job has the option and that would pay."""
    context = search.context
    if not context.suggests_recall or context.recall < 1 or search.earlier or search.goes_by_parts:
        return None
    lower = replace(search, context=replace(context, recall=SUGGESTED_RECALL, dry=True))
    return (_cheapest(lower, STRATEGIES, exact=False) or (None, None))[1]


def is_worth_saying(seconds: float, quicker: float) -> bool:
    return seconds > max(_LONG_SECONDS, 2 * quicker)


def _obstacle(strategy: Strategy) -> str | None:
    if strategy.search.for_pairs and type(strategy).pairs is Strategy.pairs:
        return "it finds the k nearest, and not the pairs within a threshold"
    return strategy.obstacle()
