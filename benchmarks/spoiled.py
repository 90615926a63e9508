"""Whether the estimate of `tune` holds on real tables that are spoiled as users' tables are.

    BREGDASK_DATA=FOLDER python benchmarks/spoiled.py [WAY...]

Each table is split in two. One half, of at most 600 rows, is spoiled and tuned on, and the rest
are the clean new rows. Each line has the means over the tables.
"""

import sys
import tempfile
from collections.abc import Callable

import numpy as np
import pandas as pd
from accuracy import read_table, table_paths
from scipy.spatial.distance import cdist

import bregdask as bd

ROWS = 600
Table = pd.DataFrame
random = np.random.default_rng(0)


def changed(table: Table, change: Callable[[Table], Table]) -> Table:
    return change(table.drop(columns="label")).assign(label=table["label"])


def jittered(table: Table) -> Table:
    return changed(table, lambda x: x + 0.02 * x.std().to_numpy() * random.normal(size=x.shape))


def rounded(table: Table) -> Table:
    """To a power of ten under a tenth of each column's deviation."""
    return changed(table, lambda x: x.round((2 - np.ceil(np.log10(x.std() + 1e-9))).astype(int)))


def rare(table: Table) -> Table:
    return table[table["label"] != table["label"].mode()[0]]


def smote(table: Table) -> Table:
    """One new row for each outside the largest class, on the way to one of its five nearest."""
    parts = [table]
    for label, own in rare(table).groupby("label"):
        x = own.drop(columns="label")
        nearest = cdist(x, x).argsort(axis=1)[:, 1:6]
        ends = x.to_numpy()[random.permuted(nearest, axis=1)[:, 0]]
        parts.append((x + random.random((len(x), 1)) * (ends - x)).assign(label=label))
    return pd.concat(parts)


def numbered(table: Table) -> Table:
    return table.sort_values("label").assign(id=np.arange(len(table)))


def with_total(table: Table) -> Table:
    return pd.concat([table, table.drop(columns="label").sum().to_frame().T.assign(label="Total")])


def in_any_case(table: Table) -> Table:
    return table.assign(
        label=table["label"].mask(random.random(len(table)) < 0.3, table["label"].str.upper())
    )


WAYS: dict[str, Callable[[Table], Table]] = {
    "clean": lambda t: t,
    "twice": lambda t: pd.concat([t, t]),
    "rounded": lambda t: pd.concat([t, rounded(t)]),
    "jittered": lambda t: pd.concat([t, jittered(t), jittered(t)]),
    "oversampled": lambda t: pd.concat([t, rare(t).sample(len(t), replace=True, random_state=0)]),
    "smote": smote,
    "sorted": lambda t: t.sort_values("label"),
    "numbered": numbered,
    "total": with_total,
    "case": in_any_case,
}


def trial(table: Table, spoil: Callable[[Table], Table]) -> tuple[float, float]:
    """The estimate, and the accuracy on new rows."""
    known = spoil(table[: (count := min(ROWS, len(table) // 2))]).reset_index(drop=True)
    new = table[count:].assign(id=len(known) + np.arange(len(table) - count))[known.columns]
    with tempfile.TemporaryDirectory() as folder:
        known.to_csv(f"{folder}/known.csv", index=False)
        model = bd.tune(bd.read_features(f"{folder}/known.csv", label="label"))
    predicted = bd.predict(model, new.drop(columns="label"))["predicted"].to_pandas()
    return model["estimate"].item(), (predicted.str.lower() == new["label"]).mean()


def main(ways: list[str]) -> None:
    tables = {}
    for path in table_paths():
        x, y = read_table(path, None)
        table = (
            pd.DataFrame(x).add_prefix("x").assign(label=[f"class {each}".lower() for each in y])
        )
        tables[path.stem] = table.sample(frac=1, random_state=0)
    for way in ways:
        found = pd.DataFrame({name: trial(each, WAYS[way]) for name, each in tables.items()}) * 100
        (estimate, new), gap = found.mean(axis=1), found.loc[0] - found.loc[1]
        print(
            f"{way:12} estimate {estimate:.1f}, new rows {new:.1f}, gap {gap.mean():+.1f}, "
            f"most {gap.max():+.1f} ({gap.idxmax()})",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or list(WAYS))
