"""How a job scales on a real cluster: with rows, and with appended rows.

    python benchmarks/scaling.py [reference million increment patches] [--size FACTOR] [--rows ROWS]

The client and each worker are processes apart from the scheduler, on loopback. The data is a
mixture of clusters in 128 dimensions, searched under cosine with k = 1. Times are of the whole job
from a feature store to a finished result, after a small job has loaded the kernels. A --size below
1 shrinks every data set, to try the script out; the targets are meant for 1.

`patches` runs only if it is named. It searches --rows overlapping photo patches under euclidean
with k = 10, and its client is killed once.
"""

import argparse
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, LocalCluster
from workloads import overlapping_patches

from bregdask import open_result
from bregdask._api import IngestJob, KnnJob
from bregdask._errors import format_size
from bregdask._monitor import Monitor
from bregdask._neighbors.plan import Plan, plan_search
from bregdask._runtime.runner import run
from bregdask._tasks.resources import Resources

WIDTH = 128
CHUNK = 2**14
WORKER_MEMORY = 10**9
PATCHES = 10_000_000


def write_features(path: Path, rows: int, seed: int = 0) -> str:
    """A feature store of float32 rows. With one seed, a shorter one starts like a longer one."""
    centres = np.random.default_rng(0).normal(size=(1000, WIDTH)).astype(np.float32)
    array = np.lib.format.open_memmap(path.with_suffix(".npy"), "w+", np.float32, (rows, WIDTH))
    for start in range(0, rows, CHUNK):
        random = np.random.default_rng([seed + 1, start])
        chunk = centres[random.integers(1000, size=CHUNK)]
        chunk += 0.5 * random.standard_normal(chunk.shape, np.float32)
        array[start : start + CHUNK] = chunk[: rows - start]
    del array
    run(IngestJob(sources=[str(path.with_suffix(".npy"))], out=str(path)))
    path.with_suffix(".npy").unlink()
    return str(path)


def write_patches(folder: Path, rows: int) -> str:
    """A feature store of overlapping photo patches."""
    np.save(path := folder / f"patches-{rows}.npy", overlapping_patches(PATCHES, 27)[:rows])
    return run(IngestJob(sources=[str(path)], out=str(path.with_suffix(".zarr")))).url


def peak_memory() -> int:
    """Of this process. On Linux, getrusage would count the process that started it too."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def be_client(warm_up: KnnJob, job: KnnJob) -> tuple[float, int]:
    run(warm_up)
    start = time.perf_counter()
    run(job)
    return time.perf_counter() - start, peak_memory()


class Measured(NamedTuple):
    out: str
    seconds: float
    client_peak: int
    worker_peak: int
    restarted: int


@contextmanager
def cluster(workers: int, memory: int | str) -> Iterator[Client]:
    """Single-thread workers under nannies, which restart any that outgrows its memory."""
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


def measure(source: str, *, workers: int = 2, memory: int | str = "auto", **more: Any) -> Measured:
    folder = Path(tempfile.mkdtemp(dir=Path(source).parent))
    small = write_features(folder / "small.zarr", 4096)
    spawn = multiprocessing.get_context("spawn")
    with cluster(workers, memory) as watcher, ProcessPoolExecutor(1, spawn) as pool:
        on = {"scheduler": watcher.scheduler.address}
        warm_up = KnnJob(sources=[small], out=str(folder / "warm.zarr"), block_rows=1024, **on)
        job = KnnJob(sources=[source], out=str(folder / "result.zarr"), **on, **more)
        before = set(watcher.nthreads())
        seconds, client_peak = pool.submit(be_client, warm_up, job).result()
        peaks = watcher.run(peak_memory)
    return Measured(job.out, seconds, client_peak, max(peaks.values()), len(before - set(peaks)))


def planned(reference: int, queries: int | None = None) -> Plan:
    resources = Resources(threads=2, worker_memory=WORKER_MEMORY, worker_threads=1)
    shape = {"reference": reference, "queries": queries, "width": WIDTH + 1}
    return plan_search(**shape, k=1, symmetric=True, resources=resources)


def wrong_neighbours(source: str, out: str, count: int) -> int:
    """Of sampled rows, those whose leave-one-out neighbour is not a float64 brute force's."""

    def unit(rows: Any) -> np.ndarray:
        values = np.asarray(rows, np.float64)
        return values / np.linalg.norm(values, axis=1, keepdims=True)

    features = open_result(source)["features"]
    chosen = np.sort(np.random.default_rng(1).choice(len(features), count, replace=False))
    queries = unit(features[chosen])
    best, nearest = np.full(count, -np.inf), np.full(count, -1)
    for start in range(0, len(features), CHUNK):
        cosines = queries @ unit(features[start : start + CHUNK]).T
        own = np.flatnonzero((start <= chosen) & (chosen < start + CHUNK))
        cosines[own, chosen[own] - start] = -np.inf
        better = cosines.max(axis=1) > best
        best[better] = cosines.max(axis=1)[better]
        nearest[better] = start + cosines.argmax(axis=1)[better]
    return int((open_result(out)["neighbor"].values[chosen, 0] != nearest).sum())


