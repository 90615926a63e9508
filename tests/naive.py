"""Transforms and votes written straight from their definitions, sharing no code with ours."""

import numpy as np
from scipy.linalg import fractional_matrix_power
from scipy.spatial.distance import cdist
from sklearn.preprocessing import MinMaxScaler, StandardScaler

TRANSFORMS = ["standard", "range", "rank", "relevance", "within-class"]
VOTES = ["uniform", "distance", "linear", "softmax"]


def transformed(name, reference, labels, x):
    varies = np.ptp(reference, axis=0) > 0
    if name == "none":
        return x
    if name == "range":
        return MinMaxScaler().fit(reference).transform(x) * varies
    if name == "rank":
        return ((reference < x[:, None]) + (reference == x[:, None]) / 2).mean(axis=1) * varies
    scaler = StandardScaler().fit(reference)
    z, new = scaler.transform(reference) * varies, scaler.transform(x) * varies
    if name == "standard":
        return new
    means = np.array([z[labels == label].mean(axis=0) for label in labels])
    if name == "relevance":
        return new * means.std(axis=0)
    within = (z - means).T @ (z - means) / len(z)
    return new @ fractional_matrix_power(0.9 * within + 0.1 * np.eye(len(within)), -0.5).real


def shares(classes, distances, k, vote, temperature=0.07, sizes=None, balanced=False):
    """Each class's share of one row's vote, in the order of their nearest members.

    Given the `sizes` of the classes it is a model's vote, in which all the rows that tie with the
    k-th share its place, and of classes that are as near the largest comes first.
    """
    d, places = np.array(distances[:k]), 1
    if sizes is not None:
        distances, classes = np.asarray(distances), np.asarray(classes)[: len(distances)]
        keys = np.array([float(f"{each:.11e}") for each in distances])
        classes = classes[np.lexsort((classes, [-sizes[each] for each in classes], keys))]
        nearer, tied = keys < keys[len(d) - 1], keys == keys[len(d) - 1]
        places = (nearer + tied * (len(d) - nearer.sum()) / tied.sum())[nearer | tied]
        d = distances[nearer | tied]
        if balanced:
            places = places / [sizes[each] for each in classes[: len(d)]]
    if vote == "distance":
        weights = 1.0 * (d == 0) if (d == 0).any() else 1 / d
    elif vote == "softmax":
        weights = np.exp(-(d - d[0]) / temperature)
    elif vote == "linear" and len(distances) > k and distances[k] > d[0] * (1 + 1e-11):
        weights = (distances[k] - d) / (distances[k] - d[0])
    else:
        weights = np.ones(len(d))
    totals, weights = {}, weights * places
    for label, weight in zip(classes, weights, strict=False):
        totals[label] = totals.get(label, 0) + weight / weights.sum()
    return totals


def winner(totals):
    return next(label for label, share in totals.items() if share > max(totals.values()) - 1e-12)


def ranked(queries, reference, metric="euclidean", barred=None):
    """Every allowed gallery row for each query, nearest first, and the distances."""
    distances = cdist(queries, reference, metric)
    allowed = np.ones(distances.shape, bool) if barred is None else ~barred
    orders = [
        np.flatnonzero(ok)[np.argsort(d[ok], kind="stable")]
        for d, ok in zip(distances, allowed, strict=True)
    ]
    return orders, [d[order] for d, order in zip(distances, orders, strict=True)]


def left_out(name, x, labels, folds, groups=None, metric="euclidean"):
    """`ranked` for each row among other groups, fitted without its fold if labels are read."""
    groups = np.arange(len(x)) if groups is None else groups
    folds = folds if name in ("relevance", "within-class") else None
    lists = [None] * len(x)
    for fold in [None] if folds is None else np.unique(folds):
        rows = np.arange(len(x)) if fold is None else np.flatnonzero(folds == fold)
        fit = slice(None) if fold is None else folds != fold
        z = transformed(name, x[fit], labels[fit], x)
        for row, *found in zip(
            rows, *ranked(z[rows], z, metric, groups[rows, None] == groups), strict=True
        ):
            lists[row] = found
    return lists


def mixed_units(rows, seed=0, classes=3):
    """Overlapping classes, told apart by small features beside a large one that says nothing."""
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    x = random.normal(size=(rows, 5)) + 2 * np.eye(classes, 5)[labels]
    return x * [1, 0.01, 3, 1, 1000] + [0, 5, 0, -2, 0], labels
