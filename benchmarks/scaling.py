"""How a job scales on a real cluster: with workers, with rows, and with appended rows.

    python benchmarks/scaling.py [workers gallery million increment projection] [--size FACTOR]

The client and each worker are processes apart from the scheduler, on loopback. The data is a
mixture of clusters in 128 dimensions, searched under cosine with k = 1. Times are of the whole job
from a feature store to a finished result, after a small job has loaded the kernels. A --size below
1 shrinks every data set, to try the script out; the targets are meant for 1.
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
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from distributed import Client, LocalCluster

from bregdask import open_result
from bregdask._commands import IngestJob, KnnJob
from bregdask._errors import format_size
from bregdask._runtime.runner import run
from bregdask._search.plan import plan_search
from bregdask._search.resources import Resources

WIDTH = 128
PIECE = 2**14
WORKER_MEMORY = 10**9


def write_features(path: Path, rows: int, seed: int = 0) -> str:
    """A feature store of float32 rows. With one seed, a shorter one starts like a longer one."""
    centres = np.random.default_rng(0).normal(size=(1000, WIDTH)).astype(np.float32)
    array = np.lib.format.open_memmap(path.with_suffix(".npy"), "w+", np.float32, (rows, WIDTH))
    for start in range(0, rows, PIECE):
        random = np.random.default_rng([seed + 1, start])
        piece = centres[random.integers(1000, size=PIECE)]
        piece += 0.5 * random.standard_normal(piece.shape, np.float32)
        array[start : start + PIECE] = piece[: rows - start]
    del array
    run(IngestJob(sources=[str(path.with_suffix(".npy"))], out=str(path)))
    path.with_suffix(".npy").unlink()
    return str(path)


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


def planned_peak(gallery: int, queries: int | None = None) -> int:
    resources = Resources(threads=2, worker_memory=WORKER_MEMORY, worker_threads=1)
    shape = {"gallery": gallery, "queries": queries, "width": WIDTH + 1}
    return plan_search(**shape, k=1, symmetric=True, resources=resources).peak_bytes(1)


def wrong_neighbours(source: str, out: str, count: int) -> int:
    """Of sampled rows, those whose leave-one-out neighbour is not a float64 brute force's."""

    def unit(rows: Any) -> np.ndarray:
        values = np.asarray(rows, np.float64)
        return values / np.linalg.norm(values, axis=1, keepdims=True)

    features = open_result(source)["features"]
    chosen = np.sort(np.random.default_rng(1).choice(len(features), count, replace=False))
    queries = unit(features[chosen])
    best, nearest = np.full(count, -np.inf), np.full(count, -1)
    for start in range(0, len(features), PIECE):
        cosines = queries @ unit(features[start : start + PIECE]).T
        own = np.flatnonzero((start <= chosen) & (chosen < start + PIECE))
        cosines[own, chosen[own] - start] = -np.inf
        better = cosines.max(axis=1) > best
        best[better] = cosines.max(axis=1)[better]
        nearest[better] = start + cosines.argmax(axis=1)[better]
    return int((open_result(out)["neighbor"].values[chosen, 0] != nearest).sum())


def report(claim: str, figures: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'} {claim}\n       {figures}", flush=True)
    return met


def workers(folder: Path, size: float) -> bool:
    rows = int(400_000 * size)
    source = write_features(folder / "rows.zarr", rows)
    one, two = (measure(source, workers=count).seconds for count in (1, 2))
    return report(
        "Two single-thread workers are at least 1.7 times as fast as one",
        f"{rows:,} rows: {one:.1f} s and {two:.1f} s, {one / two:.2f} times",
        one / two >= 1.7,
    )


def gallery(folder: Path, size: float) -> bool:
    rows, queries = int(4e9 * size) // (4 * WIDTH), 10_000
    source = write_features(folder / "gallery.zarr", rows)
    asked = write_features(folder / "queries.zarr", queries, seed=1)
    found = measure(source, memory=WORKER_MEMORY, queries=asked)
    return report(
        "Queries against a 4 GB gallery finish on 1 GB workers, with none restarted",
        f"{queries:,} queries against {rows:,} rows ({format_size(4 * WIDTH * rows)}): "
        f"{found.seconds:.1f} s, {found.restarted} restarted; worker peak "
        f"{format_size(found.worker_peak)}, planned {format_size(planned_peak(rows, queries))}; "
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
    plans = [planned_peak(rows) for rows in counts]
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


def projection(folder: Path, size: float) -> bool:
    """The plan for a job far too large to run here, and what scheduling it would cost.

    The client and the scheduler share this process, and the blocks are tiny. Its CPU time is then
    the part of a pair of blocks that more workers cannot shorten.
    """
    source, blocks = write_features(folder / "rows.zarr", 128 * 64), 128
    with cluster(2, "auto") as watcher:
        on = {"scheduler": watcher.scheduler.address, "block_rows": 64}
        start = time.process_time()
        run(KnnJob(sources=[source], out=str(folder / "result.zarr"), **on))
        each = (time.process_time() - start) / (blocks * (blocks + 1) / 2)
    print(f"The client and the scheduler spend {each * 1e3:.1f} ms on a pair of blocks")
    resources = Resources(threads=1000, worker_memory=16 * 10**9, worker_threads=8)
    shape = {"gallery": int(10**8 * size), "queries": None, "width": WIDTH, "k": 1}
    plan = plan_search(**shape, symmetric=True, resources=resources)
    print(
        f"{plan.gallery:,} rows on 1,000 cores in blocks of {plan.block_rows:,}: "
        f"{plan.pairs:.2g} pairs, {plan.block_pairs:,} block pairs, {format_size(plan.bytes_read)} "
        f"read, {format_size(plan.peak_bytes(8))} on a worker of 8 threads, "
        f"{plan.block_pairs * each / 60:.0f} minutes of scheduling"
    )
    return True


CASES: dict[str, Callable[[Path, float], bool]] = {
    case.__name__: case for case in (workers, gallery, million, increment, projection)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; default: all")
    parser.add_argument("--size", type=float, default=1.0, help="factor on every data set's rows")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    met = []
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory(prefix="bregdask-scaling-") as folder:
            met.append(CASES[name](Path(folder), arguments.size))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
