"""Long lists come from tasks that have all the rows, and guess thresholds from a sample."""

import re
from functools import partial

import dask
import hooks
import numpy as np
import oracle
import pytest
import xarray as xr
from command_line import cli
from shapes import SHAPES, gaussian

import bregdask as bd

LARGE_K = {"strategy": "large-k"}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("protocol", "k"), [("one", 96), ("group", 330), ("test", 400)])
@pytest.mark.sweep
def test_neighbours_and_ties_are_the_oracles(shape, protocol, k):
    random, n = np.random.default_rng(k), 400
    x, labels = shape(random, n + 60, 5), random.integers(3, size=n + 60)
    groups = random.integers(4, size=n) if protocol == "group" else np.arange(n)
    reference = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
    test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None

    result = bd.evaluate(reference, "euclidean", k, test, **LARGE_K).isel(measure=0)

    asked = slice(n, None) if protocol == "test" else slice(n)
    excluded = None if protocol == "test" else groups[:, None] == groups
    answer = oracle.rank(oracle.squared_distances(x[asked], x[:n]), k, excluded)
    oracle.assert_same(result, answer)
    alike = answer.tied & (labels[asked, None] == labels[:n])
    np.testing.assert_array_equal(result["ties_correct"], alike.sum(axis=1))


@pytest.mark.parametrize("rank", [0, 98, 99, 100])
def test_a_guess_that_is_too_low_changes_nothing(rank):
    x = np.random.default_rng(0).integers(6, size=(250, 3)) / 7  # with copies and ties
    values = oracle.squared_distances(x, x)
    guesses = oracle.round36(np.sort(values + np.diag(np.full(250, np.inf)))[:, rank])
    guesses[::3] = -1
    with hooks.guessed_thresholds(guesses):
        found = bd.nearest_neighbors(x, "euclidean", 100, **LARGE_K)
    oracle.assert_same(found, oracle.leave_one_out(values, 100))


@pytest.mark.parametrize(
    "measure", ["dot", "manhattan", "chi-square", "divergence-entropy", "angle-tv"]
)
def test_other_metrics_give_the_bits_of_the_rounds(measure):
    x = np.random.default_rng(0).integers(1, 6, (500, 6)) / 7
    expected = bd.nearest_neighbors(x, measure, 120, strategy="brute")
    xr.testing.assert_identical(bd.nearest_neighbors(x, measure, 120, **LARGE_K), expected)


@pytest.mark.slow
def test_a_list_takes_in_under_twice_k_candidates(monkeypatch):
    monkeypatch.setenv("BREGDASK_KERNEL", "blas")  # whose candidates are within the threshold
    with hooks.calls("candidates") as offers:
        bd.nearest_neighbors(gaussian(np.random.default_rng(0), 4000, 40), "euclidean", 400)
    assert 400 < sum(len(i) for (_, i, _, _), _ in offers) / 4000 < 800


@pytest.mark.slow
def test_a_job_resumes_after_its_first_tasks_and_is_as_its_dry_run_says(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", x := gaussian(np.random.default_rng(0), 1200, 40))
    search = partial(bd.nearest_neighbors, x, "euclidean", 300, out="out")
    with hooks.lists_a_task(300 * 60), hooks.Saves() as saved:
        plan = cli("knn x.npy --measure euclidean -k 300 --out out --dry-run").out
        with dask.config.set(num_workers=1):
            saved.stop_after = 2
            with pytest.raises(KeyboardInterrupt):
                search()
            found = search()
    assert re.search(r"Blocks +1 of up to 1,200 rows\nWork +1.44e\+06 pairs.*\nTasks +20,", plan)
    assert "each some queries against the whole reference set" in plan
    names, tasks = zip(*saved, strict=True)
    assert len(set(names)) == len(names)
    assert sum(tasks) == 1 + 20
    oracle.assert_same(found, oracle.leave_one_out(oracle.squared_distances(x, x), 300))
