"""A plan's tasks in rounds of about a minute at most, each of which ends with a checkpoint.

The tasks have one fixed order, and a checkpoint is named after the stretch of them that it covers.
Each round can therefore be cut to suit the cluster as it is then, in this run or a resumed one.
"""

import re
from bisect import bisect
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, product
from time import monotonic
from typing import NamedTuple

from bregdask._neighbors.costs import HERTZ
from bregdask._neighbors.plan import ROUND_SECONDS, BandPair, Plan
from bregdask._neighbors.search import Search
from bregdask._tasks.resources import Resources

_MOST_TASKS = 4  # for each thread, where a round pairs a band with several and the results wait


class Round(NamedTuple):
    name: str  # of its checkpoint
    tasks: range
    pairs: list[BandPair]
    last: bool


class Rounds:
    """With `few`, a round has only a few tasks for each thread."""

    def __init__(self, search: Search, plan: Plan, *, few: bool = False) -> None:
        self._prefix, self._plan, self._context = f"{search.tag}-round-", plan, search.context
        self._threads, self._few = plan.threads, few
        self._task_seconds = plan.task_pairs * search.pair_cycles / HERTZ  # until one is timed
        planned = list(plan.rounds())
        self.pairs = list(chain.from_iterable(planned))
        self._ends = list(accumulate(map(len, planned)))

    def saved(self) -> list[Round]:
        """The rounds that have a checkpoint, in order."""
        pattern = re.compile(rf"{re.escape(self._prefix)}(\d+)-(\d+)")
        matches = filter(None, map(pattern.fullmatch, self._context.checkpoints.names()))
        return [self._round(*ends) for ends in sorted((int(m[1]), int(m[2])) for m in matches)]

    def run(self, work: Callable[[Round], None], done: int = 0) -> None:
        """Do the tasks after the first `done`. A round that was saved comes up as it was.

        With nothing new to search there is still one round, which stores the result.
        """
        plan, monitor = self._plan, self._context.monitor
        saved = {each.tasks.start: each.tasks.stop for each in self.saved()}
        searched = sum(map(plan.pairs_in, self.pairs[:done]))
        while True:
            monitor.progress(searched, plan.pairs)
            self._threads = Resources.awaited().threads
            usual = min([self._usual_stop(done), *(first for first in saved if first > done)])
            step = self._round(done, saved.get(done, min(usual, done + self._in_a_minute())))
            start = monotonic()
            work(step)
            seconds = monotonic() - start
            if done not in saved and (seconds > 2 * ROUND_SECONDS or step.tasks.stop < usual):
                self._task_seconds = seconds / max(1, -(-len(step.tasks) // self._threads))
            searched, done = searched + sum(map(plan.pairs_in, step.pairs)), step.tasks.stop
            if step.last:
                return monitor.progress(plan.pairs, plan.pairs)

    def _round(self, first: int, stop: int) -> Round:
        name, last = f"{self._prefix}{first}-{stop}", stop == len(self.pairs)
        return Round(name, range(first, stop), self.pairs[first:stop], last)

    def _usual_stop(self, done: int) -> int:
        """Where a round ends if time is no object."""
        if done == len(self.pairs):
            return done
        threads, bands = self._threads, len(self._plan.query_bands)
        if self._plan.band_blocks == 1 and threads <= self._plan.threads:
            stop = self._ends[bisect(self._ends, done)]
        else:  # There may be fewer bands than threads. The first round starts without thresholds.
            stop = done + threads * max(-(-bands // threads), _MOST_TASKS if done else 1)
        return min(stop, done + _MOST_TASKS * threads if self._few else stop, len(self.pairs))

    def _in_a_minute(self) -> int:
        if not self._context.stored:
            return len(self.pairs)
        return self._threads * max(1, round(ROUND_SECONDS / max(self._task_seconds, 1e-6)))


def block_pairs(queries: int, reference: int | None) -> Iterator[tuple[int, int]]:
    """Within a pair of bands of so many blocks, or without `reference` within one band.

    A block comes first with itself, which gives its rows their first thresholds.
    """
    if reference is not None:
        return product(range(queries), range(reference))
    return ((i, j) for i in reversed(range(queries)) for j in range(i, queries))
