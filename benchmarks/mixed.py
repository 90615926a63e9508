"""How well `tune` and `predict` know their own errors on mixed tables, beside MAPIE.

    BREGDASK_DATA=FOLDER python benchmarks/mixed.py [SPLITS [TABLE...]]

FOLDER/mixed/classification and FOLDER/mixed/regression hold CSV files with a column named target.
They are adult, credit_g, hypothyroid, splice, concrete and airfoil (UCI repository), telco and
attrition (IBM), hpc_jobs (Kuhn and Johnson), clothing_reviews (Brooks), diamonds (ggplot2),
california (Pace and Barry), ames (De Cock), insurance (Lantz) and cps_wages (Bierens and Ginther),
without repeated rows and cut to 6,000. Each is split 65 to 35 at random.
"""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import bregdask as bd

COVERAGE, BINS = 0.9, 10


def calibration_error(chance: np.ndarray, happened: np.ndarray) -> float:
    """The mean gap between what was promised and what happened, over ten bins of equal width."""
    bins = np.minimum(chance * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, chance - happened)).sum() / len(chance))


def encoded(train: pd.DataFrame, test: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """As a scikit-learn user would: scaled numbers, and one-hot codes of columns that repeat."""
    train = train.drop(columns="target")
    numbers = list(train.select_dtypes("number"))
    categories = [name for name in train if name not in numbers and train[name].nunique() <= 100]
    encoder = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), categories),
    )
    return encoder.fit_transform(train), encoder.transform(test)


def mapie(train: pd.DataFrame, test: pd.DataFrame, of_classes: bool) -> dict[str, float]:
    """Five-fold cross-conformal, which like `tune` uses every row, around a k-NN with a tuned k."""
    from mapie.classification import CrossConformalClassifier
    from mapie.regression import CrossConformalRegressor

    (x, new), y, truth = encoded(train, test), train["target"].to_numpy(), test["target"].to_numpy()
    knn = KNeighborsClassifier if of_classes else KNeighborsRegressor
    scoring = "neg_brier_score" if of_classes else "r2"
    search = GridSearchCV(knn(weights="distance"), {"n_neighbors": [5, 15, 45]}, scoring=scoring)
    if not of_classes:
        peer = CrossConformalRegressor(search.fit(x, y).best_estimator_, COVERAGE, random_state=0)
        low, high = peer.fit_conformalize(x, y).predict_interval(new)[1][:, :, 0].T
        inside, size = (low <= truth) & (truth <= high), (high - low) / y.std()
    else:
        classes, y = np.unique(y, return_inverse=True)
        peer = CrossConformalClassifier(search.fit(x, y).best_estimator_, COVERAGE, random_state=0)
        sets = peer.fit_conformalize(x, y).predict_set(new)[1][:, :, 0]
        inside, size = (sets & (classes == truth[:, None])).any(axis=1), sets.sum(axis=1)
    return {"mapie_covered": inside.mean(), "mapie_size": size.mean()}


def ours(train: pd.DataFrame, test: pd.DataFrame, of_classes: bool) -> dict[str, Any]:
    model = bd.tune(train, **{"label" if of_classes else "target": "target"})
    found = bd.predict(model, test.drop(columns="target"), coverage=COVERAGE)
    truth, predicted = test["target"].to_numpy(), found["predicted"].values
    if not of_classes:
        low, high = found["low"].values, found["high"].values
        return {
            "estimate": float(model["estimate"]),
            "score": r2_score(truth, predicted),
            "covered": np.mean((low <= truth) & (truth <= high)),
            "size": np.mean(high - low) / train["target"].to_numpy().std(),
        }
    own = found["class"].values.astype(str) == truth.astype(str)[:, None]
    chances, sets = found["probability"].values, found["plausible"].values
    right, prior = predicted.astype(str) == truth.astype(str), model["class_size"].values
    by_class = [calibration_error(*each) for each in zip(chances.T, own.T, strict=True)]
    return {
        "estimate": float(model["estimate"]),
        "score": right.mean(),
        "covered": (sets & own).any(axis=1).mean(),
        "size": sets.sum(axis=1).mean(),
        "calibration": calibration_error(found["confidence"].values, right),
        "by_class": np.mean(by_class),
        "brier_skill": 1 - ((chances - own) ** 2).sum() / ((prior / prior.sum() - own) ** 2).sum(),
    }


def main(splits: str = "3", *names: str) -> None:
    folder, rows = Path(os.environ.get("BREGDASK_DATA", ""), "mixed"), []
    if not (paths := sorted(folder.glob("*/*.csv*"))):
        print(f"Not run: set BREGDASK_DATA; there is no table under {folder}.")
        return
    for path in paths:
        name, kind = path.name.partition(".")[0], path.parent.name
        for seed in range(int(splits)) if name in names or not names else ():
            parts = train_test_split(pd.read_csv(path), test_size=0.35, random_state=seed)
            figures = ours(*parts, kind == "classification")
            with warnings.catch_warnings(action="ignore"):
                figures |= mapie(*parts, kind == "classification")
            rows.append({"kind": kind, "table": name} | figures)
    frame = pd.DataFrame(rows).groupby(["kind", "table"]).mean()
    frame.insert(2, "gap", frame["estimate"] - frame["score"])
    frame.insert(3, "abs_gap", frame["gap"].abs())
    means = frame.groupby("kind").mean()
    means.loc["all"] = frame.mean()
    print("A size is a set's classes, or an interval's width in standard deviations of the target.")
    print(frame.droplevel("kind").round(3).to_string(na_rep=""), end="\n\n")
    print(means.round(3).to_string(na_rep=""))


if __name__ == "__main__":
    main(*sys.argv[1:])