def report(claim: str, figures: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {claim}\n       {figures}", flush=True)
    return met


def reference(folder: Path, size: float) -> bool:
    rows, queries = int(4e9 * size) // (4 * WIDTH), 10_000
    source = write_features(folder / "gallery.zarr", rows)
    asked = write_features(folder / "queries.zarr", queries, seed=1)
    found = measure(source, memory=WORKER_MEMORY, queries=asked)
    plan = planned(rows, queries).peak_bytes(1)
    return report(
        "Queries against a 4 GB reference set finish on 1 GB workers, with none restarted",
        f"{queries:,} queries against {rows:,} rows ({format_size(4 * WIDTH * rows)}): "
        f"{found.seconds:.1f} s, {found.restarted} restarted; worker peak "
        f"{format_size(found.worker_peak)}, planned {format_size(plan)}; "
        f"client peak {format_size(found.client_peak)}",
        found.restarted == 0,
    )


def million(folder: Path, size: float) -> bool:
    counts = int(100_000 * size), int(1_000_000 * size)
    sources = [write_features(folder / f"{rows}.zarr", rows) for rows in counts]
    runs = few, many = [measure(source, memory=WORKER_MEMORY) for source in sources]
    wrong = wrong_neighbours(sources[1], many.out, 1000)
    right = report(
        "Leave-one-out on 1,000,000 × 128 finishes, and 1,000 sampled rows agree with the oracle",
        f"{counts[1]:,} rows: {many.seconds:.1f} s on two workers, {wrong} wrong; "
        f"{counts[1] ** 2 / 2 / many.seconds / 2:.3g} pairs a second on each",
        wrong == 0,
    )
    plans = [planned(rows).peak_bytes(1) for rows in counts]
    growth = many.worker_peak / few.worker_peak, many.client_peak / few.client_peak
    lines = [
        f"{rows:,} rows: worker {format_size(found.worker_peak)} (planned {format_size(plan)}), "
        f"client {format_size(found.client_peak)}"
        for rows, found, plan in zip(counts, runs, plans, strict=True)
    ]
    return right & report(
        "Ten times the rows take at most 1.5 times the memory, and no more than planned",
        f"{'; '.join(lines)}; {growth[0]:.2f} and {growth[1]:.2f} times",
        max(growth) <= 1.5
        and all(
            r.worker_peak <= plan and not r.restarted for r, plan in zip(runs, plans, strict=True)
        ),
    )


def increment(folder: Path, size: float) -> bool:
    rows = int(500_000 * size)
    previous = measure(write_features(folder / "before.zarr", rows)).out
    source = write_features(folder / "after.zarr", rows + rows // 100)
    full, added = measure(source), measure(source, previous=previous)
    same = open_result(full.out).equals(open_result(added.out))
    return report(
        "1% more rows take at most 15% of a full run's time",
        f"{rows:,} + {rows // 100:,} rows: {added.seconds:.1f} s and {full.seconds:.1f} s, "
        f"{added.seconds / full.seconds:.1%}; the results are {'equal' if same else 'DIFFERENT'}",
        same and added.seconds <= 0.15 * full.seconds,
    )


class Reporter(Monitor):
    """Tells another process when the search has a checkpoint with a quarter of a step done."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.searching = pipe, False

    def stage(self, name: str, work: Callable[[], Any]) -> Any:
        self.searching = name.startswith("search")
        return work()

    def progress(self, done: float, total: float) -> None:
        if self.searching and 4 * done >= total:
            self.pipe.send(peak_memory())


def be_doomed_client(job: KnnJob, pipe: Connection) -> None:
    run(job, Reporter(pipe))


def be_second_client(job: KnnJob) -> tuple[float, int]:
    start = time.perf_counter()
    run(job)
    return time.perf_counter() - start, peak_memory()


def wrong_lists(x: np.ndarray, out: str, count: int) -> int:
    """Of sampled rows, those whose Euclidean neighbours are not a float64 brute force's.

    One pass of matrix products keeps each row that may be within the k-th distance so far, allowing
    far more than their rounding. Those rows are then scored by their differences.
    """
    chosen = np.sort(np.random.default_rng(1).choice(len(x), count, replace=False))
    found = open_result(out)["neighbor"].values[chosen]
    queries, k = x[chosen].astype(np.float64), found.shape[1]
    best, nearest = np.full((count, k), np.inf), np.full((count, k), -1)
    own = (queries**2).sum(axis=1)
    for start in range(0, len(x), 2048):
        chunk = x[start : start + 2048].astype(np.float64)
        norms = (chunk**2).sum(axis=1)
        rough = (-2 * queries) @ chunk.T
        rough += norms
        limits = best[:, -1] - own + 1e-9 * (own + norms.max())
        for row in np.flatnonzero(rough.min(axis=1) <= limits):
            close = np.flatnonzero(rough[row] <= limits[row])
            close = close[start + close != chosen[row]]
            values = np.r_[best[row], ((chunk[close] - queries[row]) ** 2).sum(axis=1)]
            order = np.argsort(values, kind="stable")[:k]  # The earliest of equals comes first.
            best[row], nearest[row] = values[order], np.r_[nearest[row], start + close][order]
    return int((found != nearest).any(axis=1).sum())


def patches(folder: Path, size: float, rows: int = PATCHES) -> bool:
    x = overlapping_patches(PATCHES, 27)[: int(rows * size)]
    source = write_patches(folder, len(x))
    spawn = multiprocessing.get_context("spawn")
    with cluster(2, 4 * 10**9) as watcher, ProcessPoolExecutor(1, spawn) as pool:
        # A small run needs more blocks than threads, or it has no checkpoint in mid-search.
        how = {"measure": "euclidean", "k": 10, "block_rows": None if len(x) > 2**21 else 2**14}
        on = {"scheduler": watcher.scheduler.address, "out": str(folder / "result.zarr")}
        job, before = KnnJob(sources=[source], **how, **on), set(watcher.nthreads())
        receiver, sender = spawn.Pipe(duplex=False)
        doomed, start = spawn.Process(target=be_doomed_client, args=(job, sender)), time.monotonic()
        doomed.start()
        sender.close()
        first_peak = receiver.recv()
        time.sleep(0.2)  # into the next step
        doomed.kill()
        doomed.join()
        first, unfinished = time.monotonic() - start, any(Path(job.out).glob("_work/job-*"))
        second, second_peak = pool.submit(be_second_client, job).result()
        peaks = watcher.run(peak_memory)
    start = time.monotonic()
    wrong, restarted = wrong_lists(x, job.out, 1000), len(before - set(peaks))
    return report(
        "Photo patches finish on two workers of 4 GB after the client is killed, and 1,000 sampled "
        "rows agree with the oracle",
        f"{len(x):,} rows: killed after {first:.1f} s and resumed in {second:.1f} s; worker peak "
        f"{format_size(max(peaks.values()))}, {restarted} restarted; client peak "
        f"{format_size(max(first_peak, second_peak))}; {wrong} wrong, checked in "
        f"{time.monotonic() - start:.1f} s",
        unfinished and wrong == restarted == 0,
    )


USUAL = reference, million, increment
CASES: dict[str, Callable[..., bool]] = {case.__name__: case for case in (*USUAL, patches)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--size", type=float, default=1.0, help="factor on every data set's rows")
    parser.add_argument("--rows", type=int, default=PATCHES, help="of the photo patches")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    met, cases = [], CASES | {"patches": partial(patches, rows=arguments.rows)}
    for name in arguments.cases or [case.__name__ for case in USUAL]:
        with tempfile.TemporaryDirectory(prefix="bregdask-scaling-") as folder:
            met.append(cases[name](Path(folder), arguments.size))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
