"""A projection for 100 million rows on 125 workers of 8 threads: the work, and its scheduling.

    python benchmarks/projection.py [exact pruned recall] [--only work scheduling]

Scheduling is the CPU time of a real client and a real scheduler, from the start of a job to its
finished store. That job has as many blocks, chunks and tasks as the large one, but 32 rows in a
block, and its workers skip their searches. The work is the CPU time of whole jobs on two workers,
which grows as it does between two sizes, and is shared by 1,000 threads. The transfers are what
each worker must at least move at 1 Gbit/s: its share of the source once, all that it writes twice,
and unless the search prunes, every row's vector or its features and codes.
"""

import argparse
import asyncio
import logging
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil
from distributed import Client, Worker
from scaling import WIDTH, cluster, report, write_features, write_patches
from services import HOST, Services

import bregdask as bd
from bregdask._api import KnnJob
from bregdask._monitor import Monitor
from bregdask._neighbors.costs import pair_cycles
from bregdask._neighbors.found import blank
from bregdask._neighbors.ivf.setting import Setting
from bregdask._neighbors.plan import Plan
from bregdask._runtime.runner import run
from bregdask._store.store import chunk_rows
from bregdask._tasks.checkpoints import fetch
from bregdask._tasks.rows import chunked

ROWS, WORKERS, THREADS, BLOCKS, BLOCK_ROWS = 10**8, 125, 8, 1000, 32
SHRUNK = ROWS / (BLOCKS * BLOCK_ROWS)
IDLE_SECONDS = 6
ROUNDS_FOR_ONE = 10  # that is run, of the exact search's equal rounds
LINK_BYTES = 125e6  # a second


class Case(NamedTuple):
    options: dict[str, Any]
    width: int
    write: Callable[[Path, int], str]
    sizes: tuple[int, int]
    common: int = 0  # bytes of each row that every worker reads


def write_clusters(folder: Path, rows: int) -> str:
    return write_features(folder / f"{rows}.zarr", rows)


CASES = {
    "exact": Case({"strategy": "brute"}, WIDTH, write_clusters, (75_000, 150_000), 8 * WIDTH),
    "pruned": Case(
        {"strategy": "pruned", "measure": "euclidean", "k": 10},
        27,
        write_patches,
        (400_000, 1_600_000),
    ),
    "recall": Case(
        {"strategy": "ivf", "recall": 0.95, "k": 10},
        WIDTH,
        write_clusters,
        (200_000, 800_000),
        6 * WIDTH,
    ),
}


def spent() -> np.ndarray:
    """This process's CPU seconds, and the bytes that it has written."""
    return np.array([time.process_time(), psutil.Process().io_counters().write_chars])


def work(name: str, folder: Path) -> tuple[float, float]:
    """The seconds of computing and of transfers."""
    case, totals = CASES[name], []
    with cluster(2, "auto") as watcher:
        for rows in (20_000, *case.sizes):  # The first loads the kernels.
            source, before = case.write(folder, rows), sum(watcher.run(spent).values())
            out, on = str(folder / f"{rows}.out"), watcher.scheduler.address
            run(KnnJob(sources=[source], out=out, scheduler=on, **case.options))
            totals.append(sum(watcher.run(spent).values()) - before)
    (few, _), (many, written), (small, large) = *totals[1:], case.sizes
    growth = 2 if name == "exact" else max(1, np.log(many / few) / np.log(large / small))
    print(f"  {few:.1f} s for {small:,} rows and {many:.1f} s for {large:,}: rows^{growth:.2f}")
    moved = ROWS * (4 * case.width + 2 * written / large)
    return many * (ROWS / large) ** growth / WORKERS / THREADS, (
        moved / WORKERS + ROWS * case.common
    ) / LINK_BYTES


def stubs(name: str) -> dict[str, Any]:
    """For the workers. Each gives a result of the right kind at once."""

    def lists(*_: Any, k: int = CASES[name].options.get("k", 1)) -> Any:
        return blank(BLOCK_ROWS, k) | {"unsettled": np.zeros(0, int), "needs": np.ones(BLOCKS)}

    def load(rows: Any, chosen: np.ndarray | None) -> np.ndarray:
        return random.normal(size=(len(rows if chosen is None else chosen), *rows.shape[1:]))

    random = np.random.default_rng(0)
    every = {
        "_tasks.rows._load": load,
        "_tasks.digests._digest": lambda *_: b"",
        "_protocols.subset._violations": lambda rules, *_: [[] for _ in rules],
        "_tasks.shuffle._gather": lists,
        "_store.paths.os.fsync": lambda _: None,
        "_neighbors.pruned.nearest._search": lists,  # as if each block reached all the others
        "_neighbors.ivf.setting.least_setting": lambda *_: Setting(1, 10, 0, 0, 0),
        "_neighbors.ivf.probing._search": lists,
    }
    exact = {
        "_neighbors.brute.nearest._search": lists,
        "_neighbors.brute.nearest._merge": lambda _, state, *__: fetch(state),
    }
    return every | (exact if name == "exact" else {})


