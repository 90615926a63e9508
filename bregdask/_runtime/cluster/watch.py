"""What happens on a cluster while a run waits for it: workers that compile, and ones that freeze.

A frozen process keeps its connections open, so Dask would wait for it until `worker-ttl`.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import Client

from bregdask._runtime.cluster import workers
from bregdask._tasks.graphs import COMPILING

_COMPILE_SECONDS = 60  # for which one message covers all workers

logger = logging.getLogger("bregdask")


@contextmanager
def watching(client: Client, drop_after: float | None = None) -> Iterator[None]:
    """Say which workers are silent. Those that stay so for `drop_after` seconds are dropped."""
    stop, watch = threading.Event(), _Watch(client, drop_after)

    def keep_looking() -> None:
        while not stop.wait(workers.ANSWER_SECONDS):
            watch.look()

    client.subscribe_topic(COMPILING, watch.compiling)
    threading.Thread(target=keep_looking, name="watch", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        with suppress(Exception):  # The client has closed, or another call was first.
            client.unsubscribe_topic(COMPILING)


class _Watch:
    def __init__(self, client: Client, drop_after: float | None) -> None:
        self._client, self._drop_after = client, drop_after or math.inf
        self._first_read: dict[tuple[str, float], float] = {}  # by worker and its last heartbeat
        self._named: set[tuple[str, float]] = set()
        self._quiet_until = 0.0

    def compiling(self, event: tuple[float, dict[str, str]]) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPILE_SECONDS
            logger.info("Worker %s is compiling code, which can take a minute.", event[1]["worker"])

    def look(self) -> None:
        try:
            self._look(workers.SILENT_SECONDS)
        except Exception:  # The run itself meets a lost scheduler, and reports it.
            self._first_read.clear()

    def _look(self, limit: float) -> None:
        client = self._client
        states, now = workers.states(client), time.monotonic()
        beats = ((name, state["last_seen"]) for name, state in states.items())
        self._first_read = {beat: self._first_read.get(beat, now) for beat in beats}
        silent = {beat: now - at for beat, at in self._first_read.items() if now - at > limit}
        for name, _ in sorted(silent.keys() - self._named):
            logger.warning("Worker %s has not answered for %g s.", name, limit)
        self._named = set(silent)
        # If all are silent, the fault may be the scheduler's, and none could take over.
        for (name, _), seconds in silent.items() if len(silent) < len(states) else ():
            if seconds > self._drop_after and client.run_on_scheduler(
                _drop, name, client.id, callback_timeout=limit
            ):
                logger.warning("Dropped worker %s, which needs a restart. The others go on.", name)


async def _drop(worker: str, client: str, dask_scheduler: Any) -> bool:
    """Runs on the scheduler. Another client's task may hold the GIL on purpose, and is spared."""
    if is_ours := _only_for(client, dask_scheduler.workers[worker]):
        await dask_scheduler.remove_worker(worker, stimulus_id=f"silent-{time.time()}")
    return is_ours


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
