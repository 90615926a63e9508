"""How accurate `tune` is beside scikit-learn, and how true its estimate and its confidence are.

    BREGDASK_DATA=FOLDER python benchmarks/accuracy.py [tables embeddings chance confidence]

FOLDER/tables holds CSV files with a header and a column named label.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from embeddings import labelled_sentences
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from workloads import UnavailableError

import bregdask as bd

MOST_ROWS, SPLITS, TRIALS = 1500, 3, 100


def table_paths(pattern: str = "*") -> list[Path]:
    folder = Path(os.environ.get("BREGDASK_DATA", ""), "tables")
    if not (paths := sorted(folder.glob(f"{pattern}.csv"))):
        raise UnavailableError(f"set BREGDASK_DATA; there is no {folder / pattern}.csv")
    return paths


def read_table(path: Path, rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Its first rows, in a fixed random order."""
    table = pd.read_csv(path).sample(frac=1, random_state=0)[:rows]
    return table.drop(columns="label").to_numpy(float), pd.factorize(table["label"])[0]


def grid_search(jobs: int | None = None) -> GridSearchCV:
    """What a scikit-learn user would write."""
    grid = {"n_neighbors": [1, 3, 5, 9, 15, 25], "weights": ["uniform", "distance"], "p": [1, 2]}
    steps = make_pipeline(StandardScaler(), KNeighborsClassifier())
    named = {f"kneighborsclassifier__{name}": values for name, values in grid.items()}
    return GridSearchCV(steps, named, cv=5, n_jobs=jobs)


def tables() -> None:
    """Each table is cut to 1,500 rows and split 65 to 35 three times."""
    results, leads = {}, []
    for path in table_paths():
        figures = []
        for seed in range(SPLITS):
            x, y = read_table(path, MOST_ROWS)
            x, new, y, truth = train_test_split(x, y, test_size=0.35, stratify=y, random_state=seed)
            model = bd.tune(bd.as_features(x, y))
            # A row that the winner is undefined on counts as wrong.
            found = bd.predict(model, bd.as_features(new, truth), invalid="skip")
            ours = float(found["accuracy"]) * found.sizes["sample"] / len(new)
            forest = RandomForestClassifier(200, random_state=seed)
            with warnings.catch_warnings(action="ignore"):  # of classes with few rows
                theirs = [peer.fit(x, y).score(new, truth) for peer in (grid_search(), forest)]
            uncorrected = model["accuracy"][model["chosen"]]
            figures.append([*theirs, ours, float(model["estimate"]), float(uncorrected)])
        results[path.stem] = 100 * np.mean(figures, axis=0)
        leads.append(100 * (np.array(figures)[:, 2] - np.array(figures)[:, 1]))
    frame = pd.DataFrame(results, ["grid", "forest", "tune", "estimate", "uncorrected"]).T
    frame.loc["mean"] = frame.mean()
    print(frame.round(2).to_string())
    error = np.sqrt(np.var(leads, axis=1, ddof=1).sum() / SPLITS) / len(leads)
    print(f"The lead on the forest is {np.mean(leads):.2f} ± {error:.2f}.")


def embeddings() -> None:
    """Split as the tables are. The logistic regression's penalty is picked by three folds."""
    x, y = labelled_sentences()
    x, figures = x / np.linalg.norm(x, axis=1, keepdims=True), []
    for seed in range(SPLITS):
        old, new, labels, truth = train_test_split(x, y, test_size=0.35, random_state=seed)
        peer = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 3, 10, 30]}, cv=3)
        model = bd.tune(bd.as_features(old, labels))
        ours = float(bd.predict(model, bd.as_features(new, truth))["accuracy"])
        with warnings.catch_warnings(action="ignore"):  # of classes with few rows
            theirs = peer.fit(old, labels).score(new, truth)
        figures.append([theirs, ours, float(model["estimate"]), ours - theirs])
    frame = 100 * pd.DataFrame(figures, columns=["logistic", "tune", "estimate", "lead"])
    print(frame.agg(["mean", "sem"]).round(2).to_string())


def chance() -> None:
    """Random labels, on which the true accuracy of any classifier is one half."""
    random, found = np.random.default_rng(1), []
    for seed in range(TRIALS):
        features = bd.as_features(random.normal(size=(100, 300)), random.integers(2, size=100))
        model = bd.tune(features, seed=seed)
        ends = [model[f"estimate{end}"] for end in ("", "_low", "_high")]
        found.append([*ends, model["accuracy"][model["chosen"]]])
    estimate, low, high, uncorrected = np.array(found).T
    print(
        f"100 × 300 with random labels, {TRIALS} trials: the estimate averages "
        f"{estimate.mean():.3f} ({uncorrected.mean():.3f} uncorrected). Its interval holds 0.5 "
        f"in {np.mean((low <= 0.5) & (high >= 0.5)):.1%} and is ±{np.mean(high - low) / 2:.3f}, "
        f"where ±{np.quantile(abs(estimate - 0.5), 0.95):.3f} would hold it in 95%."
    )


def confidence() -> None:
    """Tuned on 65% of the rows, and tried on the rest."""
    for name in ("letter", "optdigits"):
        x, y = read_table(table_paths(name)[0])
        x, new, y, truth = train_test_split(x, y, test_size=0.35, stratify=y, random_state=0)
        model = bd.tune(bd.as_features(x, y))
        found = bd.predict(model, new)
        right = found["predicted"].values == truth
        print(
            f"{name}: estimate {float(model['estimate']):.2%}, accuracy {right.mean():.2%}, mean "
            f"confidence {float(found['confidence'].mean()):.2%}, "
            f"AUROC {roc_auc_score(right, found['confidence']):.3f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tables, embeddings, chance, confidence)}
    for name in sys.argv[1:] or parts:
        try:
            parts[name]()
        except UnavailableError as reason:
            print(f"{name} not run: {reason}")
