"""The threads and memory that tasks will run on."""

import sys
from contextvars import ContextVar
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from runpy import run_path
from typing import Any, NamedTuple

import dask

from bregdask._tasks.threads import CPU_COUNT, Threads

# The most threads that the calling thread's work may take, if it has a limit of its own.
THREADS: ContextVar[int | None] = ContextVar("threads", default=None)


class Resources(NamedTuple):
    threads: int
    worker_memory: int  # bytes, of the worker with the least for each thread
    worker_threads: int  # of that worker

    @classmethod
    def awaited(cls) -> "Resources":
        """The current ones, once there is a worker. An adaptive cluster starts one for a task."""
        while (client := current_client()) and not _workers(client):
            client.submit(int, pure=False).result()
        return cls.current()

    @classmethod
    def current(cls) -> "Resources":
        """Those of the current Dask client, or else of this machine."""
        workers = _workers(client) if (client := current_client()) else []
        if not workers:
            return cls(local_threads(), usable_memory(), local_threads())
        sizes = [(each["memory_limit"] or usable_memory(), each["nthreads"]) for each in workers]
        return cls(sum(n for _, n in sizes), *min(sizes, key=lambda size: size[0] / size[1]))


def local_threads() -> int:
    """Of Dask's threaded scheduler."""
    return int(THREADS.get() or dask.config.get("num_workers", None) or CPU_COUNT)


@cache
def usable_memory() -> int:
    """The bytes that this process may use: the machine's, or its container's limit."""
    # That module stands alone, and importing its package would take 0.3 s and 20 MB.
    spec: Any = find_spec("distributed")
    return int(run_path(str(Path(spec.origin).with_name("system.py")))["MEMORY_LIMIT"])


def current_client() -> Any:
    distributed = sys.modules.get("distributed")
    if distributed is None or isinstance(dask.config.get("scheduler", None), Threads):
        return None
    try:
        return distributed.get_client()
    except ValueError:
        return None


def _workers(client: Any) -> list[dict]:
    return list(client.scheduler_info(n_workers=-1)["workers"].values())
