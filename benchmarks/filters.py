"""Searches under --same and --time, beside FAISS and beside the same search with no filter.

    python benchmarks/filters.py [patches] [log-normal] [plane] [--rows 1000000] [-k 10]

For --same, the rows have 1,000 values whose sizes follow Zipf's law, and FAISS makes one flat
search for each value, with the quickest of four tile shapes. For --time, they come in random
order. The patches and the plane prune, and of the log-normal rows most pairs are screened. Some
rows' neighbours are checked against a brute force.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable

for preset in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS"):
    os.environ.pop(preset, None)  # They would slow FAISS down.

import numpy as np
from workloads import UnavailableError, log_normal, photo_patches, uniform

import bregdask as bd
from bregdask._kernels.screens.choice import available

if "avx512-float32" in available():  # FAISS's own OpenBLAS, which is not loaded yet, must be told.
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"

VALUES, CHECKED_ROWS = 1000, 20
TILES = (4096, 1024), (1024, 1024), (512, 4096), (256, 1024)
DATA = {"patches": (photo_patches, 27), "log-normal": (log_normal, 18), "plane": (uniform, 2)}


def timed(title: str, work: Callable[[], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The seconds and the CPU seconds, and the neighbours."""
    cpu, start = time.process_time(), time.perf_counter()
    found = work()
    seconds = np.array([time.perf_counter() - start, time.process_time() - cpu])
    print(f"  {title:24}{seconds[0]:8.2f} s, {seconds[1]:.2f} s of CPU time", flush=True)
    return seconds, found


def faiss_loop(x: np.ndarray, same: np.ndarray, k: int, tile: tuple[int, int]) -> np.ndarray:
    """Each row finds itself too, and the first hit is dropped."""
    import faiss

    tiles = faiss.cvar
    tiles.distance_compute_blas_query_bs, tiles.distance_compute_blas_database_bs = tile
    found, order = np.full((len(x), k), -1), np.argsort(same, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(same[order])) + 1):
        index = faiss.IndexFlatL2(x.shape[1])
        index.add(own := x[rows])
        places = index.search(own, k + 1)[1][:, 1:]
        found[rows] = np.where(places < 0, -1, rows[places])
    return found


def best_tile(x: np.ndarray, k: int) -> tuple[int, int]:
    def seconds(tile: tuple[int, int]) -> float:
        start = time.perf_counter()
        faiss_loop(x[:20_000], np.zeros(min(len(x), 20_000)), k, tile)
        return time.perf_counter() - start

    return min(TILES, key=seconds)


def check(x: np.ndarray, found: np.ndarray, filters: dict[str, np.ndarray]) -> None:
    for row in np.linspace(0, len(x) - 1, CHECKED_ROWS).astype(int):
        allowed = np.arange(len(x)) != row
        for name, values in filters.items():
            allowed &= values == values[row] if name == "same" else values < values[row]
        own = found[row][found[row] >= 0]
        true, listed = (((x[rows] - x[row]) ** 2).sum(axis=1) for rows in (allowed, own))
        true = np.sort(true)[: found.shape[1]]
        alike = len(own) == len(true) and np.allclose(listed, true, 1e-9, 0)
        if not (alike and allowed[own].all()):
            sys.exit("bregdask returned a wrong neighbour.")


def compare(x: np.ndarray, k: int, parts: list[str]) -> None:
    random, shares = np.random.default_rng(1), 1 / np.arange(1, VALUES + 1)
    same, times = random.choice(VALUES, len(x), p=shares / shares.sum()), random.random(len(x))

    def ours(title: str, **filters: np.ndarray) -> np.ndarray:
        few = {name: values[:8192] for name, values in filters.items()}
        for strategy in ("brute", "pruned", "auto"):  # compiles the kernels
            bd.nearest_neighbors(x[:8192], "euclidean", k, strategy=strategy, **few)
        seconds, found = timed(
            title, lambda: bd.nearest_neighbors(x, "euclidean", k, **filters)["neighbor"].values
        )
        check(x, found, filters)
        return seconds

    if "same" in parts:
        own, single = ours("--same", same=same), x.astype(np.float32)
        ours("--same --time", same=same, time=times)
        tile = best_tile(single, k)
        lead = timed("FAISS, value by value", lambda: faiss_loop(single, same, k, tile))[0] / own
        print(f"  --same is {lead[0]:.1f} times as fast as FAISS; {lead[1]:.1f} by CPU time")
    if "time" in parts:
        ratio = ours("--time", time=times) / ours("no filter")
        print(f"  --time takes {ratio[0]:.2f} times as long as none; {ratio[1]:.2f} by CPU time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="*", help=f"any of {', '.join(DATA)}. Default: patches")
    parser.add_argument("--only", choices=["same", "time"])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    if unknown := set(arguments.data) - set(DATA):
        parser.error(f"there is no data called {', '.join(sorted(unknown))}")
    for name in arguments.data or ["patches"]:
        make, width = DATA[name]
        try:
            x = make(arguments.rows, width).astype(np.float64)
        except UnavailableError as reason:
            sys.exit(f"Not run: {reason}")
        print(f"{name}, {len(x):,} × {width}")
        compare(x, arguments.k, [arguments.only] if arguments.only else ["same", "time"])


if __name__ == "__main__":
    main()
