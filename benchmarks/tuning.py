"""The time of `tune` beside scikit-learn's grid search, and beside one search of ours.

    BREGDASK_DATA=FOLDER python benchmarks/tuning.py [small letter large mixed growth]

The grid search is timed with one job and with one for each core, and its better time counts.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from accuracy import grid_search, read_table, table_paths
from boosting import splits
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


def mixed() -> None:
    """The first 4,000 rows of each real table that has so many."""
    for name, _, of_classes, *parts in splits([0], []):
        if len(table := pd.concat(parts)[:4000]) == 4000:
            tune = partial(bd.tune, table, **{"label" if of_classes else "target": "target"})
            print(
                f"{name}, 4,000 × {table.shape[1] - 1}: {best_time(tune, 2)[0]:.1f} s", flush=True
            )


def growth() -> None:
    """Made-up customers, whose class follows from two numbers and a category."""
    random, last = np.random.default_rng(0), np.nan
    for rows in (1000, 10_000, 100_000, 1_000_000):  # The first compiles.
        table = pd.DataFrame(random.lognormal(size=(rows, 6)) * 10 ** np.arange(6)).add_prefix("x")
        table["plan"] = random.choice(["basic", "plus", "pro", ""], rows)
        table["region"] = random.choice(list("ABCDEFGH"), rows)
        table.loc[random.random(rows) < 0.05, "x5"] = np.nan
        score = np.log(table["x0"]) * np.log(table["x1"] / 10) + (table["plan"] == "pro")
        table["churn"] = score + random.normal(size=rows) / 2 > 0.5
        start = time.perf_counter()
        bd.tune(table, label="churn")
        seconds = time.perf_counter() - start
        print(f"{rows:,} rows: {seconds:.1f} s, {seconds / last:.1f}×", flush=True)
        last = seconds


if __name__ == "__main__":
    parts = {part.__name__: part for part in (small, letter, large, mixed, growth)}
    for name in sys.argv[1:] or parts:
        try:
            parts[name]()
        except UnavailableError as reason:
            print(f"{name} not run: {reason}")
