"""Brute force on Dask, which can do any search."""

from bregdask._neighbors.brute.nearest import nearest_in_rounds
from bregdask._neighbors.brute.pairs import pairs_in_rounds
from bregdask._neighbors.costs import GRAPH_CYCLES, Cost, list_cycles, reading_cycles
from bregdask._neighbors.found import Found
from bregdask._neighbors.pairs import Parts, Wanted
from bregdask._neighbors.plan import state_bytes
from bregdask._neighbors.strategy import Strategy


class Brute(Strategy):
    """Every pair is screened, in rounds of blocks."""

    on_dask = True

    def cost(self, budget: float) -> Cost:
        search, plan, band = self.search, self.plan, self.plan.band_blocks
        return Cost(
            plan.pairs * search.pair_cycles,
            plan.new_queries * list_cycles(plan.width, plan.k),
            plan.rows * reading_cycles(plan.width),
            threads=max(1, min(plan.threads, plan.tasks)),
            waiting=GRAPH_CYCLES,
            pairs=plan.pairs,
            tasks=plan.tasks,
            task=f"{band} × {band} blocks" if band > 1 else "a pair of blocks",
            blocks=plan.reference_blocks,
            bytes_read=plan.bytes_read,
            worker_bytes=plan.peak_bytes(search.resources.worker_threads),
            checkpoint_bytes=8 * plan.width * plan.rows + 2 * state_bytes(plan.k) * search.asked,
        )

    def nearest(self) -> Found:
        search, plan = self.search, self.plan
        done = search.context.checkpoints.load(f"{search.tag}-found")
        return Found(done or nearest_in_rounds(search, plan), plan.query_bands, plan.k)

    def pairs(self, wanted: Wanted) -> Parts:
        return pairs_in_rounds(self.search, self.plan, wanted)
