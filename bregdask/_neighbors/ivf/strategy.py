"""Whether an inverted file pays for a search, and what it costs."""

import math
from dataclasses import replace
from functools import cached_property

from bregdask._errors import option
from bregdask._kernels.metrics import Dot, Euclidean
from bregdask._kernels.screens.choice import WIDEST_INT8
from bregdask._neighbors.brute.strategy import Brute
from bregdask._neighbors.costs import (
    GRAPH_CYCLES,
    Cost,
    list_cycles,
    pair_cycles,
    product_cycles,
    reading_cycles,
)
from bregdask._neighbors.found import Found
from bregdask._neighbors.ivf.build import RANKED, cell_count, ranks_once
from bregdask._neighbors.ivf.recall import sample_size
from bregdask._neighbors.ivf.run import Run
from bregdask._neighbors.ivf.setting import Setting
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import Plan, state_bytes
from bregdask._neighbors.pruned.strategy import Pruned
from bregdask._neighbors.search import Search
from bregdask._neighbors.strategy import Strategy
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources

# The machine on which it is weighed against an exact search, wherever it runs.
_PACE, _MACHINE = 128, Resources(1, 2**34, 1)
_TASKS_A_BLOCK = 6
_INSERTION_CYCLES = 300  # for each probe and each place of a query


class Ivf(Strategy):
    """Each query probes as many cells of an inverted file as the recall needs."""

    on_dask = True
    exact = False

    @cached_property
    def plan(self) -> Plan:
        return self.search.planned(large=True)

    def obstacle(self) -> str | None:
        search = self.search
        if search.context.recall == 1:
            return f"it needs a {option('recall')} below 1"
        if search.sparse:
            return "the rows are sparse"
        if not isinstance(
            search.measure.metric, Euclidean if search.for_pairs else Euclidean | Dot
        ):
            return "that is no Euclidean distance or dot product between vectors"
        return f"a vector has over {WIDEST_INT8:,} values" if search.width > WIDEST_INT8 else None

    def offers(self) -> bool:
        return not self.obstacle() and self._pays(self._guess)

    def cost(self, budget: float) -> Cost | None:
        """Outside a dry run, it builds the file and finds the setting that reaches the recall."""
        if self.search.context.dry:
            return _cost(self.search, self._guess, None)
        if (setting := self._run.setting) and (self._forced or self._pays(setting, built=True)):
            return _cost(self.search, setting, None)
        self._run.clear()
        return None

    def nearest(self) -> Found:
        return self._run.nearest()

    def pairs(self, wanted: Wanted) -> Parts:
        return self._run.pairs(wanted)

    @property
    def _forced(self) -> bool:
        return self.search.context.strategy == self.name

    @cached_property
    def _run(self) -> Run:
        return Run(self.search, self.plan, thorough=self._forced)

    @property
    def _guess(self) -> Setting:
        """What text embeddings need, to a factor of two."""
        search = self.search
        probes = 30 * math.sqrt(0.05 / (1 - search.context.recall)) * (search.k / 10) ** 0.3
        products = probes * 2.2 * search.shape[0] / cell_count(search.shape[0])
        return Setting(math.ceil(probes), search.k * 5 // 4 + 2, 0, products, 0)

    def _pays(self, setting: Setting, *, built: bool = False) -> bool:
        usual = replace(self.search, context=Context(recall=self.search.context.recall, dry=True))
        usual.cache, usual.layout, usual.resources = {}, None, _MACHINE
        usual.pair_cycles = pair_cycles(usual.measure.metric, usual.width, _PACE)
        cycles = _cost(usual, setting, _PACE, built=built).cycles
        exact = (each.cost(cycles) for each in (Brute(usual), Pruned(usual)) if each.offers())
        return all(cost is None or cost.cycles > cycles for cost in exact)


def _cost(search: Search, setting: Setting, pace: int | None, *, built: bool = False) -> Cost:
    plan, width, asked = search.planned(large=True), search.width, search.asked
    rows, cells, chunks = plan.reference, cell_count(plan.reference), len(plan.query_blocks)
    exactly = setting.unsettled * asked + (0 if built else 2 * sample_size(search))
    kept = rows if ranks_once(search) else 0  # rankings
    ranked = (0 if kept and setting.probes <= RANKED else asked) + (0 if built else 2 * rows)
    pairs = asked * setting.products + ranked * cells + exactly * rows
    mapped = asked + min(asked * setting.places, chunks * rows) + (1 if built else 4) * rows
    return Cost(
        pairs * product_cycles(width, pace),
        asked * (setting.probes + setting.places) * _INSERTION_CYCLES
        + asked * list_cycles(width, search.k, ordered=True) / 2,
        mapped * reading_cycles(width) / 4,
        threads=min(plan.threads, chunks),
        waiting=8 * GRAPH_CYCLES,
        pairs=pairs,
        tasks=_TASKS_A_BLOCK * len(plan.reference_blocks) + 2 * chunks,
        blocks=plan.reference_blocks,
        worker_bytes=plan.peak_bytes(search.resources.worker_threads),
        checkpoint_bytes=4 * (width + 16) * rows
        + 8 * RANKED * kept
        + 2 * state_bytes(plan.k) * asked,
    )
