"""What working out the types of columns costs, and what text is worth.

    python benchmarks/columns.py growth     # a million mixed rows against 100,000
    BREGDASK_DATA=FOLDER python benchmarks/columns.py text

The second needs FOLDER/mixed/classification/clothing_reviews.csv.gz, whose first 65% train.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bregdask as bd

BLOCK = 100_000


def mixed_rows(start: int, rows: int) -> pd.DataFrame:
    """An id, money, a percentage, a date, 4 and 5,000 categories, names, and numbers with gaps."""
    random = np.random.default_rng(start)
    syllables = np.array([c + v for c in "bdfgklmnprst" for v in "aeiou"], object)
    dates = pd.date_range("2015-01-01", periods=3000).strftime("%d/%m/%Y").to_numpy()
    first, last = (random.choice(syllables, (rows, n)).sum(axis=1) for n in (2, 3))
    columns = {
        "customer": [f"C{n:08}" for n in range(start, start + rows)],
        "income": [f"${n:,.2f}" for n in random.uniform(1e3, 2e5, rows)],
        "rate": [f"{n:.1f}%" for n in random.uniform(0, 20, rows)],
        "joined": random.choice(dates, rows),
        "plan": random.choice(["basic", "plus", "pro", ""], rows),
        "shop": [f"S{n}" for n in random.integers(0, 5000, rows)],
        "name": first + " " + last,
        "age": np.where(random.random(rows) < 0.05, np.nan, random.integers(18, 90, rows)),
        "churn": random.choice(["yes", "no"], rows),
    }
    return pd.DataFrame(columns)


def growth() -> None:
    seconds = {}
    for rows in (1000, BLOCK, 10 * BLOCK):  # The first pays for the imports.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            for start in range(0, rows, BLOCK):
                block = mixed_rows(start, min(rows, BLOCK))
                block.to_csv(path, mode="a", header=not start, index=False)
            before = time.process_time()
            found = bd.read_features(path, label="churn", infer=True, out=Path(folder, "out.zarr"))
            seconds[rows] = time.process_time() - before
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
            print(f"{found['features'].shape}: {seconds[rows]:.1f} CPU s, peak {peak:.0f} MiB")
    print(f"Ten times the rows take {seconds[10 * BLOCK] / seconds[BLOCK]:.1f} times as long.")


def text() -> None:
    folder = Path(os.environ["BREGDASK_DATA"], "mixed", "classification")
    table = pd.read_csv(folder / "clothing_reviews.csv.gz")
    train, test = table[: (cut := int(0.65 * len(table)))], table[cut:]
    for name, drop in (("Without", ["Title", "Review Text"]), ("With", [])):
        found = bd.predict(bd.tune(train, label="target", drop=drop), test)
        truth = test["target"].to_numpy()[:, None] == found["class"].values
        usual = train["target"].value_counts(normalize=True)[found["class"].values].to_numpy()
        skill = (
            1 - ((found["probability"].values - truth) ** 2).sum() / ((usual - truth) ** 2).sum()
        )
        print(f"{name} the text, the Brier skill is {100 * skill:.1f}.")


if __name__ == "__main__":
    {"growth": growth, "text": text}[sys.argv[1]]()
