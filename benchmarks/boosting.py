"""`tune` with default options, beside boosted trees.

    BREGDASK_DATA=FOLDER python benchmarks/boosting.py [--splits SEED...] [TABLE...]

The tables are those of mixed.py, each split 65 to 35 at random. A score is R², or the Brier skill:
1 − Brier / Brier of the training rows' class frequencies. Both are in points. The peers are skrub's
pipeline around scikit-learn's default gradient boosting, and default CatBoost, which is told the
categories and gets skrub's features of any text. Their scores are cached.
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split
from workloads import _cached

import bregdask as bd

Peer = Callable[[pd.DataFrame, np.ndarray, pd.DataFrame, bool], np.ndarray]


def splits(seeds: list[int], names: list[str]) -> Iterator[tuple]:
    for path in sorted(Path(os.environ["BREGDASK_DATA"], "mixed").glob("*/*.csv*")):
        name, of_classes = path.name.partition(".")[0], path.parent.name == "classification"
        for seed in seeds if name in names or not names else ():
            parts = train_test_split(pd.read_csv(path), test_size=0.35, random_state=seed)
            yield name, seed, of_classes, *parts


def points(found: np.ndarray, y: np.ndarray, truth: np.ndarray) -> float:
    """`found` has numbers, or the probabilities of the sorted classes."""
    if found.ndim == 1:
        return 100 * r2_score(truth, found)
    classes, sizes = np.unique(y, return_counts=True)
    own = classes == truth[:, None]
    return 100 * (1 - ((found - own) ** 2).sum() / ((sizes / len(y) - own) ** 2).sum())


def boosting(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, of_classes: bool) -> np.ndarray:
    from skrub import tabular_pipeline

    model = tabular_pipeline("classifier" if of_classes else "regressor").fit(x, y)
    return model.predict_proba(new) if of_classes else model.predict(new)


def catboost(x: pd.DataFrame, y: np.ndarray, new: pd.DataFrame, of_classes: bool) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor
    from skrub import TableVectorizer

    encoder = TableVectorizer(low_cardinality="passthrough", cardinality_threshold=100)
    x, new = encoder.fit_transform(x), encoder.transform(new)
    categories = list(x.select_dtypes(exclude="number"))
    x, new = (rows.assign(**{c: rows[c].map(str) for c in categories}) for rows in (x, new))
    kind = CatBoostClassifier if of_classes else CatBoostRegressor
    model = kind(cat_features=categories, verbose=False, allow_writing_files=False).fit(x, y)
    return model.predict_proba(new) if of_classes else model.predict(new)


def peers(name: str, seed: int, of_classes: bool, train: pd.DataFrame, test: pd.DataFrame) -> dict:
    (x, y), (new, truth) = (
        (rows.drop(columns="target"), rows["target"].to_numpy()) for rows in (train, test)
    )

    def score(peer: Peer) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):
            return np.array([points(peer(x, y, new, of_classes), y, truth)])

    return {
        peer.__name__: _cached(f"{peer.__name__}-{name}-{seed}", partial(score, peer))[0]
        for peer in (boosting, catboost)
    }


def ours(of_classes: bool, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    cpu, start = time.process_time(), time.perf_counter()
    model = bd.tune(train, **{"label" if of_classes else "target": "target"})
    times = {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}
    found, y, truth = bd.predict(model, test), train["target"].to_numpy(), test["target"].to_numpy()
    answers = found["probability" if of_classes else "predicted"].values
    gap = 100 * float(model["estimate"] - found["accuracy" if of_classes else "r2"])
    figures = {"tune": points(answers, y, truth), "estimate - test": gap}
    figures |= {"covered": 100 * float(found["covered"]), "members": model.sizes["member"]}
    return figures | times


def report(frame: pd.DataFrame) -> None:
    """A standard error is that of the mean over the splits, with the tables as they are."""
    for peer in ("boosting", "catboost"):
        frame[f"lead on {peer}"] = frame["tune"] - frame[peer]
    tables = frame.groupby("table")
    means, errors = tables.mean(), tables.sem()
    print(means.round(1).to_string(), end="\n\n")
    for title, kept in ("All", means.index), ("Without text", means.index != "clothing_reviews"):
        mean, error = means.loc[kept].mean(), np.sqrt((errors.loc[kept] ** 2).mean())
        error /= np.sqrt(len(means.loc[kept]))
        print(f"{title}: " + ", ".join(f"{n} {mean[n]:.2f} ± {error[n]:.2f}" for n in means))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*")
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    arguments, rows = parser.parse_args(), []
    for split in splits(arguments.splits, arguments.tables):
        rows.append({"table": split[0]} | peers(*split) | ours(*split[2:]))
        print(*(f"{v:.1f}" if isinstance(v, float) else v for v in rows[-1].values()), flush=True)
    report(pd.DataFrame(rows))
