"""The monitor that a run wraps around its caller's."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from bregdask._monitor import Monitor
from bregdask._runtime.progress import ProgressBar, reporting_graphs
from bregdask._tasks.context import Context

T = TypeVar("T")


class Timekeeper(Monitor):
    """Times the stages, and fills the gaps between their reports with the current graph's."""

    def __init__(self, monitor: Monitor) -> None:
        self.timings: dict[str, float] = {}
        self._monitor = monitor
        self._reports: list[tuple[float, float]] | None = None

    def stage(self, name: str, work: Callable[[], T]) -> T:
        start, self._reports = time.perf_counter(), []
        try:
            return self._monitor.stage(name, work)
        finally:
            self._reports = None
            seconds = self.timings.get(name, 0) + time.perf_counter() - start
            self.timings[name] = round(seconds, 3)

    def progress(self, done: float, total: float) -> None:
        if self._reports is not None:
            self._reports = [*self._reports[-1:], (done, total)]
        self._monitor.progress(done, total)

    def graph_progress(self, fraction: float) -> None:
        """A graph is the whole of a stage that reports nothing, and else one more equal step."""
        match self._reports:
            case []:
                self._monitor.progress(fraction, 1)
            case [(before, _), (done, total)]:
                self._monitor.progress(min(done + fraction * (done - before), total), total)


@contextmanager
def watched(cluster: Callable[..., Any] = reporting_graphs, **how: Any) -> Iterator[Context]:
    """The context of a call from Python that stores nothing. A long one shows its progress."""
    keeper = Timekeeper(ProgressBar())
    with cluster(keeper.graph_progress):
        yield Context(monitor=keeper, **how)
