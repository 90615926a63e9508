"""The common measures beside FAISS, scikit-learn and SciPy, in one run on the same cores.

    python benchmarks/measures.py [MEASURE...] [--rows 30000] [--pixels] [-k 10]

Each row's nearest others are found among Fashion-MNIST's images: as 50 principal components or, for
the histogram measures, as the ink in 7 × 7 cells. With --pixels, all 784 pixels are used instead.

bregdask starts from the raw features. A peer is handed the vectors that suit it best, such as the
roots of the shares for a Euclidean search under hellinger. It tries its settings on a few queries,
and is timed at the best on as many as it answers in about `SECONDS`; that time is scaled up.
"""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from peers import PEERS, Search, without_self
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from search import best_time, environment
from sklearn.metrics.pairwise import additive_chi2_kernel
from sklearn.neighbors import NearestNeighbors
from workloads import UnavailableError, fashion_mnist

import bregdask as bd

Distances = Callable[[np.ndarray, np.ndarray], np.ndarray]
SECONDS = 3
CHECKED_ROWS = 64
HISTOGRAMS = ("hellinger", "chi-square", "jensen-shannon")
# In float64, between the vectors of `vectors_for`. Lower is closer.
REFERENCE: dict[str, Distances] = {
    "manhattan": partial(cdist, metric="cityblock"),
    "dot": lambda queries, reference: -queries @ reference.T,
    "correlation": cdist,
    "hellinger": cdist,
    "chi-square": lambda queries, reference: -additive_chi2_kernel(queries, reference),
    "jensen-shannon": partial(cdist, metric="jensenshannon"),
}


def features(measure: str, rows: int, pixels: bool) -> np.ndarray:
    x = fashion_mnist(rows, 784).astype(np.float64)
    if pixels:
        return x
    if measure in HISTOGRAMS:
        return x.reshape(-1, 7, 4, 7, 4).sum(axis=(2, 4)).reshape(-1, 49)
    x -= x.mean(axis=0)
    return x @ np.linalg.eigh(x.T @ x)[1][:, :-51:-1]


def vectors_for(measure: str, x: np.ndarray) -> np.ndarray:
    if measure == "correlation":
        x = x - x.mean(axis=1, keepdims=True)
        return x / np.linalg.norm(x, axis=1, keepdims=True)
    if measure in HISTOGRAMS:
        shares = x / x.sum(axis=1, keepdims=True)
        return np.sqrt(shares) if measure == "hellinger" else shares
    return x


