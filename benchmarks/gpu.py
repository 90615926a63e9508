"""`--strategy gpu` beside FAISS's flat index on the same GPU, and beside our own CPU search.

    python benchmarks/gpu.py [ROWS...]

Each finds every passage's 10 nearest under `cosine`, from and to the host's memory. FAISS, from the
faiss-gpu wheel, is handed unit rows in float32. The best of three runs counts.
"""

import sys
from functools import partial

import numpy as np
from embeddings import passages
from peers import without_self
from search import best_time

import bregdask as bd

K = 10
CHECKED_ROWS = 1000
MOST_CPU_ROWS = 10**6


def flat(x: np.ndarray, half: bool) -> np.ndarray:
    import faiss

    config = faiss.GpuIndexFlatConfig()
    config.useFloat16 = half
    index = faiss.GpuIndexFlatIP(faiss.StandardGpuResources(), x.shape[1], config)
    index.add(x)
    return without_self(index.search(x, K + 1)[1])


def ours(x: np.ndarray, strategy: str) -> np.ndarray:
    return bd.nearest_neighbors(x, "cosine", K, strategy=strategy)["neighbor"].values


def compare(rows: int) -> None:
    x = passages(rows)
    unit = x / np.linalg.norm(x.astype(np.float64), axis=1, keepdims=True)
    checked = np.random.default_rng(0).choice(rows, CHECKED_ROWS, replace=False)
    least = np.concatenate(  # a row is the nearest to itself
        [np.partition(unit[some] @ unit.T, -K - 1)[:, -K - 1] for some in np.split(checked, 10)]
    )
    contenders = {
        "bregdask, GPU": partial(ours, x, "gpu"),
        "FAISS, float32": partial(flat, unit.astype(np.float32), False),
        "FAISS, float16": partial(flat, unit.astype(np.float32), True),
    } | ({"bregdask, CPU": partial(ours, x, "brute")} if rows <= MOST_CPU_ROWS else {})
    print(f"\n{rows:,} × {x.shape[1]} passages", flush=True)
    first = None
    for name, search in contenders.items():
        seconds, found = best_time(search)
        cosines = np.einsum("ij,ikj->ik", unit[checked], unit[found[checked]])
        wrong, first = np.count_nonzero(cosines < least[:, None] - 1e-12), first or seconds
        ratio = f"{seconds / first:6.1f}×"
        print(f"  {name:16}{seconds:7.2f} s {ratio}{wrong:6} wrong of {cosines.size:,}", flush=True)


if __name__ == "__main__":
    import cupy

    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    for strategy in ("gpu", "brute"):  # compiles
        ours(passages(100_000), strategy)
    for count in sys.argv[1:] or (350_000, 1_000_000, 2_000_000):
        compare(int(count))
