"""What copies cost `duplicates`, and the memory that `export` takes as the rows grow.

python benchmarks/cleaning.py [copies export]
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from search import best_time
from workloads import clusters

import bregdask as bd

OTHERS, COPIES, FEATURES = 100_000, 300_000, 64
EXPORT = """
import sys, time, bregdask
from search import peak_megabytes
start = time.perf_counter()
rows = bregdask.export(*sys.argv[1:], overwrite=True)
print(f"{rows:,} rows in {time.perf_counter() - start:.1f} s, peak {peak_megabytes():.0f} MB")
"""


def copies() -> None:
    """The rows are in memory, so no time is set aside for reading."""
    alone, random = clusters(OTHERS, FEATURES), np.random.default_rng(1)
    order = random.permutation(OTHERS + COPIES)
    block = np.tile(alone[0], (COPIES, 1))
    noise = 1e-4 * random.standard_normal(block.shape, np.float32)
    identical = np.vstack([alone, block])[order]
    near = {
        f"near copies of {count:,}": np.vstack([alone, alone[np.arange(COPIES) % count] + noise])[
            order
        ]
        for count in (1, 5, 100, 3000)
    }
    bd.duplicates(alone[:40_000], "cosine", 0.99)  # compiles the kernels
    for title, options, crowds in (
        ("exact copies", (), {"copies of 1": identical}),
        ("cosine at 0.99", ("cosine", 0.99), {"copies of 1": identical} | near),
    ):
        base, _ = best_time(partial(bd.duplicates, alone, *options))
        print(f"{title}: {OTHERS:,} × {FEATURES} alone {base:.2f} s", flush=True)
        for name, x in crowds.items():
            seconds, found = best_time(partial(bd.duplicates, x, *options))
            assert (found["duplicate_of"] >= 0).sum() == COPIES
            print(
                f"  with {COPIES:,} {name} of them {seconds:.2f} s, {seconds / base:.2f}×",
                flush=True,
            )


def export() -> None:
    """Each row's nearest neighbour, with ids and 100 characters of text on both sides."""
    for rows in (250_000, 1_000_000, 2_000_000):
        ids = np.strings.add("row-", np.arange(rows).astype(np.dtypes.StringDType()))
        text = {"text": np.strings.ljust(ids, 100, "x")}
        features = bd.as_features(np.random.default_rng(0).random((rows, 2)), ids=ids, keep=text)
        with tempfile.TemporaryDirectory() as folder:
            bd.save(bd.nearest_neighbors(features, "euclidean"), store := f"{folder}/knn.zarr")
            command = [sys.executable, "-c", EXPORT, store, f"{folder}/knn.parquet"]
            subprocess.run(command, check=True, cwd=Path(__file__).parent)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (copies, export)}
    for name in sys.argv[1:] or parts:
        parts[name]()