def _faiss(
    metric: str, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    import faiss

    if metric == "JensenShannon":  # where it gives NaN for an empty bin
        queries, reference = queries + 1e-20, reference + 1e-20
    index = faiss.IndexFlat(reference.shape[1], getattr(faiss, f"METRIC_{metric}"))
    index.add(reference)
    return without_self(index.search(queries, k + 1)[1])


def _sklearn_l1(queries: np.ndarray, reference: np.ndarray, k: int, loo: bool) -> np.ndarray:
    model = NearestNeighbors(n_neighbors=k + 1, algorithm="brute", p=1, n_jobs=-1).fit(reference)
    return without_self(model.kneighbors(queries, return_distance=False))


def _tree(p: int, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool) -> np.ndarray:
    return without_self(KDTree(reference, leafsize=32).query(queries, k + 1, p=p, workers=-1)[1])


def _in_strips(
    distances: Distances, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    """A few queries' distances at a time, on every core."""

    def strip(start: int) -> np.ndarray:
        values = distances(queries[start : start + 16], reference)
        np.fill_diagonal(values[:, start:], np.inf)
        return np.argpartition(values, k - 1, axis=1)[:, :k]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.vstack(list(pool.map(strip, range(0, len(queries), 16))))


def _with_equal_norms(
    search: Search, queries: np.ndarray, reference: np.ndarray, k: int, loo: bool
) -> np.ndarray:
    """One more column makes a Euclidean search rank by the dot product."""
    squares = np.einsum("ij,ij->i", reference, reference)
    reference = np.column_stack([reference, np.sqrt(squares.max() - squares)])
    return search(np.pad(queries, [(0, 0), (0, 1)]), reference, k, loo)


def peers_for(measure: str) -> dict[str, dict[str, Search]]:
    strips = partial(_in_strips, REFERENCE[measure])
    euclidean = {name: PEERS[name] for name in ("FAISS", "scikit-learn")}
    euclidean["SciPy"] = {"cdist": strips, "k-d tree": partial(_tree, 2)}
    return {
        "manhattan": {
            "FAISS": {"L1": partial(_faiss, "L1")},
            "scikit-learn": {"brute": _sklearn_l1},
            "SciPy": {"cdist": strips, "k-d tree": partial(_tree, 1)},
        },
        "dot": {
            "FAISS": {key: way for key, way in PEERS["FAISS"].items() if key.startswith("IP")},
            "scikit-learn": {
                key: partial(_with_equal_norms, way) for key, way in PEERS["scikit-learn"].items()
            },
        },
        "chi-square": {"scikit-learn": {"additive_chi2_kernel": strips}},
        "jensen-shannon": {
            "FAISS": {"JensenShannon": partial(_faiss, "JensenShannon")},
            "SciPy": {"cdist": strips},
        },
    }.get(measure, euclidean)


def timed(search: Search, vectors: np.ndarray, k: int, seconds: float) -> tuple[float, np.ndarray]:
    """The time for all rows, scaled from as many queries as take about so many `seconds`."""
    count = min(CHECKED_ROWS, len(vectors))
    while True:
        work = partial(search, vectors[:count], vectors, k, True)
        taken, found = best_time(work, 1)
        if count == len(vectors) or taken > seconds / 2:
            return min(taken, best_time(work, 1)[0]) * len(vectors) / count, found
        count = min(len(vectors), count * (8 if taken < seconds / 8 else 2))


def compare(measure: str, x: np.ndarray, k: int) -> None:
    print(f"\n{len(x):,} × {x.shape[1]}, {measure}, k = {k}", flush=True)
    vectors = vectors_for(measure, x)
    exact = REFERENCE[measure](vectors[:CHECKED_ROWS], vectors)
    np.fill_diagonal(exact, np.inf)
    kth = np.partition(exact, k - 1, axis=1)[:, [k - 1]]

    def report(name: str, seconds: float, found: np.ndarray, setting: str) -> int:
        chosen = np.take_along_axis(exact, found[:CHECKED_ROWS], axis=1)
        wrong = int((chosen > kth + 2.0**-35 * np.abs(kth)).sum())
        line = f"{name:13}{seconds:8.2f} s {seconds / ours:7.1f}× {wrong:4} wrong of {chosen.size}"
        print(f"  {line}  {setting}", flush=True)
        return wrong

    bd.nearest_neighbors(x[:4096], measure, k)
    ours, found = best_time(lambda: bd.nearest_neighbors(x, measure, k)["neighbor"].values)
    if report("bregdask", ours, found, ""):
        sys.exit("bregdask returned a wrong neighbour.")
    times, single = [], np.ascontiguousarray(vectors, np.float32)
    for name, settings in peers_for(measure).items():
        given = np.ascontiguousarray(vectors) if name == "SciPy" else single  # it works in float64
        setting = min(settings, key=lambda key: timed(settings[key], given, k, SECONDS / 8)[0])
        seconds, found = timed(settings[setting], given, k, SECONDS)
        report(name, seconds, found, setting)
        times.append(seconds)
    print(f"  {min(times) / ours:.1f} times as fast as the fastest peer")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measures", nargs="*", help=f"any of {', '.join(REFERENCE)}")
    parser.add_argument("--rows", type=int, default=30_000)
    parser.add_argument("--pixels", action="store_true", help="compare all 784 pixels")
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    if (wanted := environment(avx2=False)) != dict(os.environ):  # BLAS reads it when it is loaded
        os.execve(sys.executable, [sys.executable, *sys.argv], wanted)
    try:
        for measure in arguments.measures or REFERENCE:
            compare(measure, features(measure, arguments.rows, arguments.pixels), arguments.k)
    except UnavailableError as reason:
        sys.exit(f"Not run: {reason}")


if __name__ == "__main__":
    main()
