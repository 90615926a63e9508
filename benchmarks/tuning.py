"""The time of `tune` beside scikit-learn's grid search, and beside one search of ours.

    BREGDASK_DATA=FOLDER python benchmarks/tuning.py [small letter large]

The grid search is timed with one job and with one for each core, and its better time counts.
"""

import sys
from functools import partial

import numpy as np
from accuracy import grid_search, read_table, table_paths
from search import best_time
from workloads import UnavailableError, clusters

import bregdask as bd


def beside_the_grid(name: str, rows: int | None) -> None:
    x, y = read_table(table_paths(name)[0], rows)
    tune = partial(bd.tune, bd.as_features(x, y))
    bd.tune(bd.as_features(x[:500], y[:500]))  # compiles the kernels
    ours, _ = best_time(tune)
    theirs = min(best_time(partial(grid_search(jobs).fit, x, y))[0] for jobs in (None, -1))
    shape = f"{name}, {len(x):,} × {x.shape[1]}"
    print(f"{shape}: tune {ours:.2f} s, grid search {theirs:.2f} s, {ours / theirs:.2f}×")


def small() -> None:
    for name in ("phoneme", "contraceptive", "segment", "texture", "optdigits"):
        beside_the_grid(name, 1000)


def letter() -> None:
    beside_the_grid("letter", None)


def large() -> None:
    """Classes that every candidate tells apart, and classes that overlap, in unlike units."""
    x, random = clusters(100_000, 128), np.random.default_rng(1)
    apart = (x @ x[:100].T).argmax(axis=1)
    overlapping = (x[:, :8] @ random.normal(size=(8, 10))).argmax(axis=1)
    bd.tune(bd.as_features(x[:9000], apart[:9000]))  # compiles the kernels
    search, _ = best_time(lambda: bd.nearest_neighbors(x, k=10))
    cases = {
        "clusters": (x, apart),
        "8 telling features": (x * random.lognormal(size=128), overlapping),
    }
    for name, rows in cases.items():
        ours, model = best_time(partial(bd.tune, bd.as_features(*rows)), 1)
        transform = model["transform"].values[model["chosen"]]
        print(
            f"100,000 × 128, {name} (won by the transform {transform}): tune {ours:.1f} s, one "
            f"search at k = 10 {search:.1f} s, {ours / search:.1f}×"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, letter, large)}
    for name in sys.argv[1:] or parts:
        try:
            parts[name]()
        except UnavailableError as reason:
            print(f"{name} not run: {reason}")
