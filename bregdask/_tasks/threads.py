"""Dask's threaded scheduler, as a command uses it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from dask import threaded
from dask.system import CPU_COUNT  # the cores that this process may use

TICK_SECONDS = 0.5  # between two reports of progress


def share_done(state: dict[str, Any]) -> float:
    """Of a graph's tasks, going by the state that Dask gives a callback."""
    tasks = sum(len(state[name]) for name in ("waiting", "ready", "running", "finished"))
    return len(state["finished"]) / tasks


class Threads:
    """After a fault it waits for the tasks that have begun, so none writes into what is cleared."""

    def __init__(self, report: Callable[[float], None]) -> None:
        self._report = report

    def __call__(self, graph: Any, keys: Any, **options: Any) -> Any:
        due = time.monotonic() + TICK_SECONDS

        def after_task(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
            nonlocal due
            if time.monotonic() >= due:
                self._report(share_done(state))
                due = time.monotonic() + TICK_SECONDS

        threads = options.pop("num_workers", None) or dask.config.get("num_workers", None)
        with ThreadPoolExecutor(threads or CPU_COUNT) as pool:
            callbacks = [(None, None, None, after_task, None)]
            return threaded.get(graph, keys, pool=pool, callbacks=callbacks, **options)
