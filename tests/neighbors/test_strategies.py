"""Every strategy finds the oracle's neighbours, and a dry run names the one that then runs."""

import re

import hooks
import numpy as np
import oracle
import pytest
import scipy.sparse
import xarray as xr
from command_line import cli
from shapes import SHAPES, gaussian

import bregdask as bd

GENERAL = [name for name in hooks.STRATEGIES if name not in ("stored-cells", "ivf", "filtered")]
X = gaussian(np.random.default_rng(0), 300, 3)


@pytest.mark.parametrize("strategy", GENERAL)
@pytest.mark.parametrize("protocol", ["one", "group", "test"])
@pytest.mark.sweep
def test_neighbours_and_ties_are_the_oracles(strategy, protocol):
    for shape in SHAPES:
        random, n = np.random.default_rng(1), 200
        x, labels = shape(random, n + 40, 5), random.integers(3, size=n + 40)
        groups = random.integers(4, size=n) if protocol == "group" else np.arange(n)
        known = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
        test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None
        with hooks.small_cells():
            result = bd.evaluate(known, "euclidean", 7, test, strategy=strategy).isel(measure=0)
        asked = slice(n, None) if protocol == "test" else slice(n)
        excluded = None if protocol == "test" else groups[:, None] == groups
        answer = oracle.rank(oracle.squared_distances(x[asked], x[:n]), 7, excluded)
        oracle.assert_same(result, answer)
        alike = answer.tied & (labels[asked, None] == labels[:n])
        np.testing.assert_array_equal(result["ties_correct"], alike.sum(axis=1))


@pytest.mark.parametrize("strategy", GENERAL)
@pytest.mark.parametrize("count", [1, 5, 40])
def test_no_query_finds_a_row_of_its_group(strategy, count):
    groups = np.arange(len(X)) % 7
    known, asked = (bd.as_features(X[:n], groups=groups[:n]) for n in (len(X), count))
    found = bd.nearest_neighbors(known, "euclidean", 3, asked, strategy=strategy)
    excluded = groups[:count, None] == groups
    oracle.assert_same(found, oracle.rank(oracle.squared_distances(X[:count], X), 3, excluded))


@pytest.mark.parametrize("strategy", GENERAL)
def test_a_store_names_the_strategy_and_is_up_to_date_under_any_other(strategy, tmp_path):
    first = bd.nearest_neighbors(X, k=3, strategy=strategy, out=tmp_path / "r")
    assert first.strategies == {"cosine": [strategy]}
    xr.testing.assert_equal(first, bd.nearest_neighbors(X, k=3))
    assert bd.nearest_neighbors(X, k=3, out=tmp_path / "r").created == first.created


@pytest.mark.parametrize(
    ("strategy", "x", "measure", "reason"),
    [
        ("pruned", X, "dot", "cells need a distance that bounds the measure"),
        ("memory-pruned", np.eye(3, 1100), "cosine", "cells take vectors of up to 1,024 values"),
        ("memory-brute", scipy.sparse.eye_array(9), "cosine", "the rows are sparse"),
        ("large-k", scipy.sparse.eye_array(9), "cosine", "the rows are sparse"),
        ("stored-cells", X, "cosine", "it needs the index"),
    ],
)
def test_one_that_cannot_do_the_search_says_why(strategy, x, measure, reason):
    with pytest.raises(bd.InputError, match=f"strategy='{strategy}' cannot .*{measure}: {reason}"):
        bd.nearest_neighbors(x, measure, strategy=strategy)


def test_close_pairs_need_a_strategy_that_finds_them_and_a_name_must_be_known():
    with pytest.raises(bd.InputError, match="not the pairs within a threshold"):
        bd.close_pairs(X, 0.9, strategy="large-k")
    with pytest.raises(bd.InputError, match=r"strategy cannot be 'fast'\. It should be 'auto', "):
        bd.nearest_neighbors(X, strategy="fast")


def named(plan):
    return re.search(r"Strategy +([\w-]+)", plan)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "rows", "width", "strategy"),
    [
        ("knn -k 3", 50_000, 2, "pruned"),
        ("knn -k 3 --strategy brute", 50_000, 2, "brute"),
        ("knn -k 3", 50_000, 40, "brute"),
        ("knn -k 300", 1200, 40, "large-k"),
        ("pairwise --threshold 0.001", 50_000, 2, "pruned"),
        ("tune --labels y.npy --transform relevance", 500, 4, "memory-brute"),
    ],
)
def test_a_dry_run_names_the_strategy_that_then_runs(
    words, rows, width, strategy, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.random.default_rng(0).normal(size=(rows, width)))
    np.save("y.npy", np.arange(rows) % 2)
    line = f"{words} x.npy --measure euclidean --out r.zarr --no-prefect"
    assert named(cli(f"{line} --dry-run").out) == strategy
    cli(line)
    assert bd.open_result("r.zarr").strategies == {"euclidean": [strategy]}
