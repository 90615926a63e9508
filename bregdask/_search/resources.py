"""The threads and memory that tasks will run on."""

import sys
from typing import NamedTuple

import dask
import psutil
from dask.system import CPU_COUNT as CPU_COUNT  # the cores that this process may use


class Resources(NamedTuple):
    threads: int
    worker_memory: int  # bytes, of the worker with the least for each thread
    worker_threads: int  # of that worker

    @classmethod
    def current(cls) -> "Resources":
        """Those of the current Dask client, or else of this machine."""
        machine = psutil.virtual_memory().total
        workers = _workers()
        if not workers:
            threads = dask.config.get("num_workers", None) or CPU_COUNT
            return cls(threads, machine, threads)
        sizes = [(each["memory_limit"] or machine, each["nthreads"]) for each in workers]
        return cls(sum(n for _, n in sizes), *min(sizes, key=lambda size: size[0] / size[1]))


def _workers() -> list[dict]:
    if (distributed := sys.modules.get("distributed")) is None:
        return []
    try:
        client = distributed.get_client()
    except ValueError:
        return []
    return list(client.scheduler_info(n_workers=-1)["workers"].values())
