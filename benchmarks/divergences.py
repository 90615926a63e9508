"""The divergences beside the distances that they resemble, on the same rows in one run.

    python benchmarks/divergences.py [MEASURE...] [--rows 1000000] [-k 10]

Each photo patch's nearest others are found. Every value is raised by 1, since the entropy needs
positive ones. The first rows' neighbours are checked against the formulas.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import kl_div
from workloads import UnavailableError, photo_patches

import bregdask as bd

CHECKED_ROWS = 8
Terms = Callable[[np.ndarray, np.ndarray], np.ndarray]
# By measure, the one to time it against and its term for one feature.
MEASURES: dict[str, tuple[str, Terms]] = {
    "divergence-entropy": ("euclidean", kl_div),
    "divergence-modified-entropy": ("euclidean", lambda q, g: kl_div(q + 1 / np.e, g + 1 / np.e)),
    "chi-square": ("hellinger", lambda p, q: (p - q) ** 2 / (p + q)),
    "jensen-shannon": ("hellinger", lambda p, q: kl_div(p, (p + q) / 2) + kl_div(q, (p + q) / 2)),
}


def count_wrong(terms: Terms, x: np.ndarray, found: np.ndarray) -> int:
    wrong = 0
    for row, neighbours in enumerate(found[:CHECKED_ROWS]):
        values = np.concatenate([terms(x[row], part).sum(axis=1) for part in np.array_split(x, 64)])
        values[row] = np.inf
        kth = np.partition(values, len(neighbours) - 1)[len(neighbours) - 1]
        wrong += int((values[neighbours] > kth * (1 + 1e-9) + 1e-15).sum())
    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(MEASURES)}")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - set(MEASURES):
        parser.error(f"it does not time {', '.join(sorted(unknown))}")
    try:
        x = photo_patches(arguments.rows, 27) + 1.0
    except UnavailableError as reason:
        sys.exit(f"Not run: {reason}")

    @cache
    def search(measure: str) -> tuple[float, np.ndarray]:
        for strategy in ("brute", "pruned"):  # compiles the kernels
            bd.nearest_neighbors(x[:4096], measure, arguments.k, strategy=strategy)
        cpu, start = time.process_time(), time.perf_counter()
        found = bd.nearest_neighbors(x, measure, arguments.k)["neighbor"].values
        cpu, seconds = time.process_time() - cpu, time.perf_counter() - start
        print(f"{measure:28}{seconds:8.2f} s, {cpu:.2f} s of CPU time", flush=True)
        return cpu, found[:CHECKED_ROWS].copy()

    for measure in arguments.measures or MEASURES:
        other, terms = MEASURES[measure]
        (base, _), (cpu, found) = search(other), search(measure)
        if count_wrong(terms, x / x.sum(axis=1)[:, None] if other == "hellinger" else x, found):
            sys.exit("bregdask returned a wrong neighbour.")
        print(f"  {cpu / base:.2f} times the CPU time of {other}", flush=True)


if __name__ == "__main__":
    main()
