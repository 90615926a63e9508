"""What happens on a cluster while a run waits for it: workers that compile, and ones that freeze.

A frozen process keeps its connections open, so Dask would wait for it until `worker-ttl`.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from bregdask._runtime.cluster import workers
from bregdask._tasks.graphs import COMPILING

logger = logging.getLogger("bregdask")


@contextmanager
def watching(client: Client, drop_after: float | None = None) -> Iterator[None]:
    """Say which workers are silent. Those that stay so for `drop_after` seconds are dropped."""
    stop, began = threading.Event(), time.time()
    said: set[tuple[str, str]] = set()

    def say(level: int, message: str, worker: str) -> None:
        if (message, worker) not in said:
            said.add((message, worker))
            logger.log(level, message, worker)

    def look() -> None:
        limit = workers.SILENT_SECONDS
        silent, dropped, compiling = client.run_on_scheduler(
            _review, client.id, limit, drop_after, time.time() - began, callback_timeout=limit
        )
        for worker in compiling[:1]:
            say(logging.INFO, "Worker %s is compiling code, which can take a minute.", worker)
        for worker in silent:
            say(logging.WARNING, f"Worker %s has not answered for {limit:g} s.", worker)
        for worker in dropped:
            say(logging.WARNING, "Dropped worker %s. The others take over its tasks.", worker)

    def watch() -> None:
        while not stop.wait(workers.ANSWER_SECONDS):
            with suppress(Exception):  # The run itself meets a lost scheduler, and reports it.
                look()

    threading.Thread(target=watch, name="watch", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


async def _review(
    client: str, limit: float, drop_after: float | None, seconds: float, dask_scheduler: Any
) -> tuple[list[str], list[str], list[str]]:
    """Runs on the scheduler: who is silent, is now dropped, and has compiled in so many seconds.

    Another client's task may hold the GIL on purpose, so a worker that runs one is never dropped.
    """
    from distributed.metrics import time as now

    states = list(dask_scheduler.workers.values())
    silent = [state for state in states if now() - state.last_seen > limit]
    dropped = []
    # If all are silent, the fault may be the scheduler's, and none could take over.
    for state in silent if drop_after and len(silent) < len(states) else ():
        if now() - state.last_seen > drop_after and _only_for(client, state):
            dropped.append(state.address)
            await dask_scheduler.remove_worker(state.address, stimulus_id=f"silent-{now()}")
    events = dask_scheduler.get_events(COMPILING)
    compiling = [event["worker"] for when, event in events if when > now() - seconds]
    return [state.address for state in silent], dropped, compiling


def _only_for(client: str, worker: Any) -> bool:
    """Whether no other client waits for anything that depends on the worker's tasks."""
    waiting, seen = list(worker.processing), set()
    while waiting:
        if (task := waiting.pop()) not in seen:
            if any(each.client_key != client for each in task.who_wants or ()):
                return False
            seen.add(task)
            waiting += task.dependents
    return True
