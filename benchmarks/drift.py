"""How often `predict` finds drift in mixed tables, with and without a change of units.

    BREGDASK_DATA=FOLDER python benchmarks/drift.py [SPLITS [BATCHES [TABLE...]]] [--search]

The tables are those of mixed.py. Each is split in half at random, one half is tuned on, and batches
of 400 rows are drawn from the other. The main column is the one of numbers with over two values
whose shuffling costs boosted trees most. Every batch is predicted as it is, and with that column
multiplied by 2.5. Models have one candidate, unless --search lets `tune` choose.

With --cost, it times the test on a stored model of two million rows instead.
"""

import logging
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.inspection import permutation_importance
from sklearn.model_selection import train_test_split

import bregdask as bd

ROWS, FACTOR = 400, 2.5
ONE: dict[str, Any] = {
    "transforms": "relevance",
    "measures": "manhattan",
    "votes": "distance",
    "k": 9,
}


def main_column(table: pd.DataFrame, of_classes: bool) -> str | None:
    x, y = table.drop(columns="target"), table["target"]
    numbers = [name for name in x.select_dtypes("number") if x[name].nunique() > 2]
    if not numbers:
        return None
    codes = x.apply(lambda column: column if column.name in numbers else column.factorize()[0])
    trees = HistGradientBoostingClassifier if of_classes else HistGradientBoostingRegressor
    fitted = trees(max_iter=30, random_state=0).fit(codes, y)
    costs = permutation_importance(fitted, codes, y, n_repeats=1, max_samples=900, random_state=0)
    return str(pd.Series(costs.importances_mean, x.columns)[numbers].idxmax())


def trials(path: Path, splits: int, batches: int, grid: dict[str, Any]) -> list[dict[str, Any]]:
    table, of_classes = pd.read_csv(path), path.parent.name == "classification"
    column, found = main_column(table, of_classes), []
    for seed in range(splits):
        train, test = train_test_split(table, test_size=0.5, random_state=seed)
        role = {"label" if of_classes else "target": "target"}
        model = bd.tune(train, **role, **grid)
        for batch in range(batches):
            rows = test.drop(columns="target").sample(ROWS, random_state=batch)
            row = {"table": path.name.partition(".")[0], "column": column or ""}
            row["false_alarms"] = bool(bd.predict(model, rows)["drift"])
            if column:
                changed = bd.predict(model, rows.assign(**{column: rows[column] * FACTOR}))
                first = changed["column_drift"].idxmax().item()
                row["found"] = bool(changed["drift"])
                row["named_first"] = row["found"] and first == column
            found.append(row)
    return found


def cost(rows: int = 2_000_000) -> None:
    x = np.random.default_rng(0).normal(size=(rows + ROWS, 4))
    with tempfile.TemporaryDirectory() as folder:
        how = ONE | {"transforms": "none", "measures": "euclidean", "copies": "count"}
        bd.tune(x[ROWS:], label=x[ROWS:, 0] > 0, **how, out=f"{folder}/model")
        for count in (1, 1, 10, ROWS):  # The first warms up.
            found = bd.predict(f"{folder}/model", x[:count], out=f"{folder}/{time.time_ns()}")
            seconds = found.attrs["timings"]
            print(f"{count} rows: {seconds['test for drift']:.3f} s of {sum(seconds.values()):.3f}")


def main(grid: dict[str, Any], splits: str = "5", batches: str = "4", *names: str) -> None:
    folder = Path(os.environ.get("BREGDASK_DATA", ""), "mixed")
    if not (paths := sorted(folder.glob("*/*.csv*"))):
        print(f"Not run: set BREGDASK_DATA; there is no table under {folder}.")
        return
    logging.getLogger("bregdask").setLevel(logging.ERROR)
    paths = [path for path in paths if not names or path.name.partition(".")[0] in names]
    rows = [row for path in paths for row in trials(path, int(splits), int(batches), grid)]
    shares = pd.DataFrame(rows).set_index(["table", "column"]).astype(float)
    print(shares.groupby(["table", "column"]).mean().round(2).to_string(na_rep=""), end="\n\n")
    for name, each in shares.items():
        print(f"{name}: {each.sum():.0f} of {each.count()}")


if __name__ == "__main__":
    if "--cost" in sys.argv:
        cost()
    else:
        main({} if "--search" in sys.argv else ONE, *(a for a in sys.argv[1:] if a != "--search"))
