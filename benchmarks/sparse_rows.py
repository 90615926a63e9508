"""The search of sparse rows beside sparse_dot_topn and scikit-learn, and its memory.

    python benchmarks/sparse_rows.py [WORKLOAD...] [memory]

Each row's 10 nearest under cosine. bregdask starts from the raw rows and searches them all. The
peers are handed unit rows in float32. Each is timed at each of its settings on a sample of the
queries, and all but the fixed part of that time is scaled up. Compiling is left out.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from glosses import glosses
from search import best_time, peak_megabytes
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from workloads import CACHE, UnavailableError

import bregdask as bd

K = 10
CHECKED_ROWS = 100
SAMPLED_PRODUCTS = 5e8
CORES = os.cpu_count() or 1
Search = Callable[[sp.csr_matrix], object]


def tf_idf(stop_words: str | None = None) -> sp.csr_matrix:
    return TfidfVectorizer(stop_words=stop_words).fit_transform(glosses()[0])


def long_documents() -> sp.csr_matrix:
    """30,000 texts, each of 20 glosses drawn from 200 adjoining ones, which share a subject."""
    random, (texts, _) = np.random.default_rng(0), glosses()
    drawn = random.integers(len(texts) - 200, size=(30_000, 1)) + random.integers(
        200, size=(30_000, 20)
    )
    return TfidfVectorizer().fit_transform(" ".join(texts[n] for n in row) for row in drawn)


def counts(spread: float) -> sp.csr_matrix:
    """50,000 × 20,000, with 5% non-zero. The share of rows that a column has is log-normal."""
    random = np.random.default_rng(0)
    shares = random.lognormal(0, spread, 20_000)
    for _ in range(20):
        shares = np.minimum(shares * 0.05 / shares.mean(), 0.95)
    present = (random.random((500, len(shares)), np.float32) < shares for _ in range(100))
    x = sp.vstack(list(map(sp.csr_matrix, present)), "csr", np.float32)
    x.data[:] = random.geometric(0.5, x.nnz)
    return x


WORKLOADS = {
    "glosses": tf_idf,
    "glosses-without-stop-words": partial(tf_idf, "english"),
    "long-documents": long_documents,
    "counts": partial(counts, 0),
    "uneven-counts": partial(counts, 1.6),
}


def load(name: str) -> sp.csr_matrix:
    """Without the rows that have no word left."""
    if not (path := CACHE / f"{name}.npz").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        x = WORKLOADS[name]()
        sp.save_npz(unfinished := CACHE / f"{name}.{os.getpid()}.npz", x[x.getnnz(1) > 0], False)
        unfinished.replace(path)
    return sp.load_npz(path)


def top_n(reference: sp.csr_matrix, parts: int) -> Search:
    """In parts, a row of products stays in a smaller cache."""
    from sparse_dot_topn import sp_matmul_topn, zip_sp_matmul_topn

    step = -(-reference.shape[0] // parts)
    turned = [reference[at : at + step].T.tocsr() for at in range(0, reference.shape[0], step)]

    def search(queries: sp.csr_matrix) -> object:
        found = [sp_matmul_topn(queries, x, K + 1, sort=True, n_threads=CORES) for x in turned]
        return zip_sp_matmul_topn(K + 1, found) if parts > 1 else found

    return search


def scikit_learn(reference: sp.csr_matrix) -> Search:
    nearest = NearestNeighbors(n_neighbors=K + 1, metric="cosine", n_jobs=CORES)
    return nearest.fit(reference).kneighbors


PEERS: dict[str, Callable[[sp.csr_matrix], Search]] = {
    "sparse_dot_topn": partial(top_n, parts=1),
    "sparse_dot_topn, 8 parts": partial(top_n, parts=8),
    "scikit-learn": scikit_learn,
}


def wrong_neighbours(x: sp.csr_matrix, found: np.ndarray) -> int:
    """Against SciPy's float64 product. No choice among tied rows counts as wrong."""
    unit = normalize(x.astype(np.float64))
    rows = np.random.default_rng(0).choice(x.shape[0], CHECKED_ROWS, replace=False)
    cosines = (unit @ unit[rows].T).T.toarray()
    cosines[np.arange(len(rows)), rows] = -np.inf
    best = -np.sort(-cosines, axis=1)[:, :K]
    return int((np.abs(np.take_along_axis(cosines, found[rows], axis=1) - best) > 1e-10).sum())


def compare(name: str) -> None:
    x = load(name)
    rows, width = x.shape
    print(f"\n{name}: {rows:,} × {width:,}, {x.nnz / rows:,.0f} values a row", flush=True)

    def ours(count: int | None = None) -> np.ndarray:
        return bd.nearest_neighbors(x[:count] if count else x, "cosine", K)["neighbor"].values

    ours(1000)
    seconds, found = best_time(ours)
    wrong = wrong_neighbours(x, found)
    print(f"  {'bregdask':26}{seconds:8.2f} s, {wrong} wrong of {CHECKED_ROWS * K:,}", flush=True)
    unit = normalize(x.astype(np.float32))
    products = (x.getnnz(0).astype(float) ** 2).sum() / rows + rows / 4
    count = int(np.clip(SAMPLED_PRODUCTS / products, 100, rows))
    shuffled = unit[np.random.default_rng(0).permutation(rows)]
    for peer, make in PEERS.items():
        building, search = best_time(partial(make, unit), runs=1)
        fixed = best_time(partial(search, shuffled[:2]))[0]
        asked = count // 4 if peer == "scikit-learn" and count > 1000 else count
        # A sample that adds little to the fixed part would measure only noise.
        while (whole := best_time(partial(search, shuffled[:asked]), runs=1)[0]) < 3 * fixed:
            if asked == rows:
                break
            asked = min(3 * asked, rows)
        theirs = building + fixed + (whole - fixed) * rows / asked
        print(
            f"  {peer:26}{theirs:8.2f} s, {theirs / seconds:.1f} times ours; "
            f"scaled from {asked:,} queries",
            flush=True,
        )
    if wrong:
        sys.exit("bregdask returned a wrong neighbour.")


def peak_at(width: int) -> None:
    """In a process of its own."""
    x = HashingVectorizer(n_features=width, alternate_sign=False).transform(glosses()[0])
    bd.nearest_neighbors(x, "cosine", K, invalid="skip")
    print(f"  {width:13,} columns, {x.nnz:,} values: a peak of {peak_megabytes():,.0f} MB")


def memory() -> None:
    print("\nThe glosses, hashed", flush=True)
    for width in (40_000, 4_000_000, 2**30):
        subprocess.run([sys.executable, __file__, f"--width={width}"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(WORKLOADS)}, memory")
    parser.add_argument("--width", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - {*WORKLOADS, "memory"}:
        parser.error(f"no workload is called {', '.join(sorted(unknown))}")
    if arguments.width:
        return peak_at(arguments.width)
    for part in arguments.parts or [*WORKLOADS, "memory"]:
        try:
            memory() if part == "memory" else compare(part)
        except UnavailableError as reason:
            print(f"  not run: {reason}")


if __name__ == "__main__":
    main()