def patched(stack: ExitStack, values: dict[str, Any]) -> None:
    for path, value in values.items():
        stack.enter_context(mock.patch(f"bregdask.{path}", value))


def be_workers(address: str, name: str) -> None:
    async def serve() -> None:
        logging.disable(logging.WARNING)
        how = {"nthreads": THREADS, "memory_limit": 16e9, "host": HOST, "dashboard": False}
        how |= {"dashboard_address": f"{HOST}:0", "executor": ThreadPoolExecutor(1)}
        workers = [await Worker(address, **how) for _ in range(WORKERS)]
        await workers[0].finished()

    with ExitStack() as stack:
        patched(stack, stubs(name))
        asyncio.run(serve())


class Stages(Monitor):
    """Prints the CPU time of the client and of the scheduler in each."""

    def __init__(self, scheduler: psutil.Process) -> None:
        self._scheduler, self._idle, self.searching = scheduler, 0.0, 0.0
        before = self.seconds()
        time.sleep(IDLE_SECONDS)
        self._idle = (self.seconds() - before)[1] / IDLE_SECONDS

    def seconds(self) -> np.ndarray:
        """Less that of the heartbeats, which depends on how long the workers take here."""
        busy = sum(self._scheduler.cpu_times()[:2]) - self._idle * time.monotonic()
        return np.array([time.process_time(), busy])

    def stage(self, name: str, work: Callable[[], Any]) -> Any:
        start, before, result = time.monotonic(), self.seconds(), work()
        client, scheduler = self.seconds() - before
        self.searching = client + scheduler if name.startswith("search") else self.searching
        took = time.monotonic() - start
        print(f"  client {client:4.1f} s, scheduler {scheduler:4.1f} s, over {took:3.0f} s: {name}")
        return result


def first_rounds(plan: Plan, real: Any = Plan.rounds) -> list[Any]:
    rounds = list(real(plan))
    return rounds[: -(-len(rounds) // ROUNDS_FOR_ONE)]


def scheduling(name: str, folder: Path) -> float:
    case, rows = CASES[name], BLOCKS * BLOCK_ROWS
    bd.save(bd.as_features(np.random.default_rng(0).normal(size=(rows, 8))), folder / "tiny")
    size = max(1, round(chunk_rows(8 * case.width) / SHRUNK))
    services = Services(folder, 600)
    with ExitStack() as stack:
        services.start("scheduler")
        stack.callback(services.kill, "scheduler")
        spawn = multiprocessing.get_context("spawn")
        (workers := spawn.Process(target=be_workers, args=(services.scheduler, name))).start()
        stack.callback(workers.kill)
        with Client(services.scheduler, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(WORKERS)
        as_large = {
            "_tasks.rows.Rows.chunks": lambda own: chunked(0, len(own), size),
            "_neighbors.search.pair_cycles": lambda m, _: pair_cycles(m, case.width) * SHRUNK**2,
            "_neighbors.ivf.run.sample_size": lambda _: BLOCK_ROWS // 2,
            "_neighbors.memory._MEMORY_SHARE": 0,
            "_neighbors.pruned.strategy.Pruned.offers": lambda _: False,
        }
        as_large["_neighbors.plan.Plan.rounds"] = first_rounds if name == "exact" else Plan.rounds
        patched(stack, as_large)
        how = {"block_rows": BLOCK_ROWS, "scheduler": services.scheduler, "wait": 600}
        job = KnnJob(sources=[str(folder / "tiny")], out=str(folder / "out"), **how, **case.options)
        stages = Stages(services.running["scheduler"])
        before = stages.seconds()
        run(job, stages)
        rest = stages.searching * (ROUNDS_FOR_ONE - 1) * (name == "exact")
        return float((stages.seconds() - before).sum() + rest)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--only", choices=["work", "scheduling"])
    arguments = parser.parse_args()
    for name in arguments.cases:
        print(name)
        with tempfile.TemporaryDirectory(prefix="bregdask-projection-") as own:
            if arguments.only != "scheduling":
                computing, transfers = work(name, Path(own))
                print(f"  {computing:.0f} s of work, and {transfers:.0f} s of transfers")
            if arguments.only != "work":
                print(f"  {(seconds := scheduling(name, Path(own))):.1f} s of scheduling")
        if not arguments.only:
            share, with_links = (seconds / (seconds + computing + t) for t in (0, transfers))
            figures = f"{share:.1%}, or {with_links:.1%} with the transfers"
            report("Scheduling is under a quarter of the time", figures, share < 0.25)
