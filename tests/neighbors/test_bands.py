"""Tasks that cover many pairs of blocks, and rounds that are cut short by time."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy.spatial.distance import cdist

import bregdask as bd
from bregdask._monitor import Monitor
from bregdask._neighbors import search
from bregdask._neighbors.brute import nearest as neighbors
from bregdask._neighbors.brute import rounds
from bregdask._neighbors.plan import Plan
from bregdask._runtime.output.checkpoints import StoredCheckpoints
from bregdask._tasks.context import Context
from bregdask._tasks.resources import Resources

X = np.random.default_rng(0).integers(1, 5, size=(130, 4)).astype(float)  # with many ties


@pytest.fixture(autouse=True)
def bands_of_three(monkeypatch):
    monkeypatch.setattr(search, "with_bands", lambda plan, *_: replace(plan, band_blocks=3))


def assert_nearest(found, queries=None):
    distances = cdist(X if queries is None else queries, X, "sqeuclidean")
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    np.testing.assert_array_equal(found["neighbor"], distances.argsort(kind="stable")[:, :4])
    ties = (distances == distances.min(axis=1, keepdims=True)).sum(axis=1)
    np.testing.assert_array_equal(found["ties"], ties)


def stored(out, x=X, **options):
    return bd.nearest_neighbors(x, "euclidean", 4, block_rows=13, out=out, **options)


@pytest.mark.parametrize("queries", [None, X[:50] + 0.5])
def test_neighbours_and_ties_are_a_brute_forces(tmp_path, queries):
    assert_nearest(stored(tmp_path / "R", queries=queries), queries)


def test_appended_rows(tmp_path):
    stored(tmp_path / "old", X[:70])
    found = stored(tmp_path / "R", previous=tmp_path / "old")
    assert found.attrs["incremental"]["old_rows"] == 70
    assert_nearest(found)


def test_a_measure_that_is_not_symmetric(tmp_path):
    found = bd.nearest_neighbors(X, "divergence-entropy", 4, block_rows=13, out=tmp_path / "R")
    xr.testing.assert_equal(found.load(), bd.nearest_neighbors(X, "divergence-entropy", 4))


def test_close_pairs(tmp_path):
    found = bd.close_pairs(X, measure="euclidean", threshold=1.1, block_rows=13, out=tmp_path / "R")
    expected = np.argwhere(np.triu(cdist(X, X) <= 1.1, 1))
    np.testing.assert_array_equal(np.column_stack([found["left"], found["right"]]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "damaged"), [(2, False), (5, False), (8, False), (5, True)])
def test_another_cluster_resumes_and_repeats_no_task(tmp_path, monkeypatch, stop, damaged):
    searched, saves, save, make = [], [], StoredCheckpoints.save, neighbors._round

    def interrupted(checkpoints, name, blocks):
        handles = save(checkpoints, name, blocks)
        saves.append(name)
        if len(saves) == stop:
            raise KeyboardInterrupt
        return handles

    def recorded(search, pairs, *rest):
        searched.extend(pairs)
        return make(search, pairs, *rest)

    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0)
    monkeypatch.setattr(StoredCheckpoints, "save", interrupted)
    monkeypatch.setattr(neighbors, "_round", recorded)
    monkeypatch.setattr(Resources, "current", lambda: Resources(1, 10**10, 1))
    with pytest.raises(KeyboardInterrupt):
        stored(tmp_path / "R")
    if damaged:
        next(tmp_path.glob("R/_work/job-*/checkpoints-*/*-round-1-2.*/0")).unlink()
    monkeypatch.setattr(Resources, "current", lambda: Resources(3, 10**10, 1))
    assert_nearest(stored(tmp_path / "R"))
    assert len(set(searched)) == 10
    assert damaged or len(searched) == 10


def test_rounds_shrink_to_a_minute_when_tasks_prove_slow(tmp_path, monkeypatch):
    clock, sizes = [0], []
    monkeypatch.setattr(rounds, "monotonic", lambda: clock[0])
    monkeypatch.setattr(Resources, "current", lambda: Resources(2, 10**10, 1))

    def work(step):
        sizes.append(len(step.pairs))
        clock[0] += 20 * len(step.pairs) / 2

    context = Context(StoredCheckpoints(str(tmp_path), lambda: None), Monitor())
    rounds.Rounds("x", Plan(30, None, 1, 1, True, 1, 2), context, 0.001).run(work)
    assert sizes[0] == 30
    assert max(sizes[1:]) == 6
    assert sum(sizes) == 30 * 31 // 2
