"""bregdask beside brute forces, k-d trees and approximate indexes, in one run on the same cores.

    python benchmarks/search.py [WORKLOAD...] [--contenders bregdask,HNSW] [--limit 300]
        [--slower 1.5] [--avx2] [--sample 16384] [--scale 0.1] [--plot FILE]

Each contender runs in a process of its own, so that its peak memory is its own. A peer tries its
settings on a sample and is timed at the best. Building an index counts, and compiling does not.
bregdask starts from the raw features; the peers are handed the mapped rows. Each is timed up to
three times, within `PATIENCE`, and its best counts. A peer is stopped at the time limit, and one
that builds an index also when it is clearly slower than the fastest peer so far.
"""

import argparse
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from peers import PEERS, settings_of
from threadpoolctl import threadpool_info
from workloads import BRUTE_FORCES, MAIN, WORKLOADS, UnavailableError, Workload

PATIENCE = 15  # seconds
LEAST_LIMIT = 5  # seconds; stopping a peer sooner would save nothing worth its figure
CHECKED_ROWS = 300
TRIAL_ROWS = 4096
AVX2 = {
    "BREGDASK_KERNEL": "avx2",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+popcnt,+sse4.2",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def environment(avx2: bool) -> dict[str, str]:
    """Without any preset that slows BLAS. FAISS's own OpenBLAS must be told of AVX-512."""
    from bregdask._kernels.screens.choice import available

    env = {
        k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    }
    if avx2:
        return env | AVX2
    return env | ({"OPENBLAS_CORETYPE": "SkylakeX"} if "avx512-float32" in available() else {})


def best_time(work: Callable[[], Any], runs: int = 3, limit: float = 0) -> tuple[float, Any]:
    """If the first run outlasts a `limit`, SIGALRM ends the process, even within native code."""
    times: list[float] = []
    while len(times) < runs and sum(times) < PATIENCE:
        signal.setitimer(signal.ITIMER_REAL, 0 if times else limit)
        result, start = None, time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    signal.setitimer(signal.ITIMER_REAL, 0)
    return min(times), result


def peak_megabytes() -> float:
    """On Linux, `ru_maxrss` would start at the parent's size."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def sample_for(name: str, workload: Workload) -> int | None:
    """A brute force's time grows with its queries alone, so it can be scaled up from a sample."""
    fewer = 0 < workload.peer_sample < (workload.queries or workload.rows)
    return workload.peer_sample if fewer and name in BRUTE_FORCES else None


def contend(name: str, workload: Workload, folder: Path, limit: float) -> dict[str, Any]:
    """In the contender's own process."""
    k, loo = workload.k, not workload.queries
    if name == "bregdask":
        import bregdask as bd
        from bregdask._kernels.screens.choice import choose

        x, queries = np.load(folder / "x.npy"), None if loo else np.load(folder / "queries.npy")

        def ours() -> np.ndarray:
            return bd.nearest_neighbors(x, workload.measure, k, queries)["neighbor"].values

        ours()  # A smaller search would leave the kernels of cells and sketches uncompiled.
        (seconds, found), setting = best_time(ours), choose(x.shape[1])[0].name
    else:
        reference, queries = np.load(folder / "gallery32.npy"), np.load(folder / "queries32.npy")
        settings = settings_of(name, equal_norms=workload.measure != "euclidean")
        # pynndescent compiles more code once its rows outgrow a megabyte.
        rows = (
            2**23 // max(128, reference.shape[1])
            if len(settings) > 1
            else 2**19 // len(reference.T)
        )
        trial = (queries[: TRIAL_ROWS // (1 + k // 256)], reference[:rows], k, loo)  # compiles too
        setting = min(settings, key=lambda key: best_time(lambda: settings[key](*trial), 2)[0])
        asked = queries[: sample_for(name, workload)]
        seconds, found = best_time(lambda: settings[setting](asked, reference, k, loo), limit=limit)
        seconds *= len(queries) / len(asked)
        cores = {each["architecture"] for each in threadpool_info() if "architecture" in each}
        setting += f", {'/'.join(sorted(cores))}"
    np.save(folder / "found.npy", found)
    return {"seconds": seconds, "megabytes": peak_megabytes(), "setting": setting}


def prepare(workload: Workload, folder: Path) -> Callable[[np.ndarray], int]:
    """Save the contenders' inputs. Returns the count of wrong neighbours among the checked rows."""
    from scipy.spatial.distance import cdist
    from scipy.special import kl_div

    from bregdask._metrics.catalogue import resolve

    x = workload.make(workload.rows + workload.queries, workload.features)
    asked = slice(workload.rows, None) if workload.queries else slice(workload.rows)
    np.save(folder / "x.npy", x[: workload.rows])
    np.save(folder / "queries.npy", x[asked])
    if workload.measure == "divergence-entropy":
        # D(q, g) = const(q) - <[q, 1], [log g, -sum(g)]>, and a last column evens out the norms.
        reference = np.column_stack([np.log(x), x.sum(axis=1).mean() - x.sum(axis=1)])
        norms = (reference**2).sum(axis=1)
        reference = np.column_stack([reference, np.sqrt(norms.max() - norms)])
        queries = np.column_stack([x, np.ones(len(x)), np.zeros(len(x))])
        exact = x
        distances = lambda query, rows: kl_div(query, rows).sum(axis=1)  # noqa: E731
    else:
        exact = reference = queries = resolve(workload.measure).vectors(x)
        distances = lambda query, rows: cdist(query[None], rows, "sqeuclidean")[0]  # noqa: E731
    np.save(folder / "gallery32.npy", reference[: workload.rows].astype(np.float32))
    np.save(folder / "queries32.npy", queries[asked].astype(np.float32))

    population = min(workload.peer_sample or len(x), len(x[asked]))
    checked = np.random.default_rng(0).choice(population, CHECKED_ROWS)
    parts = np.array_split(exact[: workload.rows], exact.size // 2**16 + 1)
    acceptable = []  # rows as near as the k-th, so that no choice among ties counts as wrong
    for row in checked:
        values = np.concatenate([distances(exact[asked][row], part) for part in parts])
        values[row] += 0 if workload.queries else np.inf
        kth = np.partition(values, workload.k - 1)[workload.k - 1]
        acceptable.append(np.flatnonzero(values <= kth * (1 + 2.0**-35)))
    return lambda found: sum(
        workload.k - len(np.intersect1d(found[row], right))
        for row, right in zip(checked, acceptable, strict=True)
    )


def launch(
    name: str, key: str, folder: str, limit: float, arguments: argparse.Namespace
) -> dict[str, Any] | None:
    """What `contend` returns in a process of its own, or None if the limit stopped it."""
    command = [sys.executable, __file__, key, f"--scale={arguments.scale}", f"--limit={limit}"]
    command += [f"--sample={arguments.sample}", "--contender", name, folder]
    try:
        return json.loads(subprocess.check_output(command, env=environment(arguments.avx2)))
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGALRM:
            raise
        return None


def compare(key: str, arguments: argparse.Namespace) -> dict[str, float]:
    workload = adjusted(key, arguments)
    print(f"\n{workload}", flush=True)
    names = arguments.contenders or ["bregdask", *workload.peers]
    times: dict[str, float] = {}
    fastest, checked = None, CHECKED_ROWS * workload.k
    with tempfile.TemporaryDirectory() as folder:
        wrong = prepare(workload, Path(folder))
        for name in sorted(names, key=lambda name: name != "bregdask"):
            limit = arguments.limit
            if fastest and name not in BRUTE_FORCES:
                limit = min(limit, max(LEAST_LIMIT, arguments.slower * times[fastest]))
            if (answer := launch(name, key, folder, limit, arguments)) is None:
                print(f"  {name:13}stopped after {limit:.1f} s", flush=True)
                continue
            seconds = times[name] = answer["seconds"]
            if name != "bregdask" and (not fastest or seconds < times[fastest]):
                fastest = name
            count = wrong(np.load(Path(folder) / "found.npy"))
            if sample_for(name, workload):
                answer["setting"] += f"; scaled from {workload.peer_sample:,} queries"
            ratio = f"{seconds / times['bregdask']:7.1f}× " if "bregdask" in times else ""
            print(
                f"  {name:13}{seconds:8.2f} s {ratio}{answer['megabytes']:7,.0f} MB "
                f"{count:5} wrong of {checked:,} (recall {1 - count / checked:.3f})  "
                f"{answer['setting']}",
                flush=True,
            )
            if count and name == "bregdask":
                sys.exit("bregdask returned a wrong neighbour.")
    if fastest and "bregdask" in times:
        ratio = f"{times[fastest] / times['bregdask']:.2f}"
        print(f"  {ratio} times as fast as the fastest peer, {fastest}")
    return times


def adjusted(key: str, arguments: argparse.Namespace) -> Workload:
    workload = WORKLOADS[key]
    if arguments.scale != 1:
        rows = int(workload.rows * arguments.scale) // 20 * 20
        workload = replace(workload, rows=rows, k=min(workload.k, rows // 2))
    return replace(workload, peer_sample=workload.peer_sample or arguments.sample)


def contenders(text: str) -> list[str]:
    names = text.split(",")
    if unknown := set(names) - {"bregdask", *PEERS}:
        raise argparse.ArgumentTypeError(f"no contender is called {', '.join(sorted(unknown))}")
    return names


def plot(times: dict[str, dict[str, float]], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure((9, 0.5 * len(times) + 1.3), layout="constrained").subplots()
    for name, marker in zip(PEERS, "osD^vPX", strict=True):
        rows = [(row, each) for row, each in enumerate(times.values()) if name in each]
        ratios = [each[name] / each["bregdask"] for _, each in rows]
        axes.scatter(ratios, [row for row, _ in rows], label=name, marker=marker, zorder=2)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="The peer's time over bregdask's", ylim=(len(times) - 0.5, -0.5))
    axes.set_xticks(ticks := [0.5, 1, 2, 5, 10, 20, 50, 100, 200], map(str, ticks))
    axes.set_yticks(
        range(len(times)), [str(WORKLOADS[key]).replace(", ", "\n", 1) for key in times]
    )
    axes.grid(alpha=0.3)
    axes.legend()
    axes.figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument(
        "--contenders", type=contenders, help=f"with commas, any of bregdask, {', '.join(PEERS)}"
    )
    parser.add_argument("--limit", type=float, default=300, help="seconds for one run of a peer")
    parser.add_argument(
        "--slower", type=float, default=1.5, help="stop an index at this many times the best peer"
    )
    parser.add_argument("--avx2", action="store_true", help="hold every contender to AVX2")
    parser.add_argument(
        "--sample", type=int, default=0, help="time brute forces on so many queries"
    )
    parser.add_argument("--scale", type=float, default=1, help="a share of the rows, for a trial")
    parser.add_argument("--plot", help="draw the ratios into this file")
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if arguments.plot and "bregdask" not in (arguments.contenders or ["bregdask"]):
        parser.error("--plot draws times over bregdask's, so it must be among the contenders")
    if arguments.contender:
        name, folder = arguments.contender
        workload = adjusted(arguments.workloads[0], arguments)
        return print(json.dumps(contend(name, workload, Path(folder), arguments.limit)))
    times = {}
    for key in arguments.workloads or (MAIN if arguments.avx2 else WORKLOADS):
        try:
            times[key] = compare(key, arguments)
        except UnavailableError as reason:
            print(f"  not run: {reason}")
    if arguments.plot:
        plot(times, arguments.plot)


if __name__ == "__main__":
    main()
