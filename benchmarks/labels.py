"""How many changed labels the lowest `label_quality` finds, beside cleanlab.

    BREGDASK_DATA=FOLDER python benchmarks/labels.py [optdigits letter fashion glosses]

3% of the labels are changed to another class at random. Each side then names as many rows as were
changed. cleanlab ranks by the probabilities of a logistic regression, cross-validated in five
folds, and the best of its three scores counts. `tune` runs with its defaults.
"""

import gzip
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from glosses import glosses
from workloads import FASHION, UnavailableError, _cached, _embed, fashion_components

import bregdask as bd

CHANGED, SEEDS, GLOSSES = 0.03, (0, 1, 2), 15_000
SCORES = ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
Labelled = tuple[np.ndarray, np.ndarray]


def _table(pattern: str, label: int) -> Labelled:
    folder = Path(os.environ.get("BREGDASK_DATA", ""))
    if not (paths := sorted(folder.glob(pattern))):
        raise UnavailableError(f"set BREGDASK_DATA; there is no {folder / pattern}")
    table = pd.concat(pd.read_csv(path, header=None) for path in paths)
    return table.drop(columns=label).to_numpy(float), table[label].to_numpy()


def optdigits() -> Labelled:
    return _table("optdigits/optdigits.t*", 64)


def letter() -> Labelled:
    return _table("letter/letter-recognition.data", 0)


def fashion() -> Labelled:
    x = fashion_components(60_000, 50)
    labels = gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes())
    return x, np.frombuffer(labels[8:], np.uint8)


def embedded_glosses() -> Labelled:
    texts, classes = glosses()
    rows = np.random.default_rng(0).permutation(len(texts))[:GLOSSES]
    return _cached(f"glosses-{GLOSSES}", lambda: _embed([texts[r] for r in rows])), classes[rows]


def with_changes(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Class codes, and the rows in which they were changed."""
    classes, codes = np.unique(labels, return_inverse=True)
    random = np.random.default_rng(seed)
    changed = random.choice(len(codes), round(CHANGED * len(codes)), replace=False)
    codes[changed] = (codes[changed] + random.integers(1, len(classes), len(changed))) % len(
        classes
    )
    return codes, changed


def found(quality: np.ndarray, changed: np.ndarray) -> int:
    return int(np.isin(np.argsort(quality, kind="stable")[: len(changed)], changed).sum())


def by_cleanlab(x: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    x = x - x.mean(axis=0)
    x /= np.sqrt((x**2).sum(axis=1).mean())
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    model = LogisticRegression(C=10, max_iter=1000)
    with warnings.catch_warnings(action="ignore"):  # A class may have under five rows.
        chances = cross_val_predict(model, x, labels, cv=folds, method="predict_proba")
    return [get_label_quality_scores(labels, chances, method=score) for score in SCORES]


DATA = {"optdigits": optdigits, "letter": letter, "fashion": fashion, "glosses": embedded_glosses}

if __name__ == "__main__":
    for name in sys.argv[1:] or DATA:
        try:
            x, truth = DATA[name]()
        except UnavailableError as reason:
            print(f"{name} not run: {reason}")
            continue
        for seed in SEEDS:
            labels, changed = with_changes(truth, seed)
            ours = found(bd.tune(bd.as_features(x, labels))["label_quality"].values, changed)
            theirs = max(found(quality, changed) for quality in by_cleanlab(x, labels))
            print(
                f"{name}, {len(x):,} × {x.shape[1]}, seed {seed}: of {len(changed):,} changed "
                f"labels, label_quality finds {ours:,} and cleanlab {theirs:,}",
                flush=True,
            )
