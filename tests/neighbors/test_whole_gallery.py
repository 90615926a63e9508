"""Long lists come from tasks that have the whole gallery, and guess thresholds from a sample."""

import re

import dask
import numpy as np
import oracle
import pytest
import xarray as xr
from shapes import SHAPES, gaussian

import bregdask as bd
from bregdask._api import KnnJob
from bregdask._kernels import sampled
from bregdask._kernels.bulk import Collector
from bregdask._metrics.catalogue import resolve
from bregdask._neighbors.brute import large_k
from bregdask._neighbors.brute import nearest as neighbors
from bregdask._neighbors.plan import Plan
from bregdask._runtime.output import checkpoints
from bregdask._runtime.runner import run


@pytest.fixture
def always(monkeypatch):
    """Small searches go this way too, and no other."""
    monkeypatch.setattr(neighbors, "whole_reference_pays", lambda measure, plan: True)
    monkeypatch.delattr(neighbors, "_rounds")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("protocol", "k"), [("one", 96), ("group", 330), ("test", 400)])
def test_neighbours_and_ties_are_the_oracles(shape, protocol, k, always):
    random, n = np.random.default_rng(k), 400
    x, labels = shape(random, n + 60, 5), random.integers(3, size=n + 60)
    groups = random.integers(4, size=n) if protocol == "group" else np.arange(n)
    reference = bd.as_features(x[:n], labels[:n], groups=groups if protocol == "group" else None)
    test = bd.as_features(x[n:], labels[n:]) if protocol == "test" else None

    result = bd.evaluate(reference, "euclidean", k, test).isel(measure=0)

    asked = slice(n, None) if protocol == "test" else slice(n)
    excluded = None if protocol == "test" else groups[:, None] == groups
    answer = oracle.rank(oracle.squared_distances(x[asked], x[:n]), k, excluded)
    oracle.assert_same(result, answer)
    alike = answer.tied & (labels[asked, None] == labels[:n])
    np.testing.assert_array_equal(result["ties_correct"], alike.sum(axis=1))


@pytest.mark.parametrize("rank", [0, 98, 99, 100])
def test_a_guess_that_is_too_low_changes_nothing(rank, always, monkeypatch):
    x = np.random.default_rng(0).integers(6, size=(250, 3)) / 7  # with copies and ties
    values = oracle.squared_distances(x, x)
    guesses = oracle.round36(np.sort(values + np.diag(np.full(250, np.inf)))[:, rank])
    guesses[::3] = -1
    monkeypatch.setattr(sampled, "guessed_thresholds", lambda *arguments: guesses)
    oracle.assert_same(bd.nearest_neighbors(x, "euclidean", 100), oracle.leave_one_out(values, 100))


@pytest.mark.parametrize(
    "measure", ["dot", "manhattan", "chi-square", "divergence-entropy", "angle-tv"]
)
def test_other_metrics_give_the_bits_of_the_rounds(measure, request):
    x = np.random.default_rng(0).integers(1, 6, (500, 6)) / 7
    expected = bd.nearest_neighbors(x, measure, 120)
    request.getfixturevalue("always")
    xr.testing.assert_identical(bd.nearest_neighbors(x, measure, 120), expected)


@pytest.mark.slow
def test_a_list_takes_in_under_twice_k_candidates(monkeypatch):
    offered, real = [], Collector.offer

    def offer(self, i, j, values):
        offered.append(len(i))
        real(self, i, j, values)

    monkeypatch.setattr(Collector, "offer", offer)
    monkeypatch.setenv("BREGDASK_KERNEL", "blas")  # whose candidates are within the threshold
    bd.nearest_neighbors(gaussian(np.random.default_rng(0), 4000, 40), "euclidean", 400)
    assert 400 < sum(offered) / 4000 < 800


def test_it_is_chosen_for_long_lists_of_many_queries_in_a_gallery_that_fits():
    def pays(**changes):
        usual = {"reference": 20_000, "queries": None, "k": 1000, "block_rows": 5000}
        plan = Plan(**usual | changes, width=64, symmetric=True, threads=2)
        return large_k.whole_reference_pays(resolve("euclidean"), plan)

    assert pays()
    assert not pays(k=10)
    assert not pays(queries=100)
    assert not pays(old_reference=19_000, old_queries=19_000)
    assert not pays(block_rows=64)
    assert not pays(reference=10**8, block_rows=10**7)


@pytest.mark.slow
def test_a_job_resumes_after_its_first_tasks_and_is_as_its_dry_run_says(tmp_path, monkeypatch):
    np.save(source := tmp_path / "x.npy", x := gaussian(np.random.default_rng(0), 1200, 40))
    job = KnnJob(sources=[str(source)], measure="euclidean", k=300, out=str(tmp_path / "out"))
    saved, real = [], checkpoints.StoredCheckpoints.save

    def save(self, name, blocks):
        saved.append((name, len(blocks)))
        if len(saved) == 3:
            raise KeyboardInterrupt
        return real(self, name, blocks)

    monkeypatch.setattr(large_k, "_LIST_PLACES", 300 * 60)
    plan = run(job.model_copy(update={"dry_run": True})).plan
    assert re.search(r"Blocks +1 of up to 1,200 rows\nWork +1.44e\+06 pairs.*\nTasks +20,", plan)
    assert "each some queries against the whole gallery" in plan
    monkeypatch.setattr(checkpoints.StoredCheckpoints, "save", save)
    with dask.config.set(num_workers=1):
        with pytest.raises(KeyboardInterrupt):
            run(job)
        run(job)
    names, tasks = zip(*saved[:2], *saved[3:], strict=True)
    assert len(set(names)) == len(names)
    assert sum(tasks) == 1 + 20
    answer = oracle.leave_one_out(oracle.squared_distances(x, x), 300)
    oracle.assert_same(bd.open_result(job.out), answer)
