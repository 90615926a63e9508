"""Brute force whose screen runs on each worker's GPU."""

from dataclasses import replace
from functools import cached_property

from bregdask._kernels.metrics import Manhattan
from bregdask._kernels.screens.choice import WIDEST_INT8
from bregdask._kernels.screens.gpu import GpuScan, require_gpu
from bregdask._neighbors.brute.strategy import Brute
from bregdask._neighbors.costs import Cost, sorting_cycles
from bregdask._neighbors.plan import Plan
from bregdask._tasks.graphs import compute, task

_PACE = 10**5  # features that a recent GPU multiplies in a CPU's cycle, roughly


class Gpu(Brute):
    """Every pair is screened on a GPU, in rounds of large blocks."""

    def offers(self) -> bool:
        """A GPU may be busy with other work, so it is used only on request."""
        return False

    def obstacle(self) -> str | None:
        search = self.search
        if search.sparse:
            return "the rows are sparse"
        if isinstance(search.measure.metric, Manhattan):
            return "a GPU's tensor cores only multiply"
        return f"a vector has over {WIDEST_INT8:,} values" if search.width > WIDEST_INT8 else None

    @cached_property
    def plan(self) -> Plan:
        if not self.search.context.dry:
            compute(task("find-gpu", require_gpu))
        return replace(self.search.planned(large=True), scan=GpuScan)

    def cost(self, budget: float) -> Cost:
        """The threads pack the blocks, and share one GPU."""
        plan, usual = self.plan, super().cost(budget)
        rows = plan.bytes_read / (8 * plan.width)
        return usual._replace(
            screening=rows * sorting_cycles(plan.width) / 16,
            rescoring=usual.rescoring / 2,
            waiting=usual.waiting + plan.pairs * plan.width / _PACE,
        )
