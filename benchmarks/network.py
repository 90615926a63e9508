"""Whether a second worker pays, and what a slow network costs.

    sudo unshare --net python benchmarks/network.py [ROWS] [--runs one two slow]

It needs Linux, iproute2 and SeaweedFS's `weed`. Each single-thread worker has a network namespace
of its own, and a link to the one that holds the client, the scheduler and the S3 store. The job is
scaling.py's, from a feature store in S3 to a result there. It runs on one worker, on two, and on
two whose links carry 1 Gbit/s each way.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from uuid import uuid4

import fsspec
import psutil
from distributed import Client
from scaling import WIDTH, peak_memory, planned, report, write_features, wrong_neighbours
from services import Services

from bregdask._api import KnnJob
from bregdask._errors import format_size
from bregdask._runtime.runner import run

SITE = "10.99.0"
LIMIT = "root tbf rate 1gbit burst 512kb latency 20ms"
RUNS = {"one": (1, False), "two": (2, False), "slow": (2, True)}


def shell(lines: str, inside: str = "") -> None:
    for line in lines.split(";"):
        subprocess.run(f"{inside} {line}".split(), check=True)


def new_host(number: int, stack: ExitStack) -> str:
    """The words that run a command there."""
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    holder = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    holder.stdout.readline()
    link, inside = f"link{number}", f"nsenter --net --target {holder.pid}"
    shell(f"ip link add {link} type veth peer eth0 netns {holder.pid}")
    shell(f"ip link set {link} master site up")
    shell(f"ip address add {SITE}.{10 + number}/24 dev eth0; ip link set eth0 up", inside)
    shell("ip link set lo up", inside)
    return inside


def moved() -> int:
    links = (v for name, v in psutil.net_io_counters(pernic=True).items() if "link" in name)
    return sum(link.bytes_sent + link.bytes_recv for link in links)


def timed(services: Services, source: str, small: str, workers: int) -> tuple[float, int, str]:
    """Seconds, the bytes that crossed the workers' links, and the result."""
    names, on = [f"worker {n + 1}" for n in range(workers)], {"scheduler": services.scheduler}
    services.start("scheduler", *names)
    with Client(services.scheduler, timeout=60, set_as_default=False) as client:
        client.wait_for_workers(workers)
        run(KnnJob(sources=[small], out=f"s3://data/{uuid4()}", block_rows=1024, **on))
        before, start = moved(), time.perf_counter()
        outcome = run(KnnJob(sources=[source], out=f"s3://data/{uuid4()}", **on))
        seconds, total = time.perf_counter() - start, moved() - before
        peak = format_size(max(client.run(peak_memory).values()))
    services.kill("scheduler", *names)
    print(f"  {seconds:.1f} s, {format_size(total)} moved, a worker's peak {peak}", flush=True)
    return seconds, total, outcome.url


def main(rows: int, runs: list[str]) -> bool:
    if set(psutil.net_if_stats()) & {"eth0", "site"} or psutil.net_if_stats()["lo"].isup:
        sys.exit("Run this under `unshare --net`, so that it touches no network of yours.")
    shell("ip link set lo up; ip link add site type bridge; ip link set site up")
    shell(f"ip address add {SITE}.1/24 dev site")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bregdask-")))
        hosts = [new_host(number, stack) for number in (1, 2)]
        services = Services(folder, 120, f"{SITE}.1")
        stack.callback(lambda: services.kill(*services.running))
        for number, inside in enumerate(hosts, 1):
            own = f"--host {SITE}.{10 + number} --nthreads 1 --no-nanny --no-dashboard"
            services.commands[f"worker {number}"] = (
                f"{inside} dask worker {services.scheduler} {own}"
            )
        services.start("s3")
        s3 = fsspec.filesystem("s3")
        services.until(lambda: s3.makedirs("data", exist_ok=True) or s3.touch("data/up"))
        for name, count in (("rows", rows), ("small", 4096)):
            s3.put(write_features(folder / f"{name}.zarr", count), f"data/{name}", recursive=True)
        found = {}
        for name in sorted(runs, key=list(RUNS).index):
            workers, slow = RUNS[name]
            for number, inside in enumerate(hosts, 1) if slow else ():
                shell(f"tc qdisc add dev link{number} {LIMIT}")
                shell(f"tc qdisc add dev eth0 {LIMIT}", inside)
            print(f"{rows:,} × {WIDTH}, {name}:", end="", flush=True)
            found[name] = timed(services, "s3://data/rows", "s3://data/small", workers)
        wrong = wrong_neighbours(str(folder / "rows.zarr"), found[name][2], 1000)
    met = report("1,000 sampled rows agree with the oracle", f"{wrong} wrong", wrong == 0)
    if found.keys() >= {"one", "two"}:
        gain = found["one"][0] / found["two"][0]
        met &= report("Two workers are 1.7 times as fast as one", f"{gain:.2f}", gain >= 1.7)
    if found.keys() >= {"two", "slow"}:
        loss = found["slow"][0] / found["two"][0]
        met &= report("1 Gbit/s takes at most 1.25 times as long", f"{loss:.2f}", loss <= 1.25)
    share = found[name][1] / (read := planned(rows).bytes_read)
    claim = (
        f"The links carry at most a quarter of the {format_size(read)} of blocks that tasks read"
    )
    return met & report(claim, f"{share:.2f}", share <= 0.25)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="?", type=int, default=1_000_000)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    sys.exit(not main(**vars(parser.parse_args())))
